"""Many clients at once, each with one call in flight, and the daemon with none."""

import re
import select
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from mcpbench import Client, Http
from rig import Rig, ready, shown

CLIENTS = 32
SECONDS = 2
HELLO = b'{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{}}}\n'
CALL = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"%s","arguments":{"text":"one of many, which is call %d."}}}\n'
# The end of a line, of a plain HTTP reply and of a chunked one.
ENDINGS = (b"}\n", b"}", b"\r\n0\r\n\r\n")


class Caller:
    """Far leaner than a `Client`, since the load comes from the cores that it measures."""

    def __init__(self, connection: socket.socket, frame: Callable[[bytes], bytes]) -> None:
        self.socket, self.frame = connection, frame
        self.unread, self.number, self.sent = b"", 0, 0.0

    def send(self, tool: str, number: int) -> None:
        self.unread, self.number, self.sent = b"", number, time.perf_counter()
        self.socket.sendall(self.frame(CALL % (number, tool.encode(), number)))

    def is_answered(self) -> bool:
        self.unread += (data := self.socket.recv(1 << 16))
        if data and not self.unread.endswith(ENDINGS):
            return False
        if b'"id":%d,' % self.number not in self.unread or b"call %d." % self.number not in self.unread:
            raise RuntimeError(f"call {self.number} got a wrong reply: {self.unread!r}")
        return True


def on_socket(path: str) -> Caller:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    connection.sendall(HELLO)
    connection.recv(1 << 16)
    return Caller(connection, lambda line: line)


def on_http(client: Client) -> Caller:
    assert isinstance(client, Http)
    return Caller(ready(client).socket, client.post)


def crowd(connect: Callable[[], Caller], tool: str) -> tuple[float, float]:
    """Calls a second, and the 99th percentile of their round trips."""
    with ExitStack() as stack:
        poller, times = stack.enter_context(select.epoll()), list[float]()
        callers = {it.socket.fileno(): it for it in (connect() for _ in range(CLIENTS))}
        begin = time.perf_counter()
        for number, caller in enumerate(callers.values(), 1000):
            poller.register(stack.enter_context(caller.socket), select.EPOLLIN)
            caller.send(tool, number)
        while callers:
            if not (events := poller.poll(30)):
                raise TimeoutError(f"{len(callers)} calls got no reply in 30 s")
            for descriptor, _ in events:
                if (caller := callers[descriptor]).is_answered():
                    times.append((now := time.perf_counter()) - caller.sent)
                    if now < begin + SECONDS:
                        caller.send(tool, caller.number + CLIENTS)
                    else:
                        poller.unregister(callers.pop(descriptor).socket)
    return len(times) / (now - begin), sorted(times)[len(times) * 99 // 100]


def crowds(rig: Rig) -> None:
    def row(work: str, tool: str, *entrants: Callable[[], Caller]) -> None:
        if rig.wants(work):
            runs = zip(*([crowd(it, tool) for it in entrants] for _ in range(3)), strict=True)
            medians = [sorted(its)[1] for its in runs]
            ours, *theirs = [f"{rate:,.0f} calls/s, p99 {shown(p99)}" for rate, p99 in medians]
            beside = [f"mcp-proxy: {theirs[0]}", f"{medians[0][0] / medians[1][0]:.3g}"] if theirs else []
            rig.row(work, ours, *beside)

    with rig.proxy() as proxy, rig.daemon() as daemon, rig.daemon(tls=True) as tls:
        ready(daemon.shim()).close()
        for kind, tool in (("read-only", "echo"), ("changing and synced", "store")):
            row(f"Socket, {kind}", tool, lambda: on_socket(daemon.socket))
        row("HTTP, read-only", "echo", lambda: on_http(daemon.http()), lambda: on_http(proxy.connect()))
        row("TLS, read-only", "echo", lambda: on_http(tls.http()))


def figures(pids: list[int], files: str, key: str) -> dict[Path, int]:
    paths = [file for pid in pids for file in Path(f"/proc/{pid}").glob(files)]
    return {path: int(re.findall(rf"^{key}:\s+(\d+)", path.read_text(), re.MULTILINE)[0]) for path in paths}


def at_rest(rig: Rig) -> None:
    """With a client still connected through the shim, and another over HTTP."""
    with rig.daemon() as daemon, closing(ready(daemon.shim())) as local, closing(ready(daemon.http())) as remote:
        local.call("overview", {})
        local.call("evidence_snapshot", {"kind": "disk", "path": str(rig.folder)})
        remote.call("echo", {"text": "x"})
        time.sleep(15)
        pids = daemon.processes()
        memory = sum(figures(pids, "smaps_rollup", "Pss").values()) * 1024
        rig.row(f"Memory (PSS) of all {len(pids)} processes", f"{memory / 1e6:.1f} MB")
        before = figures(pids, "task/*/status", "voluntary_ctxt_switches")
        time.sleep(30)
        after = figures(pids, "task/*/status", "voluntary_ctxt_switches")
        rig.row("Wake-ups in 30 s", str(sum(count - before.get(thread, 0) for thread, count in after.items())))
