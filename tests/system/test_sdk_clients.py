"""The official SDK clients, in both eras and by every way in, against three real servers in their jails."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import LEGACY, MODERN, ROOT, SHIM, TOOLS, Gate, toml, tool, until


def server(name, command, **settings):
    keys = {"command": command, **settings}
    return f"[upstreams.{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())


def node_server(name, *words):
    return [tool("node/bin/node"), tool(f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"), *words]


def filesystem(gate):
    share = gate.folder / "share"
    share.mkdir()
    (share / "note.txt").write_text("a shared note")
    return share, server("files", node_server("filesystem", share), write=[share])


def drive(sdk, **plan):
    """Has an SDK's client carry out a plan, and gives its report."""
    script = ROOT / "tests/fixtures/sdk_client"
    command = [sys.executable, f"{script}.py"] if sdk == "python" else [tool("node/bin/node"), f"{script}.mjs", TOOLS]
    env = {"NODE_EXTRA_CA_CERTS": plan.get("ca", ""), "PATH": os.environ["PATH"]}
    done = subprocess.run(
        command, check=False, input=json.dumps(plan, default=str), env=env, capture_output=True, text=True, timeout=30
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def daemon():
    """One daemon for all the clients, with the ways to reach it."""
    with tempfile.TemporaryDirectory(prefix="hg-") as folder:
        gate = Gate(Path(folder).resolve())
        share, files = filesystem(gate)
        repository = gate.folder / "repository"
        if not shutil.which("git"):
            pytest.skip("git is not installed")
        subprocess.run(["git", "init", "-q", repository], check=True)
        (repository / "untracked.txt").touch()
        (gate.folder / "outside.txt").write_text("outside the jail")
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        gate.configure(
            files,
            server("all", node_server("everything", "stdio"), network=False),
            server("git", [tool("servers/bin/mcp-server-git")], write=[repository], network=False),
            f'[http]\nlisten = "{address}"\ntls = true\n[agents.laptop]\ntools = ["*"]\n',
        )
        try:
            token = gate.run("token", "create", "laptop", check=True).stdout.strip()
            (gate.folder / "token").write_text(token)
            gate.serve()
            url, ca = f"https://{address}/mcp", f"{gate.state}.tls/certificate.pem"
            ways = {
                "socket": {"command": [SHIM, "--socket", gate.socket]},
                "url": {"command": [SHIM, "--url", url, "--token-file", gate.folder / "token", "--ca-file", ca]},
                "tls": {"url": url, "token": token, "ca": ca},
            }
            until(lambda: all(it["state"] != "starting" for it in gate.json("status")["instances"][0]["upstreams"]), 60)
            yield gate, ways, share, repository
        finally:
            gate.close()


def test_all_three_servers_run_jailed(daemon):
    upstreams = daemon[0].json("status")["instances"][0]["upstreams"]
    found = {it["name"]: (it["state"], it["jailed"], it["faults"]) for it in upstreams}
    assert found == dict.fromkeys(["all", "files", "git"], ("ready", True, []))


@pytest.mark.parametrize("way", ["socket", "url", "tls"])
@pytest.mark.parametrize("era", [LEGACY, MODERN])
@pytest.mark.parametrize("sdk", ["python", "typescript"])
def test_a_client_uses_three_servers_at_once(daemon, sdk, era, way):
    gate, ways, share, repository = daemon
    written = share / f"{sdk}-{era}-{way}.txt"
    calls = {
        "memory": {},
        "all_echo": {"message": "grüße 🔥"},
        "all_get-structured-content": {"location": "Chicago"},
        "all_trigger-long-running-operation": {"duration": 0.3, "steps": 3},
        "all_trigger-elicitation-request": {},
        "files_read_text_file": {"path": share / "note.txt"},
        "files_write_file": {"path": written, "content": "written"},
        "git_git_status": {"repo_path": repository},
        "files_read_file": {"path": gate.folder / "outside.txt"},
    }
    report = drive(sdk, modern=era == MODERN, calls=list(calls.items()), **ways[way])
    got = dict(zip(calls, report["calls"], strict=True))
    assert report["version"] == era and calls.keys() <= set(report["tools"])
    assert "all_simple-prompt" in report["prompts"] and report["read"] == [1]
    assert [name for name in calls if got[name]["failed"]] == ["files_read_file"], json.dumps(got)
    assert "outside the jail" not in got["files_read_file"]["text"]
    assert got["memory"]["structured"] and "temperature" in got["all_get-structured-content"]["structured"]
    assert got["all_echo"]["text"] == "Echo: grüße 🔥"
    # An SDK may take the answer before the last report that came with it.
    assert got["all_trigger-long-running-operation"]["progress"][:1] == [1]
    assert "Ada" in got["all_trigger-elicitation-request"]["text"]
    assert got["files_read_text_file"]["text"] == "a shared note" and written.read_text() == "written"
    assert "untracked.txt" in got["git_git_status"]["text"]


def test_an_allow_list_holds_and_the_ledger_shows_every_call(gate):
    share, files = filesystem(gate)
    gate.configure(files, f'[agents.desk]\nuser = "{os.geteuid()}"\ntools = ["memory", "files_read_*"]\n')
    gate.serve()
    calls = {
        "memory": {},
        "files_read_text_file": {"path": share / "note.txt"},
        "files_write_file": {"path": share / "note.txt", "content": "overwritten"},
    }
    report = drive("python", modern=True, calls=list(calls.items()), command=[SHIM, "--socket", gate.socket])
    memory, read, write = report["calls"]
    assert not memory["failed"] and memory["structured"] and read["text"] == "a shared note"
    assert write["failed"] and "files_write_file" not in report["tools"]
    assert (share / "note.txt").read_text() == "a shared note"
    listed = gate.run("ledger", "list").stdout.splitlines()
    for name, verdict in zip(calls, ["allow", "allow", "block"], strict=True):
        assert any(name in line and "desk" in line and verdict in line.lower() for line in listed), listed
