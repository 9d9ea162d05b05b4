"""A machine of the test's own: private mounts and loopback, its own /etc, /run, DNS, clock and small disk.

The test's thread enters the namespaces, and with it every thread and process that it starts. Nothing outside changes.
"""

import ctypes
import os
import signal
import socket
import struct
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
from harness import ROOT

LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_FS, CLONE_NEWNS, CLONE_NEWNET = 0x200, 0x20000, 0x40000000


def run(*words):
    subprocess.run(list(map(str, words)), check=True)


@contextmanager
def namespaces():
    with open("/proc/thread-self/ns/mnt") as mounts, open("/proc/thread-self/ns/net") as network:
        folder = os.getcwd()
        if LIBC.unshare(CLONE_NEWNS | CLONE_NEWNET):
            pytest.skip("needs root, to make namespaces")
        try:
            run("mount", "--make-rprivate", "/")
            run("ip", "link", "set", "lo", "up")
            yield
        finally:
            assert (LIBC.unshare(CLONE_FS), LIBC.setns(mounts.fileno(), 0), LIBC.setns(network.fileno(), 0)) == (0,) * 3
            os.chdir(folder)


class Dns:
    """Says that every name under .test is 127.0.0.1. With `truncate`, only over TCP."""

    def __init__(self, cleanup):
        self.asked, self.truncate = set(), False
        udp = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 53))
        tcp = cleanup.enter_context(socket.create_server(("127.0.0.1", 53)))
        for serve, listener in [(self.serve_udp, udp), (self.serve_tcp, tcp)]:
            threading.Thread(target=serve, args=(listener,), daemon=True).start()

    def answer(self, query, over):
        end, labels = 12, []
        while query[end]:
            labels.append(query[end + 1 : end + 1 + query[end]].decode())
            end += 1 + query[end]
        self.asked.add((".".join(labels), over))
        cut, known = self.truncate and over == "udp", labels[-1] == "test"
        found = known and not cut and query[end + 1 : end + 3] == b"\0\1"
        head = struct.pack("!HHHHH", 0x8180 | (0x200 if cut else 0) | (0 if known else 3), 1, found, 0, 0)
        address = struct.pack("!HHHIH4B", 0xC00C, 1, 1, 0, 4, 127, 0, 0, 1)
        return query[:2] + head + query[12 : end + 5] + (address if found else b"")

    def serve_udp(self, udp):
        with suppress(OSError):
            while True:
                query, asker = udp.recvfrom(512)
                udp.sendto(self.answer(query, "udp"), asker)

    def serve_tcp(self, listener):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as asker, asker.makefile("rb") as queries:
                    while length := queries.read(2):
                        answer = self.answer(queries.read(int.from_bytes(length)), "tcp")
                        asker.sendall(len(answer).to_bytes(2) + answer)


class Machine:
    def __init__(self, folder, cleanup):
        self.folder = folder / "machine"
        self.folder.mkdir()
        run("mount", "-t", "tmpfs", "tmpfs", self.folder)
        self.clock, library = self.folder / "clock", self.folder / "faults.so"
        self.clock.write_bytes(bytes(8))
        run("cc", "-shared", "-fPIC", f'-DCLOCK_FILE="{self.clock}"', "-o", library, ROOT / "tests/fixtures/faults.c")
        etc, work = self.folder / "etc", self.folder / "work"
        etc.mkdir()
        work.mkdir()
        # Roles start with an empty environment, so LD_PRELOAD would not reach them.
        (etc / "ld.so.preload").write_text(f"{library}\n")
        (etc / "hosts").write_text("127.0.0.1 localhost listed.example\n::1 listed.example\n")
        (etc / "host.conf").write_text("multi on\n")
        (etc / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
        (etc / "resolv.conf").write_text("nameserver 127.0.0.1\nsearch home.test\n")
        run("mount", "-t", "overlay", "-o", f"lowerdir=/etc,upperdir={etc},workdir={work}", "overlay", "/etc")
        run("mount", "-t", "tmpfs", "tmpfs", "/run")
        self.dns = Dns(cleanup)

    def set_clock(self, seconds_ahead):
        """For Hearthgate's processes, running and future."""
        with self.clock.open("r+b") as clock:
            clock.write(struct.pack("q", seconds_ahead))

    def disk(self, megabytes):
        (self.folder / "disk").mkdir()
        run("mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", self.folder / "disk")
        return self.folder / "disk"

    def wedge(self, pid):
        assert LIBC.tgkill(pid, pid, signal.SIGUSR1) == 0

    def panic(self, pid):
        assert LIBC.tgkill(pid, pid, signal.SIGUSR2) == 0


@pytest.fixture
def machine(gate):
    with namespaces(), ExitStack() as cleanup:
        yield Machine(gate.folder, cleanup)
        gate.close()
