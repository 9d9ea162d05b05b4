"""Clients that come and go on the socket, the shim and HTTP, and an audit of the ledger against what they were told."""

import http.client
import itertools
import json
import os
import re
import select
import socket
import ssl
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

from harness import LEGACY, MODERN, ROOT, SHIM, rule, until

# Longer than it may take to replace a frozen role.
SILENCE = 40
HELLO = b'{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{}}}\n'
PING = b'{"jsonrpc":"2.0","id":"ping","method":"ping"}\n'
# How a call can end, besides being refused by a rule.
OK, FAILED, CUT_OFF, SWALLOWED = "ok", "failed", "cut off", "swallowed"


def echo_server(gate, *settings):
    """The config of a fast upstream whose `echo` is read-only and whose `store` is not."""
    program = gate.folder / "echo-mcp"
    if not program.exists():
        subprocess.run(["cc", "-o", program, ROOT / "bench/echo-mcp.c"], check=True)
    return "\n".join([f'[upstreams.echo]\ncommand = ["{program}"]\nprefix = ""', *settings])


class Lines:
    """MCP as lines, on the socket or through a shim."""

    def __init__(self, gate, cleanup, through_shim):
        if through_shim:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            shim = cleanup.enter_context(subprocess.Popen([SHIM, "--socket", gate.socket], **pipes))
            cleanup.callback(shim.kill)
            self.input, self.output = shim.stdout.fileno(), shim.stdin.fileno()
        else:
            connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(str(gate.socket))
            self.input = self.output = connection.fileno()
        self.unread, self.poller = b"", select.poll()
        self.poller.register(self.input, select.POLLIN)
        if "result" not in (self.exchange(HELLO, 0) or {}):
            raise ConnectionError

    def call(self, number, params):
        message = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
        return self.exchange(json.dumps(message).encode() + b"\n", number)

    def exchange(self, line, number):
        """None if the daemon has lost the request: it answers pings, and this never."""
        os.write(self.output, line)
        started, pongs = time.monotonic(), 0
        while pongs < 12:
            if b"\n" not in self.unread:
                if self.poller.poll(1000):
                    self.unread += os.read(self.input, 1 << 16) or self.hung_up()
                else:
                    assert time.monotonic() < started + SILENCE, f"call {number} hangs"
                    os.write(self.output, PING)
                continue
            line, self.unread = self.unread.split(b"\n", 1)
            message = json.loads(line)
            if message.get("id") == number:
                return message
            pongs += message.get("id") == "ping"
            # A core that is killed between writing a reply and noting that has the shim send an error too.
            assert "result" not in message or message["id"] == "ping", f"call {number} got {line!r}"
        return None

    def hung_up(self):
        raise ConnectionError


class Http:
    """One kept-alive connection, with a session in the legacy era."""

    def __init__(self, site, cleanup, version):
        try:
            self.web = site.client(version)
        except AssertionError as refusal:
            raise ConnectionError from refusal
        if version == LEGACY:
            cleanup.callback(lambda: site.open("DELETE", "/mcp", headers=self.web.headers).close())
        self.socket = site.socket()
        if site.is_tls:
            trust = ssl.create_default_context(cafile=f"{site.gate.state}.tls/certificate.pem")
            self.socket = trust.wrap_socket(self.socket, server_hostname="localhost")
        cleanup.enter_context(self.socket).settimeout(SILENCE)
        self.responses = cleanup.enter_context(self.socket.makefile("rb"))

    def call(self, number, params):
        self.socket.sendall(self.web.raw({**self.web.message("tools/call", **params), "id": number}))
        head = b"".join(itertools.takewhile(bytes.strip, self.responses))
        if not head.startswith(b"HTTP/1.1 200"):
            raise ConnectionError
        if length := re.search(rb"content-length: (\d+)", head):
            body = self.responses.read(int(length[1]))
        else:
            events = b"".join(itertools.takewhile(lambda line: line != b"0\r\n", self.responses))
            self.responses.readline()
            body = b"".join(re.findall(rb"data: ?(.*)", events)[-1:])
        if not body:
            raise ConnectionError
        return json.loads(body)


class Crowd:
    """Calls for as long as it is entered. Each client makes `stay` calls, one at a time, and another takes its place.

    A hang, or a reply that is not the caller's own, fails the test.
    """

    def __init__(self, site, tools=("echo", "store"), clients=4, stay=100, pause=0.0):
        self.site, self.tools, self.stay, self.pause = site, tools, stay, pause
        self.endings, self.visits, self.faults = {}, Counter(), []
        self.numbers, self.clients = itertools.count(1), clients

    def __enter__(self):
        self.leaving = False
        ways = itertools.islice(itertools.cycle(["socket", "shim", MODERN, LEGACY]), self.clients)
        self.threads = [threading.Thread(target=self.keep_calling, args=(way,), daemon=True) for way in ways]
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.leaving = True
        for thread in self.threads:
            thread.join()
        assert not self.faults, self.faults

    def tool(self, number):
        return self.tools[number % len(self.tools)]

    def keep_calling(self, way):
        try:
            while not self.leaving:
                with suppress(ConnectionError, FileNotFoundError, ssl.SSLError, http.client.HTTPException):
                    self.visit(way)
                    continue
                time.sleep(0.05)
        except (AssertionError, OSError, ValueError, KeyError) as fault:
            self.faults.append((way, fault))

    def visit(self, way):
        with ExitStack() as cleanup:
            is_http = way in (MODERN, LEGACY)
            client = Http(self.site, cleanup, way) if is_http else Lines(self.site.gate, cleanup, way == "shim")
            self.visits[way] += 1
            for number in itertools.islice(self.numbers, self.stay):
                self.endings[number] = CUT_OFF
                reply = client.call(number, {"name": self.tool(number), "arguments": {"text": f"call {number}"}})
                self.endings[number] = ending(number, reply)
                if self.leaving:
                    return
                if self.pause or self.endings[number] == FAILED:
                    time.sleep(self.pause or 0.01)

    def more(self, calls):
        """Waits for that many further calls."""
        goal = len(self.endings) + calls
        until(lambda: self.faults or len(self.endings) >= goal, SILENCE + calls)
        assert not self.faults, self.faults

    def tally(self):
        return Counter(list(self.endings.values()))

    def audit(self, unfinished=0):
        """Holds the ledger to the replies. Gives the policy and the verdict that each tool's rows name."""
        gate, seen, verdicts = self.site.gate, set(), Counter()
        # Its answer waits for the outcomes that are on their way.
        gate.run("status")
        with subprocess.Popen(gate.command("ledger", "export", "--format", "jsonl"), stdout=subprocess.PIPE) as export:
            for row in map(json.loads, export.stdout):
                if not (said := row["args"].get("text", "")).startswith("call "):
                    continue
                number = int(said[5:])
                assert number not in seen and row["tool"] == self.tool(number), row
                seen.add(number)
                verdicts[row["policy_hash"], row["tool"], row["rule_id"]] += 1
                unfinished -= row["outcome"] == "unfinished"
                if (told := self.endings[number]) == OK:
                    assert row["verdict"] == "allow" and row["outcome"] in ("ok", "unfinished"), row
                elif told not in (FAILED, CUT_OFF, SWALLOWED, "ledger.unavailable"):
                    assert (row["verdict"], row["rule_id"]) == ("block", told), row
        assert unfinished >= 0, f"{-unfinished} calls too many have no outcome"
        self.unrecorded = Counter(told for number, told in self.endings.items() if number not in seen)
        assert set(self.unrecorded) <= {FAILED, CUT_OFF, SWALLOWED, "ledger.unavailable"}, self.unrecorded
        assert gate.run("ledger", "verify", timeout=600).returncode == 0
        return verdicts


def ending(number, reply):
    if reply is None:
        return SWALLOWED
    assert reply["id"] == number, f"call {number} got {reply}"
    if "error" in reply:
        return FAILED
    if reply["result"].get("isError"):
        return rule(reply) or FAILED
    assert reply["result"]["content"][0]["text"] == f"call {number}", f"call {number} got {reply}"
    return OK
