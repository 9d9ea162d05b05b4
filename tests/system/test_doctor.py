"""`doctor` and `init`, as an owner uses them."""

import json
import os
import socket
import sqlite3
import tomllib
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from harness import ABI_UNIX_SOCKETS, LANDLOCK_ABI, until, upstream


def doctor(gate, code):
    """The checks that did not pass, by id. Each must have its fix."""
    done = gate.run("doctor", "--json")
    assert done.returncode == code, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["ok"] == (code == 0)
    problems = [check for check in report["checks"] if check["status"] != "ok"]
    assert all(check["fix"] for check in problems)
    if LANDLOCK_ABI < ABI_UNIX_SOCKETS:
        problems = [it for it in problems if not it["detail"].endswith("role could connect to an unlisted socket")]
    return {check["id"]: f"{check['detail']} {check['fix']}" for check in problems}


def listener():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f'[http]\nlisten = "127.0.0.1:{probe.getsockname()[1]}"\n'


def https(gate, first_day, last_day):
    """Saves a key and a certificate for those days from now, as Windows would, and returns the table for them."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    dates = [datetime.now(UTC) + timedelta(days) for days in (first_day, last_day)]
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, hashes.SHA256())
    pem = certificate.public_bytes(Encoding.PEM) + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (file := gate.folder / "tls.pem").write_text(pem.decode(), "utf-8-sig", newline="\r\n")
    file.chmod(0o600)
    return f'{listener()}certificate = "tls.pem"'


def test_a_ledger_too_large_to_verify_is_not_called_intact(gate):
    gate.run("call", "uptime", check=True)
    os.truncate(gate.state / "ledger.db", 512 << 20)
    assert "ledger.chain" not in doctor(gate, 0)
    os.truncate(gate.state / "ledger.db", (512 << 20) + 1)
    assert "too large to verify" in doctor(gate, 0)["ledger.chain"]


def test_a_sound_set_up_raises_nothing(gate):
    rules = '[agents.a]\ntools = ["memory", "a_*"]\n[[rules]]\ntool = ["a_store", "crash"]\nverdict = "block"\n'
    gate.configure(upstream("a"), rules)
    assert doctor(gate, 0) == {}
    printed = gate.run("doctor").stdout
    assert "a offers" in printed and "\x1b" not in printed


def test_it_works_beside_a_daemon_and_sees_that_its_config_is_old(gate):
    http = listener()
    gate.configure(upstream("a"), http)
    daemon = gate.serve()
    assert set(doctor(gate, 0)) == {"files.socket"}
    assert {"core", "http", "warden:a"} <= set(gate.json("doctor")["drills"])
    gate.folder.chmod(0o700)
    gate.configure(upstream("a"), upstream("b", "--scheme", "b"), http)
    assert f"kill -HUP {daemon.pid}" in doctor(gate, 0)["daemon.stale"]
    gate.reload(daemon)
    assert doctor(gate, 0) == {}


def test_a_bad_config_exits_2_and_names_the_key(gate):
    gate.configure("[host]\nservics = []")
    assert "did you mean `services`" in doctor(gate, 2)["config.valid"]


def test_an_upstream_that_cannot_start_fails_with_its_last_words(gate):
    dying = upstream("b", command=["sh", "-c", "echo no database >&2; exit 3"])
    gate.configure(upstream("a"), dying, '[agents.x]\ntools = ["b_query"]')
    problems = doctor(gate, 1)
    assert set(problems) == {"upstream.down"} and "no database" in problems["upstream.down"]


@pytest.mark.parametrize(
    ("config", "check", "words"),
    [
        ("[policy]\ndry_run = true", "policy.dry-run", "block nothing"),
        ('[policy]\noff = ["shell"]', "policy.off", "shell"),
        ('[agents.a]\ntools = ["memroy"]', "policy.unmatched", "did you mean `memory`"),
        (upstream("a") + '[[rules]]\ntool = "a_stroe"\nverdict = "block"', "policy.unmatched", "`a_store`"),
        ('[agents.a]\ntools = ["Memory"]', "policy.unmatched", "`memory`"),
        ('[host]\nlogs = ["/no/such.log"]', "files.missing", "/no/such.log"),
        (upstream("a", sampling=True), "upstream.sampling", "upstreams.a.sampling"),
        (upstream("a", sockets=["/"]), "upstream.sockets", "upstreams.a.sockets"),
        (upstream("a", read=["/"]), "upstream.read", "signing key"),
        (upstream("a", env={"API_TOKEN": "x"}), "files.readable", "chmod o-r"),
    ],
)
def test_a_risky_setting_is_named_and_fails_nothing(gate, config, check, words):
    gate.configure(config)
    problems = doctor(gate, 0)
    assert set(problems) == {check} and words in problems[check]


@pytest.mark.parametrize(
    ("days", "code", "words"),
    [((-9, 90), 0, ""), ((-9, 3), 0, "expires"), ((-9, -1), 1, "expired"), ((1, 90), 1, "clock")],
)
def test_the_certificate_is_judged_by_its_dates(gate, days, code, words):
    gate.configure(https(gate, *days))
    problems = doctor(gate, code)
    assert set(problems) == ({"tls.validity"} if words else set()) and words in problems.get("tls.validity", "")


def test_a_renewed_certificate_that_the_daemon_has_not_taken_is_noticed(gate):
    gate.folder.chmod(0o700)
    gate.configure(https(gate, -9, 80))
    gate.serve()
    assert doctor(gate, 0) == {}
    https(gate, -1, 90)
    assert set(doctor(gate, 0)) == {"tls.stale"}
    assert gate.run("reload").returncode == 0
    until(lambda: doctor(gate, 0) == {})


def test_a_port_that_is_taken_fails(gate):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        gate.configure(f'[http]\nlisten = "127.0.0.1:{squatter.getsockname()[1]}"')
        assert set(doctor(gate, 1)) == {"http.listen"}


def test_a_write_root_that_holds_the_config_fails_also_through_a_link(gate):
    (gate.folder / "link").symlink_to(gate.folder)
    gate.configure(upstream("a", write=[gate.folder / "link"]))
    assert str(gate.config) in doctor(gate, 1)["upstream.write"]


def test_a_config_that_anybody_can_replace_fails(gate):
    gate.folder.chmod(0o777)
    assert f"chmod o-w {gate.folder}" in doctor(gate, 1)["files.writable"]


def test_an_altered_ledger_fails(gate):
    gate.run("call", "uptime")
    with sqlite3.connect(gate.state / "ledger.db") as ledger:
        for (trigger,) in ledger.execute("SELECT name FROM sqlite_schema WHERE type = 'trigger'").fetchall():
            ledger.execute(f"DROP TRIGGER {trigger}")
        ledger.execute("DELETE FROM chain WHERE seq = 2")
    assert "ledger.chain" in doctor(gate, 1)


def test_init_writes_a_private_config_once_and_only_when_asked(gate):
    gate.config.unlink()
    proposal = gate.run("init").stdout
    assert tomllib.loads(proposal)["host"]["services"] == ["*"] and not gate.config.exists()
    assert gate.run("init", "--write").returncode == 0
    assert gate.config.stat().st_mode & 0o777 == 0o600 and doctor(gate, 0) == {}
    gate.config.write_text("# mine\n")
    refused = gate.run("init", "--write")
    assert (refused.returncode, gate.config.read_text()) == (1, "# mine\n") and "exists" in refused.stderr
