"""A fake OpenZiti controller over real TLS: sign-in, sessions and the rest that is not a resource."""

import base64
import hashlib
import secrets
import ssl
import textwrap
import time
import uuid
from urllib.parse import unquote, urlencode

from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from fake_ziti_store import Store, data, error, page
from fake_ziti_tls import Cert, Reply, Server, b64url, claims_of, totp

MANAGEMENT = "/edge/management/v1"
PASSWORD = "password-of-the-test"


def unauthorized():
    return error(401, "UNAUTHORIZED", "The request could not be completed. The session is not authorized")


class Controller(Server):
    def __init__(self, oidc=True):
        super().__init__()
        self.oidc = oidc
        self.version = "v2.0.3"
        self.lifetime = 1800
        self.bundle = [self.root]
        self.store = Store(self.root)
        admin = self.store.add("identities", name="Default Admin", isAdmin=True)
        self.store.create("authenticators", {"identityId": admin["id"], "username": "admin", "password": PASSWORD})
        # Tokens lead to sessions, which the tokens of one OIDC sign-in share.
        self.sessions, self.refresh_tokens, self.auth_requests, self.mfa = {}, {}, {}, {}
        self.logins = 0
        self.issued = []

    @property
    def ca_pem(self):
        return self.root.pem

    def expire_sessions(self, refresh_too=True):
        self.sessions.clear()
        if refresh_too:
            self.refresh_tokens.clear()

    def enrolled_identity(self, jwt):
        """What `ziti edge enroll` makes of a JWT."""
        cert = Cert("client", self.root)
        identity_id = claims_of(jwt)["sub"]
        self.store.add("authenticators", method="cert", identityId=identity_id, certPem=cert.pem)
        self.store.delete("enrollments", self.store.get("identities", identity_id)["enrollment"]["ott"]["id"])
        parts = {"cert": f"pem:{cert.pem}", "key": f"pem:{cert.key}", "ca": f"pem:{self.root.pem}"}
        return {"ztAPI": f"https://{self.address}/edge/client/v1", "id": parts}

    def answer(self, request):
        if request.path.endswith("/.well-known/est/cacerts"):
            der = pkcs7.serialize_certificates([cert.x509 for cert in self.bundle], Encoding.DER)
            return Reply(200, textwrap.fill(base64.b64encode(der).decode(), 64).encode())
        if request.path.startswith("/oidc/") and self.oidc:
            return self.answer_oidc(request, request.path.removeprefix("/oidc/"))
        if not request.path.startswith((MANAGEMENT, "/fabric/v1")):
            return Reply(404, b"not found")
        steps = [unquote(step) for step in request.path.split("/v1/", 1)[1].split("/")]
        if steps in (["version"], [""]):
            return data({"version": self.version, "capabilities": ["OIDC_AUTH"] if self.oidc else []})
        if steps == ["authenticate"]:
            session = self.authenticate(request, request.query["method"])
            self.sessions[self.issue(session["token"])] = self.store.add("api-sessions", **session)
            return data(session)
        session = self.sessions.get(request.headers.get("zt-session") or request.bearer)
        if not session or session["certificate"] not in (None, self.certificate(request)):
            return unauthorized()
        return self.answer_in_session(request, steps, session)

    def answer_in_session(self, request, steps, session):
        identity = self.store.get("identities", session["identityId"])
        match request.method, steps:
            case "GET", ["current-api-session"]:
                return data(session)
            case "DELETE", ["current-api-session"]:
                self.store.delete("api-sessions", session["id"])
                del self.sessions[session["token"]]
                return data({})
            case "POST", ["authenticate", "mfa"]:
                self.check_code(identity, request.json["code"])
                session["authQueries"] = []
                return data({})
            case _ if session["authQueries"]:
                return unauthorized()
            case "GET", ["current-identity"]:
                return data(identity)
            case _, ["current-identity", "mfa", *rest]:
                return self.answer_mfa(request, rest, identity)
            case _, ["current-identity", "authenticators", *rest]:
                own = self.store.related("identities", identity, "authenticators")
                return data(own[0]) if rest else page(own, request.query)
            case _ if not identity["isAdmin"]:
                return unauthorized()
            case "GET", ["summary"]:
                return data({kind: len(rows) for kind, rows in self.store.rows.items()})
            case "GET", ["network-jwts"]:
                return data([{"name": "default", "token": self.root.jwt(em="network")}])
            case "GET", ["enumerated-capabilities"]:
                return data(["OIDC_AUTH", "HA_CONTROLLER"])
            case _, ["cluster" | "database" | "inspections", *_]:
                return data([] if steps[-1] == "list-members" else {})
        return self.store.answer(request, steps)

    def answer_mfa(self, request, rest, identity):
        secret = self.mfa.get(identity["id"])
        codes = {"recoveryCodes": ["RECOV1", "RECOV2"]}
        match request.method, rest:
            case "POST", []:
                self.mfa[identity["id"]] = base64.b32encode(secrets.token_bytes(10)).decode()
                return data({"id": "mfa"}, 201)
            case _ if not secret:
                return error(404, "NOT_FOUND")
            case "GET", []:
                pending = {"provisioningUrl": f"otpauth://totp/ziti?secret={secret}", **codes}
                return data({"isVerified": identity["isMfaEnabled"], **({} if identity["isMfaEnabled"] else pending)})
            case "GET", ["qr-code"]:
                return Reply(200, b"\x89PNG" + secret.encode(), {"content-type": "image/png"})
        self.check_code(identity, request.headers.get("mfa-validation-code") or request.json["code"])
        identity["isMfaEnabled"] = request.method != "DELETE"
        return data(codes if rest == ["recovery-codes"] else {})

    def check_code(self, identity, code):
        secret = self.mfa[identity["id"]]
        if code not in (totp(secret), totp(secret, -1)):
            raise error(400, "MFA_INVALID_TOKEN", "An invalid token/code was provided")

    def certificate(self, request):
        return request.certificate and ssl.DER_cert_to_PEM_cert(request.certificate)

    def authenticate(self, request, method):
        self.logins += 1
        identity_id, rows = None, self.store.rows
        if method == "password":
            password, owner = self.store.passwords.get(request.json["username"], (None, None))
            identity_id = owner if password == request.json["password"] else None
        elif method == "cert":
            holders = {row.get("certPem", ""): row["identityId"] for row in rows["authenticators"].values()}
            identity_id = holders.get(self.certificate(request))
        elif request.bearer:
            claims = claims_of(request.bearer)
            trusted = any(signer["issuer"] == claims["iss"] for signer in rows["external-jwt-signers"].values())
            identity_id = claims["sub"] if trusted and claims["exp"] > time.time() else None
        identity = rows["identities"].get(identity_id)
        if not identity or identity["disabled"]:
            if self.version < "v2" and request.path == "/oidc/login/password":
                raise Reply(200, b"<html>the login page</html>", {"content-type": "text/html"})
            raise error(401, "INVALID_AUTH", "The authentication request failed")
        return {
            "id": str(uuid.uuid4()),
            "token": str(uuid.uuid4()),
            "identityId": identity_id,
            "certificate": self.certificate(request) if method == "cert" else None,
            "authQueries": [{"typeId": "MFA", "provider": "ziti"}] if identity["isMfaEnabled"] else [],
            "expiresAt": "2099-01-01T00:00:00.000Z",
        }

    def issue(self, token):
        self.issued.append(token)
        return token

    def answer_oidc(self, request, path):
        def redirect(to, **query):
            return Reply(302, headers={"location": f"{to}?{urlencode(query)}"})

        if path == "authorize":
            self.auth_requests[request_id := str(uuid.uuid4())] = dict(request.query)
            return redirect(f"/oidc/login/{request.query['method']}", authRequestID=request_id)
        if path.startswith("login/"):
            pending = self.auth_requests[request.json["id"]]
            if path == "login/totp":
                self.check_code(self.store.get("identities", pending["session"]["identityId"]), request.json["code"])
                pending["session"]["authQueries"] = []
            else:
                pending["session"] = self.authenticate(request, path.removeprefix("login/"))
            if pending["session"]["authQueries"]:
                return Reply(200, {"authQueries": [{"typeId": "TOTP", "provider": "ziti"}]}, {"totp-required": "true"})
            return redirect(f"https://{self.address}/oidc/authorize/callback", id=request.json["id"])
        if path == "authorize/callback":
            pending = self.auth_requests[request.query["id"]]
            return redirect(pending["redirect_uri"], code=request.query["id"], state=pending["state"])
        form = request.form
        if path == "revoke":
            self.refresh_tokens.pop(form["token"], None)
            self.sessions.pop(form["token"], None)
            return Reply(200)
        return self.grant_tokens(form) if path == "oauth/token" else Reply(404, b"not found")

    def grant_tokens(self, form):
        if form["grant_type"] == "refresh_token":
            session = self.refresh_tokens.pop(form["refresh_token"], None)
        else:
            pending = self.auth_requests.pop(form["code"])
            proved = pending["code_challenge"] == b64url(hashlib.sha256(form["code_verifier"].encode()).digest())
            session = pending["session"] if proved and not pending["session"]["authQueries"] else None
        if not session:
            return Reply(400, {"error": "invalid_grant"})
        names = ("access_token", "refresh_token", "id_token")
        tokens = {name: self.issue(self.root.jwt(jti=str(uuid.uuid4()))) for name in names}
        self.sessions[tokens["access_token"]] = self.refresh_tokens[tokens["refresh_token"]] = session
        return Reply(200, {**tokens, "expires_in": self.lifetime})
