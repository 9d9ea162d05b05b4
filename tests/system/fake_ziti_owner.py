"""The owner's terminal, an agent's MCP session and a real controller, as the OpenZiti tests and benchmark drive them."""

import json
import os
import signal
import socket
import subprocess
import time
import uuid
from contextlib import suppress

from fake_ziti import PASSWORD
from harness import Gate, text, until

ALLOW_ALL = '[[rules]]\ntool = "*"\nverdict = "allow"\n'


class Refused(Exception):
    """A call that came back as an error."""


class Agent:
    """An MCP client whose tools are its methods."""

    def __init__(self, client):
        self.client, self.tools, self.transcript = client, client.tools, []

    def call(self, tool, /, **arguments):
        reply = self.client.call(tool, **arguments)
        self.transcript.append(reply)
        if "error" in reply or reply["result"].get("isError"):
            raise Refused(text(reply))
        return reply["result"]["structuredContent"]

    def __getattr__(self, tool):
        return lambda **arguments: self.call(tool, **arguments)


class Owner(Gate):
    """Allows every tool until a test configures otherwise."""

    def __init__(self, folder):
        super().__init__(folder)
        self.configure(ALLOW_ALL)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder)}

    def output(self, *words, stdin=""):
        done = self.run(*words, input=stdin, env=self.env)
        if done.returncode:
            raise Refused(done.stderr + done.stdout)
        return done.stdout

    def ziti(self, command, *arguments, stdin=""):
        return json.loads(self.output("ziti", command, "--json", *arguments, stdin=stdin))

    def write(self, name, content):
        (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return self.folder / name

    def reaching(self, controller):
        return ["--ziti-controller-host", controller.address, "--ca", self.write("ca.pem", controller.ca_pem)]

    def init(self, controller, *flags, username="admin", password=PASSWORD):
        flags = ["--auth-mode", "updb", *self.reaching(controller), "--username", username, *flags]
        return self.ziti("init", *flags, stdin=f"{password}\n")

    def agent(self, *flags):
        return Agent(self.private(*flags, env=self.env))


def eventually(attempt):
    """For a controller that is starting."""

    def quietly():
        with suppress(Refused, FileNotFoundError):
            return attempt()
        time.sleep(0.3)

    return until(quietly, 120)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Quickstart:
    """A real controller on loopback."""

    def __init__(self, binary, home):
        self.binary, self.home, port = binary, home, free_port()
        self.address = f"127.0.0.1:{port}"
        self.has_router = [name for _, name in socket.if_nameindex()] == ["lo"]
        self.env = {"HOME": str(home), "ZITI_CONFIG_DIR": str(home / "cli")}
        self.env |= dict.fromkeys(("ZITI_CTRL_BIND_ADDRESS", "ZITI_CTRL_EDGE_BIND_ADDRESS"), "127.0.0.1")
        flags = f"--ctrl-address 127.0.0.1 --ctrl-port {port} --username admin --password {PASSWORD} "
        flags += f"--router-address 127.0.0.1 --router-port {free_port()}" if self.has_router else "--no-router"
        with (home / "log").open("w") as log:
            command = [binary, "edge", "quickstart", "--home", home, *flags.split()]
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log, start_new_session=True)

    @property
    def ca_pem(self):
        return (self.home / "pki/root-ca/certs/root-ca.cert").read_text()

    def enrolled_identity(self, jwt):
        token, identity = self.home / "new.jwt", self.home / f"{uuid.uuid4()}.json"
        token.write_text(jwt)
        command = [self.binary, "edge", "enroll", "--jwt", token, "--out", identity]
        subprocess.run(command, env=self.env, check=True, capture_output=True)
        return json.loads(identity.read_text())

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
