"""TLS: the self-made certificate, the owner's, and the settings that choose between them."""

import datetime
import hashlib
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from harness import Gate, needs_root, until
from web import Site

TLS = 'listen = "127.0.0.1:0"\ntls = true'
CLIENT = """
import json, ssl, sys, urllib.request
trust, token, *urls = sys.argv[1:]
hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
context = ssl.create_default_context(cafile=trust)
context.verify_flags |= ssl.VERIFY_X509_STRICT
tls = urllib.request.HTTPSHandler(context=context)
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
for url in urls:
    print(opener.open(urllib.request.Request(url, json.dumps(hello).encode(), headers)).status)
"""


def fingerprint(pem: str) -> str:
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()


def issue(folder: Path) -> str:
    """Saves a certificate and its key as an editor on Windows would, and gives the certificate."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=owner")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.DNSName("*.example.org")])
    draft = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    pem = draft.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    old_style = serialization.PrivateFormat.TraditionalOpenSSL
    secret = key.private_bytes(serialization.Encoding.PEM, old_style, serialization.NoEncryption())
    for file, content in (("chain.pem", pem), ("key.pem", secret), ("both.pem", secret + pem)):
        (folder / file).write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b" \r\n"))
    (folder / "trust.pem").write_bytes(pem)
    return pem.decode()


def test_the_self_made_certificate_is_kept_and_status_names_it(gate: Gate) -> None:
    site = Site(gate, http=TLS)
    served = site.open("GET", "/certificate.pem").read().decode()
    assert f"sha256:{fingerprint(served)}" in site.notes()
    assert site.client().send("tools/list").status == 200
    with site.socket() as plain:
        plain.sendall(b"GET /mcp HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b"use https://" in plain.recv(4096)
    # The ledger role may read all that is in the state folder.
    assert not any(b"PRIVATE KEY" in file.read_bytes() for file in gate.state.rglob("*.pem"))
    assert Path(f"{gate.state}.tls/key.pem").stat().st_mode & 0o077 == 0

    site.daemon.terminate()
    site.daemon.wait()
    gate.configure(f'[http]\n{TLS}\nnames = ["new.example.org"]')
    site.start()
    assert fingerprint(served) in site.notes() and "does not name new.example.org" in site.notes()


def test_the_owners_certificate_is_renewed_by_a_reload_unless_it_is_broken(gate: Gate) -> None:
    first, trust = issue(gate.folder), str(gate.folder / "trust.pem")
    site = Site(gate, http='listen = "127.0.0.1:0"\ncertificate = "both.pem"')
    assert site.open("GET", "/certificate.pem", headers={"Host": "a.example.org"}, trust=trust).read().decode() == first
    second = issue(gate.folder)
    gate.reload(site.daemon)
    until(lambda: fingerprint(second) in site.notes())
    site.locate()
    (gate.folder / "both.pem").write_text("half written")
    gate.reload(site.daemon)
    assert "holds no certificate" in gate.log.read_text()
    assert site.open("GET", "/healthz", trust=trust).status == 200


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("listen = 8790", "no IP address with a port"),
        ('listen = "nas.lan:8790"', "no IP address with a port"),
        ('LISTEN\nnames = ["https://nas.lan"]', "is no host name"),
        ('LISTEN\nkey = "key.pem"', "http.key: it needs `certificate`"),
        ('LISTEN\ncertificate = "both.pem"\ntls = false', "does not go with `tls = false`"),
        ('LISTEN\ncertificate = "missing.pem"', "http.certificate: cannot read"),
        ('LISTEN\ncertificate = "chain.pem"', "no private key was found"),
        ('LISTEN\ncertificate = "chain.pem"\nkey = "other.pem"', "the key must be that of"),
    ],
)
def test_bad_settings_name_their_cause(gate: Gate, table: str, message: str) -> None:
    issue(gate.folder)
    shutil.copy(gate.folder / "key.pem", gate.folder / "other.pem")
    issue(gate.folder)
    gate.configure("[http]", table.replace("LISTEN", 'listen = "127.0.0.1:0"'))
    done = gate.run("serve")
    assert done.returncode == 2 and message in done.stderr, done.stderr


def test_a_port_that_is_taken_stops_the_start(gate: Gate) -> None:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        gate.configure(f'[http]\nlisten = "127.0.0.1:{taken.getsockname()[1]}"')
        done = gate.run("serve")
    assert done.returncode == 1 and "cannot listen on 127.0.0.1" in done.stderr


@needs_root
@pytest.mark.parametrize("tls", [True, False])
def test_off_loopback_it_is_tls_by_address_and_host_name_unless_turned_off(gate: Gate, tls: bool) -> None:
    alone = ["unshare", "--net", "--uts", "--mount"]
    if subprocess.run([*alone, "ip", "link", "set", "lo", "up"], capture_output=True, check=False).returncode:
        pytest.skip("cannot make a network namespace")
    gate.configure('[http]\nlisten = "0.0.0.0:8790"', "" if tls else "tls = false")
    token = gate.run("token", "create", "laptop").stdout.strip()
    (hosts := gate.folder / "hosts").write_text("10.77.0.5 nas nas.local\n")
    prepare = (
        f"ip link set lo up && ip address add 10.77.0.5/32 dev lo && hostname nas && mount --bind {hosts} /etc/hosts"
    )
    daemon = gate.spawn([*alone, "sh", "-c", prepare + ' && exec "$@"', "sh", *gate.command("serve")])
    notes = until(lambda: [note for it in gate.json("status")["instances"] for note in it["notes"]])
    scheme = "https" if tls else "http"
    assert notes[0] == f"Serving {scheme}://nas:8790/mcp" and ("sha256:" if tls else "in the clear") in notes[1]
    urls = [f"{scheme}://{host}:8790/mcp" for host in ("10.77.0.5", "nas", "nas.local")]
    trust = f"{gate.state}.tls/certificate.pem" if tls else ""
    inside = ["nsenter", "--target", str(daemon.pid), "--net", "--mount", sys.executable, "-c", CLIENT]
    done = subprocess.run([*inside, trust, token, *urls], capture_output=True, text=True, timeout=60, check=False)
    assert done.stdout.split() == ["200"] * 3, done.stderr


@needs_root
def test_under_the_service_the_key_belongs_to_the_http_role_alone(gate: Gate) -> None:
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("cannot make a mount namespace")
    uids = {"core": 64001, "ledger": 64002, "http": 64003}
    users = "".join(f"hearthgate-{role}:x:{uid}:{uid}::/:/bin/false\n" for role, uid in uids.items())
    (passwd := gate.folder / "passwd").write_text(f"root:x:0:0::/root:/bin/sh\n{users}")
    gate.configure("[http]", TLS)
    prepare = f'mount -t tmpfs tmpfs /run && mount --bind {passwd} /etc/passwd && exec "$@"'
    as_service = ["unshare", "--mount", "sh", "-c", prepare, "sh"]
    certificates = set()
    for start in (1, 2):
        daemon = gate.spawn([*as_service, *gate.command("serve", "--system")])
        until(lambda start=start: gate.log.read_text().count("serving https") == start)
        certificates.add((gate.state / "tls/certificate.pem").read_text())
        daemon.terminate()
        daemon.wait()
    folder = (gate.state / "tls").stat()
    assert (len(certificates), folder.st_uid, folder.st_mode & 0o777) == (1, uids["http"], 0o700)
