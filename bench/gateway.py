"""One call at a time through each way in, and the time to start."""

import json
import os
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

from mcpbench import Json, Stdio, measure, prose
from rig import BIN, Entrant, Rig, ready, shown

SIZES = {"32 B": {"text": prose(32)}, "10 KB": {"text": prose(10_000)}, "1 MB": {"text": prose(1_000_000)}}
SMALL = SIZES["32 B"]
ROWS = {
    "rows": [{"id": n, "name": f"item {n}", "size": n * 7919, "tags": ["a", "b"], "ok": True} for n in range(10_000)]
}
RULE = '[[rules]]\ntool = "tool_{0}"\nwhen.text = {{ regex = "^word{0}" }}\nverdict = "block"\n'


def source_code() -> Json:
    """Full of line breaks, quotes and words such as `key`, which the log lines of `prose` lack."""
    files = sorted(Path(os.__file__).parent.glob("[a-e]*.py"))
    return {"text": "".join(file.read_text() for file in files)[:1_000_000]}


def wrap_command(rig: Rig) -> list[str]:
    (rig.folder / "share").mkdir(exist_ok=True)
    return rig.hearthgate("wrap", "", "wrap", "--write", str(rig.folder / "share"), "--", rig.echo)


def crowded_command(rig: Rig) -> list[str]:
    return rig.hearthgate("many", rig.upstream(1000) + "".join(map(RULE.format, range(1000))), "run")


def calls(rig: Rig) -> None:
    wrap, firewall = partial(Stdio, wrap_command(rig)), rig.firewall()
    for size, text in SIZES.items():
        rig.compare(f"The upstream alone, {size}", "echo", text, partial(Stdio, [rig.echo]))
    for size, text in SIZES.items():
        rig.compare(f"`wrap`, read-only, {size}", "echo", text, wrap, firewall)
    for size, text in SIZES.items():
        rig.compare(f"`wrap`, changing and synced, {size}", "store", text, wrap, firewall)
    # mcp-firewall takes it for a prompt injection.
    rig.compare("`wrap`, 1 MB of source code", "echo", source_code(), wrap)
    rig.compare("`wrap`, a reply of 10,000 structured rows", "table", {"count": 10_000}, wrap, firewall)
    suspect = {"count": 10_000, "suspect": True}
    rig.compare("`wrap`, that reply with a key named `password` at its end", "table", suspect, wrap, firewall)
    rig.compare("`wrap`, those rows both ways", "table", ROWS, wrap, firewall)
    rig.compare("`wrap`, a client of revision 2026-07-28, 32 B", "echo", SMALL, partial(wrap, modern=True))
    run = partial(Stdio, rig.hearthgate("run", rig.upstream(), "run"))
    for size, text in SIZES.items():
        rig.compare(f"`run`, read-only, {size}", "echo", text, run, firewall)
    rig.compare("`run`, 1,000 rules and 1,000 tools, 32 B", "echo", SMALL, partial(Stdio, crowded_command(rig)))

    with rig.proxy() as proxy, rig.daemon() as daemon, rig.daemon(tls=True) as tls:
        for kind, tool in (("read-only", "echo"), ("changing and synced", "store")):
            for size, text in SIZES.items():
                rig.compare(f"Shim, {kind}, {size}", tool, text, daemon.shim, Entrant("`wrap`", wrap))
        for way, served in (("HTTP", daemon), ("TLS", tls)):
            for size, text in SIZES.items():
                rig.compare(f"{way}, read-only, {size}", "echo", text, served.http, proxy)
        rig.compare("HTTP, a client of revision 2026-07-28, 32 B", "echo", SMALL, partial(daemon.http, modern=True))
        rig.compare("HTTP, 1 MB of source code", "echo", source_code(), daemon.http, proxy)
        rig.compare("HTTP, a reply of 10,000 structured rows", "table", {"count": 10_000}, daemon.http, proxy)
        command = [str(BIN / "hearthgate-shim"), "--url", daemon.url]
        remote = partial(Stdio, command, env=os.environ | {"HEARTHGATE_TOKEN": daemon.token})
        for size, text in SIZES.items():
            rig.compare(f"Shim with `--url`, {size}", "echo", text, remote)


def profile(rig: Rig) -> None:
    """Each process's CPU time for one call over HTTP."""
    with rig.daemon() as daemon, closing(ready(daemon.http())) as client:
        named = {Path(f"/proc/{pid}/comm").read_text().strip(): pid for pid in daemon.processes()}
        pids = [named[name[:15]] for name in ("echo-mcp", "hearthgate-core", "hearthgate-http", "hearthgate-ledger")]

        def cpu_seconds() -> list[float]:
            threads = [Path(f"/proc/{pid}/task").glob("*/schedstat") for pid in pids]
            return [sum(int(file.read_text().split()[0]) for file in files) / 1e9 for files in threads]

        for size, text in SIZES.items():
            before, first = cpu_seconds(), client.last_id
            round_trip = measure(client, "echo", text, 10_000, 3)["p50_us"] / 1e6
            spent = [(now - then) / (client.last_id - first) for now, then in zip(cpu_seconds(), before, strict=True)]
            rig.row(f"HTTP, read-only, {size}", *map(shown, [round_trip, *spent]))


def starts(rig: Rig) -> None:
    def listed(command: list[str]) -> partial[Stdio]:
        return partial(lambda: ready(Stdio(command)))

    def call(command: list[str], arguments: Json) -> partial[object]:
        return partial(subprocess.run, command, input=json.dumps(arguments).encode(), check=True, capture_output=True)

    linux_server, firewall = rig.linux_server(), rig.firewall()
    plain = rig.hearthgate("plain", "", "run")
    rig.timed(
        "`run`, until the tools are listed", listed(plain), 9, **{"linux-mcp-server": lambda: ready(linux_server())}
    )
    rig.timed("`run`, the same with 1,000 rules and 1,000 tools", listed(crowded_command(rig)))
    beside = {firewall.name: lambda: ready(firewall.connect())}
    rig.timed("`wrap`, until the tools are listed", listed(wrap_command(rig)), 9, **beside)
    rig.timed("`call memory`, start to exit", call(rig.hearthgate("plain", "", "call", "memory", "-"), {}))
    private = rig.hearthgate("call", rig.upstream(), "call", "echo", "-")
    for size, text in SIZES.items():
        rig.timed(f"`call` of an upstream's tool, start to exit, {size}", call(private, text))
    with rig.daemon() as daemon:
        for size, text in SIZES.items():
            rig.timed(f"`call --socket`, start to exit, {size}", call([*private, "--socket", daemon.socket], text))
