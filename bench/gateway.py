#!/usr/bin/env python3
"""Times Hearthgate beside its peers, in one run, and writes the table into docs/performance.md.

bench/gateway.py              builds the release binaries, installs the peers, measures everything
bench/gateway.py --only wrap  prints only the rows whose name holds that word, and writes nothing
"""

import argparse
import contextlib
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from crowd import crowd
from mcpbench import Client, Http, Json, Stdio, measure, prose

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("HEARTHGATE_BIN_DIR", ROOT / "target/release"))
CACHE = Path.home() / ".cache/hearthgate-bench"
PEERS = {"mcp-firewall": "0.1.0", "mcp-proxy": "0.13.0"}
SIZES = {"32 B": 32, "10 KB": 10_000, "1 MB": 1_000_000}
ROUNDS = 5
Opener = Callable[[], Stdio | Http]
C = TypeVar("C", bound=Client)


def peer(name: str) -> str:
    """Each in a venv of its own, since they want different SDKs."""
    venv = CACHE / name
    if not (venv / "bin" / name).exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "-q", f"{name}=={PEERS[name]}"], check=True)
    return str(venv / "bin" / name)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def running(command: list[str], port: int) -> Iterator["subprocess.Popen[bytes]"]:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        for _ in range(300):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield process
    finally:
        process.terminate()
        process.wait()


def tree(pid: int) -> list[int]:
    children = [
        int(it) for listing in Path(f"/proc/{pid}/task").glob("*/children") for it in listing.read_text().split()
    ]
    return [pid, *(it for child in children for it in tree(child))]


def total(pids: list[int], files: str, key: str) -> int:
    texts = [file.read_text() for pid in pids for file in Path(f"/proc/{pid}").glob(files)]
    return sum(int(found) for text in texts for found in re.findall(rf"^{key}:\s+(\d+)", text, re.MULTILINE))


class Bench:
    def __init__(self, folder: Path, only: str) -> None:
        self.folder, self.only, self.rows = folder, only, list[str]()
        self.echo = str(folder / "echo-mcp")
        subprocess.run(["cc", "-O2", "-o", self.echo, ROOT / "bench/echo-mcp.c"], check=True)
        (folder / "share").mkdir()
        (folder / "firewall.yaml").write_text("version: 1\ndefaultAction: allow\nglobalRateLimit: {enabled: false}\n")

    def hearthgate(self, name: str, config: str, *words: str) -> list[str]:
        (self.folder / f"{name}.toml").write_text(config)
        places = ["--config", str(self.folder / f"{name}.toml"), "--state-dir", str(self.folder / name)]
        return [str(BIN / "hearthgate"), *places, *words]

    def upstream(self, more_tools: int = 0) -> str:
        return f'[upstreams.echo]\ncommand = ["{self.echo}", "{more_tools}"]\nprefix = ""\n'

    def row(self, work: str, ours: str, theirs: str = "", ratio: str = "") -> None:
        self.rows.append(f"| {work} | {ours} | {theirs} | {ratio} |")
        print(self.rows[-1], flush=True)

    def compare(self, work: str, ours: Opener, other: tuple[str, Opener] | None, tool: str, arguments: Json) -> None:
        """The median of several rounds' medians. The contestants take turns, so that noise hits both."""
        if self.only not in work:
            return
        clients = [ready(opener()) for opener in [ours, *([other[1]] if other else [])]]
        rounds = [[measure(client, tool, arguments, 2000, 0.7)["p50_us"] for client in clients] for _ in range(ROUNDS)]
        mine, *theirs = [statistics.median(column) for column in zip(*rounds, strict=True)]
        for client in clients:
            client.close()
        beside = (f"{other[0]}: {theirs[0]:,} µs", f"{theirs[0] / mine:.2f}") if other else ()
        self.row(work, f"{mine:,} µs", *beside)

    def timed(self, work: str, action: Callable[[], object]) -> None:
        def once() -> float:
            start = time.perf_counter()
            result = action()
            elapsed = time.perf_counter() - start
            if isinstance(result, Stdio):
                result.close()
            return elapsed

        if self.only in work:
            self.row(work, f"{statistics.median(once() for _ in range(21)) * 1e3:.1f} ms")

    def stdio(self, wrap: Opener) -> None:
        command = [peer("mcp-firewall"), "wrap", "--config", str(self.folder / "firewall.yaml"), "--", self.echo]
        firewall = ("mcp-firewall", partial(Stdio, command, cwd=self.folder))
        self.compare("The upstream alone, 32 B", partial(Stdio, [self.echo]), None, "echo", {"text": prose(32)})
        for size, count in SIZES.items():
            self.compare(f"`wrap`, read-only, {size}", wrap, firewall, "echo", {"text": prose(count)})
        for size, count in SIZES.items():
            self.compare(f"`wrap`, changing and synced, {size}", wrap, firewall, "store", {"text": prose(count)})
        rows = [{"id": n, "name": f"item {n}", "size": n * 7919, "tags": ["a", "b"], "ok": True} for n in range(10_000)]
        self.compare("`wrap`, 10,000 structured rows both ways", wrap, firewall, "table", {"rows": rows})
        run = partial(Stdio, self.hearthgate("run", self.upstream(), "run"))
        self.compare("`run`, read-only, 32 B", run, firewall, "echo", {"text": prose(32)})
        rule = '[[rules]]\ntool = "tool_{0}"\nwhen.text = {{ regex = "^word{0}" }}\nverdict = "block"\n'
        many = self.hearthgate("many", self.upstream(1000) + "".join(map(rule.format, range(1000))), "run")
        self.compare(
            "`run`, 1,000 rules and 1,000 tools, 32 B", partial(Stdio, many), None, "echo", {"text": prose(32)}
        )
        self.timed("`run`, until the tools are listed", lambda: ready(Stdio(self.hearthgate("plain", "", "run"))))
        self.timed("`run`, the same with 1,000 rules and 1,000 tools", lambda: ready(Stdio(many)))
        self.timed("`wrap`, until the tools are listed", lambda: ready(wrap()))
        call = self.hearthgate("plain", "", "call", "memory")
        self.timed("`call memory`, start to exit", partial(subprocess.run, call, check=True, capture_output=True))

    @contextlib.contextmanager
    def daemon(self, name: str, http: str = "") -> Iterator[tuple[int, str, int, str]]:
        """Its pid, socket, port and a token."""
        port, path = free_port(), str(self.folder / f"{name}.sock")
        config = f'socket = "{path}"\n{self.upstream()}[agents.bench]\ntools = ["*"]\n[http]\nlisten = "127.0.0.1:{port}"\n{http}'
        token = subprocess.check_output(
            self.hearthgate(name, config, "token", "create", "bench"), stderr=subprocess.DEVNULL
        )
        with running(self.hearthgate(name, config, "serve"), port) as process:
            yield process.pid, path, port, token.decode().strip()

    def served(self, wrap: Opener) -> None:
        proxy_port = free_port()
        command = [
            peer("mcp-proxy"),
            "--host",
            "127.0.0.1",
            "--port",
            str(proxy_port),
            "--log-level",
            "WARNING",
            self.echo,
        ]
        proxy = ("mcp-proxy", partial(Http, f"http://127.0.0.1:{proxy_port}/mcp"))
        with running(command, proxy_port), self.daemon("daemon") as (pid, path, port, token):
            shim = partial(Stdio, [str(BIN / "hearthgate-shim"), "--socket", path])
            http = partial(Http, f"http://127.0.0.1:{port}/mcp", token)
            if self.only in "at rest":
                self.at_rest(pid, ready(shim()))
            for size, count in SIZES.items():
                self.compare(f"Shim, read-only, {size}", shim, ("`wrap`", wrap), "echo", {"text": prose(count)})
            self.compare("Shim, changing and synced, 32 B", shim, ("`wrap`", wrap), "store", {"text": prose(32)})
            for size, count in SIZES.items():
                self.compare(f"HTTP, read-only, {size}", http, proxy, "echo", {"text": prose(count)})
            self.tls(proxy)
            for kind, tool in (("read-only", "echo"), ("changing and synced", "store")):
                if self.only in (work := f"Socket, 32 clients, {kind}"):
                    runs = sorted((crowd(path, tool, 32, 30_000) for _ in range(3)), key=lambda it: it.per_second)
                    if any(run.failed for run in runs):
                        raise RuntimeError(f"calls failed: {runs}")
                    self.row(work, f"{runs[1].per_second:,} calls/s, p99 {runs[1].p99_us / 1e3:.1f} ms")

    def tls(self, proxy: tuple[str, Opener]) -> None:
        certificate, key = str(self.folder / "cert.pem"), str(self.folder / "key.pem")
        request = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-subj",
            "/CN=bench",
        ]
        names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
        subprocess.run(request + names, check=True, capture_output=True)
        with self.daemon("tls", f'certificate = "{certificate}"\nkey = "{key}"\n') as (_, _, port, token):
            tls = partial(Http, f"https://127.0.0.1:{port}/mcp", token, certificate)
            for size, count in SIZES.items():
                self.compare(
                    f"TLS, read-only, {size}", tls, (f"{proxy[0]}, no TLS", proxy[1]), "echo", {"text": prose(count)}
                )

    def at_rest(self, pid: int, client: Stdio) -> None:
        client.call("overview", {})
        client.close()
        time.sleep(15)
        pids = tree(pid)
        self.row(
            f"At rest after an `overview`: PSS of all {len(pids)} processes",
            f"{total(pids, 'smaps_rollup', 'Pss') / 1e3:.1f} MB",
        )
        before = total(pids, "task/*/status", "voluntary_ctxt_switches")
        time.sleep(30)
        self.row("At rest: wake-ups in 30 s", str(total(pids, "task/*/status", "voluntary_ctxt_switches") - before))


def ready(client: C) -> C:
    client.initialize()
    client.request("tools/list", {})
    return client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="")
    only = parser.parse_args().only
    if "HEARTHGATE_BIN_DIR" not in os.environ:
        subprocess.run(["cargo", "build", "--release"], cwd=ROOT, check=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    # Not in /tmp, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        bench = Bench(Path(folder), only)
        wrap = partial(Stdio, bench.hearthgate("wrap", "", "wrap", "--write", f"{folder}/share", "--", bench.echo))
        bench.stdio(wrap)
        bench.served(wrap)
    if not only:
        page = ROOT / "docs/performance.md"
        table = "\n".join(["| Work | Hearthgate | Beside | Times faster |", "|---|---|---|---|", *bench.rows])
        page.write_text(
            re.sub(
                r"(<!-- gateway -->\n).*?(<!-- end -->)",
                lambda it: f"{it[1]}{table}\n{it[2]}",
                page.read_text(),
                flags=re.DOTALL,
            )
        )


if __name__ == "__main__":
    main()
