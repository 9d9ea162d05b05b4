"""A daemon in which every role has work, on a machine of the test's own. All its traffic is TLS, to names."""

import json
import socketserver
import sys
import threading
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler

import pytest
from fake_ziti import Controller
from fake_ziti_owner import Owner
from fake_ziti_tls import Cert
from harness import ROOT, descendants, roles, text, until
from load import echo_server
from web import Site

# Each process, and a call that cannot do without it.
CALLS = {
    "core": ("echo", {"text": "x"}),
    "ledger": ("store", {"text": "x"}),
    "collector": ("memory", {}),
    "probe": ("incident_report", {"kind": "disk", "path": "/run"}),
    "containers": ("docker_containers", {}),
    "http": ("echo", {"text": "x"}),
    "egress far": ("far_echo", {"text": "x"}),
    "ziti default": ("ziti_list", {"kind": "identities"}),
    "warden echo": ("echo", {"text": "x", "path": "file"}),
    "upstream": ("echo", {"text": "x"}),
}
ROLES = [name for name in CALLS if name != "upstream"]
FORBIDDEN = '[[rules]]\nid = "never"\ntool = "table"\nverdict = "block"\n[limits]\nblocked_per_minute = 0'


class EmptyEngine(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\n[]")


class Plant(Site):
    """`host` is the name under which it knows its HTTP upstream and its OpenZiti controller."""

    def __init__(self, gate, cleanup, *tables, host="far.test"):
        controller = cleanup.enter_context(closing(Controller()))
        certificate = Cert("server", controller.root, host=host)
        controller.present(certificate)
        controller.address = controller.address.replace("127.0.0.1", host)
        owner = Owner(gate.folder)
        owner.state = gate.state
        owner.init(controller)

        key = owner.write("far.pem", certificate.chain + certificate.key)
        far = [sys.executable, ROOT / "tests/fixtures/http_upstream.py", "--log", gate.folder / "far.log", "--tls", key]
        port = int(gate.spawn(list(map(str, far))).stdout.readline())
        engine = cleanup.enter_context(socketserver.UnixStreamServer(str(gate.folder / "engine.sock"), EmptyEngine))
        threading.Thread(target=engine.serve_forever, args=(0.05,), daemon=True).start()
        cleanup.callback(engine.shutdown)
        (gate.folder / "files").mkdir()
        super().__init__(
            gate,
            echo_server(gate, f'read = ["{gate.folder}/files"]'),
            f'[upstreams.far]\nurl = "https://{host}:{port}/mcp"\nca_file = "{gate.folder}/ca.pem"',
            f'[host]\ncontainer_sockets = ["{engine.server_address}"]',
            FORBIDDEN,
            *tables,
            http='listen = "127.0.0.1:8443"\ntls = true',
        )
        self.shim = gate.shim()
        self.shim.tools()
        for name in CALLS:
            assert self.works(name), self.call(name)

    def pid(self, name):
        found = roles(self.daemon.pid)
        if name == "upstream":
            return next(descendants(found["warden echo"]), None) if "warden echo" in found else None
        return found.get(name)

    def call(self, name):
        tool, arguments = CALLS[name]
        return (self.client() if name == "http" else self.shim).call(tool, **arguments)

    def works(self, name):
        with suppress(OSError):
            reply = self.call(name)
            return "result" in reply and not reply["result"].get("isError") and "is not available" not in text(reply)
        return False

    def recovers(self, name, old_pid, seconds=20):
        until(lambda: self.pid(name) not in (None, old_pid), seconds)
        until(lambda: self.works(name))


def events(gate, kind):
    """The details of the ledger's events of one kind."""
    rows = map(json.loads, gate.run("ledger", "list", "--events", "--json", "-n", 100_000).stdout.splitlines())
    return [row["detail"] for row in rows if row.get("event") == kind]


@pytest.fixture
def plant(gate, machine):
    """Makes the plant."""
    with ExitStack() as cleanup:
        yield lambda *tables, **options: Plant(gate, cleanup, *tables, **options)
