"""Processes killed, stopped and wedged, the disk filled, the clock stepped and the config reloaded, all under load."""

import json
import os
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pytest
from harness import descendants, is_alive, roles, rule, text, until, upstream
from load import CUT_OFF, OK, SWALLOWED, Crowd, echo_server
from plant import CALLS, FORBIDDEN, events
from web import Site

HOUR, DAY, YEAR = 3600, 24 * 3600, 365 * 24 * 3600
ASK = '[[rules]]\ntool = "store"\nverdict = "ask"\n'
TOOLS = ("echo", "store", "table")
# Calls in flight, and outcomes on their way to the ledger, when a core ends.
LOST_WITH_CORE = 64


def assert_the_rule_held(crowd):
    for number, told in crowd.endings.items():
        assert told != (OK if crowd.tool(number) == "table" else "never"), number


def holds(gate):
    return [(event["hold"], event["decision"]) for event in events(gate, "approval")]


@pytest.mark.parametrize("fate", ["killed", "stopped"])
@pytest.mark.parametrize("victim", CALLS)
def test_a_process_killed_or_stopped_in_mid_call_is_replaced(gate, plant, victim, fate):
    running = plant()
    old = running.pid(victim)
    with Crowd(running, TOOLS, pause=0.002) as crowd, ThreadPoolExecutor() as pool:
        crowd.more(50)
        os.kill(old, signal.SIGSTOP)
        caught = pool.submit(running.works, victim)
        # Time for the call to reach it on a busy machine, and well short of what gets it killed as frozen.
        time.sleep(1)
        assert not caught.done()
        if fate == "killed":
            os.kill(old, signal.SIGKILL)
        # A request that a dead process had not read yet is the next one's to answer.
        assert not caught.result(15) or victim == "core"
        running.recovers(victim, old)
        crowd.more(100)
    assert not is_alive(old) and all(map(running.works, CALLS))
    how = "frozen" if fate == "stopped" else "SIGKILL"
    until(lambda: any(how in it["reason"] for it in events(gate, "upstream" if victim == "upstream" else "restart")))
    assert_the_rule_held(crowd)
    crowd.audit(unfinished=LOST_WITH_CORE if victim == "core" else 0)
    assert victim == "core" or not crowd.tally()[SWALLOWED]
    assert victim in ("core", "http") or not crowd.tally()[CUT_OFF]
    # Even a call that was refused because the ledger died has its row.
    assert victim in ("core", "http") or set(crowd.unrecorded) <= {CUT_OFF}, crowd.unrecorded


def test_wedged_roles_are_found_by_those_who_wait_on_them(gate, machine, plant):
    running = plant()
    for group in (["ledger", "probe"], ["collector", "containers", "ziti default", "warden echo"]):
        pids = {name: running.pid(name) for name in group}
        for pid in pids.values():
            machine.wedge(pid)
        for request in [running.shim.start(CALLS[name][0], **CALLS[name][1]) for name in group]:
            running.shim.reply(request)
        for name, pid in pids.items():
            running.recovers(name, pid)
    until(lambda: sum("frozen" in event["reason"] for event in events(gate, "restart")) == 6)


def test_wedged_roles_that_nobody_waits_on_are_found_by_the_watchdog(machine, plant, monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "3000000")
    running = plant()
    pids = {name: running.pid(name) for name in ("core", "http", "egress far")}
    for pid in pids.values():
        machine.wedge(pid)
    until(lambda: not any(map(is_alive, pids.values())), 60)
    for name, pid in pids.items():
        running.recovers(name, pid)


def test_a_ledger_role_that_keeps_dying_loses_no_row_and_doubles_none(gate):
    site = Site(gate, echo_server(gate), FORBIDDEN)
    with Crowd(site, TOOLS, clients=8) as crowd:
        for _ in range(5):
            answered = crowd.tally()[OK]
            until(lambda answered=answered: crowd.tally()[OK] > answered + 100)
            os.kill(until(lambda: roles(site.daemon.pid).get("ledger")), signal.SIGKILL)
        crowd.more(200)
    assert_the_rule_held(crowd)
    crowd.audit()
    assert crowd.tally()["ledger.unavailable"] and set(crowd.unrecorded) <= {CUT_OFF}


def test_a_short_stop_costs_nothing(gate, plant):
    running = plant()
    pids = {name: running.pid(name) for name in CALLS}
    for how in (signal.SIGSTOP, signal.SIGCONT):
        for pid in pids.values():
            os.kill(pid, how)
        time.sleep(0.3 if how == signal.SIGSTOP else 3.2)
    assert all(map(running.works, CALLS)) and pids == {name: running.pid(name) for name in CALLS}


def test_a_stopped_supervisor_hangs_no_call_and_a_killed_one_leaves_nothing(gate):
    site = Site(gate, echo_server(gate), FORBIDDEN)
    client = gate.shim()
    with Crowd(site, TOOLS, pause=0.002) as crowd:
        crowd.more(50)
        site.daemon.send_signal(signal.SIGSTOP)
        # The collector cannot be started, and `health` asks the supervisor itself.
        memory, health = client.start("memory"), client.start("health")
        assert "collector role is not available" in text(client.reply(memory)) and "result" in client.reply(health)
        assert set(crowd.tally()) - {CUT_OFF} == {OK, "never"}
        # What systemd does when its watchdog has not been fed.
        everyone = list(descendants(site.daemon.pid))
        site.daemon.kill()
        until(lambda: not any(map(is_alive, everyone)))
        site.start()
        crowd.more(100)
    assert text(client.call("echo", text="back")) == "back"
    assert_the_rule_held(crowd)
    crowd.audit(unfinished=LOST_WITH_CORE)
    assert len(events(gate, "unclean_stop")) == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_the_ledger_shows_how_every_hold_ended(gate, how):
    gate.configure(echo_server(gate), ASK, "[approvals]\nwait = 0.05\nexpire = 0.3")
    daemon, client = gate.serve(), gate.shim()
    expired = text(client.call("store", text="late")).split("approve ")[1][:8]
    until(lambda: holds(gate) == [(expired, "expired")])
    gate.configure(echo_server(gate), ASK)
    gate.reload(daemon)
    request = client.start("store", text="x")
    lost = until(lambda: gate.json("approvals"))[0]["id"]
    os.kill(roles(daemon.pid)["ledger"], signal.SIGKILL)
    until(lambda: events(gate, "restart"))
    os.kill(roles(daemon.pid)["core"] if how == signal.SIGKILL else daemon.pid, how)
    assert "restarted" in text(client.reply(request))
    until(lambda: holds(gate) == [(expired, "expired"), (lost, "lost")])
    assert gate.run("approve", lost).returncode == 1


def test_a_full_disk_refuses_calls_until_it_is_freed(gate, machine):
    disk = machine.disk(24)
    gate.state = disk / "state"
    site = Site(gate, echo_server(gate), FORBIDDEN)
    client = gate.shim()
    with Crowd(site, TOOLS, pause=0.002) as crowd:
        crowd.more(100)
        with (disk / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError, match="No space"):
            while True:
                filler.write(bytes(4096))
        until(lambda: rule(client.call("store", text="x")) == "ledger.unavailable")
        crowd.more(100)
        assert "spool" in text(client.call("uptime"))
        # Neither role may need the disk to come back.
        for name in ("ledger", "core"):
            os.kill(old := roles(site.daemon.pid)[name], signal.SIGKILL)
            until(lambda name=name, old=old: roles(site.daemon.pid).get(name, old) != old)
            until(lambda: "spool" in text(client.call("uptime")))
        (disk / "filler").unlink()
        until(lambda: text(client.call("store", text="x")) == "x")
        crowd.more(100)
    assert crowd.tally()["ledger.unavailable"] and events(gate, "recovered")
    assert_the_rule_held(crowd)
    crowd.audit(unfinished=LOST_WITH_CORE)


STEPS = [3 * HOUR, -3 * HOUR, 5 * YEAR, -20 * YEAR, 0]


def test_holds_rates_and_the_breaker_ignore_the_clock(gate, machine):
    rate = '[[limits.rate]]\ntool = "echo"\ncalls = 1\nper = "1h"'
    gate.configure(echo_server(gate), ASK, FORBIDDEN.replace("= 0", "= 5"), rate, "[approvals]\nwait = 0.05")
    gate.serve()
    client = gate.shim()
    assert text(client.call("echo", text="x")) == "x" and "Waiting" in text(client.call("store", text="held"))
    for step in STEPS:
        machine.set_clock(step)
        [held] = gate.json("approvals")
        assert 500 < datetime.fromisoformat(held["expires"]).timestamp() - time.time() - step <= 602
        assert rule(client.call("echo", text="x")) == "limits.rate"
    gate.run("approve", held["id"])
    machine.set_clock(YEAR)
    assert text(client.call("store", text="held")) == "held"
    for step in STEPS:
        machine.set_clock(step)
        client.call("table")
    for step in STEPS:
        machine.set_clock(step)
        assert rule(client.call("store", text="x")) == "agent.breaker"


def test_a_token_expires_by_the_clock_and_a_revoked_one_stays_so(gate, machine):
    site = Site(gate)
    brief, revoked = site.new_token("laptop", "--expires", "2h"), site.new_token("other")
    gate.run("token", "revoke", "other", check=True)
    for step in STEPS:
        machine.set_clock(step)
        # The answer for a token is believed for a moment.
        time.sleep(0.1)
        wanted = [200, 200 if step < 2 * HOUR else 401, 401]
        tokens = (site.token, brief, revoked)
        assert [site.client(token=token).send("tools/list").status for token in tokens] == wanted, step


def test_a_stepped_clock_fails_no_call_and_prunes_no_row_early(gate, machine):
    ledger = '[ledger]\nretention = "30d"\ncheckpoint_interval = "50ms"'
    site = Site(gate, echo_server(gate), ledger, http='listen = "127.0.0.1:8080"')
    crowd = Crowd(site, pause=0.002)
    for step in STEPS:
        with crowd:
            crowd.more(20)
            machine.set_clock(step)
            signed = gate.log.read_text().count('"signature"')
            crowd.more(50)
            until(lambda signed=signed: gate.log.read_text().count('"signature"') > signed)
        # A start is when it prunes.
        assert gate.run("call", "uptime").returncode == 0
    assert set(crowd.tally()) == {OK} and not events(gate, "pruned")
    crowd.audit()
    assert gate.run("ledger", "verify", "--checkpoint", gate.log).returncode == 0


def test_retention_goes_by_a_new_time_once_it_has_lasted_a_day(gate, machine):
    gate.configure('[ledger]\nretention = "30d"')
    for step, kept in [(0, 1), (YEAR, 2), (YEAR + HOUR, 3), (YEAR + DAY + 2 * HOUR, 3)]:
        machine.set_clock(step)
        gate.run("call", "uptime", check=True)
        assert len(gate.records()) == kept
    assert gate.run("ledger", "verify").returncode == 0


class Flipper:
    """Two configs: each blocks the tool that the other allows."""

    def __init__(self, gate):
        self.gate, self.blocked = gate, "store"
        self.site = Site(gate, echo_server(gate), self.rule(), "[limits]\nblocked_per_minute = 0")

    def rule(self):
        return f'[[rules]]\nid = "no-{self.blocked}"\ntool = "{self.blocked}"\nverdict = "block"'

    def flip(self):
        old, self.blocked = self.rule(), {"store": "echo", "echo": "store"}[self.blocked]
        draft = self.gate.folder / "draft.toml"
        draft.write_text(self.gate.config.read_text().replace(old, self.rule()))
        draft.replace(self.gate.config)


def test_under_reloads_each_verdict_is_that_of_the_config_that_its_row_names(gate):
    flipper = Flipper(gate)
    client = gate.shim()
    with Crowd(flipper.site, clients=8) as crowd:
        for _ in range(60):
            flipper.flip()
            gate.reload(flipper.site.daemon)
            assert rule(client.call(flipper.blocked, text="x")) == f"no-{flipper.blocked}"
            crowd.more(20)
    assert set(crowd.tally()) == {OK, "no-store", "no-echo"}
    by_policy = {}
    for policy, *verdict in crowd.audit():
        by_policy.setdefault(policy, set()).add(tuple(verdict))
    configs = [{("store", "no-store"), ("echo", None)}, {("echo", "no-echo"), ("store", None)}]
    assert list(by_policy.values()) in (configs, configs[::-1])


def test_a_reload_reaches_a_core_that_is_still_starting(gate):
    flipper = Flipper(gate)
    daemon, client = flipper.site.daemon, gate.shim()
    for _ in range(5):
        client.call("echo", text="x")
        old = roles(daemon.pid)["core"]
        os.kill(old, signal.SIGKILL)
        deadline = time.monotonic() + 20
        while (new := roles(daemon.pid).get("core", old)) == old:
            assert time.monotonic() < deadline
        os.kill(new, signal.SIGSTOP)
        flipper.flip()
        before = gate.log.read_text().count("reloaded")
        daemon.send_signal(signal.SIGHUP)
        time.sleep(0.2)
        os.kill(new, signal.SIGCONT)
        until(lambda before=before: gate.log.read_text().count("reloaded") > before)
        assert rule(client.call(flipper.blocked, text="x")) == f"no-{flipper.blocked}"


def test_a_missing_credential_costs_a_private_instance_only_that_upstream(gate):
    gate.configure(upstream("up", env_files={"KEY": gate.folder / "missing"}), upstream("other"))
    assert gate.run("call", "uptime").returncode == 0
    client = gate.private()
    assert text(client.call("other_echo", text="x")) == "x"
    assert f"{gate.folder}/missing" in text(client.call("up_echo"))
    assert gate.run("serve").returncode == 2


def test_a_call_that_the_ledger_refused_leaves_no_false_row(gate):
    gate.configure(upstream("f"))
    daemon, client = gate.serve(), gate.shim()
    assert text(client.call("f_echo", text="before")) == "before"
    with closing(sqlite3.connect(gate.state / "ledger.db", isolation_level=None)) as database:
        database.execute("begin immediate")
        assert rule(client.call("f_echo", text="had started")) == "ledger.unavailable"
        assert rule(client.call("f_store", text="never started")) == "ledger.unavailable"
        database.execute("rollback")
        os.kill(roles(daemon.pid)["ledger"], signal.SIGKILL)
        until(lambda: rule(client.call("f_echo", text="after")) is None)
        gate.run("status")
        rows = [json.loads(body) for (body,) in database.execute("select body from chain")]
    decided = {row["call"] for row in rows if row["kind"] == "decision"}
    assert {row["call"] for row in rows if row["kind"] == "outcome"} <= decided
    outcomes = {record["args"]["text"]: record["outcome"] for record in gate.records()}
    assert outcomes == {"before": "ok", "had started": "error", "after": "ok"}
