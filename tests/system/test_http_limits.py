"""Clients that flood, stall or never read slow no other, and cannot grow the http role's memory."""

import contextlib
import re
import resource
import socket
import time
from pathlib import Path

import pytest
from harness import LEGACY, PATIENCE, Gate, roles, text, until, upstream
from web import Site


@pytest.fixture(autouse=True)
def many_descriptors() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))


def peak_mib(site: Site) -> int:
    status = Path(f"/proc/{roles(site.daemon.pid)['http']}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) >> 10


def test_slow_headers_and_bodies_are_cut_off_and_keep_nobody_out(gate: Gate) -> None:
    site = Site(gate, upstream("f"))
    client = site.client()
    with contextlib.ExitStack() as stack:
        known, slow_body, patient = (stack.enter_context(site.socket()) for _ in range(3))
        patient.sendall(client.raw(client.message("tools/call", name="f_wait", arguments={"seconds": 60})))
        slow_body.sendall(client.raw(client.message("tools/list"), length=5000))
        known.sendall(client.raw(client.message("no/such")))
        assert b" 404 " in known.recv(4096)
        strangers = [stack.enter_context(site.socket()) for _ in range(700)]
        strangers[-1].sendall(b"POST /mcp HTTP/1.1\r\nHost: localh")
        assert text(client.call("f_echo", text="served")) == "served"
        strangers[0].settimeout(2)
        assert strangers[0].recv(1) == b"", "the oldest makes way"
        assert strangers[-1].recv(1) == b"", "and the rest run out of time"
        assert b" 408 " in slow_body.recv(4096)
        assert b"text/event-stream" in patient.recv(4096), "a long call is kept alive, not cut off"
        known.sendall(client.raw(client.message("no/such")))
        assert b" 404 " in known.recv(4096)


def test_huge_headers_and_endless_bodies_are_refused(gate: Gate) -> None:
    site = Site(gate)
    client = site.client()
    assert client.post(client.message("tools/list"), {"X-Padding": "x" * 40_000}).status == 431
    with site.socket() as connection, contextlib.suppress(ConnectionError):
        head = client.raw(client.message("tools/list")).split(b"Content-Length")[0]
        connection.sendall(head + b"Transfer-Encoding: chunked\r\n\r\n")
        for _ in range(200):
            connection.sendall(b"100000\r\n" + b" " * (1 << 20) + b"\r\n")
        pytest.fail("200 MiB were taken")
    assert peak_mib(site) < 100


def test_one_token_cannot_take_every_connection(gate: Gate) -> None:
    site = Site(gate, upstream("f"))
    client, other = site.client(), site.client(token=site.new_token("other"))
    statuses = []
    with contextlib.ExitStack() as stack:
        for _ in range(520):
            connection = stack.enter_context(site.socket())
            connection.sendall(client.raw(client.message("no/such")))
            statuses.append(connection.recv(4096).split()[1])
        assert (statuses.count(b"404"), statuses.count(b"429")) == (512, 8)
        assert text(other.call("f_echo", text="served")) == "served"


def test_past_the_last_connection_a_client_waits_for_one_to_close(gate: Gate) -> None:
    site = Site(gate)
    clients = [site.client(token=site.new_token(f"agent{number}")) for number in range(9)]
    with contextlib.ExitStack() as stack:

        def ask(client):
            connection = stack.enter_context(site.socket())
            connection.sendall(client.raw(client.message("no/such")))
            return connection

        for number in range(4096):
            last = ask(clients[number % 9])
            assert b" 404 " in last.recv(4096)
        waiting = ask(clients[1])
        waiting.settimeout(1)
        with pytest.raises(TimeoutError):
            waiting.recv(1)
        waiting.settimeout(PATIENCE)
        last.close()
        assert b" 404 " in waiting.recv(4096)


def test_an_idle_connection_and_one_that_reads_nothing_are_closed(gate: Gate) -> None:
    site = Site(gate, upstream("f"))
    client = site.client()
    with site.socket() as idle, site.socket() as deaf:
        idle.sendall(client.raw(client.message("no/such")))
        assert b" 404 " in idle.recv(4096)
        deaf.sendall(client.raw(client.message("tools/call", name="f_big", arguments={"size": 15 << 20})))
        idle.settimeout(100)
        with pytest.raises(TimeoutError):
            idle.recv(1)
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionResetError):
            while deaf.recv(1 << 20):
                pass


def test_abandoned_sessions_make_way_and_busy_ones_do_not(gate: Gate) -> None:
    site = Site(gate, upstream("f"), "[limits]\nsessions = 8\nsessions_per_agent = 4")
    clients = [site.client(LEGACY) for _ in range(10)]
    assert [client.send("ping").status for client in clients] == [404] * 6 + [200] * 4
    streams = [client.listen() for client in clients[6:]]
    refused = site.client().send("tools/list")
    assert refused.status == 429 and b"limits.sessions_per_agent" in refused.read()
    other = site.client(token=site.new_token("other"))
    streams += [other.listen(), other.listen()]
    assert other.listen().status == 429
    assert gate.shim().tools(), "local clients keep a share"
    streams.pop().close()
    until(lambda: other.send("tools/list").status == 200)


def test_unread_replies_and_stalled_uploads_are_bounded(gate: Gate) -> None:
    site = Site(gate, upstream("f"))
    client, other = site.client(), site.client(token=site.new_token("other"))
    with contextlib.ExitStack() as stack:
        deaf = [stack.enter_context(site.socket()) for _ in range(20)]
        for connection in deaf:
            connection.settimeout(120)
            connection.sendall(client.raw(client.message("tools/call", name="f_big", arguments={"size": 15 << 20})))
        until(lambda: any(b"still unread" in connection.recv(1000, socket.MSG_PEEK) for connection in deaf), 120)
        until(lambda: [record["outcome"] for record in gate.records()] == ["ok"] * len(deaf), 120)
        for _ in range(24):
            stalled = stack.enter_context(site.socket())
            stalled.settimeout(0.1)
            with contextlib.suppress(TimeoutError):
                stalled.sendall(client.raw(client.message("tools/list"), length=16 << 20) + b" " * (15 << 20))
        time.sleep(0.2)
        assert peak_mib(site) < 290, "of the 660 MiB that it was offered"
        assert text(client.call("f_echo", text="small")) == "small"
        assert len(text(other.call("f_echo", text="word " * 200_000))) == 1_000_000
    until(lambda: "result" in client.call("f_big", size=15 << 20))


def test_a_token_at_its_own_limit_ends_no_session_of_another(gate: Gate) -> None:
    site = Site(gate, "[limits]\nsessions_per_agent = 4")
    other = site.client(token=site.new_token("other"))
    assert other.send("tools/list").status == 200
    streams = [site.client().listen() for _ in range(5)]
    assert [stream.status for stream in streams] == [200] * 4 + [429]
    assert site.sessions() == 5
