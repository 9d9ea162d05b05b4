"""The test bed (tests/testbed): a throwaway host with real systemd and Docker.

A test module imports the `bed` fixture and gets a freshly booted one, with the binaries under test in /share.
"""

import contextlib
import fcntl
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from harness import HEARTHGATE, LEGACY, ROOT, SHIM, Client, Json, toml

SCRIPTS = ROOT / "tests/testbed"
FOLDER = Path(os.environ.get("TESTBED", "/var/tmp/hearthgate-testbed"))
EXEC = [str(SCRIPTS / "testbed"), "exec"]


def obstacle() -> str | None:
    """Why this machine cannot run the bed."""
    if os.geteuid() != 0:
        return "the test bed needs root"
    if not Path("/sys/fs/cgroup/unified").is_dir():
        return "the test bed needs the hybrid cgroup layout"
    if not (FOLDER / "built").exists() and not shutil.which("debootstrap"):
        return "the test bed needs debootstrap"
    return None


def run(command: list[str]) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, capture_output=True, text=True, timeout=120, stdin=subprocess.DEVNULL, check=False)


class Bed:
    def __init__(self) -> None:
        self.configs: dict[str, str] = {}

    def boot(self) -> None:
        """Starts afresh, whatever was running."""
        for step in ("down", "build"):
            subprocess.run([SCRIPTS / "testbed", step], check=True, stdout=subprocess.DEVNULL)
        for source in [*SCRIPTS.iterdir(), Path(HEARTHGATE), Path(SHIM)]:
            if source.is_file():
                shutil.copy(source, FOLDER / "share")
        subprocess.run([SCRIPTS / "testbed", "up"], check=True, stdout=subprocess.DEVNULL)
        self.sh("id guest || useradd guest")
        self.configs.clear()

    def stage_incidents(self) -> None:
        """Once per boot. The wait is for the slowest crash loop to come round."""
        self.sh("/share/incidents; sleep 7")

    def sh(self, script: str) -> str:
        """Runs a script inside, as root, with the functions of stage.sh at hand."""
        command = [*EXEC, "bash", "-c", f". /share/stage.sh; set -e; {script}"]
        done = run(command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def command(self, name: str, user: str = "root", env: Json | None = None, **host: Any) -> list[str]:
        """The words that run a hearthgate command inside. Further keywords are the [host] table."""
        table = "[host]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in host.items())
        if table not in self.configs:
            self.configs[table] = f"host-{len(self.configs)}.toml"
            (FOLDER / "share" / self.configs[table]).write_text(table)
        as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        variables = [f"{key}={value}" for key, value in (env or {}).items()]
        places = ["--config", f"/share/{self.configs[table]}", "--state-dir", f"/tmp/state-{user}"]
        return [*EXEC, *as_user, "env", *variables, "/share/hearthgate", name, *places]

    def call(self, tool: str, arguments: Json | None = None, **options: Any) -> Json:
        """The structured result of `hearthgate call`."""
        command = [*self.command("call", **options), tool, json.dumps(arguments or {}), "--json"]
        done = run(command)
        assert done.stdout, done.stderr
        result: Json = json.loads(done.stdout)
        assert done.returncode == (0 if result["ok"] else 1), done.stderr
        return result

    def session(self, **options: Any) -> contextlib.AbstractContextManager[Client]:
        """An MCP client of one private instance."""
        return client_of(self.command("run", **options))


@contextlib.contextmanager
def client_of(command: list[Any]) -> Iterator[Client]:
    client = Client(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE), LEGACY, {})
    try:
        assert "result" in client.handshake()
        yield client
    finally:
        client.close()


@pytest.fixture(scope="module")
def bed() -> Iterator[Bed]:
    if reason := obstacle():
        pytest.skip(reason)
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        bed = Bed()
        try:
            bed.boot()
            yield bed
        finally:
            subprocess.run([SCRIPTS / "testbed", "down"], check=True)
