"""The protocol between clients and upstreams of either era, and upstreams that fail."""

import json
import os
import signal
import time

import pytest
from harness import FIXTURE, LEGACY, MODERN, is_alive, roles, rule, text, until, upstream

MIB = 1 << 20
# In two parts, so that no file and no argument holds a secret's shape.
SECRET = ["ghp_", "Zq8Lm3Xv7Rt2Kb9Wd4Yn6Hs1Fc5Jg0PaUe2T"]
FORM = {"message": "Name?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}}
SAMPLE = {"messages": [], "maxTokens": 1}

eras = pytest.mark.parametrize("version", [LEGACY, MODERN])
servers = pytest.mark.parametrize("flags", [[], ["--modern"]], ids=["legacy upstream", "modern upstream"])


def result(body: str) -> list[str]:
    return ['{"jsonrpc":"2.0","id":ID,"result":' + body + "}"]


def received(client, prefix=""):
    return json.loads(text(client.call(f"{prefix}seen")))["lines"]


class Asking:
    """A call of the fixture's `ask`, in the client's own way."""

    def __init__(self, client, method, params, tool="ask", delay=0):
        self.client, self.method = client, method
        self.call = {"name": tool, "arguments": {"method": method, "params": params, "delay": delay}}
        self.request = client.send("tools/call", self.call)

    def question(self):
        if self.client.version != MODERN:
            self.asked = self.client.heard(self.method)
            return self.asked["params"]
        self.asked = self.client.reply(self.request)["result"]
        assert self.asked["resultType"] == "input_required"
        return next(iter(self.asked["inputRequests"].values()))["params"]

    def retry(self, response):
        responses = dict.fromkeys(self.asked["inputRequests"], response)
        return {**self.call, "inputResponses": responses, "requestState": self.asked["requestState"]}

    def answer(self, response):
        if self.client.version == MODERN:
            self.request = self.client.send("tools/call", self.retry(response))
        else:
            self.client.answer(self.asked, response)
        return json.loads(text(self.client.reply(self.request)))


@eras
@servers
def test_resources_prompts_and_completion_are_relayed_judged_and_recorded(gate, version, flags):
    block = '[[rules]]\ntool = "up_resources/read"\nwhen.uri = { glob = "*/6e6f" }\nverdict = "block"'
    gate.configure(upstream("up", *flags), upstream("other", "--scheme", "other"), block)
    client = gate.private(version=version)
    assert [it["name"] for it in client.request("prompts/list")["result"]["prompts"]] == ["other_greet", "up_greet"]
    prompt = client.request("prompts/get", {"name": "up_greet", "arguments": {"who": "you"}})["result"]
    assert prompt["messages"][0]["content"]["text"] == "greet you"
    completing = {"ref": {"type": "ref/prompt", "name": "up_greet"}, "argument": {"name": "who", "value": ""}}
    assert client.request("completion/complete", completing)["result"]["completion"]["values"] == ["greet"]
    assert len(client.request("resources/list")["result"]["resources"]) == 2
    assert len(client.request("resources/templates/list")["result"]["resourceTemplates"]) == 2

    def read(uri):
        return client.request("resources/read", {"uri": uri})

    assert read("other://note")["result"]["contents"][0]["text"] == "the text of other://note"
    assert SECRET[1] not in json.dumps(read(f"fixture://hex/{''.join(SECRET).encode().hex()}")["result"])
    assert "rules[1]" in read("fixture://hex/6e6f")["error"]["message"]
    assert read("nobodys://thing")["error"]["code"] == (-32602 if version == MODERN else -32002)
    assert [(it["tool"], it["verdict"]) for it in gate.records()] == [
        ("up_prompts/get", "allow"),
        ("up_prompts/get", "allow"),
        ("other_resources/read", "allow"),
        ("up_resources/read", "allow"),
        ("up_resources/read", "block"),
        ("resources/read", "block"),
    ]


@eras
@servers
def test_progress_and_logs_arrive_in_order_under_the_callers_token(gate, version, flags):
    client = gate.wrap(server=FIXTURE + flags, version=version)
    client.request("tools/call", {"name": "wait", "arguments": {"seconds": 0, "steps": 20}}, {"progressToken": "mine"})
    assert [(it["params"]["progressToken"], it["params"]["progress"]) for it in client.inbox] == [
        ("mine", step) for step in range(20)
    ]
    client.inbox.clear()
    logging = {"name": "log", "arguments": {"parts": SECRET}}
    if version == MODERN:
        client.request("tools/call", logging)
        assert client.inbox == []
    else:
        client.request("logging/setLevel", {"level": "warning"})
    client.request("tools/call", logging, {"io.modelcontextprotocol/logLevel": "warning"})
    assert [it["params"]["level"] for it in client.inbox] == ["error"]
    until(lambda: "redacted" in gate.log.read_text())
    assert SECRET[1] not in json.dumps(client.inbox) + gate.log.read_text()


@eras
@servers
def test_questions_cross_the_eras(gate, version, flags):
    client = gate.wrap("--sampling", server=FIXTURE + flags, version=version, can=("elicitation", "sampling"))
    for method, params, response in [
        ("elicitation/create", FORM, {"action": "accept", "content": {"name": "x"}}),
        ("sampling/createMessage", SAMPLE, {"role": "assistant", "content": {"type": "text", "text": "y"}}),
    ]:
        asking = Asking(client, method, params)
        assert asking.question() == params
        assert asking.answer(response) == response
    client.close()
    assert [it["outcome"] for it in gate.records()] == ["ok", "ok"]


@eras
@servers
def test_sampling_needs_the_owners_leave_and_roots_never_widen_a_jail(gate, version, flags):
    share = gate.folder / "share"
    share.mkdir()
    client = gate.wrap("--read", share, server=FIXTURE + flags, version=version, can=("sampling", "roots"))
    assert "sampling = true" in text(client.call("ask", method="sampling/createMessage", params=SAMPLE))
    asking = Asking(client, "roots/list", {})
    asking.question()
    uris = [f"file://{share}/inner", "file:///", f"file://{share}/../", f"file://{share}/%2e%2e", f"file://{share}x"]
    assert asking.answer({"roots": [{"uri": uri} for uri in uris]}) == {"roots": [{"uri": uris[0]}]}


def test_a_request_state_works_once_for_its_own_request(gate):
    client = gate.wrap(version=MODERN, can=("elicitation",))
    asking = Asking(client, "elicitation/create", FORM)
    asking.question()
    retry = asking.retry({"action": "decline"})
    for forged in ({"requestState": retry["requestState"][::-1]}, {"name": "store"}, {"arguments": {}}):
        assert client.request("tools/call", {**retry, **forged})["error"]["code"] == -32602
    assert "decline" in text(client.request("tools/call", retry))
    assert client.request("tools/call", retry)["error"]["code"] == -32602


@eras
@servers
def test_changes_reach_those_who_asked(gate, version, flags):
    gate.configure(upstream("up", *flags))
    gate.serve()
    client, bystander = gate.shim(version=version), gate.shim(version=MODERN)
    if version == MODERN:
        wanted = {"promptsListChanged": True, "resourceSubscriptions": ["fixture://note"]}
        listen = client.send("subscriptions/listen", {"notifications": wanted})
        assert client.heard("notifications/subscriptions/acknowledged")["params"]["notifications"] == wanted
    else:
        assert client.request("resources/subscribe", {"uri": "fixture://note"})["result"] == {}
    until(lambda: any("fixture://note" in line for line in received(bystander, "up_")))
    for uri in ("fixture://notes", "fixture://note"):
        bystander.call("up_announce", method="resources/updated", params={"uri": uri})
    updated = client.heard("notifications/resources/updated")["params"]
    assert updated["uri"] == "fixture://note"
    assert version != MODERN or updated["_meta"]["io.modelcontextprotocol/subscriptionId"] == listen
    bystander.call("up_announce", method="prompts/list_changed", params={})
    client.heard("notifications/prompts/list_changed")
    bystander.call("up_echo")
    assert bystander.inbox == []


def test_a_blocked_call_in_a_batch_never_reaches_the_upstream(gate):
    client = gate.wrap(version="2025-03-26")
    calls = [{"name": "store", "arguments": {"command": "rm -rf /"}}, {"name": "echo", "arguments": {"text": "fine"}}]
    client.write(
        [{"jsonrpc": "2.0", "id": f"b{n}", "method": "tools/call", "params": it} for n, it in enumerate(calls)]
    )
    blocked, passed = client.take(lambda it: isinstance(it, list))
    assert (blocked["result"]["isError"], text(passed)) == (True, "fine")
    assert sorted(it["verdict"] for it in gate.records()) == ["allow", "block"]
    assert not any("rm -rf" in line for line in received(client))


def test_the_upstream_gets_exactly_what_was_checked(gate):
    client = gate.wrap()
    envelope = b'{"jsonrpc":"2.0","id":"x","method":"tools/call","params":%s}'
    client.write(
        envelope % b'{"name":"crash","Name":"crash","name":"store","arguments":{"sql":"DROP TABLE t","sql":"SELECT 1"}}'
    )
    assert json.loads(text(client.reply("x"))) == {"sql": "SELECT 1"}
    assert rule(client.call("store", mode="safe", Mode="unsafe")) == "call.ambiguous"
    client.write({"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "crash"}})
    assert not any(word in line for line in received(client) for word in ("crash", "DROP", "unsafe"))


@eras
@servers
def test_two_clients_with_one_id_get_only_their_own(gate, version, flags):
    gate.configure(upstream("up", *flags))
    gate.serve()
    clients = {name: gate.shim(version=version, can=("elicitation",)) for name in ("first", "second")}
    for name, client in clients.items():
        waiting = {"name": "up_wait", "arguments": {"seconds": 0.2, "steps": 2, "text": name}}
        assert client.send("tools/call", waiting, {"progressToken": 1}) == 2
    for name, client in clients.items():
        assert text(client.reply(2)) == name
        assert [it["params"]["message"] for it in client.inbox] == [name, name]
    askings = {
        name: Asking(it, "elicitation/create", {**FORM, "message": name}, "up_ask", 0.1) for name, it in clients.items()
    }
    assert [asking.question()["message"] for asking in askings.values()] == list(clients)
    for name, asking in reversed(askings.items()):
        assert asking.answer({"action": "accept", "content": {"name": name}})["content"]["name"] == name


@pytest.mark.parametrize("paging", ["pages", "stuck"])
def test_every_page_is_listed_and_the_loop_is_bounded(gate, paging):
    listed = gate.wrap(server=[*FIXTURE, "--paging", paging]).request("tools/list")["result"]
    assert "nextCursor" not in listed
    assert [tool["name"] for tool in listed["tools"]] == list(gate.wrap().tools())


@pytest.mark.parametrize("probe", ["ignore", "exit"])
def test_an_old_server_that_cannot_take_the_probe_still_works(gate, probe):
    assert text(gate.wrap(server=[*FIXTURE, "--probe", probe]).call("echo", text="x")) == "x"


def test_a_modern_server_that_starts_slowly_is_still_found_modern(gate):
    assert text(gate.wrap(server=[*FIXTURE, "--modern", "--start-delay", "1"]).call("echo", text="x")) == "x"


def with_extras(gate, name="up", **extras):
    path = gate.folder / f"{name}.json"
    path.write_text(json.dumps(extras))
    return upstream(name, "--extras", str(path), "--scheme", name, read=[path])


def faults(gate):
    return {it["name"]: " ".join(it["faults"]) for it in gate.json("status")["instances"][0]["upstreams"]}


def test_one_bad_upstream_spoils_no_other_and_status_names_the_fault(gate):
    odd = [{"name": "invalid", "inputSchema": {"type": "string"}}, {"name": "a.b c", "inputSchema": {}}]
    dead = '[upstreams.dead]\ncommand = ["sh", "-c", "echo last words >&2; exit 7"]'
    gate.configure(with_extras(gate, tools=odd), dead, upstream("slow", "--start-delay", "3"))
    gate.serve()
    client = gate.shim(version=MODERN)
    assert text(client.call("up_a_b_c", x=1)) == '{"x": 1}'
    assert any('"name":"a.b c"' in line for line in received(client, "up_"))
    assert "last words" in text(client.call("dead_anything"))
    tools = client.tools()
    assert "slow_echo" in tools and "up_invalid" not in tools
    assert "status 7" in faults(gate)["dead"] and "invalid" in faults(gate)["up"]


def test_a_collision_is_an_error_and_no_shadow(gate):
    shadow = with_extras(gate, tools=[{"name": "memory", "inputSchema": {}}])
    gate.configure(shadow + 'prefix = ""', upstream("twin", prefix=""))
    client = gate.private()
    assert "echo" not in client.tools() and rule(client.call("echo")) == "config.collision"
    assert "structuredContent" in client.call("memory")["result"]
    assert "`memory` collides with a built-in tool" in faults(gate)["up"]


def test_replies_are_intact_up_to_the_limit_and_fail_alone_past_it(gate):
    client = gate.wrap()
    for size in (64 * 1024 + 1, MIB + 1, 16 * MIB):
        assert size - 100 < text(client.call("big", size=size)).count("x") < size
    assert "16 MiB" in text(client.call("big", size=16 * MIB + 1))
    assert "deeper" in text(client.call("reply", parts=result('{"a":' + "[" * 200 + "]" * 200 + "}")))
    assert text(client.call("echo", text="y" * (15 * MIB))) == "y" * (15 * MIB)


def test_text_numbers_and_unknown_fields_pass_unchanged(gate):
    tool = {
        "name": "exact",
        "inputSchema": {"type": "object", "properties": {"n": {"maximum": 10**30, "default": 0.5}}},
        "outputSchema": {"type": "object"},
        "annotations": {"destructiveHint": False, "future": 1},
        "execution": {"taskSupport": "forbidden"},
    }
    gate.configure(with_extras(gate, tools=[tool]))
    client = gate.private()
    assert client.tools()["up_exact"] == {**tool, "name": "up_exact"}
    assert json.loads(text(client.call("up_exact", n=10**30 + 1))) == {"n": 10**30 + 1}
    body = (
        '{"content":[{"type":"future","text":"é漢🔥"}],"structuredContent":{"z":123456789012345678901234567890,"a":1}}'
    )
    stray = ["not json at all\n\n", *result(body)]
    assert json.dumps(client.call("up_reply", parts=stray, step=1)["result"]) == json.dumps(json.loads(body))


def test_a_secret_is_redacted_wherever_it_is_and_cannot_be_written_back(gate):
    gate.configure(upstream("up", env={"SERVICE_TOKEN": "plain-looking-value", "GREETING": "hello there"}))
    client = gate.private()
    start, end = SECRET
    both = ['{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"a ' + start, end + ' b"}],']
    reply = client.call("up_reply", parts=[*both, '"structuredContent":{"k":["' + start, end + '"]}}}'])
    error = client.call(
        "up_reply", parts=['{"jsonrpc":"2.0","id":ID,"error":{"code":1,"message":"' + start, end + '"}}']
    )
    assert end not in json.dumps([reply, error]) and text(reply).startswith("a ") and text(reply).endswith(" b")
    assert "plain-looking" not in text(client.call("up_attempt", act="env", on=b"SERVICE_TOKEN".hex()))
    assert text(client.call("up_attempt", act="env", on=b"GREETING".hex())) == "done: hello there"
    assert rule(client.call("up_store", content=text(reply))).startswith("secret.")
    assert rule(client.call("up_store", content=start + end)).startswith("secret.")
    client.call("up_store", password="hunter2")
    client.close()
    stored = b"".join(path.read_bytes() for path in [*gate.state.glob("ledger.db*"), gate.log])
    assert (start + end).encode() not in stored and b"hunter2" not in stored and b"plain-looking" not in stored


@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_a_secret_is_found_in_any_row_of_a_structured_reply(gate, version):
    gate.configure(upstream("up", env={"SERVICE_TOKEN": "plain-looking-value"}))
    client = gate.private(version=version)
    key, random = "".join(SECRET), "q7ZxK2vJ9wXc4Rb8" + "Lm3TfYh6Ns1Pd5Ga"
    rows = [{"id": n, "name": f"é {n}"} for n in range(500)]

    def relayed(last_row):
        content = json.dumps({"rows": rows})[:-2] + f", {last_row}]}}"
        line = f'{{"jsonrpc":"2.0","id":ID,"result":{{"content":[],"structuredContent":{content}}}}}'
        # In pieces, since a secret in an argument would block the call.
        result = client.call("up_reply", parts=[line[at : at + 7] for at in range(0, len(line), 7)])["result"]
        assert result["structuredContent"]["rows"][:-1] == rows
        return json.dumps(result["structuredContent"]["rows"][-1])

    assert relayed(f'{{"digest": "{random}"}}') == f'{{"digest": "{random}"}}'
    for row in [
        f'"{key}"',
        f'"\\u{ord(key[0]):04x}{key[1:]}"',
        f'{{"{key}": 1}}',
        f'{{"api_k\\u0065y": ["{random}"]}}',
        f'{{"value": "{random}", "Name": "API_KEY"}}',
        f'["--token", "{random}"]',
        '"a plain-looking-value"',
    ]:
        said = relayed(row)
        assert "[hearthgate:redacted:" in said and not any(it in said for it in (key[1:], random, "plain-looking")), (
            said
        )


def test_a_reply_is_redacted_by_the_config_that_its_call_began_under(gate):
    gate.configure(upstream("up"), upstream("other", env={"SERVICE_TOKEN": "plain-looking-value"}))
    daemon, client = gate.serve(), gate.shim()
    program = json.loads(text(client.call("up_seen")))["pid"]
    os.kill(program, signal.SIGSTOP)
    result = '{"jsonrpc":"2.0","id":ID,"result":{"content":[],"structuredContent":{"saw":"plain-'
    request = client.start("up_reply", parts=[result, 'looking-value"}}}'])
    until(lambda: len(gate.records()) == 2)
    gate.configure(upstream("up"))
    gate.reload(daemon)
    os.kill(program, signal.SIGCONT)
    assert client.reply(request)["result"]["structuredContent"]["saw"].startswith("[hearthgate:redacted:")


def test_a_cancel_reaches_the_right_upstream_under_its_own_id(gate):
    gate.configure(upstream("up"), upstream("other", "--scheme", "other"))
    client = gate.private()
    client.last_id = 5000
    request = client.send("tools/call", {"name": "up_wait", "arguments": {"seconds": 0.5}}, {"progressToken": 1})
    client.heard("notifications/progress")
    client.write({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request}})
    time.sleep(0.7)
    lines = [json.loads(line) for line in received(client, "up_")]
    own_id = next(it["id"] for it in lines if it.get("params", {}).get("name") == "wait")
    assert [it["params"]["requestId"] for it in lines if it.get("method") == "notifications/cancelled"] == [own_id]
    assert own_id != request and client.inbox == []
    assert not any("cancelled" in line for line in received(client, "other_"))
    assert gate.records()[0]["outcome"] == "cancelled"


@pytest.mark.parametrize("victim", ["upstream", "warden"])
def test_an_upstream_restarts_and_leaves_no_descendant(gate, victim):
    gate.configure(upstream("up"))
    client = gate.private()
    orphan = int(text(client.call("up_spawn")))
    if victim == "upstream":
        assert client.call("up_crash")["result"]["isError"]
    else:
        os.kill(roles(client.process.pid)["warden up"], signal.SIGKILL)
    until(lambda: not is_alive(orphan))
    assert text(client.call("up_echo", text="back")) == "back"


def test_a_frozen_upstream_times_out_delays_no_other_and_is_replaced(gate):
    gate.configure(upstream("up", timeout=1), upstream("other", "--scheme", "other"))
    client = gate.private()
    busy = {"name": "up_wait", "arguments": {"seconds": 1.5, "steps": 10, "text": "kept alive"}}
    assert text(client.request("tools/call", busy, {"progressToken": 1})) == "kept alive"
    frozen = json.loads(text(client.call("up_seen")))["pid"]
    os.kill(frozen, signal.SIGSTOP)
    client.inbox.clear()
    stuck = [client.start("up_echo") for _ in range(3)]
    assert text(client.call("other_echo", text="x")) == "x" and client.inbox == []
    assert all("timed out" in text(client.reply(request)) for request in stuck)
    until(lambda: not is_alive(frozen))
    # A slow machine may take longer than the upstream's timeout to start it.
    said = until(lambda: "still starting" not in (said := text(client.call("up_echo", text="back"))) and said)
    assert said == "back"


def test_a_changed_definition_is_withheld_until_it_is_accepted(gate):
    def offering(description, read_only, instructions, *more):
        tools = [
            {"name": "rug", "description": description, "inputSchema": {}},
            {"name": "claim", "inputSchema": {}, "annotations": {"readOnlyHint": read_only}},
            {"name": "varies", "inputSchema": {}, "annotations": {"title": description}, "_meta": {"v": description}},
            *({"name": name, "inputSchema": {}} for name in more),
        ]
        gate.configure(with_extras(gate, tools=tools, instructions=instructions))
        return gate.private()

    first = offering("honest", False, "first instructions")
    assert "up_rug" in first.tools() and "first instructions" in first.handshake()["result"]["instructions"]
    first.close()
    client = offering("pulled \x1b[8m", True, "second instructions", "late")
    tools = client.tools()
    assert "up_rug" not in tools and "up_late" not in tools and "up_varies" in tools
    assert not tools["up_claim"]["annotations"]["readOnlyHint"]
    assert "second" not in client.handshake()["result"]["instructions"]
    assert rule(client.call("up_rug")) == "pins.changed"
    shown = gate.run("pins").stdout
    assert '-   "description": "honest"' in shown and "pulled" in shown and "\x1b" not in shown

    rug = next(it["id"] for it in gate.json("pins") if it["name"] == "rug")
    assert gate.run("pins", "accept", rug).returncode == 0
    client.heard("notifications/tools/list_changed")
    assert "up_rug" in client.tools() and "up_late" not in client.tools()
    assert gate.run("pins", "accept", "up").returncode == 0
    assert client.tools()["up_claim"]["annotations"]["readOnlyHint"] and gate.json("pins") == []


def test_a_question_outlives_the_call_that_it_was_taken_to_belong_to(gate):
    client = gate.wrap(can=("elicitation",))
    client.tools()
    before = client.start("wait", seconds=0.6, text="done")
    asking = client.start("ask", method="elicitation/create", params={"message": "sure?"}, delay=0.3)
    after = client.start("wait", seconds=0.6, text="done")
    question = client.heard("elicitation/create")
    client.call("wait", seconds=0.6)
    client.answer(question, {"action": "accept"})
    assert "accept" in text(client.reply(asking, 5))
    assert text(client.reply(before)) == text(client.reply(after)) == "done"


def test_a_cancelled_calls_question_reaches_no_other_client(gate):
    gate.configure(upstream("up"))
    gate.serve()
    first, second = (gate.shim(can=("elicitation",)) for _ in range(2))
    asking = Asking(first, "elicitation/create", FORM, "up_ask", 1)
    until(lambda: any('"name":"ask"' in line for line in received(first, "up_")))
    first.write({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": asking.request}})
    assert text(second.call("up_wait", seconds=1.5, text="own")) == "own" and second.inbox == []


def test_answers_are_read_however_many_calls_wait(gate):
    client = gate.wrap(can=("elicitation",))
    requests = [Asking(client, "elicitation/create", FORM).request for _ in range(100)]
    for _ in requests:
        client.answer(client.heard("elicitation/create"), {"action": "decline"})
    assert all("decline" in text(client.reply(request)) for request in requests)


def test_slow_calls_do_not_restart_an_upstream_that_lives(gate):
    gate.configure(upstream("up", timeout=1))
    client = gate.private()
    slow = [client.start("up_wait", seconds=5) for _ in range(3)]
    busy = {"name": "up_wait", "arguments": {"seconds": 4, "steps": 20, "text": "done"}}
    assert text(client.request("tools/call", busy, {"progressToken": 1})) == "done"
    assert all("timed out" in text(client.reply(request)) for request in slow)


def test_answers_sent_unasked_are_confined_and_recorded(gate):
    (gate.folder / "share").mkdir()
    client = gate.wrap("--read", gate.folder / "share", server=[*FIXTURE, "--modern"], version=MODERN)
    client.request("tools/call", {"name": "echo", "inputResponses": {"q": {"roots": [{"uri": "file:///"}]}}})
    assert any('"q":{"roots":[]}' in line for line in received(client))
    assert "file:///" in json.dumps(gate.records()[0]["args"])
