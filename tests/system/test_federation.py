"""Two daemons on two hosts, which are network namespaces that the test makes and joins with a cable."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import LEGACY, MODERN, SHIM, Gate, needs_root, text, until, upstream

pytestmark = needs_root
# Addresses reserved for documentation. The namespaces have no other link.
FRONT, BACK = "192.0.2.1", "192.0.2.2"
URL = f"https://{BACK}:8790/mcp"


class Host(Gate):
    """Whatever it spawns runs in its own network namespace."""

    def __init__(self, folder):
        folder.mkdir()
        super().__init__(folder)
        self.holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        self.namespace = f"/proc/{self.holder.pid}/ns/net"
        until(lambda: Path(f"/proc/{self.holder.pid}/comm").read_text() == "cat\n")
        assert os.readlink(self.namespace) != os.readlink("/proc/self/ns/net")

    def inside(self, command):
        return ["nsenter", f"--net={self.namespace}", *command]

    def spawn(self, command, **options):
        return super().spawn(self.inside(command), **options)

    def ip(self, words):
        subprocess.run(self.inside(["ip", *words.split()]), check=True)

    def close(self):
        super().close()
        self.holder.communicate()
        print(self.log.read_text()[-3000:] if self.log.exists() else "")


@pytest.fixture
def hosts(gate):
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"], check=False).returncode != 0:
        pytest.skip("needs ip and network namespaces")
    front, back = Host(gate.folder / "front"), Host(gate.folder / "back")
    try:
        front.ip(f"link add cable type veth peer name cable netns {back.holder.pid}")
        for host, address in [(front, FRONT), (back, BACK)]:
            for words in [f"address add {address}/24 dev cable", "link set cable up", "link set lo up"]:
                host.ip(words)
        agent = '[agents.front]\ntools = ["uptime", "own_*"]\n'
        back.configure(upstream("own"), '[http]\nlisten = "0.0.0.0:8790"\n', agent)
        (front.folder / "token").write_text(back.run("token", "create", "front", check=True).stdout)
        daemon = back.serve()
        fingerprint = until(lambda: re.search("sha256:[0-9a-f]{64}", back.run("status").stdout))[0]
        yield front, back, daemon, fingerprint
    finally:
        front.close()
        back.close()


def echoes(client, name):
    return text(client.call(name, text="here")) == "here"


def test_one_daemon_fronts_another_and_outlives_its_restarts(hosts):
    front, back, daemon, fingerprint = hosts
    front.configure(f'[upstreams.nas]\nurl = "{URL}"\ntoken_file = "token"\nfingerprint = "{fingerprint}"\n')
    front.serve()
    client = front.shim(can=("elicitation",))
    tools = client.tools()
    assert {"memory", "nas_uptime", "nas_own_echo"} <= tools.keys() and "nas_memory" not in tools
    assert client.call("nas_uptime")["result"]["structuredContent"]
    question = {"message": "sure?", "requestedSchema": {"type": "object", "properties": {}}}
    request = client.start("nas_own_ask", method="elicitation/create", params=question)
    client.answer(client.heard("elicitation/create"), {"action": "decline"})
    assert "decline" in text(client.reply(request))

    for stop in (subprocess.Popen.terminate, subprocess.Popen.kill):
        request = client.send(
            "tools/call", {"name": "nas_own_wait", "arguments": {"seconds": 60}}, {"progressToken": 1}
        )
        client.heard("notifications/progress")
        stop(daemon)
        daemon.wait()
        assert "may or may not have run" in text(client.reply(request))
        until(lambda: f"unreachable at {BACK}:8790" in text(client.call("nas_uptime")))
        assert client.call("memory")["result"]["structuredContent"] and client.tools() == tools
        daemon = back.serve()
        until(lambda: echoes(client, "nas_own_echo"))

    assert [it["agent"] for it in back.records() if it["tool"] == "own_wait"] == ["front"] * 2
    assert sum(it["tool"] == "nas_own_wait" for it in front.records()) == 2
    token = (front.folder / "token").read_text().strip()
    assert token not in front.log.read_text() + back.log.read_text()


def test_the_shim_on_another_host_pins_the_daemon_and_outlives_its_restart(hosts):
    front, back, daemon, fingerprint = hosts
    command = [SHIM, "--url", URL, "--token-file", str(front.folder / "token")]
    unpinned = subprocess.run(front.inside(command), check=False, input="", capture_output=True, text=True)
    assert unpinned.returncode == 1 and f"--fingerprint {fingerprint}" in unpinned.stderr
    clients = [front.client([*command, "--fingerprint", fingerprint], version=era) for era in (LEGACY, MODERN)]
    clients[1].send("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    clients[1].heard("notifications/subscriptions/acknowledged")
    assert all(echoes(client, "own_echo") for client in clients)
    daemon.terminate()
    daemon.wait()
    waiting = [client.start("own_store", once=True) for client in clients]
    back.serve()
    for client, request in zip(clients, waiting, strict=True):
        assert text(client.reply(request)) == '{"once": true}'
        client.heard("notifications/tools/list_changed")
        assert client.close() == 0
    assert sum(it["tool"] == "own_store" for it in back.records()) == 2
