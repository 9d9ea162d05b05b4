"""Drives the built binaries as a user would: commands, a daemon, and MCP over stdio."""

import ctypes
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN_DIR = Path(os.environ.get("HEARTHGATE_BIN_DIR", ROOT / "target/debug")).resolve()
HEARTHGATE = str(BIN_DIR / "hearthgate")
SHIM = str(BIN_DIR / "hearthgate-shim")
# What .ci/install puts in place: venv, servers (a venv of older SDKs), node_modules and node.
TOOLS = Path(os.environ.get("HEARTHGATE_TOOLS", Path.home() / ".cache/hearthgate-test-tools"))
FIXTURE = [sys.executable, str(ROOT / "tests/fixtures/upstream.py")]
MODERN = "2026-07-28"
LEGACY = "2025-11-25"
PATIENCE = 20
LANDLOCK_ABI = ctypes.CDLL(None).syscall(444, None, 0, 1)
# From these on, Landlock governs TCP ports and Unix sockets.
ABI_PORTS, ABI_UNIX_SOCKETS = 4, 9
# A role that died on its seccomp filter, or of any fault of its own.
CRASH = re.compile(r"role ended with signal: \d+ \(SIG(?:SYS|SEGV|ILL|BUS|ABRT)\)")

Json = dict[str, Any]
T = TypeVar("T")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def tool(path: str) -> str:
    """An installed test tool, or a skip."""
    if not (TOOLS / path).exists():
        pytest.skip(f"{path} is not installed; run .ci/install")
    return str(TOOLS / path)


def until(check: Callable[[], T | None], seconds: float = PATIENCE) -> T:
    """The first true value of check()."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


def proc(pid: int, name: str) -> str:
    """A file of a process or thread, which is empty once that has ended. Any may end between a listing and a look."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def listed(pid: int, folder: str) -> list[str]:
    """As proc(), for a folder."""
    try:
        return os.listdir(f"/proc/{pid}/{folder}")
    except (FileNotFoundError, ProcessLookupError):
        return []


def is_alive(pid: int) -> bool:
    return proc(pid, "stat").rpartition(") ")[2][:1] not in ("", "Z", "X")


def descendants(pid: int) -> Iterator[int]:
    """Each parent before its children."""
    for thread in listed(pid, "task"):
        for child in map(int, proc(pid, f"task/{thread}/children").split()):
            yield child
            yield from descendants(child)


def roles(supervisor: int) -> dict[str, int]:
    """The pids of an instance's roles, by names such as "core" and "warden files"."""
    found: dict[str, int] = {}
    for pid in descendants(supervisor):
        words = proc(pid, "cmdline").strip("\0").split("\0")
        if words[1:2] == ["--role"]:
            # Until it executes its program, a role's child has the role's command line.
            found.setdefault(" ".join(words[2:]), pid)
    return found


def text(reply: Json) -> str:
    """What a tool's reply, or its error, says."""
    if "error" in reply:
        return str(reply["error"]["message"])
    return "\n".join(block.get("text", "") for block in reply["result"]["content"])


def rule(reply: Json) -> str | None:
    """The rule that refused a tool call, if one did."""
    return reply["result"].get("_meta", {}).get("hearthgate/decision", {}).get("rule_id")  # type: ignore[no-any-return]


def upstream(name: str, *flags: str, **settings: Any) -> str:
    """The config of one fixture upstream."""
    keys = {"command": [*FIXTURE, *flags], **settings}
    return f"[upstreams.{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())


def toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, default=str)


class Client:
    """A bare MCP client on a process's stdio. Messages that are not yet asked for wait in `inbox`."""

    def __init__(self, process: "subprocess.Popen[bytes]", version: str, capabilities: Json) -> None:
        self.process, self.version, self.capabilities = process, version, capabilities
        self.inbox: list[Any] = []
        self.last_id = 0
        self.lines: queue.Queue[bytes] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(b"")

    def handshake(self) -> Any:
        if self.version == MODERN:
            return self.request("server/discover")
        info = {"name": "test", "version": "1"}
        hello = {"protocolVersion": self.version, "capabilities": self.capabilities, "clientInfo": info}
        reply = self.request("initialize", hello)
        self.write({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return reply

    def write(self, message: Any) -> None:
        assert self.process.stdin
        self.process.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
        self.process.stdin.flush()

    def send(self, method: str, params: Json | None = None, meta: Json | None = None) -> int:
        self.last_id += 1
        meta = dict(meta or {})
        if self.version == MODERN:
            meta["io.modelcontextprotocol/protocolVersion"] = MODERN
            meta["io.modelcontextprotocol/clientCapabilities"] = self.capabilities
        params = {**(params or {}), **({"_meta": meta} if meta else {})}
        self.write({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
        return self.last_id

    def take(self, wanted: Callable[[Any], bool], seconds: float = PATIENCE) -> Any:
        deadline = time.monotonic() + seconds
        while not (found := [message for message in self.inbox if wanted(message)]):
            line = self.lines.get(timeout=max(0, deadline - time.monotonic()))
            if not line:
                raise EOFError("the server closed its output")
            self.inbox.append(json.loads(line))
        self.inbox.remove(found[0])
        return found[0]

    def reply(self, request: Any, seconds: float = PATIENCE) -> Any:
        return self.take(lambda it: isinstance(it, dict) and it.get("id") == request and "method" not in it, seconds)

    def heard(self, method: str) -> Any:
        """The next request or notification of this method."""
        return self.take(lambda it: isinstance(it, dict) and it.get("method") == method)

    def answer(self, request: Json, result: Json) -> None:
        self.write({"jsonrpc": "2.0", "id": request["id"], "result": result})

    def request(self, method: str, params: Json | None = None, meta: Json | None = None) -> Any:
        return self.reply(self.send(method, params, meta))

    def start(self, name: str, /, **arguments: Any) -> int:
        return self.send("tools/call", {"name": name, "arguments": arguments})

    def call(self, name: str, /, **arguments: Any) -> Any:
        return self.reply(self.start(name, **arguments))

    def tools(self) -> dict[str, Json]:
        return {item["name"]: item for item in self.request("tools/list")["result"]["tools"]}

    def close(self) -> int:
        assert self.process.stdin
        self.process.stdin.close()
        return self.process.wait(PATIENCE)


class Gate:
    """One config, state folder and socket, and every process started on them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config, self.state, self.socket = folder / "config.toml", folder / "state", folder / "mcp.sock"
        self.log = folder / "stderr.log"
        self.processes: list[subprocess.Popen[bytes]] = []
        self.expects_panics = False
        self.configure("")

    def configure(self, *tables: str) -> None:
        self.config.write_text(f'socket = "{self.socket}"\n' + "\n".join(tables))

    def command(self, name: str, *words: Any) -> list[str]:
        return [HEARTHGATE, name, "--config", str(self.config), "--state-dir", str(self.state), *map(str, words)]

    def run(self, name: str, *words: Any, check: bool = False, **options: Any) -> "subprocess.CompletedProcess[str]":
        options = {"timeout": 60, **({} if "input" in options else {"stdin": subprocess.DEVNULL}), **options}
        done = subprocess.run(self.command(name, *words), capture_output=True, text=True, check=check, **options)
        assert not self.crashes(done.stderr), done.stderr
        return done

    def crashes(self, log: str) -> list[str]:
        lines = (line for line in log.splitlines() if CRASH.search(line))
        return [line for line in lines if not (self.expects_panics and "SIGABRT" in line)]

    def json(self, name: str, *words: Any) -> Any:
        done = self.run(name, *words, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def records(self) -> list[Json]:
        """The ledger's calls, oldest first."""
        done = self.run("ledger", "export", "--format", "jsonl")
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def spawn(self, command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
        with self.log.open("ab") as log:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, **options)
        self.processes.append(process)
        return process

    def serve(self, **options: Any) -> "subprocess.Popen[bytes]":
        def started() -> int:
            return self.log.read_text().count(f"listening on {self.socket}") if self.log.exists() else 0

        before = started()
        daemon = self.spawn(self.command("serve"), **options)
        until(lambda: started() > before or daemon.poll() is not None)
        assert daemon.poll() is None, self.log.read_text()
        return daemon

    def reload(self, daemon: "subprocess.Popen[bytes]") -> None:
        before = self.log.read_text().count("reloaded")
        daemon.send_signal(signal.SIGHUP)
        until(lambda: self.log.read_text().count("reloaded") > before)

    def client(self, command: list[str], version: str = LEGACY, can: tuple[str, ...] = (), **options: Any) -> Client:
        """A client that has shaken hands. `can` names its capabilities."""
        client = Client(self.spawn(command, **options), version, {name: {} for name in can})
        assert "result" in (reply := client.handshake()), reply
        return client

    def shim(self, *words: str, **options: Any) -> Client:
        return self.client([SHIM, "--socket", str(self.socket), *words], **options)

    def private(self, *words: Any, **options: Any) -> Client:
        return self.client(self.command("run", *words), **options)

    def wrap(self, *words: Any, server: list[str] = FIXTURE, **options: Any) -> Client:
        return self.client(self.command("wrap", *words, "--", *server), **options)

    def close(self) -> None:
        for process in reversed(self.processes):
            process.terminate()
            try:
                process.wait(PATIENCE)
            except subprocess.TimeoutExpired:
                process.kill()
        assert not (crashes := self.crashes(self.log.read_text(errors="replace") if self.log.exists() else "")), crashes
