"""Approvals, pauses, the breaker, and the bounds on what one client can cost."""

import json
import os
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest
from harness import LEGACY, MODERN, SHIM, roles, rule, text, until, upstream

ASK = '[[rules]]\ntool = "up_store"\nverdict = "ask"\n'


def held(gate):
    return until(lambda: gate.json("approvals"))[0]


def stores(client):
    return sum('"name":"store"' in line for line in json.loads(text(client.call("up_seen")))["lines"])


@pytest.mark.parametrize("through", ["private", "shim"])
def test_a_held_call_runs_once_it_is_approved(gate, through):
    gate.configure(upstream("up"), ASK)
    if through == "shim":
        gate.serve()
    client = getattr(gate, through)()
    note = "a\x1b[2Kb\u202ec\x9b"
    request = client.start("up_store", note=note)
    hold = held(gate)
    assert (hold["tool"], hold["args"], stores(client)) == ("up_store", {"note": note}, 0)
    assert not set("\x1b\u202e\x9b") & set(gate.run("approvals").stdout)
    assert gate.run("approve", hold["id"]).returncode == 0
    assert json.loads(text(client.reply(request))) == {"note": note}
    assert gate.run("approve", hold["id"]).returncode == 1

    again = client.start("up_store", note=note)
    assert gate.run("deny", held(gate)["id"]).returncode == 0
    assert "denied" in text(client.reply(again)) and stores(client) == 1
    client.close()
    until(lambda: [it["outcome"] for it in gate.records() if it["verdict"] == "ask"] == ["ok", "denied"])


def test_a_hold_outlasts_its_reply_and_covers_the_identical_call_once(gate):
    gate.configure(upstream("up"), ASK, "[approvals]\nwait = 0.2")
    gate.serve()
    client = gate.shim()
    waiting = text(client.call("up_store", a=1, b=2))
    assert "Waiting" in waiting and held(gate)["id"] in waiting
    assert text(client.call("up_store", b=2, a=1)) == waiting and len(gate.json("approvals")) == 1
    gate.run("approve", held(gate)["id"])
    assert "Waiting" in text(client.call("up_store", a=1, b=3))
    twice = [client.start("up_store", a=1, b=2) for _ in range(2)]
    assert sorted(client.reply(request)["result"].get("isError", False) for request in twice) == [False, True]
    assert stores(client) == 1


def test_an_agent_may_have_32_holds(gate):
    gate.configure(upstream("up"), ASK, "[approvals]\nwait = 0.01")
    client = gate.private()
    assert all("Waiting" in text(client.call("up_store", n=n)) for n in range(32))
    assert "32 calls" in text(client.call("up_store", n=32)) and len(gate.json("approvals")) == 32


def test_holds_and_approvals_expire(gate):
    gate.configure(upstream("up"), ASK, "[approvals]\nwait = 0.1\nexpire = 2")
    client = gate.private()
    client.call("up_store", n=1)
    gate.run("approve", held(gate)["id"])
    client.call("up_store", n=2)
    unanswered = held(gate)["id"]
    until(lambda: gate.json("approvals") == [])
    assert gate.run("approve", unanswered).returncode == 1
    assert "Waiting" in text(client.call("up_store", n=1)) and stores(client) == 0


@pytest.mark.parametrize("version", [LEGACY, MODERN])
@pytest.mark.parametrize("approve", [True, False])
def test_the_user_of_a_private_instance_is_asked_in_the_client(gate, version, approve):
    gate.configure(upstream("up"), ASK)
    client = gate.private(version=version, can=("elicitation",))
    call = {"name": "up_store", "arguments": {"note": "exactly this"}}
    request, response = client.send("tools/call", call), {"action": "accept", "content": {"approve": approve}}
    if version == MODERN:
        asked = client.reply(request)["result"]
        question = asked["inputRequests"]["approval"]
        retry = {"inputResponses": {"approval": response}, "requestState": asked["requestState"]}
        request = client.send("tools/call", {**call, **retry})
    else:
        question = client.heard("elicitation/create")
        client.answer(question, response)
    assert "exactly this" in question["params"]["message"]
    assert client.reply(request)["result"].get("isError", False) != approve
    assert stores(client) == approve


def test_a_daemons_client_is_not_asked_unless_its_entry_says_so(gate):
    gate.configure(upstream("up"), ASK, "[approvals]\nwait = 0.2")
    daemon = gate.serve()
    client = gate.shim(version=MODERN, can=("elicitation",))
    forged = {"name": "up_store", "inputResponses": {"approval": {"action": "accept", "content": {"approve": True}}}}
    assert "Waiting" in text(client.request("tools/call", forged))
    gate.configure(upstream("up"), ASK, f"[agents.{held(gate)['agent']}]\napprove_in_client = true")
    gate.reload(daemon)
    assert client.call("up_store")["result"]["resultType"] == "input_required"


def test_a_pause_stops_one_agent_or_all_and_outlasts_a_restart(gate):
    one, other = gate.private("--agent", "one"), gate.private("--agent", "other")
    assert gate.run("pause", "one").returncode == 0
    assert (rule(one.call("uptime")), rule(other.call("uptime"))) == ("agent.paused", None)
    assert rule(gate.private("--agent", "one").call("uptime")) == "agent.paused"
    gate.run("pause")
    assert rule(other.call("uptime")) == "agent.paused"
    assert gate.run("resume", "other").returncode == 1
    gate.run("resume")
    assert (rule(one.call("uptime")), rule(other.call("uptime"))) == (None, None)


def test_an_approval_does_not_beat_a_pause(gate):
    gate.configure(upstream("up"), ASK)
    client = gate.private()
    request = client.start("up_store")
    hold = held(gate)
    gate.run("pause")
    gate.run("approve", hold["id"])
    assert rule(client.reply(request)) == "agent.paused"


def test_twenty_blocks_open_the_breaker_on_changes(gate):
    client = gate.wrap("--agent", "wild")
    for _ in range(19):
        client.call("store", query="DROP TABLE t")
    assert rule(client.call("store")) is None
    client.call("store", query="DROP TABLE t")
    assert (rule(client.call("store")), rule(client.call("echo"))) == ("agent.breaker", None)
    assert gate.json("status")["instances"][0]["tripped"] == ["wild"]
    gate.run("resume", "wild")
    assert rule(client.call("store")) is None


def test_a_rate_limit_holds_for_its_tools_until_its_window_moves(gate):
    gate.configure('[[limits.rate]]\ntool = "uptime"\ncalls = 2\nper = 3')
    client = gate.private()
    assert [rule(client.call(name)) for name in ("uptime", "uptime", "uptime", "memory")] == [
        None,
        None,
        "limits.rate",
        None,
    ]
    until(lambda: time.sleep(0.3) or rule(client.call("uptime")) is None)


def test_sessions_are_bounded(gate):
    gate.configure("[limits]\nsessions_per_agent = 2")
    gate.serve()
    first, _ = gate.shim(), gate.shim()
    refused = subprocess.run([SHIM, "--socket", str(gate.socket)], capture_output=True, text=True, input="")
    assert refused.returncode == 1 and "limits.sessions_per_agent" in refused.stderr
    first.close()
    assert gate.shim().tools()


@pytest.mark.parametrize("line", [b"garbage\n", b'{"jsonrpc":"2.0","id":%d,"method":"tools/list"}\n', b"x" * 4096])
def test_a_client_that_floods_and_never_reads_costs_little(gate, line):
    daemon = gate.serve()
    client = gate.shim()
    flooder = socket.socket(socket.AF_UNIX)
    flooder.connect(str(gate.socket))
    flooder.settimeout(1)
    flooder.sendall(b'{"jsonrpc":"2.0","id":"hello","method":"initialize","params":{"protocolVersion":"2025-11-25"}}\n')

    def flood():
        try:
            for burst in range(300):
                flooder.sendall(b"".join(line.replace(b"%d", b"%d" % (burst * 100 + n)) for n in range(100)))
        except TimeoutError:
            pass

    thread = threading.Thread(target=flood)
    thread.start()
    while thread.is_alive():
        assert not client.call("uptime")["result"]["isError"]
    status = Path(f"/proc/{roles(daemon.pid)['core']}/status").read_text()
    assert int(status.split("RssAnon:")[1].split()[0]) < 48 * 1024
    flooder.close()


def test_a_pause_outlasts_core_and_stops_a_parked_call(gate):
    client = gate.wrap(version=MODERN, can=("elicitation",))
    call = {"name": "ask", "arguments": {"method": "elicitation/create", "params": {"message": "sure?"}}}
    state = client.request("tools/call", call)["result"]["requestState"]
    gate.run("pause")
    assert rule(client.request("tools/call", {**call, "requestState": state})) == "agent.paused"
    core = roles(client.process.pid)["core"]
    os.kill(core, signal.SIGKILL)
    until(lambda: roles(client.process.pid).get("core", core) != core)
    assert rule(client.call("store")) == "agent.paused"


def test_an_approval_survives_a_reload_that_restarts_its_upstream(gate):
    gate.configure(upstream("up"), ASK)
    daemon = gate.serve()
    client = gate.shim()
    request, hold = client.start("up_store", n=1), held(gate)
    gate.configure(upstream("up", timeout=30), ASK)
    gate.reload(daemon)
    gate.run("approve", hold["id"])
    assert text(client.reply(request)) == '{"n": 1}'
