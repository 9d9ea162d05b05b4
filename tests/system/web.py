"""A daemon's HTTP side, and a bare client for it."""

import http.client
import json
import re
import socket
import ssl
import subprocess
from collections.abc import Iterator
from typing import Any

from harness import LEGACY, MODERN, PATIENCE, Gate, Json, until

PREFIX = "io.modelcontextprotocol/"
Headers = dict[str, str | None]


class Site:
    """A running daemon with an [http] table, on a port of the kernel's choice unless `http` says otherwise."""

    def __init__(self, gate: Gate, *tables: str, http: str = 'listen = "127.0.0.1:0"') -> None:
        self.gate = gate
        gate.configure(f"[http]\n{http}", '[agents.laptop]\ntools = ["*"]\n[agents.other]\ntools = ["*"]', *tables)
        self.token = self.new_token()
        self.start()

    def start(self) -> None:
        self.daemon: subprocess.Popen[bytes] = self.gate.serve()
        self.locate()

    def locate(self) -> None:
        found = until(lambda: re.search(r"Serving (https?)://.*:(\d+)/mcp", self.notes()))
        self.is_tls, self.port = found[1] == "https", int(found[2])

    def notes(self) -> str:
        return "\n".join(self.gate.json("status")["instances"][0]["notes"])

    def sessions(self) -> int:
        return int(self.gate.json("status")["instances"][0]["sessions"])

    def new_token(self, agent: str = "laptop", *words: str) -> str:
        done = self.gate.run("token", "create", agent, *words)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def socket(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def open(
        self, method: str, path: str, body: Any = None, headers: Headers | None = None, trust: str | None = None
    ) -> http.client.HTTPResponse:
        """On a connection of its own, which closing the response closes."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        if self.is_tls:
            context = ssl.create_default_context(cafile=trust or f"{self.gate.state}.tls/certificate.pem")
            connection = http.client.HTTPSConnection("localhost", self.port, timeout=PATIENCE, context=context)
        given = {name: value for name, value in (headers or {}).items() if value is not None}
        connection.request(method, path, body, {"Connection": "close", **given})
        return connection.getresponse()

    def client(self, version: str = MODERN, token: str | None = None, can: tuple[str, ...] = ()) -> "Web":
        return Web(self, version, token or self.token, {name: {} for name in can})


def messages(response: http.client.HTTPResponse) -> Iterator[Any]:
    """What a response carries, as it arrives."""
    if response.headers["content-type"] != "text/event-stream":
        yield json.load(response)
    else:
        yield from (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


class Web:
    """An MCP client on HTTP. In the legacy era it has shaken hands."""

    def __init__(self, site: Site, version: str, token: str, capabilities: Json) -> None:
        self.site, self.version, self.capabilities, self.last_id = site, version, capabilities, 0
        self.headers: Headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": version,
        }
        if version != MODERN:
            info = {"name": "test", "version": "1"}
            response = self.send("initialize", protocolVersion=LEGACY, capabilities=capabilities, clientInfo=info)
            assert response.status == 200, response.read()
            self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
            assert self.post({"jsonrpc": "2.0", "method": "notifications/initialized"}).status == 202

    def message(self, method: str, /, **params: Any) -> Json:
        self.last_id += 1
        if self.version == MODERN:
            own = {f"{PREFIX}protocolVersion": MODERN, f"{PREFIX}clientCapabilities": self.capabilities}
            params["_meta"] = {**params.get("_meta", {}), **own}
        return {"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}

    def headers_for(self, body: Any) -> Headers:
        if self.version != MODERN or not isinstance(body, dict):
            return self.headers
        return {**self.headers, "Mcp-Method": body["method"], "Mcp-Name": body.get("params", {}).get("name")}

    def post(self, body: Any, headers: Headers | None = None) -> http.client.HTTPResponse:
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        return self.site.open("POST", "/mcp", data, {**self.headers_for(body), **(headers or {})})

    def raw(self, body: Json, length: int | None = None) -> bytes:
        """A request as it goes on the wire."""
        data = json.dumps(body).encode()
        headers = {**self.headers_for(body), "Host": "localhost", "Content-Length": length or len(data)}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value is not None)
        return f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + data

    def send(self, method: str, /, **params: Any) -> http.client.HTTPResponse:
        return self.post(self.message(method, **params))

    def call(self, name: str, /, **arguments: Any) -> Any:
        return list(messages(self.send("tools/call", name=name, arguments=arguments)))[-1]

    def start(self, name: str, /, **arguments: Any) -> http.client.HTTPResponse:
        """A call whose response begins with its first report of progress."""
        return self.send("tools/call", name=name, arguments=arguments, _meta={"progressToken": self.last_id + 1})

    def listen(self) -> http.client.HTTPResponse:
        if self.version == MODERN:
            return self.send("subscriptions/listen", notifications={"toolsListChanged": True})
        return self.site.open("GET", "/mcp", headers=self.headers)
