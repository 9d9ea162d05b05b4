#!/usr/bin/env python3
"""Times the host tools. Build with `cargo build --release` first.

    host.py calls --peer PATH/TO/linux-mcp-server    memory, disk and log tail, beside that server
    host.py overview                                 on the test bed, healthy and with its incidents (as root)
    host.py walk [--files 1000000]                   the disk walk, beside `du -x`

Prints one JSON line for each figure. Every reply is checked, so a refusal never counts as a fast call.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mcpbench import Stdio, measure

ROOT = Path(__file__).resolve().parents[1]
HEARTHGATE = Path(os.environ.get("HEARTHGATE_BIN_DIR", ROOT / "target/release")).resolve() / "hearthgate"
ROUNDS = 5


@contextlib.contextmanager
def session(command: list[str], **popen: Any) -> Iterator[Stdio]:
    client = Stdio(command, **popen)
    try:
        client.initialize()
        yield client
    finally:
        client.close()


def ours(folder: Path, host_table: str) -> list[str]:
    (folder / "config.toml").write_text(f"[host]\n{host_table}\n")
    return [str(HEARTHGATE), "run", "--config", str(folder / "config.toml"), "--state-dir", str(folder / "state")]


def best_ms(work: Callable[[], object], rounds: int = ROUNDS) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return round(min(times) * 1e3, 1)


def calls(folder: Path, peer: str) -> None:
    log = folder / "app.log"
    log.write_text("".join(f"Jan  2 07:00:00 nas app[1]: request {number} ok\n" for number in range(200_000)))
    settings = {"HOST_MODE": "local-only", "ALLOWED_LOG_PATHS": str(log), "LOG_DIR": str(folder)}
    env = {**os.environ, "FASTMCP_CHECK_FOR_UPDATES": "off", **{f"LINUX_MCP_{k}": v for k, v in settings.items()}}
    pairs: list[tuple[str, dict[str, Any], str, dict[str, Any]]] = [
        ("memory", {}, "get_memory_information", {}),
        ("disk_usage", {}, "get_disk_usage", {}),
        ("tail_logs", {"path": str(log), "lines": 100}, "read_log_file", {"log_path": str(log), "last_lines": 100}),
    ]
    with session(ours(folder, f'logs = ["{log}"]')) as own, session([peer], env=env) as other:
        for tool, arguments, their_tool, their_arguments in pairs:
            own_us, peer_us = [], []
            for _ in range(ROUNDS):
                own_us.append(measure(own, tool, arguments, 1000, 1)["p50_us"])
                peer_us.append(measure(other, their_tool, {"host": "localhost", **their_arguments}, 1000, 1)["p50_us"])
            figures = {"ours_us": min(own_us), "peer_us": min(peer_us), "ratio": round(min(peer_us) / min(own_us), 1)}
            print(json.dumps({"tool": tool, **figures}))


def overview() -> None:
    scripts, share = ROOT / "tests/testbed", Path(os.environ.get("TESTBED", "/var/tmp/hearthgate-testbed")) / "share"
    inside = [str(scripts / "testbed"), "exec"]

    def report(state: str) -> None:
        with session([*inside, "/share/hearthgate", "run"]) as client:
            problems = client.call("overview", {})["result"]["structuredContent"]["problems"]
            first_ms = round(client.last_seconds * 1e3, 1)
            median_ms = round(measure(client, "overview", {}, 100, 10)["p50_us"] / 1e3, 1)
        print(json.dumps({"bed": state, "problems": len(problems), "first_ms": first_ms, "median_ms": median_ms}))

    for step in ("build", "up"):
        subprocess.run([scripts / "testbed", step], check=True, stdout=subprocess.DEVNULL)
    try:
        for source in [*scripts.iterdir(), HEARTHGATE]:
            shutil.copy(source, share)
        report("healthy")
        subprocess.run([*inside, "/share/incidents"], check=True)
        time.sleep(15)
        report("incidents")
    finally:
        subprocess.run([scripts / "testbed", "down"], check=True)


def walk(folder: Path, files: int, per_folder: int) -> None:
    tree = folder / "tree"
    for number in range(files):
        leaf = f"{tree}/{number // per_folder // 100}/{number // per_folder}"
        if number % per_folder == 0:
            os.makedirs(leaf)
        os.mknod(f"{leaf}/file-{number}")
    du = ["du", "-xs", "--block-size=1", str(tree)]
    size = int(subprocess.run(du, check=True, capture_output=True).stdout.split()[0])
    with session(ours(folder, f'disks = ["{tree}"]\ncommand_timeout_seconds = 120')) as client:

        def own() -> None:
            reply = client.call("evidence_snapshot", {"kind": "disk", "path": str(tree)})
            found = reply["result"]["structuredContent"]["contents"][0]["walk"]
            if found["bytes"] != size or found["entries"] < files:
                raise RuntimeError(f"the walk disagrees with du: {found}")

        du_ms = best_ms(lambda: subprocess.run(du, check=True, stdout=subprocess.DEVNULL))
        print(json.dumps({"files": files, "per_folder": per_folder, "ours_ms": best_ms(own), "du_ms": du_ms}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["calls", "overview", "walk"])
    parser.add_argument("--peer", default="linux-mcp-server")
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--per-folder", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.what == "calls":
            calls(Path(scratch), options.peer)
        elif options.what == "overview":
            overview()
        else:
            walk(Path(scratch), options.files, options.per_folder)


if __name__ == "__main__":
    main()
