"""The shim when its daemon dies, with the kinds of stdio that clients give it."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import termios

from harness import LEGACY, SHIM, until, upstream

HELLO = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def line(number, method, params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode() + b"\n"


def start(gate, **stdio):
    gate.processes.append(subprocess.Popen([SHIM, "--socket", gate.socket], **stdio))
    return gate.processes[-1]


def test_a_daemon_that_dies_on_a_full_pipe_does_not_end_the_shim(gate):
    gate.configure(upstream("up"))
    daemon = gate.serve()
    # On any kernel, the daemon must make a named pipe non-blocking.
    os.mkfifo(fifo := gate.folder / "stdout")
    with open(os.open(fifo, os.O_RDWR), "rb") as replies, fifo.open("wb") as stdout:
        shim = start(gate, stdin=subprocess.PIPE, stdout=stdout, bufsize=0)
        shim.stdin.write(line(1, "initialize", HELLO))
        assert json.loads(replies.readline())["id"] == 1
        shim.stdin.write(line(2, "tools/call", {"name": "up_wait", "arguments": {"seconds": 0, "text": "x" * 200_000}}))
        room = fcntl.fcntl(replies, fcntl.F_GETPIPE_SZ)
        until(lambda: struct.unpack("i", fcntl.ioctl(replies, termios.FIONREAD, bytes(4)))[0] == room)
        daemon.kill()
        daemon.wait()
        gate.serve()
        assert shim.poll() is None
        assert len(replies.readline()) > room
        shim.stdin.write(line(3, "ping", {}))
        assert next(reply for reply in map(json.loads, replies) if reply.get("id") == 3)["result"] == {}


def test_the_shim_ends_with_a_client_on_sockets_while_the_daemon_is_down(gate):
    daemon = gate.serve()
    near, far = socket.socketpair()
    with near, far:
        shim = start(gate, stdin=far, stdout=far)
        near.sendall(line(1, "initialize", HELLO))
        assert json.loads(near.makefile().readline())["id"] == 1
        daemon.kill()
        daemon.wait()
        near.shutdown(socket.SHUT_WR)
        assert shim.wait(10) == 0
