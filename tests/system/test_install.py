"""`install`, `uninstall` and `import` in a scratch home, and the entries that they write, started as a client would."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

import pytest
from harness import FIXTURE, HEARTHGATE, SHIM, Client, Gate, Json, needs_root, rule, text, tool, until
from web import Site

# Each client's user-level file, its key, and its entry for an address with the token taken from the environment.
URL = "https://127.0.0.1:1/mcp"
CLIENTS: dict[str, tuple[str, str, Json | None]] = {
    "claude": (".config/Claude/claude_desktop_config.json", "mcpServers", None),
    "claude-code": (
        ".claude.json",
        "mcpServers",
        {"type": "http", "url": URL, "headers": {"Authorization": "Bearer ${HEARTHGATE_TOKEN}"}},
    ),
    "cursor": (
        ".cursor/mcp.json",
        "mcpServers",
        {"url": URL, "headers": {"Authorization": "Bearer ${env:HEARTHGATE_TOKEN}"}},
    ),
    "windsurf": (
        ".codeium/windsurf/mcp_config.json",
        "mcpServers",
        {"serverUrl": URL, "headers": {"Authorization": "Bearer ${env:HEARTHGATE_TOKEN}"}},
    ),
    "vscode": (
        ".config/Code/User/mcp.json",
        "servers",
        {"type": "http", "url": URL, "headers": {"Authorization": "Bearer ${env:HEARTHGATE_TOKEN}"}},
    ),
    "warp": (".warp/.mcp.json", "mcpServers", None),
    "codex": (".codex/config.toml", "mcp_servers", {"url": URL, "bearer_token_env_var": "HEARTHGATE_TOKEN"}),
    "gemini": (
        ".gemini/settings.json",
        "mcpServers",
        {"httpUrl": URL, "headers": {"Authorization": "Bearer ${HEARTHGATE_TOKEN}"}},
    ),
    "zed": (".config/zed/settings.json", "context_servers", None),
    "opencode": (
        ".config/opencode/opencode.json",
        "mcp",
        {"type": "remote", "url": URL, "headers": {"Authorization": "Bearer {env:HEARTHGATE_TOKEN}"}},
    ),
}
TOKEN = "correct-horse-battery"


class Home:
    """A user's home. The gate's config names a socket, so that no command looks for this machine's own daemon."""

    def __init__(self, gate: Gate) -> None:
        self.gate, self.folder = gate, gate.folder / "home"
        self.folder.mkdir()
        self.env = {"HOME": str(self.folder), "PATH": os.environ["PATH"]}

    def file(self, client: str) -> Path:
        return self.folder / CLIENTS[client][0]

    def put(self, client: str, servers: Json, mode: int = 0o600) -> Path:
        path = self.file(client)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({CLIENTS[client][1]: servers}, indent=2))
        path.chmod(mode)
        return path

    def run(self, name: str, client: str, *words: Any, code: int = 0, **env: str) -> str:
        done = self.gate.run(name, "--client", client, *words, env={**self.env, **env}, cwd=self.folder)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    def servers(self, client: str, source: str | None = None) -> Json:
        parse = tomllib.loads if client == "codex" else json.loads
        return dict(parse(source or self.file(client).read_text()).get(CLIENTS[client][1], {}))

    def words(self, client: str, name: str = "hearthgate") -> list[str]:
        entry = self.servers(client)[name]
        return list(entry["command"]) if client == "opencode" else [entry["command"], *entry["args"]]

    def start(self, client: str, name: str = "hearthgate", workspace: Path | None = None) -> Client:
        words = [word.replace("${workspaceFolder}", str(workspace)) for word in self.words(client, name)]
        return self.gate.client(words, env={**self.env, **self.servers(client)[name].get("env", {})}, cwd="/")

    def contents(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


@pytest.fixture
def home(gate: Gate) -> Home:
    return Home(gate)


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_gets_its_entry_once_and_loses_it_again(home: Home, client: str) -> None:
    printed = home.servers(client, home.run("install", client, "--print"))
    assert "Nothing was written" in home.run("install", client, "--dry-run")
    assert not home.contents()
    assert f"+++ {home.file(client)}\n" in home.run("install", client)
    assert home.words(client) == home.gate.command("run")
    assert home.servers(client) == printed
    before = home.contents()
    assert "Nothing to change" in home.run("install", client)
    assert home.contents() == before

    home.run("install", client, "--url", URL)
    if native := CLIENTS[client][2]:
        assert home.servers(client) == {"hearthgate": native}
    else:
        assert home.words(client) == [SHIM, "--url", URL]
    home.run("uninstall", client)
    assert home.servers(client) == {}


def test_the_entry_works_alone_and_then_through_a_daemon(home: Home) -> None:
    home.run("install", "Claude Desktop", "--tools", "memory, disk_*", "--read-only")
    tools = home.start("claude").tools()
    assert "memory" in tools
    assert all(name == "memory" or name.startswith("disk_") for name in tools)
    home.gate.serve()
    home.run("install", "claude", "--tools", "memory")
    assert home.words("claude") == [SHIM, "--socket", str(home.gate.socket), "--tools", "memory"]
    assert list(home.start("claude").tools()) == ["memory"]
    home.run("install", "claude", "--private")
    assert home.words("claude") == home.gate.command("run")


def test_places_that_variables_moved_are_followed_and_spelled_out(home: Home) -> None:
    moved = {name: str(home.folder / name) for name in ["CODEX_HOME", "XDG_STATE_HOME"]}
    command = [HEARTHGATE, "install", "--client", "codex", "--private"]
    subprocess.run(command, env={**home.env, **moved}, check=True, capture_output=True)
    entry = home.servers("codex", Path(moved["CODEX_HOME"], "config.toml").read_text())["hearthgate"]
    assert entry["args"] == ["run", "--state-dir", f"{moved['XDG_STATE_HOME']}/hearthgate"]


def test_a_token_is_never_printed_and_lands_only_in_private_files(home: Home) -> None:
    shared = home.put("cursor", {}, 0o644)
    said = home.run("install", "windsurf", "--url", URL, "--print", HEARTHGATE_TOKEN=TOKEN)
    for client in ["cursor", "vscode", "claude"]:
        said += home.run("install", client, "--url", URL, HEARTHGATE_TOKEN=f"{TOKEN}\n")
    said += home.run("install", "gemini", "--url", URL, "--file", "project.json", "--json", HEARTHGATE_TOKEN=TOKEN)
    assert home.servers("vscode")["hearthgate"]["headers"] == {"Authorization": f"Bearer {TOKEN}"}
    for client in ["cursor", "claude"]:
        *start, saved = home.words(client)
        assert (start, Path(saved).read_text().strip()) == ([SHIM, "--url", URL, "--token-file"], TOKEN)
    said += home.run("uninstall", "vscode")
    assert TOKEN not in said + (home.folder / "project.json").read_text()
    holders = [path for path, content in home.contents().items() if TOKEN.encode() in content]
    assert {path.stat().st_mode & 0o777 for path in holders} == {0o600}
    assert shared.stat().st_mode & 0o777 == 0o644


def test_a_pinned_certificate_takes_the_shim(home: Home) -> None:
    (home.folder / "token").write_text(TOKEN)
    home.run("install", "cursor", "--url", URL, "--fingerprint", ":".join(["AB"] * 32), "--token-file", "token")
    flags = ["--token-file", str(home.folder / "token"), "--fingerprint", "sha256:" + "ab" * 32]
    assert home.words("cursor") == [SHIM, "--url", URL, *flags]
    assert "[agents.NAME]" in home.run("install", "cursor", "--url", URL, "--read-only", code=2)
    assert TOKEN not in home.run("install", "cursor", "--url", URL, "--token-file", TOKEN, code=2)


@needs_root
def test_a_linked_file_keeps_its_link_owner_and_mode_and_every_backup(home: Home) -> None:
    link = home.put("cursor", {"a": {"command": "a"}}, 0o640)
    real = link.rename(home.folder / "dotfile.json")
    link.symlink_to("../dotfile.json")
    os.chown(real, 1234, 5678)
    versions = []
    for name in ["install", "import", "uninstall"]:
        versions.append(real.read_bytes())
        home.run(name, "cursor")
    assert link.is_symlink()
    assert (real.stat().st_uid, real.stat().st_gid, real.stat().st_mode & 0o777) == (1234, 5678, 0o640)
    backups = sorted(set(link.parent.iterdir()) - {link})
    assert [path.read_bytes() for path in backups] == versions
    assert {(path.stat().st_uid, path.stat().st_mode & 0o777) for path in backups} == {(1234, 0o600)}


@pytest.mark.parametrize("name", ["install", "uninstall", "import"])
def test_a_file_that_does_not_parse_is_left_alone(home: Home, name: str) -> None:
    path = home.put("cursor", {})
    path.write_text(f'{{\n  "mcpServers": {{\n    "a": {TOKEN}\n}}}}')
    before = home.contents()
    said = home.run(name, "cursor", code=2)
    assert f"{path}, line 3: " in said
    assert TOKEN not in said
    assert home.contents() == before


def test_an_imported_filesystem_server_works_in_its_jail(home: Home) -> None:
    notes, work, outside = home.folder / "notes", home.folder / "work", home.folder / "outside.txt"
    notes.mkdir()
    work.mkdir()
    outside.write_text("not for the server")
    server = tool("node_modules/.bin/mcp-server-filesystem")
    home.put("vscode", {"files": {"command": server, "args": ["~/notes", "${workspaceFolder}"]}})
    assert "jailed" in home.run("import", "vscode")
    files = home.start("vscode", "files", work)
    for folder in [notes, work]:
        files.call("write_file", path=str(folder / "a.txt"), content="hello")
        assert text(files.call("read_text_file", path=str(folder / "a.txt"))) == (folder / "a.txt").read_text()
    assert rule(files.call("read_text_file", path=str(outside)))
    files.close()
    assert [record["verdict"] for record in home.gate.records()] == ["allow"] * 4 + ["block"]


def test_an_imported_git_server_commits_in_its_jail_as_the_user(home: Home) -> None:
    def git(*words: str) -> str:
        return subprocess.check_output(["git", *words], env=home.env, cwd=home.folder, text=True)

    repository = str(home.folder / "repo")
    git("config", "--global", "user.name", "The Owner")
    git("config", "--global", "user.email", "owner@example.org")
    git("init", "-q", repository)
    git("-C", repository, "commit", "-q", "--allow-empty", "-m", "first")
    Path(repository, "a.txt").write_text("hello")
    home.put("claude", {"git": {"command": tool("servers/bin/mcp-server-git"), "args": ["--repository", repository]}})
    assert "jailed" in home.run("import", "claude")
    server = home.start("claude", "git")
    server.call("git_add", repo_path=repository, files=["a.txt"])
    server.call("git_commit", repo_path=repository, message="second")
    log = git("-C", repository, "log", "-1", "--format=%s by %an <%ae>", "--name-only")
    assert log == "second by The Owner <owner@example.org>\n\na.txt\n"


def test_the_kernel_holds_a_server_to_the_folders_that_import_granted(home: Home) -> None:
    (home.folder / "data").mkdir()
    for name in ["data/inside", "outside"]:
        (home.folder / name).write_text("x")
    probe = (
        f"import os, sys\nfor name in ['outside', 'data/inside']:\n"
        f"    try: open({str(home.folder)!r} + '/' + name)\n"
        f"    except PermissionError: continue\n"
        f"    open(sys.argv[1] + '/read', 'a').write(name)\n"
    )
    home.put("cursor", {"probe": {"command": sys.executable, "args": ["-c", probe, str(home.folder / "data")]}})
    home.run("import", "cursor", "--jail")
    home.gate.spawn(home.words("cursor", "probe"), env=home.env)
    read = home.folder / "data/read"
    assert until(lambda: read.exists() and read.read_text()).startswith("data/inside")


def test_import_loses_nothing_prints_no_secret_and_has_a_way_back(home: Home) -> None:
    servers = {
        "mine": {"command": FIXTURE[0], "args": FIXTURE[1:], "env": {"WORD": TOKEN}, "disabledTools": ["x"]},
        "off": {"command": "x", "args": ["-p", TOKEN], "disabled": True},
        "oauth": {"serverUrl": URL},
    }
    path = home.put("windsurf", servers)
    original = path.read_bytes()
    own_tools = home.gate.client(FIXTURE).tools()
    said = home.run("import", "windsurf", "--json")
    outcomes = {item["server"]: item["outcome"] for item in json.loads(said)["servers"]}
    assert outcomes == {"mine": "guarded", "off": "guarded", "oauth": "stays"}
    for name, entry in home.servers("windsurf").items():
        assert {**entry, "command": 0, "args": 0} == {**servers[name], "command": 0, "args": 0}
    assert set(own_tools) >= set(home.start("windsurf", "mine").tools()) >= {"echo"}
    before = home.contents()
    assert "Nothing to change" in home.run("import", "windsurf")
    assert home.contents() == before
    assert TOKEN not in said + home.run("import", "windsurf", "--undo")
    assert path.read_bytes() == original


def test_entries_for_an_address_reach_a_daemon_also_once_imported(home: Home) -> None:
    site = Site(home.gate)
    url = f"http://127.0.0.1:{site.port}"
    home.run("install", "claude", "--url", url, HEARTHGATE_TOKEN=site.token)
    assert "memory" in home.start("claude").tools()

    home.put("cursor", {"nas": {"url": f"{url}/mcp", "headers": {"Authorization": f"Bearer {site.token}"}}})
    assert "guarded" in home.run("import", "cursor")
    assert not home.start("cursor", "nas").call("memory")["result"].get("isError")
    assert sorted(record["transport"] for record in home.gate.records()) == ["http", "stdio"]
