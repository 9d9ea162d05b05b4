"""The spine: instances, identities, the one path, bad input, and what happens when processes die."""

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import jsonschema
import pytest
from harness import (
    FIXTURE,
    HEARTHGATE,
    LEGACY,
    MODERN,
    SHIM,
    Client,
    descendants,
    is_alive,
    needs_root,
    roles,
    rule,
    text,
    until,
    upstream,
)

NOBODY = pwd.getpwnam("nobody")
AS_NOBODY = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": [], "cwd": "/"}
MIB = 1 << 20


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY, MODERN])
def test_every_revision_lists_and_calls(gate, version):
    client = gate.private(version=version)
    tools = client.tools()
    result = client.call("memory")["result"]
    jsonschema.validate(result["structuredContent"], tools["memory"]["outputSchema"])
    total = int(Path("/proc/meminfo").read_text().split()[1]) * 1024
    assert str(total) in json.dumps(result["structuredContent"])
    assert ("resultType" in result) == (version == MODERN)
    assert all(tool["annotations"]["readOnlyHint"] for tool in tools.values())
    assert client.close() == 0


@needs_root
def test_an_ordinary_user_needs_no_config(gate):
    home = gate.folder / "home"
    home.mkdir()
    os.chown(home, NOBODY.pw_uid, NOBODY.pw_gid)
    program = shutil.copy(HEARTHGATE, gate.folder)
    options = {"env": {"HOME": str(home)}, "capture_output": True, "text": True, **AS_NOBODY}
    called = subprocess.run([program, "call", "health", "--json"], **options)
    assert called.returncode == 0, called.stderr
    assert {(role["uid"], role["seccomp"]) for role in json.loads(called.stdout)["roles"]} == {(NOBODY.pw_uid, True)}
    assert "health" in subprocess.run([program, "ledger", "list"], **options).stdout
    assert (home / ".local/state/hearthgate/ledger.db").stat().st_mode & 0o077 == 0


def test_roles_hold_no_capability_and_none_of_the_callers_environment(gate):
    daemon = gate.serve(env={**os.environ, "CANARY": "left-behind"})
    gate.shim().call("memory")
    for name, pid in roles(daemon.pid).items():
        status = dict(
            line.split(":\t") for line in Path(f"/proc/{pid}/status").read_text().splitlines() if ":\t" in line
        )
        assert (status["NoNewPrivs"], status["Seccomp"], int(status["CapPrm"], 16)) == ("1", "2", 0), name
        if os.geteuid() == 0:
            assert b"CANARY" not in Path(f"/proc/{pid}/environ").read_bytes()


@needs_root
def test_callers_are_known_by_their_uid(gate):
    gate.configure(upstream("up"))
    daemon = gate.serve()
    shim = shutil.copy(SHIM, gate.folder)
    other = gate.client([shim, "--socket", str(gate.socket)], **AS_NOBODY)
    assert "memory" in other.tools() and "up_echo" not in other.tools()
    assert rule(other.call("up_echo", text="x")) == "agent.tools"
    assert "up_echo" in gate.shim().tools()

    gate.configure(upstream("up"), '[agents.guest]\nuser = "nobody"\ntools = ["up_e*"]')
    gate.reload(daemon)
    other.heard("notifications/tools/list_changed")
    assert list(other.tools()) == ["up_echo"]
    assert text(other.call("up_echo", text="x")) == "x"
    assert [(it["agent"], it["verdict"]) for it in gate.records()] == [("nobody", "block"), ("guest", "allow")]


@pytest.mark.parametrize("through", ["private", "shim"])
def test_narrowing_hides_and_refuses(gate, through):
    gate.configure(upstream("up"))
    if through == "shim":
        gate.serve()
    client = getattr(gate, through)("--tools", "memory, up_store,up_echo", "--read-only")
    assert list(client.tools()) == ["memory", "up_echo"]
    assert rule(client.call("up_store")) == "session.read-only"
    refusal = client.call("uptime")
    assert rule(refusal) == "session.tools" and "--tools" in text(refusal)


def test_a_changing_call_is_in_the_ledger_before_it_runs(gate):
    client = gate.wrap()
    ledger = roles(client.process.pid)["ledger"]
    pid = json.loads(text(client.call("seen")))["pid"]
    os.kill(ledger, signal.SIGSTOP)
    crashing, reading = client.start("crash"), client.start("echo", text="x")
    time.sleep(0.5)
    assert is_alive(pid) and client.lines.empty()
    os.kill(ledger, signal.SIGCONT)
    assert "may or may not have run" in text(client.reply(crashing))
    assert text(client.reply(reading)) == "x"
    assert not is_alive(pid)


def test_bad_input_gets_a_clear_error_and_the_session_goes_on(gate):
    client = gate.private()

    def call(arguments: bytes) -> bytes:
        return b'{"jsonrpc":"2.0","method":"tools/call","params":{"name":"memory","arguments":%s},"id":900}' % arguments

    for line, request, code, words in [
        (b"{not json", None, -32700, "JSON"),
        (b"\xff\xfe", None, -32700, "JSON"),
        (b"[]", None, -32600, "batch"),
        (b'{"id":900,"method":"ping"}', 900, -32600, "jsonrpc"),
        (call(b"[1]"), 900, -32602, "`arguments` must be an object"),
        (call(b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}"), 900, -32700, "deeper"),
        (call(b'{"a":"' + b"x" * (16 * MIB) + b'"}'), 900, -32600, "16 MiB"),
        (b'{"jsonrpc":"2.0","id":900,"method":"no/such"}', 900, -32601, "no/such"),
    ]:
        client.write(line)
        error = client.reply(request)["error"]
        assert (error["code"], words in error["message"]) == (code, True), error
    assert "did you mean `memory`" in text(client.call("memroy"))
    wrong = client.call("tail_logs", path=7)
    assert wrong["result"]["isError"] and "path" in text(wrong)
    client.write(b'\xef\xbb\xbf {"jsonrpc":"2.0","id":"bom","method":"ping"}\r\n')
    assert client.reply("bom")["result"] == {}


def test_a_request_without_handshake_or_meta_is_told_what_to_send(gate):
    client = Client(gate.spawn(gate.command("run")), LEGACY, {})
    assert "initialize" in client.request("tools/list")["error"]["message"]
    assert "result" in client.handshake()


def test_requests_from_a_file_are_all_answered_after_its_end(gate):
    hello = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": LEGACY}}
    slow = {"name": "wait", "arguments": {"seconds": 0.2}}
    calls = [{"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": slow} for n in range(1, 200)]
    requests, replies = gate.folder / "requests", gate.folder / "replies"
    requests.write_text("\n".join(map(json.dumps, [hello, *calls])))
    with requests.open() as source, replies.open("w") as sink:
        assert subprocess.run(gate.command("wrap", "--", *FIXTURE), stdin=source, stdout=sink).returncode == 0
    answered = [json.loads(line) for line in replies.read_text().splitlines()]
    assert sorted(reply["id"] for reply in answered if "result" in reply) == list(range(200))


def test_the_socket_speaks_plain_mcp(gate):
    gate.serve()
    with socket.socket(socket.AF_UNIX) as plain:
        plain.connect(str(gate.socket))
        plain.sendall(b'{"jsonrpc":"2.0","id":1,"method":"ping"}\n')
        plain.shutdown(socket.SHUT_WR)
        assert json.loads(plain.makefile().read()) == {"jsonrpc": "2.0", "id": 1, "result": {}}
    assert gate.json("call", "uptime", "--socket", gate.socket)["ok"]


@pytest.mark.skipif(not shutil.which("socat"), reason="needs socat")
def test_the_shim_copies_where_descriptors_cannot_pass(gate):
    gate.serve()
    forwarded = gate.folder / "forwarded.sock"
    gate.spawn(["socat", f"UNIX-LISTEN:{forwarded}", f"UNIX-CONNECT:{gate.socket}"])
    until(forwarded.exists)
    assert list(gate.client([SHIM, "--socket", str(forwarded), "--tools", "uptime"]).tools()) == ["uptime"]


def test_with_no_daemon_the_shim_says_what_it_tried_and_what_to_do(gate):
    done = subprocess.run([SHIM, "--socket", str(gate.socket)], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert str(gate.socket) in done.stderr and "hearthgate serve" in done.stderr


def test_a_second_daemon_leaves_the_first_its_socket(gate):
    gate.serve()
    second = gate.run("serve")
    assert second.returncode == 1 and "another daemon" in second.stderr
    assert gate.shim().tools()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("[host]\nservics = []", "host.servics: unknown key; did you mean `services`?"),
        ("[upstreams.a]\nwrite = ['/srv']", "upstreams.a: give it a `command`"),
        ("[upstreams.a]\nurl = 'https://a/mcp'\nread = ['/srv']", "upstreams.a.read"),
        ("[agents.a]\nuser = 'no-such-user'", "agents.a.user"),
        ("[approvals]\nwait = 'soon'", "approvals.wait"),
        ("[host\n", "line 2"),
    ],
)
def test_a_bad_config_names_the_file_and_key(gate, table, words):
    gate.configure(table)
    done = gate.run("call", "uptime")
    assert (done.returncode, done.stdout) == (2, "")
    assert str(gate.config) in done.stderr and words in done.stderr


def test_the_environment_overrides_the_file(gate):
    log = gate.folder / "app.log"
    log.write_text("hello\n")
    arguments = json.dumps({"path": str(log)})
    assert gate.run("call", "tail_logs", arguments).returncode == 1
    assert "hello" in gate.run("call", "tail_logs", arguments, env={"HEARTHGATE_HOST__LOGS": f'["{log}"]'}).stdout
    assert [(it["verdict"], it["rule_id"]) for it in gate.records()] == [("block", "host.logs"), ("allow", None)]
    assert "HEARTHGATE_HOST__LGS" in gate.run("call", "uptime", env={"HEARTHGATE_HOST__LGS": "[]"}).stderr


@needs_root
def test_a_link_that_another_user_planted_is_not_followed(gate):
    secret, folder = gate.folder / "secret", gate.folder / "logs"
    secret.write_text("for root alone\n")
    folder.mkdir()
    (folder / "own.log").symlink_to(secret)
    (folder / "planted.log").symlink_to(secret)
    os.link(secret, folder / "hard.log")
    for path in (folder, folder / "planted.log"):
        os.lchown(path, NOBODY.pw_uid, NOBODY.pw_gid)
    gate.configure(f"[host]\nlogs = {json.dumps([str(path) for path in folder.iterdir()])}")
    client = gate.private()
    assert "for root alone" in text(client.call("tail_logs", path=str(folder / "own.log")))
    for name in ("planted.log", "hard.log"):
        assert "planted" in text(client.call("tail_logs", path=str(folder / name))).replace(name, "")


def test_a_bad_reload_leaves_the_old_config_in_force(gate):
    gate.configure(upstream("kept"), upstream("changed"))
    daemon = gate.serve()
    client = gate.shim()
    pids = {name: json.loads(text(client.call(f"{name}_seen")))["pid"] for name in ("kept", "changed")}
    gate.configure("nonsense = 1")
    gate.reload(daemon)
    assert "old one stays" in gate.log.read_text() and text(client.call("changed_echo", text="x")) == "x"

    gate.configure(
        upstream("kept"), upstream("changed", env={"NEW": "yes"}), '[[rules]]\ntool = "uptime"\nverdict = "block"'
    )
    gate.reload(daemon)
    assert text(client.call("changed_attempt", act="env", on=b"NEW".hex())) == "done: yes"
    assert client.call("uptime")["result"]["isError"] and "uptime" not in client.tools()
    assert is_alive(pids["kept"]) and not is_alive(pids["changed"])


@pytest.mark.parametrize("role", ["ledger", "collector"])
def test_a_dead_role_fails_its_calls_and_restarts(gate, role):
    daemon = gate.serve()
    client = gate.shim()
    client.call("memory")
    victim = roles(daemon.pid)[role]
    os.kill(victim, signal.SIGSTOP)
    request = client.start("memory")
    time.sleep(1)
    os.kill(victim, signal.SIGKILL)
    failed = client.reply(request)
    assert failed["result"]["isError"] and role in text(failed)
    until(lambda: roles(daemon.pid).get(role, victim) != victim)
    assert not client.call("memory")["result"]["isError"]


def test_a_frozen_role_is_replaced(gate):
    daemon = gate.serve()
    client = gate.shim()
    client.call("memory")
    os.kill(roles(daemon.pid)["collector"], signal.SIGSTOP)
    assert client.call("memory")["result"]["isError"]
    assert not client.call("memory")["result"]["isError"]


@pytest.mark.parametrize("through", ["private", "shim"])
def test_a_session_outlives_core(gate, through):
    gate.configure(upstream("up"))
    daemon = gate.serve() if through == "shim" else None
    client = getattr(gate, through)()
    request = client.send("tools/call", {"name": "up_wait", "arguments": {"seconds": 60}}, {"progressToken": 1})
    client.heard("notifications/progress")
    os.kill(roles((daemon or client.process).pid)["core"], signal.SIGKILL)
    assert "restarted" in client.reply(request)["error"]["message"]
    assert text(client.call("up_echo", text="back")) == "back"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_shim_outlives_the_daemon(gate, how):
    gate.configure(upstream("up"))
    daemon = gate.serve()
    client = gate.shim()
    lost = client.send("tools/call", {"name": "up_wait", "arguments": {"seconds": 60}}, {"progressToken": 1})
    client.heard("notifications/progress")
    daemon.send_signal(how)
    assert "error" in client.reply(lost)
    daemon.wait()
    waiting = client.start("up_echo", text="back")
    gate.serve()
    assert text(client.reply(waiting)) == "back"
    assert client.close() == 0
    assert gate.run("ledger", "verify").returncode == 0


@pytest.mark.parametrize("ending", ["eof", "term", "kill", "kill group"])
def test_nothing_outlives_the_supervisor(gate, ending):
    gate.configure(upstream("up"))
    client = gate.private(start_new_session=True)
    client.call("overview")
    orphan = int(text(client.call("up_spawn")))
    everyone = list(descendants(client.process.pid))
    assert orphan in everyone
    match ending:
        case "eof":
            assert client.close() == 0
        case "term":
            client.process.terminate()
        case "kill":
            client.process.kill()
        case _:
            os.killpg(client.process.pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, everyone)), 5)


@pytest.mark.skipif(Path("/run/systemd/system").exists(), reason="this host runs systemd")
def test_a_host_without_systemd_gets_could_not_check_and_no_failure(gate):
    done = gate.run("call", "service_status", '{"service": "nginx"}', "--json")
    assert done.returncode == 0
    assert json.loads(done.stdout) == {"ok": False, "error": "could not check: this host does not run systemd"}
