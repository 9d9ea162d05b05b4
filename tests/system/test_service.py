"""The package and the service, on the test bed: installed by dpkg, started by systemd, used through the shim."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from bed import EXEC, FOLDER, bed, client_of  # noqa: F401
from harness import BIN_DIR, ROOT, rule, text, until, upstream

SHARE = FOLDER / "share/service"
CONFIG = "/etc/hearthgate/config.toml"
SERVER = ["python3", "/share/service/upstream.py"]
FILES = '[host]\ncertificates = ["/srv/certs/fullchain.pem"]\nbackup_markers = ["/srv/backups/latest"]\n'
# The bed's disk outlives a boot, and other tests use it next.
CLEAN = """
systemctl stop "user@*.service"
dpkg --purge hearthgate
rm -rf /{etc,var/lib,var/cache}/hearthgate /etc/credstore /etc/systemd/system/hearthgate.service.d
for name in member outsider $(cut -d: -f1 /etc/passwd | grep ^hearthgate-); do userdel -f $name || true; done
rm -rf /home/{member,outsider}
groupdel hearthgate || true
"""


def as_user(user):
    return [*EXEC, "setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "env", f"HOME=/home/{user}"]


def server(name, **settings):
    return upstream(name, command=[*SERVER, "--scheme", name], **settings)


def structured(client, tool, **arguments):
    return client.call(tool, **arguments)["result"]["structuredContent"]


class Host:
    """The bed, with the package installed."""

    def __init__(self, testbed):
        self.sh, self.stage_incidents = testbed.sh, testbed.stage_incidents

    def run(self, *words, user=None, **options):
        options = options or {"stdin": subprocess.DEVNULL}
        command = [*(as_user(user) if user else EXEC), *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=90, check=False, **options)

    def json(self, *words, **options):
        done = self.run("hearthgate", *words, "--json", **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def write(self, path, content):
        assert self.run("sh", "-c", 'mkdir -p "${0%/*}"; cat >"$0"', path, input=content).returncode == 0

    def configure(self, *tables):
        self.write(CONFIG, "\n".join(tables))
        self.restart()

    def restart(self):
        self.sh("systemctl reset-failed 'hearthgate.*'; systemctl restart hearthgate")

    def show(self, name):
        return self.sh(f"systemctl show --value -p {name} hearthgate").strip()

    def roles(self):
        (service,) = (it for it in self.json("status")["instances"] if it["mode"] == "Service")
        return {role["name"]: role for role in service["roles"]}

    def problems(self, user=None):
        return {check["id"]: check for check in self.json("doctor", user=user)["checks"] if check["status"] != "ok"}

    def records(self):
        return [json.loads(line) for line in self.sh("hearthgate ledger export --format jsonl").splitlines()]

    def client(self, *command):
        return client_of(list(command))

    def shim(self, user="member"):
        return self.client(*as_user(user), "hearthgate-shim")


def build_package(revision):
    command = [ROOT / "packaging/build-deb", "--bin-dir", BIN_DIR, "--out", SHARE, "--revision", revision]
    env = {**os.environ, "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    built = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True)
    os.rename(built.stdout.strip(), SHARE / f"{revision}.deb")


@pytest.fixture(scope="module")
def installed(bed):  # noqa: F811
    for revision in "12":
        build_package(revision)
    shutil.copy(ROOT / "tests/fixtures/upstream.py", SHARE)
    bed.sh(CLEAN)
    try:
        bed.sh("dpkg -i /share/service/1.deb; useradd -m -G hearthgate member; useradd -m outsider")
        yield Host(bed)
    finally:
        bed.sh(CLEAN)
        shutil.rmtree(SHARE)


@pytest.fixture
def host(installed):
    yield installed
    print(installed.sh("journalctl -u hearthgate -n 30 -o cat"))


def test_the_package_installs_and_the_service_runs(host):
    assert host.sh("systemctl is-active hearthgate.socket hearthgate.service").split() == ["active"] * 2
    assert host.sh("systemctl is-enabled hearthgate.socket hearthgate.service").split() == ["enabled"] * 2
    assert host.sh("dpkg --verify hearthgate; systemd-analyze verify --man=no hearthgate.service 2>&1") == ""
    assert host.problems() == {}
    assert "Examples:" in host.sh("zcat /usr/share/man/man1/hearthgate-call.1.gz")
    complete = "COMP_WORDS=(hearthgate doc) COMP_CWORD=1; _hearthgate hearthgate doc hearthgate; echo $COMPREPLY"
    assert host.sh(f". /usr/share/bash-completion/completions/hearthgate; {complete}") == "doctor\n"


def test_the_unit_is_hardened(host):
    verdict = host.sh("systemd-analyze security hearthgate").splitlines()[-1]
    assert float(re.search(r": (\d+\.\d)", verdict)[1]) <= 4.0


def test_a_user_outside_the_group_is_refused_and_told_how_to_join(host):
    refused = host.run("hearthgate-shim", user="outsider")
    assert refused.returncode == 1 and "usermod -aG hearthgate" in refused.stderr
    assert "usermod -aG hearthgate outsider" in host.problems(user="outsider")["service.access"]["fix"]
    assert host.problems(user="member") == {}
    for path in (CONFIG, "/var/lib/hearthgate/ledger.db", "/var/lib/hearthgate/ledger.key"):
        assert "Permission denied" in host.run("cat", path, user="member").stderr


def test_a_connection_starts_the_service(host):
    host.sh("systemctl stop hearthgate.service")
    assert set(host.problems()) == {"service.down"}
    with host.shim() as client:
        assert structured(client, "uptime")["ok"]
    assert host.show("ActiveState") == "active"


def test_docker_may_start_after_the_service(host):
    host.sh("systemctl stop docker.socket docker.service; rm -f /run/docker.sock")
    host.configure("")
    with host.shim() as client:
        try:
            assert "docker" in json.dumps(structured(client, "overview")["could_not_check"]).lower()
        finally:
            host.sh("systemctl start docker")
        assert structured(client, "overview")["could_not_check"] == []


def test_a_member_diagnoses_the_incidents_as_root_does(host):
    def steady(report):
        """Counts of restarts and ages go on rising."""
        found = [(it["hypothesis"], report["confidence"]) for it in report["hypothesis"]], report["limitations"]
        return re.sub(r"\d+ (restart|time|second|minute|hour)s?", r"N \1s", json.dumps(found))

    host.configure(FILES)
    # The mounts appear after the service has started, and must be seen all the same.
    host.stage_incidents()
    units = ["nginx", "flappy", "ghost", "noexec", "nouser", "hog", "killed", "sneaky", "jellyfin"]
    questions = [
        *({"kind": "disk", "path": f"/srv/{name}"} for name in ("data", "mail", "media")),
        *({"kind": "service", "service": name} for name in units),
        *({"kind": "containers", "container": name} for name in ("crashy", "sick", "oomy")),
        *({"kind": kind} for kind in ("backups", "certificates")),
    ]
    # With its own state folder, root's instance stays root, outside the unit.
    unconfined = host.client(*EXEC, "hearthgate", "run", "--config", CONFIG, "--state-dir", "/tmp/root-state")
    try:
        with host.shim() as member, unconfined as root:

            def both(tool, **arguments):
                return [structured(client, tool, **arguments) for client in (member, root)]

            for question in questions:
                # A crash loop may be caught in two phases.
                for _ in range(5):
                    ours, roots = both("incident_report", **question)
                    if roots["hypothesis"] and steady(ours) == steady(roots):
                        break
                assert roots["hypothesis"] and steady(ours) == steady(roots), question
            ours, roots = both("overview")
            assert {it["subject"] for it in ours["problems"]} == {it["subject"] for it in roots["problems"]}
            assert ours["could_not_check"] == []
        assert "member" in {record["agent"] for record in host.records()}
    finally:
        host.sh("systemctl stop workers decoy sneaky; docker rm -f $(docker ps -aq)")


def test_the_hardening_hides_nothing(host):
    host.sh("mkdir -p /home/big; mount -t tmpfs -o size=8m big /home/big; fill 7700K /home/big/a; fill 5M /tmp/seen")
    host.configure("")
    try:
        with host.shim() as member:
            assert "/home/big is 9" in text(member.call("overview"))
            assert "/tmp/seen" in json.dumps(structured(member, "incident_report", kind="disk", path="/tmp"))
            assert "read-only" not in text(member.call("disk_usage")).lower()
    finally:
        host.sh("umount /home/big; rmdir /home/big")


@contextlib.contextmanager
def controller_in_the_bed():
    """The address of a fake OpenZiti controller on the bed's loopback, whose CA is in /share/service/ca.pem."""
    outer = (FOLDER / "pid").read_text().strip()
    script = (
        "import sys; from fake_ziti import PASSWORD, Controller; it = Controller();"
        "open(sys.argv[1], 'w').write(it.ca_pem); print(it.address, PASSWORD, flush=True); sys.stdin.read()"
    )
    command = ["nsenter", "-t", outer, "-n", sys.executable, "-c", script, SHARE / "ca.pem"]
    with subprocess.Popen(command, cwd=ROOT / "tests/system", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as fake:
        yield fake.stdout.readline().decode().strip().split(" ", 1)


def test_every_role_has_its_own_uid(host):
    remote = '[upstreams.far]\nurl = "http://127.0.0.1:9/mcp"\n[http]\nlisten = "127.0.0.1:8790"\n'
    host.configure(server("a"), server("b"), server("c", user="member"), remote, '[agents.member]\ntools = ["*"]')
    with controller_in_the_bed() as (address, password), host.shim() as client:
        init = ["ziti", "init", "--controller", address, "--ca", "/share/service/ca.pem", "--username", "admin"]
        # The second sign-in replaces files that the role already owns.
        for _ in range(2):
            assert (done := host.run("hearthgate", *init, input=password)).returncode == 0, done.stderr
            assert "Default Admin" in text(client.call("listIdentities"))
        client.call("incident_report", kind="disk", path="/tmp")
        client.call("overview")
        uids = {name: json.loads(text(client.call(f"{name}_seen")))["uid"] for name in "abc"}
        client.tools()
        roles = host.roles()
        real = {name: int(host.sh(f"ps -o uid= -p {role['pid']}")) for name, role in roles.items()}
        host.sh("hearthgate ziti logout; rm -r /var/lib/hearthgate/ziti")
    for name in ("core", "ledger", "collector", "probe", "containers", "http", "egress:far", "ziti:default"):
        assert real[name] == roles[name]["sandbox"]["uid"] == int(host.sh(f"id -u hearthgate-{name.split(':')[0]}"))
    assert uids == {name: real[f"warden:{name}"] for name in "abc"} and uids["c"] == int(host.sh("id -u member"))
    assert len(set(real.values())) == len(real) and 0 not in real.values()
    drills = host.json("doctor")["drills"]
    assert set(roles) - {"ziti:default"} <= set(drills)
    assert all(it["permitted"] or it["refusal"] for attempts in drills.values() for it in attempts)


def test_https_on_a_low_port_keeps_its_certificate_and_plain_http_is_warned_of(host):
    fetch = "curl -sSk https://localhost/certificate.pem"
    host.configure('[http]\nlisten = "0.0.0.0:443"')
    certificate = host.sh(fetch)
    assert "BEGIN CERTIFICATE" in certificate and host.problems() == {}
    host.restart()
    assert host.sh(fetch) == certificate
    assert host.run("cat", "/var/lib/hearthgate/tls/key.pem", user="hearthgate-ledger").returncode == 1
    host.configure('[http]\nlisten = "0.0.0.0:8790"\ntls = false')
    assert set(host.problems()) == {"http.plain"}


def test_an_upstream_keeps_its_uid_and_is_never_root(host):
    def uid():
        with host.client(*EXEC, "hearthgate-shim") as root:
            return json.loads(text(root.call("b_seen")))["uid"]

    host.configure(server("a"), server("b"))
    before = uid()
    host.sh("systemctl stop hearthgate.service; rm -r /var/cache/hearthgate/*")
    host.configure(server("b"))
    assert uid() == before
    for user, refusal in [
        ("root", "never runs as root"),
        ("0", "never runs as root"),
        ("hearthgate-ledger", "a role's"),
    ]:
        host.write(CONFIG, server("b", user=user))
        assert refusal in host.run("hearthgate", "reload").stderr
    assert uid() == before


def test_an_upstream_has_its_folder_and_its_credential(host):
    host.sh("install -d -o member /home/member/notes; install -d -m 700 /etc/credstore; echo tulip >/etc/credstore/key")
    host.write(
        "/etc/systemd/system/hearthgate.service.d/key.conf", "[Service]\nLoadCredential=key:/etc/credstore/key\n"
    )
    host.sh("systemctl daemon-reload")
    settings = {"write": ["/home/member/notes"], "env_files": {"FLOWER": "key"}}
    host.configure(server("a", **settings))
    assert 'user = "member"' in host.problems()["upstream.access"]["fix"]
    host.configure(server("a", user="member", **settings))
    assert host.problems() == {}
    for way in ("hearthgate-shim",), ("hearthgate", "run"):
        with host.client(*EXEC, *way) as root:
            assert text(root.call("a_attempt", act="write", on=b"/home/member/notes/x".hex())) == "done: 7"
            assert text(root.call("a_attempt", act="env", on=b"FLOWER".hex())) != "done: None"
            assert "denied" in text(root.call("a_attempt", act="read", on=b"/etc/credstore/key".hex()))


def test_node_compiles_code_under_the_unit(host):
    script = """
    let sum = 0; for (let i = 0; i < 1e7; i++) sum += i % 7;
    new WebAssembly.Module(new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0]));
    const results = {
      initialize: {protocolVersion: "2025-11-25", capabilities: {tools: {}}, serverInfo: {name: "n", version: "1"}},
      "tools/list": {tools: [{name: "sum", inputSchema: {type: "object"}}]},
      "tools/call": {content: [{type: "text", text: `${sum}`}]}};
    require("readline").createInterface(process.stdin).on("line", line => {
      const {id, method} = JSON.parse(line), result = results[method];
      const answer = result ? {result} : {error: {code: -32601, message: "unknown"}};
      if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...answer}));
    });"""
    host.configure(upstream("node", command=["node", "-e", script]))
    with host.client(*EXEC, "hearthgate-shim") as root:
        assert text(root.call("node_sum")) == "29999994"


def test_roots_commands_work_beside_the_service(host):
    rules = '[agents.member]\ntools = ["*"]\n[[rules]]\ntool = "a_store"\nverdict = "ask"\n'
    host.configure(server("a"), rules)
    with host.shim() as member:
        held = member.start("a_store", note="held")
        (hold,) = until(lambda: host.json("approvals"))
        assert host.run("hearthgate", "approve", hold["id"], user="member").returncode == 1
        host.sh(f"hearthgate approve {hold['id']}")
        assert "held" in text(member.reply(held))
        host.sh("hearthgate pause member")
        assert rule(member.call("uptime"))
    host.restart()
    host.sh("hearthgate resume; hearthgate call uptime; hearthgate token create laptop; hearthgate ledger checkpoint")
    # Also with the service down, when these commands are the first to open the ledger.
    host.sh("systemctl stop hearthgate.service; hearthgate token revoke laptop; hearthgate ledger list")
    host.sh("hearthgate call uptime; hearthgate doctor; hearthgate ledger verify")
    assert host.sh("find /var/lib/hearthgate /run/hearthgate/spool -name 'ledger*' ! -user hearthgate-ledger") == ""
    with host.shim() as member:
        assert structured(member, "uptime")["ok"]
    assert host.problems() == {}


def test_reload_is_reported_and_a_bad_config_leaves_the_old(host):
    host.configure("")
    pid = host.show("MainPID")
    with host.shim() as member:
        host.write(CONFIG, '[agents.member]\ntools = ["uptime"]\n')
        assert "systemctl reload" in host.problems()["daemon.stale"]["fix"]
        host.sh("systemctl reload hearthgate")
        assert list(member.tools()) == ["uptime"]
        host.write(CONFIG, "[agents.member]\ntols = []\n")
        assert host.run("systemctl", "reload", "hearthgate").returncode == 1
        assert list(member.tools()) == ["uptime"]
    assert (host.show("MainPID"), host.show("ActiveState")) == (pid, "active")
    assert "did you mean `tools`" in host.sh("journalctl -u hearthgate -p err -n 5 -o cat")


@pytest.mark.parametrize("loosen", [f"chmod g+w {CONFIG}", f"chown member {CONFIG}", "chmod o+w /etc/hearthgate"])
def test_a_config_that_others_can_write_is_refused(host, loosen):
    host.configure("")
    try:
        host.sh(loosen)
        assert host.run("systemctl", "restart", "hearthgate").returncode == 1
        assert (host.show("ActiveState"), host.show("ExecMainStatus")) == ("failed", "2")
        doctor = host.run("hearthgate", "doctor")
        assert doctor.returncode == 2 and "chmod go-w" in doctor.stderr
    finally:
        host.sh(f"chown root {CONFIG}; chmod go-w {CONFIG} /etc/hearthgate")


def test_a_client_does_not_hang_on_a_service_that_cannot_start(host):
    host.write(CONFIG, "[hots]")
    host.sh("systemctl stop hearthgate.service")
    call = host.run(
        "timeout", "20", "hearthgate", "call", "uptime", "--socket", "/run/hearthgate/mcp.sock", user="member"
    )
    assert call.returncode == 1
    host.configure("")
    with host.shim() as member:
        assert structured(member, "uptime")["ok"]


def test_the_watchdog_restarts_a_frozen_supervisor(host):
    setting = "/run/systemd/system/hearthgate.service.d/watchdog.conf"
    host.write(setting, "[Service]\nWatchdogSec=2\nWatchdogSignal=SIGKILL\nRestartSec=100ms\n")
    try:
        host.sh("systemctl daemon-reload")
        host.configure("")
        pid = host.show("MainPID")
        host.sh("sleep 3")
        assert host.show("MainPID") == pid
        host.sh(f"kill -STOP {pid}")
        until(lambda: host.show("MainPID") not in (pid, "0") and host.show("ActiveState") == "active")
    finally:
        host.sh(f"rm {setting}; systemctl daemon-reload")
        host.restart()
    assert "checkpoint" in host.sh("journalctl -o cat HEARTHGATE_ROLE=ledger")


def test_the_spool_survives_a_restart(host):
    host.configure("")
    before = len(host.records())
    host.sh("systemctl stop hearthgate.service; mount --bind -o ro /var/lib/hearthgate /var/lib/hearthgate")
    try:
        with host.shim() as member:
            assert structured(member, "uptime")["ok"]
        assert "ledger.recording" in host.problems()
    finally:
        host.sh("systemctl stop hearthgate.service; umount /var/lib/hearthgate")
    host.restart()
    until(lambda: [record["tool"] for record in host.records()[before:]] == ["uptime"])


def test_restart_upgrade_removal_and_reinstall_lose_nothing(host):
    config = server("a") + '[agents.member]\ntools = ["*"]\n'
    host.configure(config)
    host.sh("hearthgate token create kept")
    steps = {
        "restart": "systemctl restart hearthgate",
        "reload": "systemctl reload hearthgate",
        "upgrade": "dpkg -i /share/service/2.deb",
        "reinstall": "dpkg -i /share/service/2.deb",
    }
    # One session lasts through all of it.
    with host.shim() as member:
        for name, script in steps.items():
            assert name in text(member.call("a_store", before=name))
            host.sh(script)
            assert (
                host.sh("readlink /proc/$(systemctl show --value -p MainPID hearthgate)/exe") == "/usr/bin/hearthgate\n"
            )
        assert structured(member, "uptime")["ok"]
    host.sh("hearthgate ledger checkpoint >/tmp/checkpoint; dpkg --remove hearthgate")
    assert (
        host.run("pgrep", "hearthgate").stdout == "" and host.run("test", "-e", "/run/hearthgate/mcp.sock").returncode
    )
    host.sh("systemctl reset-failed; dpkg -i /share/service/2.deb")
    assert (host.sh(f"cat {CONFIG}"), host.show("ActiveState")) == (config, "active")
    assert "/var/lib/hearthgate is kept" in host.sh(f"dpkg --purge hearthgate; test ! -e {CONFIG}")
    host.sh("dpkg -i /share/service/2.deb; hearthgate ledger verify --checkpoint /tmp/checkpoint")
    stored = [record for record in host.records() if "before" in record["args"]]
    assert [(it["args"]["before"], it["outcome"]) for it in stored] == [(name, "ok") for name in steps]
    assert "kept" in host.sh("hearthgate token list") and host.problems() == {}


def test_init_proposes_what_the_host_runs(host):
    host.sh(
        "unit shop.service 'ExecStart=/bin/sleep 999'; systemctl start shop; make_image; container till bb:1 sleep 999"
    )
    host.sh(f"rm {CONFIG}; hearthgate init --write; docker rm -f till")
    config = host.sh(f"cat {CONFIG}")
    assert all(f'"{name}"' in config for name in ("shop.service", "till", "/var/log/nginx/error.log"))
    host.restart()
    assert host.problems() == {}


def test_the_user_unit_serves_its_user(host):
    uid = host.sh("id -u outsider").strip()
    host.sh(f"systemctl start user@{uid}")
    for verb in ("start", "reload"):
        systemctl = [f"XDG_RUNTIME_DIR=/run/user/{uid}", "systemctl", "--user", verb, "hearthgate"]
        assert (done := host.run(*systemctl, user="outsider")).returncode == 0, done.stderr
    with host.shim("outsider") as client:
        assert structured(client, "memory")["ok"]
    exported = host.run("hearthgate", "ledger", "export", "--format", "jsonl", user="outsider").stdout
    assert json.loads(exported)["tool"] == "memory"


def test_the_image_runs_as_compose_hardens_it(host):
    """With no network in the bed, the builder's `cargo` is a script that copies the binaries under test."""
    for name in ("Dockerfile", "compose.yaml", "config/hearthgate.toml"):
        host.write(f"/srv/project/{name}", (ROOT / name).read_text())
    host.sh("""
        mkdir -p /srv/base/{etc/ssl/certs,usr/{bin,sbin},var/lib,tmp}; cd /srv/base; ln -s usr/bin bin; chmod 1777 tmp
        programs="/usr/bin/sh /usr/bin/install /usr/sbin/useradd"
        cp --parents -L $programs $(ldd $programs /usr/bin/hearthgate | grep -o '/[^ ]* (' | tr -d '(' | sort -u) .
        cp --parents /etc/ssl/certs/ca-certificates.crt /etc/login.defs .
        echo root:x:0:0::/:/bin/sh >etc/passwd; echo root:x:0: >etc/group
        tar c . | docker import - base
        printf '#!/bin/sh\\ninstall -D -t target/release /built/*\\n' >usr/bin/cargo; chmod +x usr/bin/cargo
        install -D -t built /usr/bin/hearthgate /usr/bin/hearthgate-shim
        tar c . | docker import - builder
        cd /srv/project; docker build -q --network none --build-arg BASE=base --build-arg BUILDER=builder -t hearthgate .
    """)
    compose = ["docker-compose", "-f", "/srv/project/compose.yaml", "run", "--rm", "-T", "hearthgate"]
    try:
        with host.client(*EXEC, *compose) as client:
            assert structured(client, "memory")["ok"]
        # In a second container, which has only the volume in common with the first.
        assert json.loads(host.run(*compose, "ledger", "export", "--format", "jsonl").stdout)["agent"] == "hearthgate"
        doctor = json.loads(host.run(*compose, "doctor", "--json").stdout)
        assert [check for check in doctor["checks"] if check["status"] != "ok"] == []
    finally:
        host.sh(
            "docker-compose -f /srv/project/compose.yaml down -v; docker rmi hearthgate base builder; rm -r /srv/base"
        )
