"""The official conformance suite, through our HTTP endpoint and the whole call path to a fixture upstream."""

import contextlib
import json
import re
import socket
import socketserver
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml
from harness import LEGACY, MODERN, ROOT, Gate, tool, upstream
from web import Site

SUITE = "node_modules/@modelcontextprotocol/conformance"
SERVER = [sys.executable, str(ROOT / "tests/fixtures/conformance_server.py")]
# The suite runs these without scoring them.
ALSO = {
    LEGACY: ["server-session-lifecycle"],
    MODERN: ["http-header-validation", "http-custom-header-server-validation"],
}


@contextlib.contextmanager
def with_token(site: Site) -> Iterator[int]:
    """The port of a relay that adds the token and changes nothing else, since the suite can send none."""

    def copy(source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Relay(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with contextlib.suppress(OSError), site.socket() as server:
                threading.Thread(target=copy, args=(server, self.connection), daemon=True).start()
                while first := self.rfile.readline():
                    head = b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n"))
                    length = re.search(rb"(?im)^content-length: *(\d+)", head)
                    body = self.rfile.read(int(length[1]) if length else 0)
                    server.sendall(first + head + f"Authorization: Bearer {site.token}\r\n\r\n".encode() + body)
                server.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield relay.server_address[1]
        relay.shutdown()


@pytest.mark.parametrize(("revision", "scored"), [(LEGACY, 30), (MODERN, 37)])
def test_every_scored_scenario_passes(gate: Gate, revision: str, scored: int) -> None:
    required = yaml.safe_load(Path(tool(f"{SUITE}/requirements/{revision}.yaml")).read_text())["server"]
    # The unscored scenarios call many tools that do not exist, which would open the breaker.
    site = Site(gate, upstream("suite", command=SERVER, prefix="", sampling=True), "[limits]\nblocked_per_minute = 0")
    results = gate.folder / "results"
    with with_token(site) as port:
        suite = [tool("node/bin/node"), tool(f"{SUITE}/dist/index.js"), "server", "--requirements", revision]
        command = [*suite, "--url", f"http://127.0.0.1:{port}/mcp", "--output-dir", str(results)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=gate.folder, check=False)
    faults = {}
    for scenario in required + ALSO[revision]:
        [report] = results.glob(f"server-{scenario}-[0-9]*/checks.json")
        checks = json.loads(report.read_text())
        doubtful = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
        if doubtful or not any(check["status"] == "SUCCESS" for check in checks):
            faults[scenario] = [f"{check['status']} {check['id']}: {check.get('errorMessage')}" for check in doubtful]
    assert not faults, json.dumps(faults, indent=1)
    assert (len(required), done.returncode) == (scored, 0), done.stdout[-3000:]
