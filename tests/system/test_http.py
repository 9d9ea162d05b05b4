"""MCP over HTTP: tokens, headers, both eras, and what becomes of a call when something dies."""

import base64
import json
import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from harness import LEGACY, MODERN, Gate, roles, rule, text, until, upstream
from web import PREFIX, Site, Web, messages

both_eras = pytest.mark.parametrize("version", [LEGACY, MODERN])
BLOCK_STORE = '[[rules]]\ntool = "f_store"\nverdict = "block"'


@pytest.fixture
def site(gate: Gate) -> Site:
    return Site(gate, upstream("f"), BLOCK_STORE)


def heard_upstream(client: Web) -> list[Any]:
    return [json.loads(line) for line in json.loads(text(client.call("f_seen")))["lines"] if line.endswith("\n")]


def refusal(response: Any) -> tuple[int, int]:
    return response.status, json.load(response)["error"]["code"]


@both_eras
def test_a_call_is_plain_json_unless_something_precedes_its_reply(site: Site, version: str) -> None:
    client = site.client(version)
    plain = client.send("tools/call", name="f_echo", arguments={"text": "né 🜂"})
    assert (plain.headers["content-type"], text(json.load(plain))) == ("application/json", "né 🜂")
    *reports, reply = messages(client.start("f_wait", seconds=0.1, steps=2, text="done"))
    assert [report["params"]["progress"] for report in reports] == [0, 1] and text(reply) == "done"
    call = client.message("tools/call", name="f_wait", arguments={"seconds": 0}, _meta={"progressToken": 1})
    assert "result" in json.load(client.post(call, {"Accept": "application/json"}))
    assert client.post(call, {"Accept": "text/event-stream"}).headers["content-type"] == "text/event-stream"
    assert {(it["agent"], it["transport"]) for it in site.gate.records()} == {("laptop", "http")}


def test_nothing_but_health_is_given_without_a_token(site: Site) -> None:
    client = site.client()
    for given in (None, "Bearer", "Bearer hg_wrong", f"Basic {site.token}", site.token, f"Bearer {site.token}x"):
        for method, path in (("POST", "/mcp"), ("GET", "/mcp"), ("DELETE", "/mcp"), ("GET", "/metrics")):
            response = site.open(method, f"{path}?access_token={site.token}", headers={"Authorization": given})
            assert response.status == 401 and response.headers["www-authenticate"].startswith("Bearer")
    assert client.post(client.message("tools/list"), {"Authorization": f"bearer  {site.token}"}).status == 200
    assert site.open("GET", "/healthz", headers={"Host": "any-container"}).read() == b"ok\n"


def test_an_agent_without_an_entry_has_the_host_tools_only(site: Site) -> None:
    client = site.client(token=site.new_token("stranger"))
    assert rule(client.call("f_echo")) == "agent.tools"


def test_metrics_count_verdicts(site: Site) -> None:
    client = site.client()
    assert [rule(client.call(name)) is None for name in ("f_echo", "f_echo", "f_store")] == [True, True, False]
    lines = site.open("GET", "/metrics", headers=client.headers).read().decode().splitlines()
    samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    assert [samples[f'hearthgate_calls_total{{verdict="{it}"}}'] for it in ("allow", "ask", "block")] == ["2", "0", "1"]
    assert samples['hearthgate_upstream_up{upstream="f"}'] == samples["hearthgate_ledger_recording"] == "1"


def test_foreign_hosts_and_pages_are_refused(gate: Gate) -> None:
    client = Site(gate, http='listen = "localhost:0"\nnames = ["gate.example.org"]').client()
    for headers, status in [
        ({"Host": "evil.example"}, 403),
        ({"Origin": "http://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "Gate.Example.org", "Origin": "https://gate.example.org"}, 200),
        ({"Origin": f"http://localhost:{client.site.port}"}, 200),
    ]:
        assert client.post(client.message("tools/list"), dict(headers)).status == status, headers


@both_eras
def test_any_spelling_of_json_gets_the_same_verdict(site: Site, version: str) -> None:
    client = site.client(version)
    call = client.message("tools/call", name="f_store")
    for kind in ("application/json", "Application/JSON; charset=utf-8", "application/json ;x=y"):
        assert rule(json.load(client.post(call, {"Content-Type": kind})))
    pretty = b"\xef\xbb\xbf" + json.dumps(call, indent=2).replace("\n", "\r\n").encode()
    assert rule(json.load(client.post(pretty, client.headers_for(call))))
    assert rule(json.load(client.post((bytes([byte]) for byte in pretty), client.headers_for(call))))
    for headers in ({"Content-Type": "text/plain"}, {"Content-Type": None}, {"Content-Encoding": "gzip"}):
        assert client.post(call, dict(headers)).status == 415
    assert client.post(call, {"Accept": "text/html"}).status == 406


@both_eras
def test_what_is_no_single_message_is_refused_and_the_next_works(site: Site, version: str) -> None:
    client = site.client(version)
    call = client.message("tools/call", name="f_echo", arguments={"text": "HERE"})
    one, headers = json.dumps(call).encode(), client.headers_for(call)
    for inner in (b'"\xff"', b'"\\ud800"', b"[" * 200 + b"]" * 200, b"[" * 500_000):
        assert refusal(client.post(one.replace(b'"HERE"', inner), headers)) == (400, -32700)
    assert refusal(client.post(one + b"\n" + one, headers)) == refusal(client.post(b"", headers)) == (400, -32700)
    for body in (b"[]", b"7", b'{"id": 1, "method": "ping"}', b"[[]]"):
        assert refusal(client.post(body, headers)) == (400, -32600)
    assert text(client.call("f_echo", text="next")) == "next"
    assert len(site.gate.records()) == 1


def test_headers_must_agree_with_what_core_judges(gate: Gate) -> None:
    schema = {"type": "object", "properties": {"at": {"type": "integer", "x-mcp-header": "At"}}}
    (extras := gate.folder / "extras").mkdir()
    (extras / "tools.json").write_text(json.dumps({"tools": [{"name": "routed", "inputSchema": schema}]}))
    client = Site(gate, upstream("f", "--extras", str(extras / "tools.json"), read=[extras])).client()
    client.send("tools/list").read()
    time.sleep(0.5)
    call = client.message("tools/call", name="f_routed", arguments={"at": 42})
    encoded = f"=?base64?{base64.b64encode(b'f_routed').decode()}?="
    assert text(json.load(client.post(call, {"Mcp-Param-At": "42.0", "Mcp-Name": encoded}))) == '{"at": 42}'
    for name in ("Mcp-Param-At", "Mcp-Name", "Mcp-Method", "MCP-Protocol-Version"):
        for wrong in (None, LEGACY):
            assert refusal(client.post(call, {"Mcp-Param-At": "42", name: wrong})) == (400, -32020), name
    echo = client.message("tools/call", name="f_echo")
    for second, status in (('"name"', 400), ('"n\\u0061me"', 400), ('"Name"', 200)):
        twice = json.dumps(echo).replace('"f_echo"', f'"f_echo", {second}: "f_store"').encode()
        assert client.post(twice, client.headers_for(echo)).status == status
    assert [record["tool"] for record in gate.records()] == ["f_routed", "f_echo"]
    assert refusal(client.send("no/such")) == (404, -32601)
    assert refusal(client.post({**echo, "params": {"name": "f_echo"}})) == (400, -32602)
    echo["params"]["_meta"][f"{PREFIX}protocolVersion"] = "2099-01-01"
    assert refusal(client.post(echo, {"MCP-Protocol-Version": "2099-01-01"})) == (400, -32022)


def test_a_blocked_call_in_a_batch_is_recorded_and_goes_nowhere(site: Site) -> None:
    client = site.client(LEGACY)
    batch = [client.message("tools/call", name=name, arguments={"text": "hi"}) for name in ("f_echo", "f_store")]
    echoed, blocked = sorted(json.load(client.post(batch)), key=lambda reply: reply["id"])
    assert text(echoed) == "hi" and rule(blocked)
    assert {(it["tool"], it["verdict"]) for it in site.gate.records()} == {("f_echo", "allow"), ("f_store", "block")}
    modern = site.client()
    assert modern.post([modern.message("tools/call", name="f_store")]).status == 400
    assert "store" not in [message.get("params", {}).get("name") for message in heard_upstream(client)]


def test_a_session_belongs_to_its_token_and_can_be_ended(site: Site) -> None:
    client = site.client(LEGACY)
    ping, stream = client.message("ping"), client.listen()
    sibling = {"Authorization": f"Bearer {site.new_token()}"}
    assert client.post(ping, dict(sibling)).status == 404
    for method in ("GET", "DELETE"):
        assert site.open(method, "/mcp", headers={**client.headers, **sibling}).status == 404
        assert site.open(method, "/mcp", headers=dict(sibling)).status == 405
    assert client.post(ping, {"Mcp-Session-Id": None}).status == 400
    assert client.post(ping, {"MCP-Protocol-Version": "1999-01-01"}).status == 400
    assert refusal(client.send("no/such")) == (200, -32601)
    assert site.open("DELETE", "/mcp", headers=client.headers).status == 204
    assert list(messages(stream)) == [] and client.post(ping).status == 404
    until(lambda: site.sessions() == 0)


@both_eras
def test_clients_that_all_use_id_1_each_get_their_own(site: Site, version: str) -> None:
    def converse(number: int) -> list[str]:
        client = site.client(version)
        client.last_id = 0
        *reports, reply = messages(client.start("f_wait", seconds=0.3, steps=3, text=str(number)))
        return [report["params"]["message"] for report in reports] + [text(reply)]

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(converse, range(12))) == [[str(number)] * 4 for number in range(12)]


def test_one_session_takes_more_calls_at_once_than_core_reads(site: Site) -> None:
    client = site.client(LEGACY)
    calls = [
        client.message("tools/call", name="f_wait", arguments={"seconds": 0.3, "text": str(n)}) for n in range(100)
    ]
    with ThreadPoolExecutor(100) as pool:
        assert list(pool.map(lambda call: text(json.load(client.post(call))), calls)) == [str(n) for n in range(100)]


def test_a_legacy_client_is_asked_on_the_stream_of_its_call(site: Site) -> None:
    client = site.client(LEGACY, can=("elicitation",))
    params = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
    stream = messages(client.start("f_ask", method="elicitation/create", params=params))
    question = next(stream)
    assert client.post({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "decline"}}).status == 202
    assert json.loads(text(next(stream))) == {"action": "decline"}


def test_a_change_waits_for_a_legacy_client_to_open_its_stream(site: Site) -> None:
    client = site.client(LEGACY)
    client.send("tools/list").read()
    site.gate.reload(site.daemon)
    assert next(messages(client.listen()))["method"] == "notifications/tools/list_changed"


@both_eras
def test_cancelling_reaches_the_upstream(site: Site, version: str) -> None:
    client = site.client(version)
    response = client.start("f_wait", seconds=30)
    if version == LEGACY:
        client.post({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": client.last_id}})
        assert all("id" not in message for message in messages(response))
    response.close()
    [call] = [it["id"] for it in heard_upstream(client) if it.get("params", {}).get("name") == "wait"]
    until(lambda: {"requestId": call} in [message.get("params") for message in heard_upstream(client)])
    until(lambda: site.gate.records()[0]["outcome"] == "cancelled")


def test_a_legacy_call_outlives_its_connection(site: Site) -> None:
    site.client(LEGACY).start("f_wait", seconds=0.5).close()
    until(lambda: site.gate.records()[0]["outcome"] == "ok")


@both_eras
def test_sizes_up_to_the_limit_are_intact_and_one_above_fails_alone(site: Site, version: str) -> None:
    client, limit = site.client(version), 16 << 20
    for size in ((64 << 10) + 1, (1 << 20) + 1):
        words = "é word " * (size // 7)
        assert text(client.call("f_echo", text=words)) == words
    assert len(text(client.call("f_big", size=limit))) > limit - 100
    assert "limit" in text(client.call("f_big", size=limit + 1))
    assert client.post(b" " * (limit + 1)).status == 413
    assert client.post(b" " * limit, {"Authorization": None}).status == 401
    assert text(client.call("f_echo", text="next")) == "next"


def test_numbers_and_ids_pass_unchanged(gate: Gate) -> None:
    client, huge = Site(gate, upstream("f")).client(LEGACY), 10**30 + 1
    for request in (huge, 'a\n"é', -1.5):
        call = {**client.message("tools/call", name="f_store", arguments={"n": huge}), "id": request}
        reply = json.load(client.post(call))
        assert (reply["id"], json.loads(text(reply))) == (request, {"n": huge})


@both_eras
@pytest.mark.parametrize("how", ["revoked", "revoked unannounced", "expired"])
def test_a_token_that_lapses_ends_its_streams(site: Site, version: str, how: str) -> None:
    site.client().call("f_echo")
    client = site.client(version, site.new_token("other", *(["--expires", "2s"] if how == "expired" else [])))
    listening, call = client.listen(), client.start("f_wait", seconds=30)
    if how == "revoked unannounced":
        [control] = set(re.findall(rf"/\S+/control-\w+-{site.daemon.pid}\.sock", Path("/proc/net/unix").read_text()))
        os.unlink(control)
    if how != "expired":
        assert site.gate.run("token", "revoke", "other").returncode == 0
        assert client.send("tools/list").status == 401
    assert "error" in list(messages(call))[-1]
    listening.read()
    assert client.send("tools/list").status == 401
    assert text(site.client(version).call("f_echo", text="others go on")) == "others go on"


@both_eras
def test_a_call_in_flight_gets_an_error_when_core_dies(site: Site, version: str) -> None:
    client = site.client(version)
    call = client.start("f_wait", seconds=30)
    os.kill(roles(site.daemon.pid)["core"], signal.SIGKILL)
    assert "may or may not have run" in text(list(messages(call))[-1])
    assert client.send("tools/list").status == (404 if version == LEGACY else 200)
    assert text(site.client(version).call("f_echo", text="again")) == "again"
    until(site.notes)


def test_calls_end_with_the_http_role_and_it_comes_back(site: Site) -> None:
    call = site.client().start("f_wait", seconds=30)
    os.kill(roles(site.daemon.pid)["http"], signal.SIGKILL)
    until(lambda: site.gate.records()[0]["outcome"] == "cancelled")
    call.close()
    site.locate()
    assert text(site.client().call("f_echo", text="again")) == "again"


def test_revoking_a_token_cancels_its_parked_calls(site: Site) -> None:
    parked = site.client(can=("roots",)).call("f_ask", method="roots/list", params={})
    assert parked["result"]["resultType"] == "input_required"
    assert site.gate.run("token", "revoke", "laptop").returncode == 0
    until(lambda: site.gate.records()[0]["outcome"] == "cancelled")


@pytest.mark.parametrize("reason", ['"cut \\ud83d"', "[" * 110 + "]" * 110], ids=["surrogate", "deep"])
def test_a_cancellation_that_core_could_not_read_still_cancels(site: Site, reason: str) -> None:
    client = site.client(LEGACY)
    call = client.start("f_wait", seconds=30)
    params = f'{{"requestId":{client.last_id},"reason":{reason}}}'
    assert client.post(f'{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{params}}}').status == 202
    until(lambda: site.gate.records()[0]["outcome"] == "cancelled")
    call.close()


def test_a_reload_to_a_busy_port_leaves_the_old_one_serving(site: Site) -> None:
    config = site.gate.config.read_text()
    with socket.create_server(("127.0.0.1", 0)) as busy:
        site.gate.config.write_text(config.replace("127.0.0.1:0", f"127.0.0.1:{busy.getsockname()[1]}"))
        done = site.gate.run("reload")
    assert done.returncode == 1 and "http.listen" in done.stderr
    assert text(site.client().call("f_echo", text="still here")) == "still here"


def test_a_role_that_cannot_be_briefed_says_so_once_and_comes_back(gate: Gate) -> None:
    first = Site(gate, http='listen = "127.0.0.1:0"\ntls = true')
    first.daemon.terminate()
    first.daemon.wait()
    folder, away = Path(f"{gate.state}.tls"), gate.folder / "away"
    site = Site(
        gate, http=f'listen = "127.0.0.1:0"\ncertificate = "{folder}/certificate.pem"\nkey = "{folder}/key.pem"'
    )
    folder.rename(away)
    os.kill(roles(site.daemon.pid)["http"], signal.SIGKILL)
    until(lambda: [it for it in gate.json("status")["instances"][0]["roles"] if it["restarts"] > 3])
    assert gate.log.read_text().count("the http role cannot start") == 1
    away.rename(folder)
    site.locate()
    assert site.client().send("tools/list").status == 200
