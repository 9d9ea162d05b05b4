"""The client side of HTTP: `hearthgate-shim --url`, `url` upstreams and the webhook."""

import base64
import datetime
import ipaddress
import json
import os
import select
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from harness import ABI_PORTS, LANDLOCK_ABI, LEGACY, MODERN, ROOT, SHIM, roles, text, toml, tool, until

FIXTURES = ROOT / "tests/fixtures"
LIMIT = 16 << 20
TOKEN = "plain/words+that/no+scanner/knows"
both_eras = pytest.mark.parametrize("era", [LEGACY, MODERN])


class Server:
    """A server that prints its port, and can be started again on the same one."""

    def __init__(self, gate, command, scheme="http"):
        self.gate, self.command, self.port = gate, command, 0
        self.start()
        self.origin = f"{scheme}://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/mcp"

    def start(self):
        self.process = self.gate.spawn([*map(str, self.command), str(self.port)])
        self.port = int(self.process.stdout.readline())

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()


class Fixture(Server):
    def __init__(self, gate, era=LEGACY, *flags):
        self.log = gate.folder / f"requests-{len(gate.processes)}.jsonl"
        self.log.touch()
        command = [sys.executable, FIXTURES / "http_upstream.py", "--log", self.log, *flags]
        command += ["--modern", "--port"] if era == MODERN else ["--port"]
        super().__init__(gate, command, "https" if "--tls" in flags else "http")

    def seen(self, **wanted):
        entries = [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]
        return [entry for entry in entries if wanted.items() <= entry.items()]

    def calls(self, name):
        return [entry for entry in self.seen(method="tools/call") if f'"{name}"' in entry["body"]]


def shim(gate, server, *words, **options):
    return gate.client([SHIM, "--url", server.url, *map(str, words)], **options)


def run_shim(*words, lines=(), **options):
    given = "".join(json.dumps(line) + "\n" for line in lines)
    return subprocess.run(
        [SHIM, *map(str, words)], check=False, input=given, capture_output=True, text=True, timeout=30, **options
    )


def remote(name, url, **settings):
    return f"[upstreams.{name}]\n" + "".join(f"{key} = {toml(it)}\n" for key, it in {"url": url, **settings}.items())


def write(gate, name, content):
    (gate.folder / name).write_bytes(content.encode())
    return gate.folder / name


class Certificate:
    """For 127.0.0.1. Without an issuer it is a CA that signs itself, as `openssl req -x509` makes them."""

    def __init__(self, gate, name, issuer=None, days=1):
        self.key, self.name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
        now, signer = datetime.datetime.now(datetime.UTC), issuer or self
        dates = now - datetime.timedelta(days=9), now + datetime.timedelta(days=days)
        made = (
            x509.CertificateBuilder(signer.name, self.name, self.key.public_key(), x509.random_serial_number(), *dates)
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
            .add_extension(x509.BasicConstraints(issuer is None, None), True)
            .sign(signer.key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        key = self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        self.public = write(gate, f"{name}.crt", made.public_bytes(pem).decode())
        self.with_key = write(gate, f"{name}.pem", (made.public_bytes(pem) + key).decode())
        self.fingerprint = "sha256:" + made.fingerprint(hashes.SHA256()).hex()


def test_messages_pass_byte_for_byte(gate):
    server = Fixture(gate)
    client = shim(gate, server)
    answer = (
        '{"result": {"z":1.50, "a":123456789012345678901234567890,"é":"\\u00e9\\/\\ud83d"},"id":ID,"jsonrpc":"2.0"}'
    )
    for kind, body in [("Application/JSON", answer), ("text/event-stream", f"\ufeff: hi\r\rdata:{answer}\r\n\r\n")]:
        arguments = json.dumps({"text": body, "kind": kind, "step": 1})
        line = f'{{"method":"tools/call", "params":{{"name":"raw","arguments":{arguments},"n":1e999}},"id":"é"}}'
        client.write(line.encode())
        assert client.lines.get(timeout=10).decode() == answer.replace("ID", '"\\u00e9"') + "\n"
        assert server.seen(method="tools/call")[-1]["body"] == line
    pretty = json.dumps({"jsonrpc": "2.0", "id": 0, "result": {"a": "b\nc"}}, indent=2).replace(": 0", ": ID")
    assert client.call("raw", text=pretty)["result"] == {"a": "b\nc"}


def test_piped_requests_wait_for_the_handshake_and_the_session_is_ended(gate):
    server = Fixture(gate)
    lines = [{"id": 0, "method": "initialize"}, {"method": "notifications/initialized"}]
    call = {"method": "tools/call", "params": {"name": "echo", "arguments": {"seconds": 0.05}}}
    lines += [{"id": number, **call} for number in range(1, 301)] + [[{"id": "a", "method": "ping"}]]
    done = run_shim("--url", server.origin, lines=lines)
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted(it["id"] for it in replies if "result" in it) == list(range(301)), done.stdout[:500]
    assert [{"jsonrpc": "2.0", "id": "a", "result": {}}] in replies and done.returncode == 0
    assert {it["headers"]["mcp-protocol-version"] for it in server.seen(method="tools/call")} == {"2025-06-18"}
    assert server.seen()[-1]["verb"] == "DELETE"


@pytest.mark.parametrize("flags", [[], ["--events"]])
def test_connections_are_reused_and_replies_have_a_limit(gate, flags):
    server = Fixture(gate, LEGACY, *flags)
    client = shim(gate, server)
    assert [text(client.call("echo", text=str(number))) for number in range(60)] == list(map(str, range(60)))
    assert len({entry["port"] for entry in server.calls("echo")}) < 15
    for size in [(64 << 10) + 1, (1 << 20) + 1, LIMIT]:
        assert len(json.dumps(client.call("big", size=size))) == size
    assert "limit of 16 MiB" in client.call("big", size=LIMIT + 1)["error"]["message"]
    assert text(client.call("echo", text="next")) == "next"


def test_requests_past_128_wait_and_past_4096_are_refused(gate):
    server = Fixture(gate)
    client = shim(gate, server)
    assert text(client.call("echo", text="first")) == "first"
    requests = [client.start("hang") for _ in range(4097)]
    assert "limit of 4,096 requests" in text(client.reply(requests[-1]))
    until(lambda: len(server.calls("hang")) >= 128)
    client.write({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": requests[0]}})
    until(lambda: server.seen(left=requests[0]) and len(server.calls("hang")) >= 129)
    assert len(server.calls("hang")) == 129 and client.inbox == []


def test_requests_past_64_mib_are_refused_and_one_of_16_mib_is_sent(gate):
    server = Fixture(gate)
    client = shim(gate, server)
    assert text(client.call("echo", text="first")) == "first"
    for number in range(4):
        call = {"jsonrpc": "2.0", "id": f"big{number}", "method": "tools/call", "params": {"name": "hang", "pad": ""}}
        call["params"]["pad"] = "x" * (LIMIT - len(json.dumps(call)))
        client.write(json.dumps(call).encode() + b"\r")
    assert "64 MiB waiting" in text(client.call("echo"))
    until(lambda: len(server.calls("hang")) == 4)


def test_streams_that_only_keep_alive_hold_up_no_large_reply(gate):
    server = Fixture(gate)
    client = shim(gate, server)
    for _ in range(4):
        client.start("keep_alive", size=2 << 20)
    until(lambda: len(server.seen(idle=True)) == 4)
    assert len(json.dumps(client.call("big", size=4 << 20))) == 4 << 20


def test_a_connection_that_is_not_made_in_8_s_is_unreachable():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = run_shim("--url", f"https://127.0.0.1:{silent.getsockname()[1]}")
    assert done.returncode == 1 and "unreachable" in done.stderr and "no connection in 8s" in done.stderr


def test_bad_lines_get_an_error_and_the_session_goes_on(gate):
    server = Fixture(gate)
    client = shim(gate, server)
    client.write(b'{"id":"broken","method":')
    client.write({"method": "tools/call", "params": {"id": 5, "pad": "x" * LIMIT}, "jsonrpc": "2.0", "id": "long"})
    assert client.reply("broken")["error"]["code"] == -32700
    assert "limit of 16 MiB" in text(client.reply("long"))
    assert text(client.call("echo", text="next")) == "next" and len(server.seen(method="tools/call")) == 1


def test_whatever_the_server_does_a_call_is_answered_and_sent_once(gate):
    server = Fixture(gate)
    client = shim(gate, server)
    other = '{"jsonrpc":"2.0","id":999,"result":{}}'
    own = '{"jsonrpc":"2.0","id":ID,"error":{"code":-32000,"message":"session of the browser is gone"}}'
    cases = [
        ({"text": "<html>hello", "kind": "text/html"}, "no MCP answer"),
        ({"text": "", "status": 202}, "no MCP answer"),
        ({"text": other}, "no MCP answer"),
        ({"text": f"data: {other}\n\ndata: junk\n\n", "kind": "text/event-stream"}, "without an answer"),
        ({"text": "out of\nmemory", "status": 500}, "HTTP 500 Internal Server Error: out of memory. The request may"),
        ({"text": "", "status": 503}, "HTTP 503"),
        ({"text": "slow down", "status": 429}, "slow down"),
        ({"text": own, "status": 400}, "session of the browser"),
        ({"text": own, "status": 404}, "session of the browser"),
    ]
    for arguments, cause in cases:
        assert cause in client.call("raw", **arguments)["error"]["message"]
    assert "may or may not have run" in text(client.call("drop"))
    assert text(client.call("resume")) == "resumed"
    assert len(server.seen(method="tools/call")) == len(cases) + 2 and len(server.seen(method="initialize")) == 1
    assert client.inbox == []


@both_eras
def test_a_cancelled_call_is_cancelled_in_the_eras_own_way(gate, era):
    server = Fixture(gate, era)
    client = shim(gate, server, version=era)
    request = client.start("hang")
    until(lambda: server.calls("hang"))
    client.write({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request}})
    until(lambda: server.seen(left=request))
    assert len(server.seen(method="notifications/cancelled")) == (era == LEGACY)
    assert text(client.call("echo", text="next")) == "next" and client.inbox == []


def test_arguments_are_mirrored_even_for_a_client_that_did_not_list(gate):
    server = Fixture(gate, MODERN)
    client = shim(gate, server, version=MODERN)
    assert text(client.call("route", region="north")) == "north"
    unsafe = "a\r\nb: ü"
    assert text(client.call("route", region=unsafe)) == f"=?base64?{base64.b64encode(unsafe.encode()).decode()}?="
    assert len(server.calls("route")) == 3


@pytest.mark.parametrize("status", [404, 400])
def test_a_forgotten_session_is_begun_again_once(gate, status):
    server = Fixture(gate, LEGACY, "--no-stream", "--forgotten", status)
    client = shim(gate, server)
    client.request("logging/setLevel", {"level": "debug"})
    for method, uri in [("subscribe", "a:"), ("subscribe", "b:"), ("unsubscribe", "a:")]:
        client.request(f"resources/{method}", {"uri": uri})
    client.call("forget")
    requests = [client.start("echo", text=str(number)) for number in range(8)]
    assert [text(client.reply(request)) for request in requests] == list(map(str, range(8)))
    client.heard("notifications/tools/list_changed")
    assert len(server.seen(method="initialize")) == len(server.seen(method="logging/setLevel")) == 2
    assert [json.loads(it["body"])["params"]["uri"] for it in server.seen(method="resources/subscribe")] == [
        "a:",
        "b:",
        "b:",
    ]
    assert client.inbox == []


@both_eras
def test_the_shim_outlives_a_restart_and_hears_news_again(gate, era):
    server = Fixture(gate, era, "--events")
    client = shim(gate, server, version=era)
    if era == MODERN:
        client.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        client.heard("notifications/subscriptions/acknowledged")
    client.call("announce")
    client.heard("notifications/tools/list_changed")
    assert "may or may not have run" in text(client.call("die"))
    server.stop()
    waiting = client.start("echo", text="waited")
    server.start()
    assert text(client.reply(waiting)) == "waited" and len(server.calls("die")) == 1
    client.heard("notifications/tools/list_changed")
    until(lambda: len(server.seen(verb="GET") + server.seen(method="subscriptions/listen")) > 1)
    until(lambda: client.call("announce") and client.inbox)
    assert {message["method"] for message in client.inbox} == {"notifications/tools/list_changed"}


def test_an_answer_from_before_a_restart_answers_no_new_question(gate):
    server = Fixture(gate)
    client = shim(gate, server)
    first, old = client.start("ask"), client.heard("elicitation/create")
    server.restart()
    assert "error" in client.reply(first)
    second, new = client.start("ask"), client.heard("elicitation/create")
    client.answer(old, {"action": "accept"})
    client.call("echo", seconds=0.1)
    client.answer(new, {"action": "decline"})
    assert json.loads(text(client.reply(second))) == {"jsonrpc": "2.0", "id": 0, "result": {"action": "decline"}}


def test_the_token_never_comes_back(gate):
    server = Fixture(gate, LEGACY, "--token-file", write(gate, "expected", TOKEN))
    client = shim(gate, server, "--token-file", write(gate, "token", f"\ufeff {TOKEN}\r\n"))
    assert text(client.call("whoami")) == "you are Bearer [REDACTED]"
    assert "bad Bearer [REDACTED]" in text(client.call("whoami", status=500))
    assert run_shim("--url", server.url, env={"HEARTHGATE_TOKEN": TOKEN}).returncode == 0
    for env, cause in [({}, "wants a token"), ({"HEARTHGATE_TOKEN": "mistaken"}, "refused the token (HTTP 401)")]:
        done = run_shim("--url", server.url, env=env, lines=[{"id": 1, "method": "initialize"}])
        assert done.returncode == 1 and cause in done.stderr and cause in text(json.loads(done.stdout))
        assert "mistaken" not in done.stdout + done.stderr


def test_a_wrong_address_is_named(gate):
    server = Fixture(gate)
    assert "redirect (HTTP 307) to /mcp" in run_shim("--url", f"{server.origin}/moved").stderr
    assert not server.seen(path="/mcp")
    said = run_shim("--url", f"{server.origin}/a-key-inside-the-path", lines=[{"id": 1, "method": "initialize"}]).stdout
    assert "Is the path right?" in said and "inside" not in said
    assert run_shim("--url", f"{server.origin}/sse").returncode == 1
    assert "does not speak TLS" in run_shim("--url", server.url.replace("http", "https")).stderr
    server.stop()
    done = run_shim("--url", server.url)
    assert done.returncode == 1 and f"unreachable at 127.0.0.1:{server.port}" in done.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--url http://daemon.invalid/mcp", "--plain-http"),
        ("--url 127.0.0.1:1", "--url: it must start with https://"),
        ("--url https://127.0.0.1:1 --fingerprint abc", "--fingerprint: "),
        ("--url https://127.0.0.1:1 --ca-file /dev/null", "--ca-file: it holds no certificate"),
        ("--url https://127.0.0.1:1 --token-file hidden", "--token-file: cannot open it"),
        ("--url https://127.0.0.1:1 --token=hidden", "$HEARTHGATE_TOKEN"),
        ("--url https://127.0.0.1:1 --plain-http=false", "takes no value"),
        ("--url https://127.0.0.1:1 --read-only", "[agents.NAME]"),
        ("--url https://127.0.0.1:1 --tools memory", "[agents.NAME]"),
        ("--url https://127.0.0.1:1 --socket x", "not both"),
        ("--token-file x", "need --url"),
    ],
)
def test_bad_usage_exits_2(words, cause):
    done = run_shim(*words.split(), env={"HEARTHGATE_TOKEN": "hidden"})
    assert done.returncode == 2 and cause in done.stderr.splitlines()[0] and "hidden" not in done.stderr


def test_a_self_made_certificate_is_trusted_only_once_it_is_pinned(gate):
    own, other = Certificate(gate, "own"), Certificate(gate, "other")
    server = Fixture(gate, LEGACY, "--tls", own.with_key)
    for words in [[], ["--fingerprint", other.fingerprint], ["--ca-file", other.public]]:
        done = run_shim("--url", server.url, *words)
        assert done.returncode == 1 and f"--fingerprint {own.fingerprint}" in done.stderr
    assert server.seen() == []
    for words in [["--fingerprint", own.fingerprint], ["--ca-file", own.public]]:
        assert text(shim(gate, server, *words).call("echo", text="hi")) == "hi"


def test_a_private_ca_vouches_for_the_right_name_and_dates_only(gate):
    ca = Certificate(gate, "ca")
    good = Fixture(gate, LEGACY, "--tls", Certificate(gate, "good", ca).with_key)
    old = Fixture(gate, LEGACY, "--tls", Certificate(gate, "old", ca, days=-1).with_key)
    saved = write(gate, "saved.crt", "\ufeff" + ca.public.read_text().replace("\n", " \r\n"))
    assert text(shim(gate, good, "--ca-file", saved).call("echo", text="hi")) == "hi"
    assert "not valid for name" in run_shim("--url", f"https://localhost:{good.port}", "--ca-file", saved).stderr
    assert "expired" in run_shim("--url", old.url, "--ca-file", saved).stderr
    assert run_shim("--url", good.url, env={"SSL_CERT_FILE": ca.public}).returncode == 0
    assert "no trusted CA" in run_shim("--url", good.url).stderr


def test_a_proxy_is_used_only_on_request(gate):
    own = Certificate(gate, "own")
    server, asked = Fixture(gate, LEGACY, "--tls", own.with_key), []

    def tunnel():
        with proxy.accept()[0] as near, socket.create_connection(("127.0.0.1", server.port)) as far:
            asked.append(near.recv(4096).split()[:2])
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if source is near else near).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=tunnel, daemon=True).start()
        env = dict.fromkeys(["HTTPS_PROXY", "ALL_PROXY"], f"http://127.0.0.1:{proxy.getsockname()[1]}")
        words = ["--url", server.url, "--fingerprint", own.fingerprint]
        assert run_shim(*words, env=env).returncode == 0 and asked == []
        assert run_shim(*words, "--use-proxy", env=env).returncode == 0
        assert asked == [[b"CONNECT", b"127.0.0.1:%d" % server.port]]


def test_real_sdk_servers_work_as_upstreams_through_a_restart(gate):
    python = Server(gate, [sys.executable, FIXTURES / "http_upstream_sdk.py"])
    script = tool("node_modules/@modelcontextprotocol/server-everything/dist/transports/streamableHttp.js")
    node = Server(gate, [tool("node/bin/node"), FIXTURES / "http_upstream_everything.mjs", script])
    gate.configure(remote("py", python.url), remote("ts", node.url.replace("127.0.0.1", "localhost")))
    gate.serve()
    clients = [gate.shim(version=era, can=("elicitation",)) for era in (LEGACY, MODERN)]
    for client in clients:
        assert {"py_route", "ts_echo"} <= client.tools().keys()
        assert text(client.call("py_route", region=" süd")) == "to  süd"
        assert text(client.call("ts_echo", message="hi")) == "Echo: hi"
        assert client.request("resources/read", {"uri": "note://first"})["result"]["contents"][0]["text"] == "a note"
        for name in ["py_count", "ts_trigger-long-running-operation"]:
            arguments = {"steps": 2, "duration": 0.1}
            client.request("tools/call", {"name": name, "arguments": arguments}, {"progressToken": name})
            assert [client.heard("notifications/progress")["params"]["progressToken"] for _ in "12"] == [name] * 2
    eras = {it["name"]: it["protocol"] for it in upstreams(gate)}
    assert eras == {"py": MODERN, "ts": LEGACY}
    request = clients[0].start("ts_trigger-elicitation-request")
    clients[0].answer(clients[0].heard("elicitation/create"), {"action": "decline"})
    assert "declined" in text(clients[0].reply(request))

    direct = [shim(gate, python, version=era) for era in (LEGACY, MODERN)], shim(gate, node)
    python.restart()
    node.restart()
    assert [text(client.call("route", region="x")) for client in direct[0]] == ["to x"] * 2
    assert text(direct[1].call("echo", message="back")) == "Echo: back"
    until(lambda: text(clients[0].call("py_route", region="x")) == "to x")
    until(lambda: text(clients[1].call("ts_echo", message="back")) == "Echo: back")


def upstreams(gate):
    return gate.json("status")["instances"][0]["upstreams"]


def fault(gate, name):
    return until(lambda: next(" ".join(it["faults"]) for it in upstreams(gate) if it["name"] == name))


@both_eras
def test_an_upstream_that_dies_fails_fast_and_no_call_is_sent_twice(gate, era):
    server = Fixture(gate, era, "--events")
    gate.configure(remote("far", server.url))
    gate.serve()
    client = gate.shim()
    request = client.start("far_hang")
    hanging = json.loads(until(lambda: server.calls("hang"))[0]["body"])["id"]
    client.write({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request}})
    until(lambda: server.seen(left=hanging))
    assert "may or may not have run" in text(client.call("far_die"))
    assert f"is unreachable at 127.0.0.1:{server.port}" in fault(gate, "far")
    assert "unreachable" in text(client.call("far_echo")) and "result" in client.call("uptime")
    server.stop()
    server.start()
    until(lambda: text(client.call("far_echo", text="back")) == "back")
    assert len(server.calls("die")) == 1


def test_an_upstream_that_forgets_its_session_costs_no_call(gate):
    server = Fixture(gate, LEGACY, "--no-stream")
    gate.configure(remote("far", server.url))
    client = gate.private()
    assert text(client.call("far_echo", text="before")) == "before"
    server.restart()
    assert text(client.call("far_echo", text="after")) == "after"
    until(lambda: len(server.seen(method="tools/list")) == 2)


def holds(pid, secret):
    """Whether a process that the test started has these bytes in its writable memory."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
            if line.split()[1] == "rw-p" and secret in os.pread(memory.fileno(), end - start, start):
                return True
    return False


def test_the_token_stays_in_its_egress_and_a_new_one_takes_a_reload(gate):
    own, expected, token = Certificate(gate, "own"), write(gate, "expected", TOKEN), write(gate, "token", TOKEN + "\n")
    server = Fixture(gate, MODERN, "--token-file", expected, "--tls", own.with_key)
    gate.configure(remote("far", server.url, token_file="token", ca_file=own.public))
    daemon = gate.serve()
    client = gate.shim()
    assert "you are Bearer [REDACTED" in text(client.call("far_whoami"))
    running = roles(daemon.pid)
    if os.geteuid() == 0:
        holders = [name for name, pid in {**running, "supervisor": daemon.pid}.items() if holds(pid, TOKEN.encode())]
        assert holders == ["egress far"]
    gate.reload(daemon)
    assert (
        text(client.call("far_echo", text="same")) == "same"
        and roles(daemon.pid)["egress far"] == running["egress far"]
    )
    expected.write_text("a-renewed-token")
    assert "refused the token (HTTP 401)" in text(client.call("far_echo"))
    assert "token_file" in fault(gate, "far")
    token.write_text("a-renewed-token")
    gate.reload(daemon)
    until(lambda: text(client.call("far_echo", text="new")) == "new")
    assert TOKEN not in gate.log.read_text() + json.dumps(gate.records())


@pytest.mark.skipif(LANDLOCK_ABI < ABI_PORTS, reason="this kernel's Landlock does not govern ports")
def test_an_egress_reaches_its_own_port_and_nothing_else(gate):
    server = Fixture(gate)
    gate.configure(remote("far", server.url), f'[approvals]\nwebhook = "{server.origin}/hook"\n')
    drills = gate.json("doctor")["drills"]
    for role in ["egress:far", "egress:@webhook"]:
        assert "connect to an unlisted port" in [it["act"] for it in drills[role]]
        assert [it["act"] for it in drills[role] if not it["refusal"]] == ["open a network socket"]


def test_status_names_each_upstreams_fault_and_the_rest_work(gate):
    own = Certificate(gate, "own")
    server = Fixture(gate, LEGACY, "--tls", own.with_key)
    pinned = {"fingerprint": own.fingerprint}
    gate.configure(
        remote("good", server.url, **pinned),
        remote("unknown", server.url),
        remote("moved", f"{server.origin}/moved", **pinned),
        remote("astray", f"{server.origin}/sse", **pinned),
        remote("missing", server.url, token_file="absent", **pinned),
        remote("empty", server.url, token_file=write(gate, "empty", "\n"), **pinned),
    )
    gate.serve()
    assert text(gate.shim().call("good_echo", text="hi")) == "hi"
    assert f'fingerprint = "{own.fingerprint}"' in fault(gate, "unknown")
    assert "redirect" in fault(gate, "moved")
    assert "Is the path right?" in fault(gate, "astray")
    assert f"cannot read {gate.folder}/absent" in fault(gate, "missing")
    assert "it is empty" in fault(gate, "empty")


@pytest.mark.parametrize(
    ("table", "key"),
    [
        (remote("far", "127.0.0.1:1/hidden"), "upstreams.far.url"),
        (remote("far", "https://me:hidden@127.0.0.1:1/"), "upstreams.far.url"),
        (remote("far", "http://far.invalid/hidden", token_file="token"), "upstreams.far.url"),
        (remote("far", "https://127.0.0.1:1/", fingerprint="hidden"), "upstreams.far.fingerprint"),
        (remote("far", "http://127.0.0.1:1/", ca_file="ca"), "upstreams.far.ca_file"),
        ('[approvals]\nwebhook = "ntfy.invalid/hidden"', "approvals.webhook"),
    ],
)
def test_a_bad_address_is_a_config_error(gate, table, key):
    gate.configure(table)
    done = gate.run("check", "--tool", "uptime", "--args", "{}")
    assert done.returncode == 2 and f"config.toml: {key}: " in done.stderr and "hidden" not in done.stderr


def test_the_owner_may_let_a_token_go_unencrypted(gate):
    gate.configure(remote("far", "http://far.invalid/", token_file="token", plain_http=True))
    assert gate.run("check", "--tool", "uptime", "--args", "{}").returncode == 0


def hold_a_call(gate, webhook):
    approvals = f'[approvals]\nwebhook = "{webhook}"\n'
    gate.configure(approvals, '[[rules]]\ntool = "uptime"\nverdict = "ask"\n')
    gate.serve()
    client = gate.shim()
    return client, client.start("uptime")


def test_the_webhook_says_that_a_call_waits(gate):
    server = Fixture(gate)
    client, request = hold_a_call(gate, f"http://me:pass@127.0.0.1:{server.port}/hook/private-topic")
    [post] = until(server.seen)
    assert (post["verb"], post["path"]) == ("POST", "/hook/private-topic") and "approval" in post["headers"]["title"]
    assert post["headers"]["authorization"] == "Basic " + base64.b64encode(b"me:pass").decode()
    assert "uptime" in post["body"]
    assert gate.run("approve", post["body"].split("hearthgate approve ")[1].split("`")[0]).returncode == 0
    assert not client.reply(request)["result"].get("isError")
    assert "private-topic" not in gate.log.read_text() + gate.run("status", "--json").stdout


@pytest.mark.parametrize(("path", "status"), [("wrong", 404), ("moved", 307)])
def test_a_failed_webhook_is_logged_without_its_url(gate, path, status):
    server = Fixture(gate)
    hold_a_call(gate, f"{server.origin}/{path}/topic7")
    until(lambda: f"the webhook failed: it answered HTTP {status}" in gate.log.read_text())
    assert "topic7" not in gate.log.read_text() and len(server.seen()) == 1
