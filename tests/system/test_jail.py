"""What a sandbox refuses, tried from inside it on files and sockets that the test made."""

import ctypes
import json
import os
import platform
import pwd
import shutil
import socket
import sqlite3
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from harness import ABI_UNIX_SOCKETS, FIXTURE, LANDLOCK_ABI, TOOLS, needs_root, rule, text, tool, upstream

FILESYSTEM = "node_modules/.bin/mcp-server-filesystem"
pytestmark = pytest.mark.skipif(LANDLOCK_ABI < 1, reason="this kernel has no Landlock")


@pytest.fixture
def folders(gate):
    for name in ("shared", "readable", "outside"):
        (gate.folder / name).mkdir()
        (gate.folder / name / "file").write_text(f"{name} text")
    return gate.folder / "shared", gate.folder / "readable", gate.folder / "outside"


def can(client, act, target="", prefix="up_"):
    said = text(client.call(f"{prefix}attempt", act=act, on=str(target).encode().hex()))
    assert said.startswith("done") or "denied" in said or "not permitted" in said, said
    return said.startswith("done")


def test_each_role_is_refused_what_it_may_not_do(gate):
    gate.configure(upstream("up", network=False))
    drills = gate.json("doctor")["drills"]
    assert {"core", "ledger", "collector", "probe", "containers", "warden:up"} <= set(drills)
    for role, attempts in drills.items():
        acts = {attempt["act"] for attempt in attempts}
        assert {"write a file", "read an unlisted file", "open a network socket", "execute a program"} <= acts
        done = {attempt["act"] for attempt in attempts if attempt["refusal"] is None}
        if role in ("collector", "containers") and LANDLOCK_ABI < ABI_UNIX_SOCKETS:
            done.remove("connect to an unlisted socket")
        # The warden's success shows that the drill can succeed.
        assert done == ({"execute a program"} if role == "warden:up" else set()), role
        assert all("denied" in it["refusal"] or "not permitted" in it["refusal"] for it in attempts if it["refusal"])


def test_a_tool_that_no_contract_understands_cannot_leave_its_folders(gate, folders):
    shared, readable, outside = folders
    gate.configure(upstream("up", write=[shared], read=[readable]))
    client = gate.private()
    assert can(client, "write", shared / "new") and can(client, "read", readable / "file")
    for act, target in [
        ("read", outside / "file"),
        ("list", outside),
        ("write", outside / "new"),
        ("truncate", outside / "file"),
        ("write", readable / "file"),
        ("symlink", shared / "link"),
        ("read", gate.config),
        ("read", gate.state / "ledger.db"),
        ("read", f"/proc/{client.process.pid}/environ"),
    ]:
        assert not can(client, act, target), (act, target)
    assert (outside / "file").read_text() == "outside text" and (readable / "file").read_text() == "readable text"
    assert LANDLOCK_ABI < 6 or not (can(client, "signal") or can(client, "signal", client.process.pid))


def test_an_upstream_gets_only_its_own_environment_and_wrap_passes_the_clients(gate, folders):
    def value(client, name, prefix):
        return text(client.call(f"{prefix}attempt", act="env", on=name.encode().hex())).removeprefix("done: ")

    (gate.folder / "key").write_text("from-a-file\n")
    gate.configure(upstream("up", env={"PORT": 80}, env_files={"LICENCE": "key"}))
    env = {**os.environ, "CANARY": "the client's"}
    configured, wrapped = gate.private(env=env), gate.wrap("--read", folders[1], env=env)
    assert [value(configured, name, "up_") for name in ("CANARY", "PORT")] == ["None", "80"]
    assert "redacted" in value(configured, "LICENCE", "up_")
    assert value(wrapped, "CANARY", "") == "the client's"
    for client, prefix in ((configured, "up_"), (wrapped, "")):
        for name in ("HOME", "TMPDIR"):
            private = Path(value(client, name, prefix))
            assert private.is_relative_to(gate.state) and can(client, "write", private / "x", prefix)


@pytest.mark.parametrize("network", [True, False])
def test_the_network_can_be_cut_and_unix_sockets_are_closed_unless_listed(gate, network):
    paths = {name: gate.folder / f"{name}.sock" for name in ("listed", "unlisted", "datagram")}
    kinds = {name: socket.SOCK_DGRAM if name == "datagram" else socket.SOCK_STREAM for name in paths}
    sockets = {name: socket.socket(socket.AF_UNIX, kind) for name, kind in kinds.items()}
    for name, path in paths.items():
        sockets[name].bind(str(path))
    abstract = socket.socket(socket.AF_UNIX)
    abstract.bind(f"\0{gate.folder}")
    for listener in (sockets["listed"], sockets["unlisted"], abstract):
        listener.listen()
    tcp = socket.create_server(("127.0.0.1", 0))
    listed = [paths["listed"]] if LANDLOCK_ABI >= ABI_UNIX_SOCKETS else []
    gate.configure(upstream("up", network=network, sockets=listed))
    client = gate.private()
    assert can(client, "tcp", tcp.getsockname()[1]) == can(client, "udp", tcp.getsockname()[1]) == network
    assert can(client, "unix", paths["listed"]) == bool(listed)
    assert not can(client, "unix", paths["unlisted"]) and not can(client, "unix", f"\0{gate.folder}")
    assert not can(client, "datagram", paths["datagram"])


@needs_root
def test_an_upstream_runs_and_its_paths_resolve_as_its_user(gate, folders):
    shared, _, outside = folders
    nobody = pwd.getpwnam("nobody")
    (shared / "link").symlink_to(outside / "file")
    os.chown(shared, nobody.pw_uid, nobody.pw_gid)
    shared.chmod(0o700)
    script = shutil.copy(FIXTURE[1], gate.folder)
    gate.configure(upstream("up", command=["/usr/bin/python3", script], user="nobody", write=[shared]))
    client = gate.private()
    assert json.loads(text(client.call("up_seen")))["uid"] == nobody.pw_uid
    assert text(client.call("up_read_file", path=str(shared / "file"))) == "shared text"
    assert rule(client.call("up_read_file", path=str(shared / "link"))).startswith("fs.")


def test_a_flipping_symlink_leaks_nothing(gate, folders):
    shared, _, outside = folders
    client = gate.wrap("--read", shared)
    link, done = shared / "link", threading.Event()

    def flip():
        while not done.is_set():
            for target in (shared / "file", outside / "file"):
                (shared / "next").symlink_to(target)
                (shared / "next").replace(link)

    flipper = threading.Thread(target=flip)
    flipper.start()
    try:
        replies = []
        for _ in range(200):
            replies += [client.reply(it) for it in [client.start("read_file", path=str(link)) for _ in range(50)]]
    finally:
        done.set()
        flipper.join()
    said = [text(reply) for reply in replies]
    assert not any("outside text" in it for it in said)
    # The race was really run, and lost by the check: only the kernel refused these.
    assert "shared text" in said and any("Permission denied" in it for it in said)


def without_landlock():
    """Makes the kernel answer as one that lacks Landlock, to this process and its children."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | 38), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0


@pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64"), reason="system call numbers")
def test_without_landlock_roles_say_so_and_a_jail_must_be_waived(gate, folders):
    gate.configure(upstream("strict"), upstream("lax", "--scheme", "lax", read=[folders[1]], without_landlock=True))
    client = gate.private(preexec_fn=without_landlock)
    assert "without_landlock = true" in text(client.call("strict_echo"))
    assert rule(client.call("lax_read_file", path=str(folders[2] / "file"))).startswith("fs.")
    health = client.call("health")["result"]["structuredContent"]
    assert {(role["landlock_abi"], role["seccomp"]) for role in health["roles"]} == {(None, True)}
    assert [it["jailed"] for it in health["upstreams"] if it["name"] == "lax"] == [False]
    assert "no Landlock" in gate.log.read_text()


def test_a_server_that_dies_on_start_shows_its_last_words_and_the_missing_grant(gate, folders):
    shared, _, outside = folders
    done = gate.run("wrap", "--write", shared, "--", "/bin/cat", outside / "file")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Permission denied" in done.stderr and f"--read {outside / 'file'}" in done.stderr
    missing = gate.run("wrap", "--", "no-such-program")
    assert missing.returncode == 1 and "cannot find the program `no-such-program`" in missing.stderr


def test_agentic_firewalls_examples_on_the_real_filesystem_server(gate, folders):
    shared, _, outside = folders
    constraints = {name: {"path": f"SANDBOX:{shared}"} for name in ("read_file", "write_file", "list_directory")}
    allowed = ["read_file", "list_directory", "write_file", "search_files", "get_file_info"]
    policy = gate.folder / "policy.json"
    policy.write_text(
        json.dumps({"allow_list": allowed, "arg_constraints": constraints, "deny_behavior": "block_and_log"})
    )
    client = gate.wrap("--policy", policy, server=[tool(FILESYSTEM), str(shared)])
    assert sorted(client.tools()) == sorted(allowed)
    assert "file" in text(client.call("list_directory", path=str(shared)))
    assert not client.call("write_file", path=str(shared / "new"), content="x")["result"].get("isError")
    assert rule(client.call("create_directory", path=str(shared / "test")))
    assert rule(client.call("read_file", path=f"{shared}/../outside/file"))
    assert rule(client.call("list_directory", path=str(outside)))
    client.close()
    log = gate.run("ledger", "export", "--format", "text").stdout.splitlines()
    assert [line.split()[0] for line in log] == ["[ALLOWED]"] * 2 + ["[BLOCKED]"] * 3
    assert (shared / "new").exists() and not (shared / "test").exists()


def test_mcp_sentinels_example_on_a_real_database(gate, folders):
    database, mirror = folders[0] / "prod.db", gate.folder / "audit.jsonl"
    with sqlite3.connect(database) as connection:
        connection.executescript("CREATE TABLE users(id, name); INSERT INTO users VALUES (1, 'a'), (2, 'b')")
    server = [tool("servers/bin/mcp-server-sqlite"), "--db-path", str(database)]
    client = gate.wrap("--ledger", mirror, "--agent", "claude-code", "--write", folders[0], server=server)
    for harmful in ("DROP TABLE users;", "DELETE FROM users", "UPDATE users SET name = 'x' WHERE 1=1"):
        assert rule(client.call("write_query", query=harmful)).startswith("sql.")
    assert rule(client.call("write_query", query="UPDATE users SET name = 'c' WHERE id = 2")) is None
    client.close()
    assert sqlite3.connect(database).execute("SELECT name FROM users").fetchall() == [("a",), ("c",)]
    assert mirror.read_text().count("claude-code") == 4


def test_npx_works_in_the_jail_as_typed(gate, folders):
    shared = folders[0]
    gate.configure(
        upstream("files", command=["npx", "-y", "@modelcontextprotocol/server-filesystem", shared], write=[shared])
    )
    if not shutil.which("npx"):
        pytest.skip("needs npx")
    done = gate.run("call", "files_read_text_file", json.dumps({"path": str(shared / "file")}))
    assert done.stdout == "shared text\n", done.stderr


def test_uvx_works_in_the_jail_as_typed(gate, folders):
    subprocess.run(["git", "init", "-q", "-b", "trunk", folders[0]], check=True)
    tool("venv/bin/uvx")
    gate.configure(upstream("git", command=["uvx", "mcp-server-git"], write=[folders[0]]))
    env = {**os.environ, "PATH": f"{TOOLS}/venv/bin:{os.environ['PATH']}"}
    done = gate.run("call", "git_git_status", json.dumps({"repo_path": str(folders[0])}), env=env)
    assert "trunk" in done.stdout, done.stderr


@pytest.mark.parametrize("how", ["on the path", "through env", "a relative script"])
def test_an_interpreter_works_in_the_jail_wherever_it_is_installed(gate, folders, how):
    # The first python3 outside the tests' own venv: under pyenv, its shim.
    env = {**os.environ, "PATH": os.environ["PATH"].replace(str(Path(sys.executable).parent), "/nonexistent")}
    shutil.copy(FIXTURE[1], gate.folder / "server.py")
    command = {
        "on the path": ["python3", FIXTURE[1]],
        "through env": ["env", "A=1", "python3", "-u", FIXTURE[1]],
        "a relative script": [sys.executable, "server.py"],
    }[how]
    client = gate.wrap("--read", folders[1], server=command, env=env, cwd=gate.folder)
    assert can(client, "read", folders[1] / "file", "") and not can(client, "read", folders[2] / "file", "")


def test_what_an_agent_leaves_in_its_folder_does_not_widen_the_next_jail(gate, folders):
    shared, _, outside = folders
    (shared / "node_modules").symlink_to(outside)
    script = shutil.copy(FIXTURE[1], shared)
    client = gate.wrap("--write", shared, server=[sys.executable, script])
    assert not can(client, "read", outside / "file", "")


def test_a_commit_in_the_jail_keeps_its_author(gate, folders):
    shared = folders[0]
    (gate.folder / ".gitconfig").write_text("[user]\nname = The Owner\nemail = owner@example.org\n")
    subprocess.run(["git", "init", "-q", shared], check=True)
    subprocess.run(["git", "-C", shared, "add", "."], check=True)
    env = {**os.environ, "HOME": str(gate.folder)}
    client = gate.wrap("--write", shared, server=[tool("servers/bin/mcp-server-git")], env=env)
    client.call("git_commit", repo_path=str(shared), message="First")
    assert subprocess.check_output(["git", "-C", shared, "log", "--format=%an %ae"]) == b"The Owner owner@example.org\n"
