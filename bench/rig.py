"""What every benchmark needs: the binaries, the peers, a scratch folder, and fair ways to take a time."""

import contextlib
import os
import socket
import ssl
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mcpbench import Client, Http, Json, Stdio, measure

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("HEARTHGATE_BIN_DIR", ROOT / "target/release")).resolve()
CACHE = Path.home() / ".cache/hearthgate-bench"
PEERS = {"mcp-firewall": "0.1.0", "mcp-proxy": "0.13.0", "linux-mcp-server": "1.7.0"}
ROUNDS = 5
C = TypeVar("C", bound=Client)


@dataclass
class Entrant:
    name: str
    connect: Callable[[], Client]
    # For a peer that has the tool under another name.
    call: tuple[str, Json] | None = None


@dataclass
class Daemon:
    pid: int
    socket: str
    url: str
    token: str
    certificate: str | None

    def http(self, modern: bool = False) -> Http:
        return Http(self.url, self.token, self.certificate, modern)

    def shim(self) -> Stdio:
        return Stdio([str(BIN / "hearthgate-shim"), "--socket", self.socket])

    def processes(self) -> list[int]:
        return tree(self.pid)


def tree(pid: int) -> list[int]:
    listings = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(it for listing in listings for child in listing.read_text().split() for it in tree(int(child)))]


def peer(name: str) -> str:
    """Each in a venv of its own, since they want different SDKs."""
    venv = CACHE / name
    if not (venv / "bin" / name).exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "-q", f"{name}=={PEERS[name]}"], check=True)
    return str(venv / "bin" / name)


def ready(client: C) -> C:
    client.initialize()
    client.request("tools/list", {})
    return client


def shown(seconds: float) -> str:
    if seconds < 0.001:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def listening(command: list[str], port: int) -> Iterator[int]:
    """Runs a server, and gives its pid once it takes connections."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        for _ in range(300):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield process.pid
    finally:
        process.terminate()
        process.wait()


class Rig:
    def __init__(self, folder: Path, only: str) -> None:
        self.folder, self.only, self.rows = folder, only, list[list[str]]()
        self.echo = str(folder / "echo-mcp")
        subprocess.run(["cc", "-O2", "-o", self.echo, ROOT / "bench/echo-mcp.c"], check=True)

    def wants(self, work: str) -> bool:
        return self.only in work

    def row(self, *cells: str) -> None:
        self.rows.append(list(cells))
        print(" | ".join(cells), flush=True)

    def times(self, work: str, names: list[str], rounds: list[list[float]]) -> None:
        """Each entrant's median, ours first. They take turns in each round, so that noise hits all alike."""
        ours, *theirs = [statistics.median(column) for column in zip(*rounds, strict=True)]
        beside = [f"{names[0]}: {shown(theirs[0])}", f"{theirs[0] / ours:.3g}"] if theirs else []
        self.row(work, shown(ours), *beside)

    def compare(self, work: str, tool: str, arguments: Json, ours: Callable[[], Client], *others: Entrant) -> None:
        """The round trip of one call at a time."""
        if not self.wants(work):
            return
        with contextlib.ExitStack() as stack:
            entered = [
                (stack.enter_context(contextlib.closing(ready(it.connect()))), *(it.call or (tool, arguments)))
                for it in [Entrant("", ours), *others]
            ]
            rounds = [[measure(*it, 2000, 0.7)["p50_us"] / 1e6 for it in entered] for _ in range(ROUNDS)]
        self.times(work, [it.name for it in others], rounds)

    def timed(self, work: str, ours: Callable[[], object], runs: int = 21, **others: Callable[[], object]) -> None:
        """The time of a whole action. A client that it returns is closed afterwards."""

        def once(action: Callable[[], object]) -> float:
            start = time.perf_counter()
            result = action()
            elapsed = time.perf_counter() - start
            if isinstance(result, Client):
                result.close()
            return elapsed

        if self.wants(work):
            self.times(work, list(others), [[once(it) for it in [ours, *others.values()]] for _ in range(runs)])

    def hearthgate(self, name: str, config: str, *words: str) -> list[str]:
        """A command on the config and the state folder of this name."""
        (self.folder / f"{name}.toml").write_text(config)
        places = ["--config", str(self.folder / f"{name}.toml"), "--state-dir", str(self.folder / name)]
        return [str(BIN / "hearthgate"), *places, *words]

    def upstream(self, more_tools: int = 0) -> str:
        return f'[upstreams.echo]\ncommand = ["{self.echo}", "{more_tools}"]\nprefix = ""\n'

    @contextlib.contextmanager
    def daemon(self, tls: bool = False) -> Iterator[Daemon]:
        name, port = "tls" if tls else "daemon", free_port()
        path, http = str(self.folder / f"{name}.sock"), f'listen = "127.0.0.1:{port}"\ntls = {str(tls).lower()}\n'
        config = f'socket = "{path}"\n{self.upstream()}[agents.bench]\ntools = ["*"]\n[http]\n{http}'
        create = self.hearthgate(name, config, "token", "create", "bench")
        token = subprocess.check_output(create, stderr=subprocess.DEVNULL, text=True).strip()
        with listening(self.hearthgate(name, config, "serve"), port) as pid:
            certificate = self.fetch_certificate(port) if tls else None
            yield Daemon(pid, path, f"{'https' if tls else 'http'}://127.0.0.1:{port}/mcp", token, certificate)

    def fetch_certificate(self, port: int) -> str:
        (self.folder / "certificate.pem").write_text(ssl.get_server_certificate(("127.0.0.1", port)))
        return str(self.folder / "certificate.pem")

    def firewall(self) -> Entrant:
        config = self.folder / "firewall.yaml"
        config.write_text("version: 1\ndefaultAction: allow\nglobalRateLimit: {enabled: false}\n")
        command = [peer("mcp-firewall"), "wrap", "--config", str(config), "--", self.echo]
        return Entrant("mcp-firewall", lambda: Stdio(command, cwd=self.folder))

    @contextlib.contextmanager
    def proxy(self) -> Iterator[Entrant]:
        port = free_port()
        command = [peer("mcp-proxy"), "--host", "127.0.0.1", "--port", str(port), "--log-level", "WARNING", self.echo]
        with listening(command, port):
            yield Entrant("mcp-proxy", lambda: Http(f"http://127.0.0.1:{port}/mcp"))

    def linux_server(self, **settings: Any) -> Callable[[], Client]:
        settings = {"HOST_MODE": "local-only", "LOG_DIR": self.folder, **settings}
        env = {"FASTMCP_CHECK_FOR_UPDATES": "off", **{f"LINUX_MCP_{key}": str(it) for key, it in settings.items()}}
        command = [peer("linux-mcp-server")]
        return lambda: Stdio(command, env=os.environ | env)
