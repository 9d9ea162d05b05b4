"""The host tools: beside linux-mcp-server, on the test bed, and beside `du`."""

import os
import shutil
import subprocess
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from mcpbench import Json, Stdio, measure
from rig import BIN, ROOT, Entrant, Rig, ready, shown

FILES = 1_000_000
PER_FOLDER = 100


def tools(rig: Rig) -> None:
    log = rig.folder / "app.log"
    log.write_text("".join(f"Jan  2 07:00:00 nas app[1]: request {number} ok\n" for number in range(200_000)))
    ours = partial(Stdio, rig.hearthgate("host", f'[host]\nlogs = ["{log}"]\n', "run"))
    pairs: list[tuple[str, Json, str, Json]] = [
        ("memory", {}, "get_memory_information", {}),
        ("disk_usage", {}, "get_disk_usage", {}),
        ("tail_logs", {"path": str(log), "lines": 100}, "read_log_file", {"log_path": str(log), "last_lines": 100}),
    ]
    for tool, arguments, their_tool, their_arguments in pairs:
        call = (their_tool, {"host": "localhost", **their_arguments})
        other = Entrant("linux-mcp-server", rig.linux_server(ALLOWED_LOG_PATHS=log), call)
        rig.compare(f"`{tool}`", tool, arguments, ours, other)
    if rig.wants(work := f"The disk walk of {FILES:,} files"):
        walk(rig, work)
    if rig.wants("`overview`") and os.geteuid() == 0:
        overview(rig)


def walk(rig: Rig, work: str) -> None:
    tree = rig.folder / "tree"
    for number in range(FILES):
        leaf = f"{tree}/{number // PER_FOLDER // 100}/{number // PER_FOLDER}"
        if number % PER_FOLDER == 0:
            os.makedirs(leaf)
        os.mknod(f"{leaf}/file-{number}")
    du = partial(subprocess.check_output, ["du", "-xs", "--block-size=1", str(tree)])
    size = int(du().split()[0])
    command = rig.hearthgate("walk", f'[host]\ndisks = ["{tree}"]\ncommand_timeout_seconds = 120\n', "run")
    with closing(ready(Stdio(command))) as client:

        def ours() -> None:
            reply = client.call("evidence_snapshot", {"kind": "disk", "path": str(tree)})
            found = reply["result"]["structuredContent"]["contents"][0]["walk"]
            if found["bytes"] != size or found["entries"] < FILES:
                raise RuntimeError(f"the walk disagrees with du: {found}")

        rig.timed(work, ours, 5, **{"`du -x`": du})


def overview(rig: Rig) -> None:
    scripts, share = ROOT / "tests/testbed", Path(os.environ.get("TESTBED", "/var/tmp/hearthgate-testbed")) / "share"
    inside = [str(scripts / "testbed"), "exec"]

    def report(state: str) -> None:
        with closing(ready(Stdio([*inside, "/share/hearthgate", "run"]))) as client:
            problems = client.call("overview", {})["result"]["structuredContent"]["problems"]
            first, later = client.last_seconds, measure(client, "overview", {}, 100, 10)["p50_us"] / 1e6
        rig.row(f"`overview` {state} ({len(problems)} problems)", f"{shown(later)}; the first call {shown(first)}")

    for step in ("build", "up"):
        subprocess.run([scripts / "testbed", step], check=True, stdout=subprocess.DEVNULL)
    try:
        for source in [*scripts.iterdir(), BIN / "hearthgate"]:
            shutil.copy(source, share)
        report("on the healthy test bed")
        subprocess.run([*inside, "/share/incidents"], check=True, stdout=subprocess.DEVNULL)
        time.sleep(15)
        report("with its incidents staged")
    finally:
        subprocess.run([scripts / "testbed", "down"], check=True)
