"""What the C library and a panic need, under each role's real filter. Every test also fails if a role crashed."""

import os
import re
import signal

import pytest
from harness import until
from plant import ROLES, events


@pytest.mark.parametrize(
    ("host", "asked"),
    [
        ("listed.example", set()),
        ("far.test", {("far.test", "udp")}),
        ("short", {("short.home.test", "udp")}),
        ("long.test", {("long.test", "udp"), ("long.test", "tcp")}),
    ],
)
def test_names_are_found_in_hosts_and_dns_and_reached_over_tls(machine, plant, host, asked):
    machine.dns.truncate = host == "long.test"
    running = plant(host=host)
    for name in ("egress far", "ziti default"):
        old = running.pid(name)
        machine.dns.asked.clear()
        os.kill(old, signal.SIGKILL)
        running.recovers(name, old)
        assert machine.dns.asked == asked, name


def test_a_name_that_is_not_found_is_an_error_that_says_so(gate, machine):
    gate.configure('[upstreams.far]\nurl = "https://missing.example/mcp"')
    gate.serve()
    until(lambda: "missing.example" in gate.log.read_text())
    assert ("missing.example", "udp") in machine.dns.asked
    assert "not permitted" not in gate.log.read_text()


@pytest.mark.parametrize("backtrace", ["0", "full"])
def test_a_panic_in_any_role_is_printed_without_its_data_and_the_role_restarts(
    gate, machine, plant, monkeypatch, backtrace
):
    monkeypatch.setenv("RUST_BACKTRACE", backtrace)
    gate.expects_panics = True
    running = plant()
    for name in ROLES:
        old, before = running.pid(name), len(gate.log.read_text())
        machine.panic(old)
        # A role with no timer set looks at the clock only when it has work.
        until(lambda: running.works(name) and running.pid(name) != old)  # noqa: B023
        ended = f"the {name.replace(' ', ':')} role ended with signal: 6 (SIGABRT)"
        until(lambda: ended in [event["reason"] for event in events(gate, "restart")])  # noqa: B023
        said = gate.log.read_text()[before:]
        # The message quotes the clock's error, as another might quote a secret.
        assert re.search(r"panicked at \S+\.rs:\d+", said) and "Invalid argument" not in said, said
        assert ("stack backtrace" in said) == (backtrace == "full")
