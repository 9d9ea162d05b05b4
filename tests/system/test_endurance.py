"""Load with clients, upstreams and configs coming and going. HEARTHGATE_ENDURANCE_CALLS=1000000 is the long form."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import ROOT, descendants, roles, until

sys.path.append(str(ROOT / "bench"))
from crowd import crowd

CALLS = int(os.environ.get("HEARTHGATE_ENDURANCE_CALLS", "40000"))


@pytest.fixture
def config(gate):
    echo = gate.folder / "echo-mcp"
    subprocess.run(["cc", "-O2", "-o", echo, ROOT / "bench/echo-mcp.c"], check=True)
    return f'[upstreams.echo]\ncommand = ["{echo}"]\nprefix = ""\ntimeout = 1\n'


def footprint(daemon):
    """Processes, descriptors, and private memory in kB."""
    pids = [daemon.pid, *descendants(daemon.pid)]
    memory = sum(int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) for pid in pids)
    return len(pids), sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids), memory


def recorded(gate):
    """The numbers of the calls in the ledger."""
    with subprocess.Popen(gate.command("ledger", "export", "--format", "jsonl"), stdout=subprocess.PIPE) as export:
        return {int(json.loads(line)["args"]["text"].strip("abcdefghijklmnopqrstuvwxyz. ")) for line in export.stdout}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can count a role's descriptors")
@pytest.mark.timeout(1800)
def test_memory_descriptors_and_processes_stay_flat(gate, config):
    gate.configure(config)
    daemon = gate.serve()

    kills = [time.monotonic()]

    def churn(done):
        # Not so often that its backoff grows and calls are refused.
        if (
            done % 2000 == 1000
            and time.monotonic() > kills[-1] + 0.7
            and (warden := roles(daemon.pid).get("warden echo"))
        ):
            kills.append(time.monotonic())
            for upstream in descendants(warden):
                os.kill(upstream, signal.SIGKILL)
        elif done % 2000 == 0:
            daemon.send_signal(signal.SIGHUP)

    def after(calls):
        figures = crowd(str(gate.socket), "echo", 32, calls, stay=50, tick=churn)
        # Only those in flight at a kill may fail.
        assert figures.failed <= len(kills) * 64
        until(lambda: crowd(str(gate.socket), "echo", 1, 10).failed == 0)
        until(lambda: gate.json("status")["instances"][0]["sessions"] == 0)
        return footprint(daemon)

    early, late = after(CALLS // 4), after(CALLS - CALLS // 4)
    print(early, late, len(kills))
    assert len(kills) > 1
    assert late[0] == early[0] and late[1] <= early[1] + 2 and late[2] < early[2] + 12_000
    assert recorded(gate) == set(range(1, CALLS - CALLS // 4 + 1))
    assert gate.run("ledger", "verify").returncode == 0


@pytest.mark.parametrize("victim", ["ledger", "warden echo", "upstream"])
def test_a_process_frozen_under_load_hangs_no_call_and_is_replaced(gate, config, victim):
    gate.configure(config)
    daemon = gate.serve()
    when = random.Random(victim).randrange(200, 800)

    def freeze(done):
        if done == when:
            found = roles(daemon.pid)
            os.kill(found.get(victim) or next(descendants(found["warden echo"])), signal.SIGSTOP)

    assert crowd(str(gate.socket), "store", 8, 2000, tick=freeze).failed <= 64
    assert crowd(str(gate.socket), "store", 8, 100).failed == 0
    assert gate.run("ledger", "verify").returncode == 0


def test_no_verdict_is_wrong_while_the_config_reloads_under_load(gate, config):
    def configure(variant):
        gate.configure(config, f'[[rules]]\nid = "variant-{variant}"\ntool = "store"\nverdict = "block"')

    configure(0)
    daemon = gate.serve()

    def reload(done):
        if done % 200 == 0:
            # Whole, or a reload could read half a file.
            real, gate.config = gate.config, gate.folder / "next.toml"
            configure(done)
            gate.config = gate.config.replace(real)
            daemon.send_signal(signal.SIGHUP)

    assert crowd(str(gate.socket), "store", 8, 3000, tick=reload).failed == 3000
    assert crowd(str(gate.socket), "echo", 8, 3000, tick=reload).failed == 0
