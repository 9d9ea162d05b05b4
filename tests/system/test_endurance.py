"""Load with clients, upstreams and configs coming and going. HEARTHGATE_ENDURANCE_CALLS=1000000 is the long form."""

import os
import re
import signal
import time

import pytest
from harness import descendants, listed, needs_root, proc, roles, until
from load import FAILED, OK, Crowd, echo_server
from web import Site

CALLS = int(os.environ.get("HEARTHGATE_ENDURANCE_CALLS", "40000"))
CLIENTS = 32
STAGES = 4
# Every cache and buffer together, filling up.
GROWTH_KB = 4_000


def footprint(site):
    """Sessions, processes, descriptors, and private memory in kB, at rest."""

    def look():
        time.sleep(0.1)
        pids = [site.daemon.pid, *descendants(site.daemon.pid)]
        memory = sum(int(kb) for pid in pids for kb in re.findall(r"RssAnon:\s+(\d+)", proc(pid, "status")))
        return site.sessions(), len(pids), sum(len(listed(pid, "fd")) for pid in pids), memory

    # The least of a few, since a checkpoint opens files for a moment.
    return tuple(map(min, zip(*(look() for _ in range(5)), strict=True)))


@needs_root
@pytest.mark.timeout(600 + CALLS // 200)
def test_memory_descriptors_and_processes_stay_flat(gate):
    site = Site(gate, echo_server(gate))
    crowd, client, footprints, kills = Crowd(site, clients=CLIENTS), gate.shim(), [], 0
    for stage in range(1, STAGES + 1):
        with crowd:
            while (left := CALLS * stage // STAGES - len(crowd.endings)) > 0:
                crowd.more(min(left, 2000))
                site.daemon.send_signal(signal.SIGHUP)
                # Not so soon after the last that its backoff grows, and calls are refused.
                until(lambda: not client.call("echo", text="x")["result"]["isError"])
                time.sleep(0.2)
                os.kill(next(descendants(roles(site.daemon.pid)["warden echo"])), signal.SIGKILL)
                kills += 1
        until(lambda: not client.call("echo", text="x")["result"]["isError"])
        footprints.append(footprint(site))
    crowd.audit()
    tally = crowd.tally()
    print(f"{dict(tally)}, clients {dict(crowd.visits)}, {kills} kills and reloads, footprints {footprints}")
    assert set(tally) <= {OK, FAILED} and tally[FAILED] <= kills * CLIENTS * 2 and not crowd.unrecorded
    sessions, processes, descriptors, memory = zip(*footprints, strict=True)
    # The HTTP role keeps a session, of four descriptors, for each modern client that it has had at once.
    assert (
        max(sessions) <= 1 + CLIENTS // 4 and descriptors[-1] <= descriptors[0] + 4 * (sessions[-1] - sessions[0]) + 2
    )
    assert len(set(processes)) == 1 and memory[-1] < memory[0] + GROWTH_KB
