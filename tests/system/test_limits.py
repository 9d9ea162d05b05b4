"""The gateway's stated limits, each just below and just past it, with every role's memory and CPU time capped."""

import json
import re
import resource
import sys
import time

import pytest
from harness import LEGACY, MODERN, ROOT, descendants, listed, proc, roles, text, toml, until, upstream
from load import echo_server
from web import Site, messages

MIB = 1 << 20
MESSAGE = 16 * MIB
VALUES = 3_000_000
CPU_SECONDS = 120
# The values and the levels of `call_line` around the items of `rows`.
FRAME_VALUES, FRAME_DEPTH = 9, 3


@pytest.fixture
def capped(gate):
    """Starts a daemon whose roles would die past the caps, and fails the test if one has."""
    started = []

    def start(*tables, mib=192):
        site = Site(gate, *tables)
        gate.shim().tools()
        started.append((site, {name: pid for name, pid in roles(site.daemon.pid).items() if "warden" not in name}))
        for pid in started[-1][1].values():
            resource.prlimit(pid, resource.RLIMIT_DATA, (mib * MIB, mib * MIB))
            resource.prlimit(pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        return site

    yield start
    for site, pids in started:
        assert "result" in gate.shim().request("ping")
        assert pids.items() <= roles(site.daemon.pid).items(), gate.log.read_text()


@pytest.fixture(params=["shim", "http"])
def way(request, gate):
    """Gives, for a site, a function from one message's bytes to its reply."""

    def over_http(site):
        client = site.client(LEGACY)
        return lambda line: list(messages(client.post(line)))[-1]

    def through_shim(site):
        client = gate.shim()
        return lambda line: client.write(line) or client.take(lambda _: True, CPU_SECONDS)

    return over_http if request.param == "http" else through_shim


def call_line(tool, **arguments):
    """The arguments are JSON text."""
    members = ",".join(f'"{name}":{value}' for name, value in arguments.items())
    return f'{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{{"name":"{tool}","arguments":{{{members}}}}}}}'.encode()


def counting(tools, per_page):
    command = [sys.executable, ROOT / "tests/fixtures/counting.py", str(tools), str(per_page)]
    return f'[upstreams.c]\ncommand = {toml(command)}\nprefix = ""\n'


def test_the_size_of_a_request(gate, capped, way):
    exchange = way(capped(echo_server(gate)))
    room = MESSAGE - len(call_line("echo", text='"x"', pad='""'))
    assert text(exchange(call_line("echo", text='"x"', pad=json.dumps("p" * room)))) == "x"
    assert "limit of 16 MiB" in text(exchange(call_line("echo", text='"x"', pad=json.dumps("p" * (room + 1)))))


def test_the_depth_of_a_request_and_of_a_reply(gate, capped, way):
    exchange = way(capped(echo_server(gate), upstream("f")))

    def nested(depth):
        return "[" * (depth - FRAME_DEPTH) + "]" * (depth - FRAME_DEPTH)

    def answered_with(depth):
        parts = ['{"jsonrpc":"2.0","id":ID,"result":{"content":[],"structuredContent":{"rows":', nested(depth), "}}}"]
        return exchange(call_line("f_reply", parts=json.dumps(parts)))

    assert exchange(call_line("table", rows=nested(100)))["result"]["structuredContent"]["rows"]
    assert answered_with(100)["result"]["structuredContent"]["rows"]
    for depth in (101, 1_000_000):
        for refusal in (exchange(call_line("table", rows=nested(depth))), answered_with(depth)):
            assert refusal["id"] == 7 and "limit of 100 levels" in text(refusal)


@pytest.mark.parametrize(("item", "values"), [("0", 1), ("[[0]]", 3), ('{"":0}', 2)])
def test_the_number_of_values(gate, capped, item, values):
    capped(echo_server(gate), mib=640)
    client, items = gate.shim(), (VALUES - FRAME_VALUES) // values
    for count, expected in ((items, "x"), (items + 1, f"limit of {VALUES}")):
        client.write(call_line("echo", text='"x"', rows=f"[{','.join([item] * count)}]"))
        assert expected in text(client.reply(7, CPU_SECONDS))


def test_a_batch(capped, way):
    exchange = way(capped())
    pings = [{"jsonrpc": "2.0", "id": number, "method": "ping"} for number in range(33)]
    assert [reply["result"] for reply in exchange(json.dumps(pings[:32]).encode())] == [{}] * 32
    assert "1 to 32 messages" in text(exchange(json.dumps(pings).encode()))


def test_the_replies_of_a_batch(gate, capped):
    capped(upstream("f"))
    client = gate.shim()

    def batch(count):
        call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "f_big", "arguments": {"size": 4_000_000}}}
        client.write([{**call, "id": number} for number in range(count)])
        replies = client.take(lambda it: isinstance(it, list), CPU_SECONDS)
        assert [reply["id"] for reply in replies] == list(range(count))
        return sum("its reply was dropped" in text(reply) for reply in replies)

    assert (batch(4), batch(5), batch(32)) == (0, 1, 28)


def test_an_id(capped, way):
    exchange = way(capped())
    below, past = (json.dumps({"jsonrpc": "2.0", "id": "i" * size, "method": "ping"}).encode() for size in (512, 513))
    assert exchange(below) == {"jsonrpc": "2.0", "id": "i" * 512, "result": {}}
    assert "at most 512 bytes" in text(exchange(past))


def test_a_broken_request_gets_its_error_behind_any_other_members(capped, way):
    line = b"{" + b'"x":1,' * 5000 + rb'"jsonrpc":"2.0","id":7,"method":"ping","params":{"a":["\ud800"]}}'
    refusal = way(capped())(line)
    assert (refusal["id"], refusal["error"]["code"]) == (7, -32700)


def test_running_and_waiting_requests(gate, capped):
    capped(upstream("f"))
    client, watcher = gate.shim(), gate.shim()

    def start_waiting(count):
        return [client.start("f_wait", seconds=600) for _ in range(count)]

    def cancel(request):
        client.write({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request}})

    def running():
        return sum('"seconds":600' in line for line in json.loads(text(watcher.call("f_seen")))["lines"])

    first, *_ = start_waiting(63)
    assert "result" in client.request("ping")
    second, *_ = start_waiting(1024 - 63)
    until(lambda: running() == 64)
    cancel(first)
    # With 1,024 requests the session is still read.
    until(lambda: running() == 65)
    start_waiting(2)
    cancel(second)
    time.sleep(0.5)
    assert running() == 65, "with one more it is not"


def test_requests_in_flight_over_http(gate, capped):
    site = capped(upstream("f"))
    client, watcher = site.client(LEGACY), gate.shim()
    waiting = [client.start("f_wait", seconds=600) for _ in range(47)]
    assert client.send("ping").status == 200
    waiting.append(client.start("f_wait", seconds=600))
    with site.socket() as connection:
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": client.last_id}}
        connection.sendall(client.raw(client.message("tools/call", name="f_echo", arguments={"text": "the 49th"})))
        time.sleep(0.5)
        assert "the 49th" not in text(watcher.call("f_seen"))
        assert client.post(cancel).status == 202
        until(lambda: b"the 49th" in connection.recv(4096))


def test_headers(capped):
    site = capped()
    client = site.client()
    for size, status in ((32 << 10, b"200"), ((32 << 10) + 1, b"431")):
        client.headers["X-Padding"] = ""
        request = client.message("tools/list")
        client.headers["X-Padding"] = "x" * (size - client.raw(request).index(b"\r\n\r\n") - 4)
        with site.socket() as connection:
            connection.sendall(client.raw(request))
            assert connection.recv(4096).split()[1] == status


def test_listens_and_subscriptions(gate, capped):
    capped(upstream("f"))
    modern, legacy = gate.shim(version=MODERN), gate.shim()
    uris = [f"fixture://hex/{number:04}" for number in range(1025)]

    def listen(**wanted):
        return modern.send("subscriptions/listen", {"notifications": wanted})

    assert "1024 subscriptions" in text(modern.reply(listen(resourceSubscriptions=uris)))
    for wanted in [uris[:1024]] + [uris[:1]] * 15:
        listen(resourceSubscriptions=wanted)
        heard = modern.heard("notifications/subscriptions/acknowledged")
        assert heard["params"]["notifications"]["resourceSubscriptions"] == wanted
    assert "16 listens" in text(modern.reply(listen(toolsListChanged=True)))

    assert all("result" in legacy.request("resources/subscribe", {"uri": uri}) for uri in uris[:1024])
    assert "result" in legacy.request("resources/subscribe", {"uri": uris[0]}), "it has that one already"
    assert "1024 subscriptions" in text(legacy.request("resources/subscribe", {"uri": uris[1024]}))


def test_rounds_of_questions(gate, capped):
    capped(counting(1, 1))
    client = gate.shim()
    assert text(client.call("t0", rounds=16)) == "16 rounds"
    assert "after 16 rounds" in text(client.call("t0", rounds=17))


def test_calls_that_wait_for_a_clients_answers(gate, capped):
    capped(upstream("f", "--modern"))
    client = gate.shim(version=MODERN, can=("roots",))
    replies = [client.call("f_ask", method="roots/list", params={}) for _ in range(65)]
    assert all(reply["result"]["resultType"] == "input_required" for reply in replies[:64])
    assert "64 calls wait" in text(replies[64])


@pytest.mark.parametrize(
    ("tools", "per_page", "offered"),
    [(1000, 1, 1000), (1001, 1, 1000), (10_000, 5000, 10_000), (10_001, 20_000, 10_000)],
)
def test_the_pages_and_items_of_a_list(gate, capped, tools, per_page, offered):
    capped(counting(tools, per_page))
    [status] = until(lambda: [it for it in gate.json("status")["instances"][0]["upstreams"] if it["tools"]], 60)
    assert status["tools"] == offered
    assert ["was cut short" in fault for fault in status["faults"]] == [True] * (tools > offered)


def test_an_upstreams_stderr(gate, capped):
    capped(upstream("f"))
    gate.shim().call("f_log", parts=[f"chatter {number}\n" for number in range(5000)])
    until(lambda: "chatter 199\n" in gate.log.read_text())
    assert gate.log.read_text().count("chatter") <= 600, "it may span three seconds on a busy machine"


@pytest.mark.parametrize(
    ("table", "limit", "refusal"),
    [
        (lambda size: "#" * size, 8 * MIB, "limit of 8 MiB"),
        (lambda size: f'[upstreams.{"n" * size}]\ncommand = ["true"]', 32, "1 to 32 letters"),
        (lambda size: f'[upstreams.a]\ncommand = ["true"]\nprefix = "{"p" * size}"', 40, "at most 40 letters"),
        (lambda size: f"[approvals]\nexpire = {size}", 720 * 3600, "up to 720h"),
    ],
    ids=["file", "name", "prefix", "span"],
)
def test_the_config(gate, table, limit, refusal):
    gate.config.write_text(table(limit))
    assert gate.run("check", "--tool", "memory", "--args", "{}").returncode == 0
    gate.config.write_text(table(limit + 1))
    done = gate.run("check", "--tool", "memory", "--args", "{}")
    assert done.returncode == 2 and refusal in done.stderr


def test_arguments_on_stdin(gate):
    gate.configure(echo_server(gate))
    assert gate.run("call", "echo", "-", input=json.dumps({"text": "é" * MIB})).stdout == "é" * MIB + "\n"
    done = gate.run("call", "echo", "-", input=" " * MESSAGE + "{}")
    assert done.returncode == 2 and "limit of 16 MiB" in done.stderr


def test_connected_clients_wake_nothing(gate):
    site = Site(gate, echo_server(gate))
    local, remote = gate.shim(), site.client(LEGACY, site.new_token("other", "--expires", "1d"))
    assert text(local.call("echo", text="x")) == text(remote.call("echo", text="x")) == "x"
    stream = remote.listen()

    def switches():
        pids = [site.daemon.pid, *descendants(site.daemon.pid)]
        statuses = [proc(pid, f"task/{thread}/status") for pid in pids for thread in listed(pid, "task")]
        assert statuses
        return re.findall(r"voluntary_ctxt_switches:.*", "".join(statuses))

    def is_still():
        before = switches()
        time.sleep(2)
        return switches() == before

    # Between the watchdog's ticks, and the stream's own signs of life.
    until(is_still, 14)
    stream.close()
