"""The tests' own view of processes, which they kill while they look."""

import os
import subprocess

from harness import descendants, is_alive, roles


def test_a_process_that_ends_during_a_walk_is_passed_over():
    with subprocess.Popen(["sh", "-c", "while :; do sh -c 'true & true & wait'; done"]) as churn:
        try:
            seen = set()
            while len(seen) < 300:
                seen.update(descendants(churn.pid))
                assert roles(churn.pid) == {}
            assert is_alive(churn.pid) and churn.pid in descendants(os.getpid())
        finally:
            churn.kill()
    assert not is_alive(churn.pid) and not list(descendants(churn.pid))
