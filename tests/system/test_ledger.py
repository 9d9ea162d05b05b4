"""The ledger through the commands: tampering, shared state folders, bad disks, and roles that are killed."""

import contextlib
import csv
import hashlib
import io
import itertools
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from harness import Client, Gate, needs_root, roles, rule, text, until, upstream

NOBODY = 65534

# Writes down each call before it answers: the actions that the ledger must know of.
DIARIST = """
import json, os, sys
diary = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
tools = [{"name": n, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": n == "look"}} for n in ("act", "look")]
for message in map(json.loads, sys.stdin):
    method, answer = message.get("method"), {"error": {"code": -32601, "message": "no such method"}}
    if method == "initialize":
        about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "diarist", "version": "1"}}
        answer = {"result": {**about, "capabilities": {"tools": {}}}}
    elif method == "tools/list":
        answer = {"result": {"tools": tools}}
    elif method == "tools/call":
        if message["params"]["name"] == "act":
            os.write(diary, message["params"]["arguments"]["mark"].encode() + b"\\n")
        answer = {"result": {"content": [{"type": "text", "text": "done"}]}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


def verify(gate: Gate, *words: Any) -> tuple[str, int | None]:
    done = gate.run("ledger", "verify", "--json", *words)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["status"] == "intact" else 1)
    return report["status"], report["row"]


def save(gate: Gate, name: str, *words: str) -> Path:
    done = gate.run("ledger", *words)
    assert done.returncode == 0, done.stderr
    (gate.folder / name).write_text(done.stdout)
    return gate.folder / name


def listed(gate: Gate, *words: Any) -> list[Any]:
    return [json.loads(line) for line in gate.run("ledger", "list", "--json", *words).stdout.splitlines()]


def events(gate: Gate) -> list[str]:
    return [record["event"] for record in listed(gate, "--events", "-n", 100_000) if "event" in record]


@contextlib.contextmanager
def database(gate: Gate) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(gate.state / "ledger.db")) as db, db:
        yield db


def three_calls(gate: Gate, *words: Any) -> None:
    client = gate.wrap("--agent", "laptop", *words)
    client.call("echo", text="first")
    client.call("store", note="second")
    client.call("store", command="rm -rf /")
    assert client.close() == 0


def row_of(gate: Gate, word: str) -> int:
    return next(int(record["seq"]) for record in gate.records() if word in record["args"].values())


def test_calls_are_listed_filtered_and_exported(gate: Gate) -> None:
    assert gate.records() == []
    assert gate.run("ledger", "verify").returncode == 1
    three_calls(gate)
    assert [(it["agent"], it["tool"], it["verdict"], it["outcome"], bool(it["rule_id"])) for it in gate.records()] == [
        ("laptop", "echo", "allow", "ok", False),
        ("laptop", "store", "allow", "ok", False),
        ("laptop", "store", "block", "blocked", True),
    ]
    assert [it["args"] for it in listed(gate, "--tool", "sto*", "--verdict", "Allow")] == [{"note": "second"}]
    assert [len(listed(gate, flag, "1h")) for flag in ("--since", "--until")] == [3, 0]
    assert listed(gate, "--agent", "nobody") == []
    assert events(gate)[:2] == ["created", "start"] and events(gate)[-1] == "stop"

    table = gate.run("ledger", "list").stdout.splitlines()
    assert [line[table[0].index("VERDICT") :].split()[0] for line in table] == ["VERDICT", "allow", "allow", "block"]
    rows = list(csv.DictReader(io.StringIO(gate.run("ledger", "export", "--format", "csv").stdout)))
    assert [json.loads(row["args"]) for row in rows] == [it["args"] for it in gate.records()]
    lines = gate.run("ledger", "export", "--format", "text").stdout.splitlines()
    assert lines[0] == '[ALLOWED] Tool: echo | Args: {"text": "first"}' and lines[2].startswith("[BLOCKED] ")
    checked = gate.run("ledger", "verify")
    assert checked.returncode == 0 and "Anchored to the state folder's checkpoint" in checked.stdout
    assert {path.stat().st_mode & 0o777 for path in gate.state.glob("ledger.*")} == {0o600}
    assert gate.state.stat().st_mode & 0o777 == 0o700


def test_what_an_agent_wrote_cannot_steer_a_terminal(gate: Gate) -> None:
    client = gate.wrap()
    client.call("=x\x1b[2J\n\u202e", text="\x9b31m\x7f")
    client.close()
    for words in (["list"], ["list", "--json"], *(["export", "--format", it] for it in ("jsonl", "csv", "text"))):
        shown = gate.run("ledger", *words).stdout
        assert "2J" in shown and all(line.isprintable() for line in shown.split("\n")), words
    assert ",'=x" in gate.run("ledger", "export", "--format", "csv").stdout


def test_follow_shows_calls_as_they_come(gate: Gate) -> None:
    follower = Client(gate.spawn(gate.command("ledger", "list", "--follow", "--json", "--tool", "store")), "", {})
    three_calls(gate)
    assert follower.take(lambda it: it["verdict"] == "block")["args"] == {"command": "rm -rf /"}
    assert {it["tool"] for it in follower.inbox} == {"store"}


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("UPDATE chain SET body = replace(body, 'second', 'other') WHERE seq = :row", "altered"),
        ("UPDATE chain SET hash = randomblob(32) WHERE seq = :row", "altered"),
        ("UPDATE chain SET seq = 1000 WHERE seq = :row", "altered"),
        ("UPDATE chain SET (body, hash) = (SELECT body, hash FROM chain WHERE seq = 2) WHERE seq = :row", "altered"),
        ("DELETE FROM chain WHERE seq = :row", "altered"),
        ("DELETE FROM chain WHERE seq >= :row", "truncated"),
    ],
)
def test_tampering_is_caught_at_its_row(gate: Gate, sql: str, expected: str) -> None:
    three_calls(gate)
    checkpoint, row = save(gate, "checkpoint.json", "checkpoint"), row_of(gate, "second")
    with database(gate) as db:
        db.execute(sql, {"row": row})
    assert verify(gate) == verify(gate, "--checkpoint", checkpoint) == (expected, row)
    assert gate.run("ledger", "verify").stdout.startswith(expected)


def test_a_rewrite_by_the_documented_formula_is_caught_by_the_owners_checkpoint(gate: Gate) -> None:
    three_calls(gate)
    checkpoint, previous = save(gate, "checkpoint.json", "checkpoint"), "0" * 64
    with database(gate) as db:
        for seq, body in db.execute("SELECT seq, replace(body, 'rm -rf /', 'ls') FROM chain").fetchall():
            previous = hashlib.sha256(f"{previous}\n{seq}\n{body}".encode()).hexdigest()
            db.execute("UPDATE chain SET body = ?, hash = ? WHERE seq = ?", (body, previous, seq))
    assert verify(gate)[0] == "rewritten"
    assert gate.run("ledger", "checkpoint").returncode == 1
    (gate.state / "ledger.checkpoint").unlink()
    assert verify(gate)[0] == "unanchored"
    assert verify(gate, "--checkpoint", checkpoint)[0] == "rewritten"
    checkpoint.write_text("nothing")
    assert gate.run("ledger", "verify", "--checkpoint", checkpoint).returncode == 2


@pytest.mark.parametrize("algorithm", ["sha256", "streebog256"])
def test_an_export_verifies_where_there_is_no_ledger(gate: Gate, algorithm: str) -> None:
    gate.configure(f'[ledger]\nhash = "{algorithm}"')
    three_calls(gate)
    export, key = save(gate, "chain.jsonl", "export", "--format", "chain"), save(gate, "key", "key")
    words = ("--export", export, "--checkpoint", save(gate, "checkpoint.json", "checkpoint"), "--public-key")
    gate.state = gate.folder / "elsewhere"
    assert algorithm in gate.run("ledger", "verify", *words, key).stdout
    assert verify(gate, *words, key.read_text().strip())[0] == "intact"
    assert verify(gate, *words, "ab" * 32)[0] == "unanchored"
    lines = export.read_text().splitlines(keepends=True)
    export.write_text("".join(lines[:-1]))
    assert verify(gate, *words, key)[0] == "truncated"
    export.write_text("".join(lines).replace("second", "other"))
    assert verify(gate, *words, key)[0] == "altered"
    assert not gate.state.exists()


def test_checkpoints_in_the_daemons_log_hold_the_ledger(gate: Gate) -> None:
    gate.configure('[ledger]\ncheckpoint_interval = "50ms"')
    daemon = gate.serve()
    gate.shim().call("uptime")
    until(lambda: "ledger checkpoint {" in gate.log.read_text())
    daemon.terminate()
    daemon.wait()
    assert verify(gate, "--checkpoint", gate.log)[0] == "intact"
    with database(gate) as db:
        db.execute("DELETE FROM chain WHERE seq > 2")
    (gate.state / "ledger.checkpoint").unlink()
    assert verify(gate, "--checkpoint", gate.log)[0] == "truncated"


def test_wrap_mirrors_its_rows(gate: Gate) -> None:
    mirror = gate.folder / "audit.jsonl"
    three_calls(gate, "--ledger", mirror)
    assert mirror.read_text() == gate.run("ledger", "export", "--format", "chain").stdout
    gate.run("call", "uptime")
    three_calls(gate, "--ledger", mirror)
    tools = [json.loads(line).get("tool") for line in mirror.read_text().splitlines()]
    assert [tool for tool in tools if tool] == ["echo", "store", "store"] * 2
    assert verify(gate, "--mirror", mirror)[0] == "intact"
    mirror.write_text(mirror.read_text().replace("second", "other"))
    assert verify(gate, "--mirror", mirror) == ("altered", row_of(gate, "second"))


def test_replay_shows_what_would_change_and_what_it_cannot_tell(gate: Gate) -> None:
    client = gate.wrap()
    client.call("echo", text="kept")
    client.call("store", note="small")
    client.call("store", note="large " * 2000)
    client.call("absent")
    client.close()

    def replayed() -> list[tuple[str, str, str]]:
        found = map(json.loads, gate.run("ledger", "replay", "--json").stdout.splitlines())
        return [(it["tool"], it["then"], it["now"]) for it in found]

    assert replayed() == [("store", "allow", "cannot tell")]
    gate.configure('[[rules]]\ntool = "store"\nverdict = "block"')
    assert replayed() == [("store", "allow", "block"), ("store", "allow", "cannot tell")]
    summary = gate.run("ledger", "replay").stdout.splitlines()[-1]
    assert summary == "1 different, 1 cannot tell, 1 the same, 1 refused for other reasons"


def test_replay_of_an_unchanged_policy_knows_which_tools_are_read_only(gate: Gate) -> None:
    gate.configure(upstream("up"), "[agents.reader]\nread_only = true")
    client = gate.private("--agent", "reader")
    assert [rule(client.call(name)) for name in ("up_echo", "up_store")] == [None, "agent.read-only"]
    client.close()
    assert gate.run("ledger", "replay").stdout.startswith("0 different, 0 cannot tell, 2 the same")


def test_verify_draws_a_progress_bar_on_a_terminal_only(gate: Gate) -> None:
    three_calls(gate)
    with database(gate) as db:
        last, previous, body = db.execute("SELECT seq, hash, body FROM chain ORDER BY seq DESC").fetchone()
        for seq in range(last + 1, 3000):
            previous = hashlib.sha256(f"{previous}\n{seq}\n{body}".encode()).hexdigest()
            db.execute("INSERT INTO chain VALUES (?, ?, ?)", (seq, body, previous))
    screen, terminal = os.openpty()
    subprocess.run(gate.command("ledger", "verify"), stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.write(terminal, b".")
    assert b"%" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert gate.run("ledger", "verify").stderr == ""


def test_a_token_is_shown_once_and_its_changes_are_rows(gate: Gate) -> None:
    assert gate.json("token", "list") == []
    secret = gate.run("token", "create", "laptop", "--expires", "90d").stdout
    assert secret.count("\n") == 1 and len(secret) > 40
    (token,) = gate.json("token", "list")
    assert token["agent"] == "laptop" and token["expires"] and not token["revoked"]
    assert gate.run("token", "revoke", token["id"]).returncode == 0
    assert "revoked" in gate.run("token", "list").stdout
    assert [gate.run("token", *words).returncode for words in (["revoke", "other"], ["create", ""])] == [1, 2]
    assert events(gate) == ["created", "token", "token"] and verify(gate)[0] == "intact"
    assert all(secret.strip().encode() not in path.read_bytes() for path in gate.state.glob("ledger.*"))


def test_instances_that_start_at_once_keep_one_chain(gate: Gate) -> None:
    def work(number: int) -> None:
        client = gate.wrap("--agent", f"agent{number}")
        for count in range(40):
            assert str(count) in text(client.call("store" if count % 4 else "echo", text=str(count)))
        assert client.close() == 0
        for _ in range(3):
            assert gate.run("call", "uptime").returncode == 0
            assert verify(gate)[0] == "intact"

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert [it["outcome"] for it in gate.records()] == ["ok"] * 8 * 43
    assert "unclean_stop" not in events(gate) and "locked" not in gate.log.read_text()


@needs_root
def test_root_leaves_no_file_that_the_folders_owner_cannot_open(gate: Gate) -> None:
    gate.state.mkdir(0o700)
    os.chown(gate.state, NOBODY, NOBODY)
    for words in (["token", "create", "laptop"], ["call", "uptime"], ["ledger", "checkpoint"], ["ledger", "verify"]):
        assert gate.run(*words).returncode == 0
        assert {path.stat().st_uid for path in gate.state.glob("ledger.*")} == {NOBODY}
    assert len(gate.records()) == 1


class Disk:
    """A small tmpfs that holds the state folder."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def spoil(self, how: str) -> None:
        if how == "read-only":
            subprocess.run(["mount", "-o", "remount,ro", self.path], check=True)
            return
        with (self.path / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError, match="No space"):
            for _ in range(10_000):
                filler.write(bytes(4096))

    def mend(self) -> None:
        subprocess.run(["mount", "-o", "remount,rw", self.path], check=True)
        (self.path / "filler").unlink(missing_ok=True)


@pytest.fixture
def disk(gate: Gate) -> Iterator[Disk]:
    path = gate.folder / "disk"
    path.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", path], check=False).returncode:
        pytest.skip("cannot mount a tmpfs")
    gate.state = path / "state"
    yield Disk(path)
    gate.close()
    subprocess.run(["umount", "--lazy", path], check=True)


def assert_only_host_tools_work(client: Client) -> None:
    reply = client.call("memory")
    assert not reply["result"].get("isError") and "ledger" in json.dumps(reply)
    reply = client.call("up_store", note="while out")
    assert "error" in reply or reply["result"]["isError"]


@pytest.mark.parametrize("how", ["full", "read-only"])
@pytest.mark.parametrize("first_run", [True, False])
def test_host_tools_work_on_a_bad_disk_and_are_chained_in_later(
    gate: Gate, disk: Disk, how: str, first_run: bool
) -> None:
    gate.configure(upstream("up"))
    if not first_run:
        client = gate.private()
        client.call("up_echo")
        client.close()
    disk.spoil(how)
    assert gate.run("call", "uptime").returncode == 0
    if not first_run:
        assert [it["tool"] for it in gate.records()] == ["up_echo"] and verify(gate)[0] == "intact"
    client = gate.private()
    assert_only_host_tools_work(client)
    assert '"tool":"memory"' in gate.log.read_text()

    disk.mend()
    until(lambda: "ledger" not in json.dumps(client.call("disk_usage")))
    until(
        lambda: (
            client.call("up_store", note="back").get("result", {}).get("isError") is None
            and "up_store" in client.tools()
        )
    )
    assert "while out" not in text(client.call("up_seen"))
    client.close()
    spooled = [it["tool"] for it in gate.records() if it["spooled"] and it["outcome"] == "ok"]
    assert spooled[:2] == ["uptime", "memory"] and verify(gate)[0] == "intact"


def test_a_disk_that_fills_under_a_running_daemon(gate: Gate, disk: Disk) -> None:
    gate.configure(upstream("up"))
    gate.serve()
    client = gate.shim()
    client.call("up_store", count=-1)
    disk.spoil("full")
    refused = next(count for count in range(100) if rule(client.call("up_store", count=count)) == "ledger.unavailable")
    assert_only_host_tools_work(client)
    disk.mend()
    assert rule(client.call("up_store", count=1000)) is None
    acted = [line for line in json.loads(text(client.call("up_seen")))["lines"] if '"store"' in line]
    recorded = [it["args"]["count"] for it in gate.records() if it["tool"] == "up_store"]
    assert recorded == [*range(-1, refused), 1000] and len(acted) == len(recorded)
    assert "recovered" in events(gate) and verify(gate)[0] == "intact"


def test_a_corrupt_database_is_left_as_it_is(gate: Gate) -> None:
    gate.configure(upstream("up"))
    three_calls(gate)
    garbage = random.Random(1).randbytes(20_000)
    (gate.state / "ledger.db").write_bytes(garbage)
    client = gate.private()
    assert_only_host_tools_work(client)
    client.close()
    for words in (["ledger", "list"], ["ledger", "checkpoint"], ["token", "create", "laptop"]):
        done = gate.run(*words)
        assert done.returncode == 1 and "corrupt" in done.stderr
    assert verify(gate)[0] == "corrupt"
    assert (gate.state / "ledger.db").read_bytes() == garbage


def call_until_killed(client: Client, name: str, answered: list[str]) -> None:
    with contextlib.suppress(EOFError, OSError):
        for count in itertools.count():
            mark = f"{name}-{count}"
            if text(client.call("up_look" if count % 3 == 0 else "up_act", mark=mark)) == "done":
                answered.append(mark)
            else:
                time.sleep(0.02)


def kill_under_load(gate: Gate, victims: list[str], name: str) -> list[str]:
    """Starts a daemon and kills each victim while calls flow. Returns the calls that were answered."""
    daemon, answered = gate.serve(), list[str]()
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as cleanup:
        for number, victim in enumerate(victims):
            client = gate.shim()
            cleanup.callback(pool.submit(call_until_killed, client, f"{name}-{number}", answered).result)
            cleanup.callback(client.process.kill)
            until(lambda own=f"{name}-{number}-": sum(mark.startswith(own) for mark in answered) > 3)
            os.kill(daemon.pid if victim == "supervisor" else roles(daemon.pid)[victim], signal.SIGKILL)
            if victim == "core":
                # A client that connected to the dying process would get no handshake.
                until(lambda: gate.run("call", "--socket", gate.socket, "uptime").returncode == 0)
    daemon.wait()
    return answered


def test_200_kills_lose_no_answered_call_and_leave_no_action_unrecorded(gate: Gate) -> None:
    """Four daemons at a time share the ledger. Each is replaced before its roles' restarts are held back for long."""
    diary = gate.folder / "diary/actions"
    diary.parent.mkdir()
    tables = upstream("up", command=[sys.executable, "-S", "-c", DIARIST, str(diary)], write=[diary.parent])

    def fifty_kills(lane: int) -> list[str]:
        (gate.folder / f"lane{lane}").mkdir()
        dice, own = random.Random(lane), Gate(gate.folder / f"lane{lane}")
        own.state, own.log, own.processes = gate.state, gate.log, gate.processes
        own.configure(tables)
        lives = [[*dice.choices(["core", "ledger", "ledger", "warden up"], k=4), "supervisor"] for _ in range(10)]
        return [mark for life, victims in enumerate(lives) for mark in kill_under_load(own, victims, f"{lane}-{life}")]

    with ThreadPoolExecutor(4) as lanes:
        answered = [mark for marks in lanes.map(fifty_kills, range(4)) for mark in marks]
    gate.run("call", "uptime")
    recorded = {it["args"].get("mark") for it in gate.records() if it["verdict"] == "allow"}
    acted = diary.read_text().split()
    assert len(answered) >= 800 and len(acted) >= 400
    assert set(answered) - recorded == set() and set(acted) - recorded == set()
    assert "unclean_stop" in events(gate) and verify(gate, "--deep")[0] == "intact"
