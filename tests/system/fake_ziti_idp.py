"""A fake identity provider with the client-credentials, device and refresh grants."""

import secrets
import time

from fake_ziti_tls import Cert, Reply, Server

CLIENT_ID = "hearthgate"
CLIENT_SECRET = "client-secret-of-the-test"


class Provider(Server):
    def __init__(self):
        super().__init__()
        self.issuer = f"https://{self.address}/realms/home"
        self.token_endpoint = f"{self.issuer}/token"
        self.signer = Cert("signer", self.root)
        self.subject = None
        self.lifetime = 600
        # What polls are told, in turn, before they get tokens.
        self.device_answers = []
        self.refresh_tokens = set()
        self.issued = []

    def answer(self, request):
        if request.path == "/realms/home/.well-known/openid-configuration":
            endpoints = {
                "token_endpoint": self.token_endpoint,
                "device_authorization_endpoint": f"{self.issuer}/device",
            }
            return Reply(200, {"issuer": self.issuer, **endpoints})
        form = request.form
        if form.get("client_id") != CLIENT_ID:
            return Reply(401, {"error": "invalid_client"})
        if request.path.endswith("/device"):
            codes = {"device_code": "device-code-of-the-test", "user_code": "ABCD-EFGH"}
            return Reply(200, {**codes, "verification_uri": f"{self.issuer}/activate", "interval": 1, "expires_in": 60})
        match form["grant_type"]:
            case "client_credentials" if form["client_secret"] == CLIENT_SECRET:
                return self.tokens()
            case "urn:ietf:params:oauth:grant-type:device_code" if form["device_code"] == "device-code-of-the-test":
                return Reply(400, {"error": self.device_answers.pop(0)}) if self.device_answers else self.tokens(True)
            case "refresh_token" if form["refresh_token"] in self.refresh_tokens:
                self.refresh_tokens.remove(form["refresh_token"])
                return self.tokens(True)
        return Reply(400, {"error": "invalid_grant", "error_description": f"refused: {form}"})

    def tokens(self, refreshable=False):
        expires = int(time.time()) + self.lifetime + 5
        access = self.signer.jwt(iss=self.issuer, aud="ziti", sub=self.subject, exp=expires, jti=secrets.token_hex(8))
        body = {"access_token": access, "token_type": "Bearer", "expires_in": self.lifetime}
        if refreshable:
            body["refresh_token"] = secrets.token_hex(16)
            self.refresh_tokens.add(body["refresh_token"])
        self.issued.append(access)
        return Reply(200, body)
