"""Many clients at once, each with one call in flight, from one process. Every reply must be its caller's own."""

import json
import select
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass

HELLO = b'{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{}}}\n'
CALL = (
    b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"%s","arguments":{"text":"call number %d."}}}\n'
)


@dataclass
class Figures:
    calls: int
    failed: int
    per_second: int
    p50_us: int
    p99_us: int


class Caller:
    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect(path)
        self.socket.sendall(HELLO)
        self.unread, self.number, self.sent, self.left = b"", 0, 0.0, 0
        while self.receive() is None:
            pass

    def send(self, tool: bytes, number: int) -> None:
        self.number, self.sent = number, time.perf_counter()
        self.socket.sendall(CALL % (number, tool, number))

    def receive(self) -> bytes | None:
        """The reply, once all of it has come. Notifications are passed over."""
        data = self.socket.recv(1 << 16)
        if not data:
            raise ConnectionError("the daemon closed a session")
        *lines, self.unread = (self.unread + data).split(b"\n")
        return next((line for line in lines if not line.startswith(b'{"jsonrpc":"2.0","method"')), None)


def crowd(
    path: str, tool: str, clients: int, calls: int, stay: int = 0, tick: Callable[[int], None] | None = None
) -> Figures:
    """Makes `calls` calls. With `stay`, a client leaves after that many and a new one comes."""
    poller, callers, times = select.epoll(), dict[int, Caller](), list[float]()
    started = failed = 0

    def next_call(caller: Caller | None) -> None:
        nonlocal started
        if caller and (started == calls or caller.left == 1):
            del callers[caller.socket.fileno()]
            caller.socket.close()
            caller = None
        if started == calls:
            return
        if caller is None:
            caller = Caller(path)
            caller.left = stay + 1 if stay else 0
            callers[caller.socket.fileno()] = caller
            poller.register(caller.socket, select.EPOLLIN)
        started, caller.left = started + 1, caller.left - 1
        caller.send(tool.encode(), started)

    for _ in range(clients):
        next_call(None)
    begin = time.perf_counter()
    while callers:
        if not (ready := poller.poll(30)):
            raise TimeoutError(f"{len(callers)} calls got no reply in 30 s")
        for caller in [callers[descriptor] for descriptor, _ in ready]:
            if (reply := caller.receive()) is None:
                continue
            times.append(time.perf_counter() - caller.sent)
            if b'"id":%d,' % caller.number not in reply:
                raise RuntimeError(f"call {caller.number} got another's reply: {reply!r}")
            if b"call number %d." % caller.number not in reply:
                message = json.loads(reply)
                if "error" not in message and not message["result"].get("isError"):
                    raise RuntimeError(f"call {caller.number} got a wrong reply: {reply!r}")
                failed += 1
            if tick:
                tick(len(times))
            next_call(caller)
    seconds = time.perf_counter() - begin
    times.sort()
    return Figures(
        calls, failed, round(calls / seconds), round(times[calls // 2] * 1e6), round(times[calls * 99 // 100] * 1e6)
    )
