"""Certificates, TOTP, JWTs and a loopback HTTPS server for the fake controller and identity provider."""

import base64
import contextlib
import datetime
import hmac
import ipaddress
import json
import ssl
import tempfile
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

PEM = serialization.Encoding.PEM


class Cert:
    """A certificate with its key: a root if it has no issuer."""

    def __init__(self, name, issuer=None, *, ca=False, host="127.0.0.1"):
        self.private = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self.issuer = issuer
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        signer = issuer or self
        builder = x509.CertificateBuilder(
            signer.name, self.name, self.private.public_key(), x509.random_serial_number(), now - day, now + day
        ).add_extension(x509.BasicConstraints(ca or not issuer, None), critical=True)
        if issuer and not ca:
            names = x509.SubjectAlternativeName(
                [x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)]
            )
            builder = builder.add_extension(names, critical=False)
        self.x509 = builder.sign(signer.private, hashes.SHA256())
        self.pem = self.x509.public_bytes(PEM).decode()
        self.key = self.private.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode()
        self.fingerprint = self.x509.fingerprint(hashes.SHA256()).hex()

    @property
    def chain(self):
        """Without the root, as a server sends it."""
        return self.pem + self.issuer.chain if self.issuer else ""

    def jwt(self, **claims):
        signed = ".".join(b64url(json.dumps(part).encode()) for part in ({"alg": "ES256", "kid": "k1"}, claims))
        r, s = utils.decode_dss_signature(self.private.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
        return f"{signed}.{b64url(r.to_bytes(32) + s.to_bytes(32))}"


def b64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def claims_of(jwt):
    return json.loads(base64.urlsafe_b64decode(jwt.split(".")[1] + "=="))


def totp(secret, steps_ahead=0):
    key = base64.b32decode(secret + "=" * (-len(secret) % 8))
    digest = hmac.digest(key, (int(time.time()) // 30 + steps_ahead).to_bytes(8), "sha1")
    return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    certificate: bytes | None

    @property
    def json(self):
        return json.loads(self.body or "null")

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    @property
    def bearer(self):
        return self.headers.get("authorization", "").removeprefix("Bearer ")


@dataclass
class Reply(Exception):
    """Returned or raised. Status 0 drops the connection."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


class Server:
    """Records every request. Subclasses give `answer`; `faults` come first."""

    def __init__(self):
        self.root = Cert("root")
        self.requests = []
        self.faults = []
        self.lock = threading.RLock()
        self.present(Cert("server", Cert("intermediate", self.root, ca=True)))
        self._server = _Listener(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def present(self, cert):
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(cert.chain + cert.key)
            file.flush()
            self.tls.load_cert_chain(file.name)
        self.tls.verify_mode = ssl.CERT_OPTIONAL
        self.tls.load_verify_locations(cadata=self.root.pem)

    def fail(self, method, path_ending, reply, times=1):
        self.faults += [(method, path_ending, reply)] * times

    def seen(self, method, path_ending):
        return [sent for sent in self.requests if sent.method == method and sent.path.endswith(path_ending)]

    def serve(self, request):
        with self.lock:
            self.requests.append(request)
            for index, (method, ending, _) in enumerate(self.faults):
                if method == request.method and request.path.endswith(ending):
                    return self.faults.pop(index)[2]
            try:
                return self.answer(request)
            except Reply as reply:
                return reply

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError), self.owner.tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def respond(self):
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        certificate = self.connection.getpeercert(binary_form=True)
        reply = self.server.owner.serve(
            Request(self.command, url.path, dict(parse_qsl(url.query)), headers, body, certificate)
        )
        if reply.status == 0:
            self.close_connection = True
            return
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(content),
            **reply.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass
