"""What Hearthgate adds to a controller call, and the audit of a large network.

The controller is the tests' fake, and also a real one on loopback if $ZITI_BIN names `ziti`.
"""

import http.client
import importlib
import json
import os
import random
import ssl
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from rig import BIN, ROOT, Rig, shown

# The tests' harness would take the debug build.
os.environ["HEARTHGATE_BIN_DIR"] = str(BIN)
sys.path.insert(0, str(ROOT / "tests/system"))
fake = importlib.import_module("fake_ziti")
driver = importlib.import_module("fake_ziti_owner")

IDENTITIES = 5000
SERVICES = 500


class Direct:
    """The controller's API over one kept connection, with nothing between."""

    def __init__(self, controller: Any) -> None:
        trust = ssl.create_default_context(cadata=controller.ca_pem)
        self.connection = http.client.HTTPSConnection(controller.address, context=trust)
        self.headers = {"content-type": "application/json"}
        login = self.send("POST", "authenticate?method=password", username="admin", password=fake.PASSWORD)
        self.headers["zt-session"] = login["token"]

    def send(self, method: str, path: str, **body: object) -> Any:
        self.connection.request(
            method, f"{fake.MANAGEMENT}/{path}", json.dumps(body).encode() if body else None, self.headers
        )
        return json.load(self.connection.getresponse())["data"]


def populate(direct: Direct, identities: int, services: int) -> str:
    """Identities in 50 teams; each service has an intercept, a Dial and a Bind policy. Returns an identity's id."""
    create, pick = partial(direct.send, "POST"), random.Random(7)
    teams = [f"team{number}" for number in range(50)]
    ids: list[str] = [
        create("identities", name=f"i{number}", type="Default", isAdmin=False, roleAttributes=pick.sample(teams, 2))[
            "id"
        ]
        for number in range(identities)
    ]
    for number in range(10):
        create("edge-routers", name=f"r{number}")
    create("edge-router-policies", name="e", semantic="AnyOf", identityRoles=["#all"], edgeRouterRoles=["#all"])
    create("service-edge-router-policies", name="s", semantic="AnyOf", serviceRoles=["#all"], edgeRouterRoles=["#all"])
    config_type = next(
        row["id"] for row in direct.send("GET", "config-types?limit=50") if row["name"] == "intercept.v1"
    )
    for number in range(services):
        data = {"addresses": [f"s{number}.test"], "protocols": ["tcp"], "portRanges": [{"low": 443, "high": 443}]}
        config = create("configs", name=f"c{number}", configTypeId=config_type, data=data)["id"]
        service = create("services", name=f"s{number}", encryptionRequired=True, configs=[config])["id"]
        for kind, role in [("Dial", f"#{pick.choice(teams)}"), ("Bind", f"@{pick.choice(ids)}")]:
            roles = {"identityRoles": [role], "serviceRoles": [f"@{service}"]}
            create("service-policies", name=f"{kind}{number}", type=kind, semantic="AnyOf", **roles)
    return ids[0]


def medians(runs: int, *calls: Callable[[], object]) -> list[float]:
    """Takes turns, so that a busy spell of the machine falls on all alike."""
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(runs)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def measure(rig: Rig, controller: Any, owner: Any) -> None:
    driver.eventually(lambda: owner.init(controller))
    direct = Direct(controller)
    identity = populate(direct, IDENTITIES, SERVICES)
    agent = owner.agent()
    name = "The tests' fake" if isinstance(controller, fake.Controller) else f"A real {agent.getVersion()['version']}"
    # A controller takes longer over an OIDC token than over a legacy one, so both sides send the same.
    session = json.loads((owner.state / "ziti/default/secrets.json").read_text())["session"]
    direct.headers = {"authorization": f"Bearer {session['oidc']['access']}"}
    get = partial(agent.ziti_get, kind="identities", id=identity)
    straight, through = medians(2000, partial(direct.send, "GET", f"identities/{identity}"), get)
    rig.row(f"{name}: added to a call of {shown(straight)}", shown(through - straight))
    [audit] = medians(5, agent.ziti_audit)
    rig.row(f"{name}: the audit of {IDENTITIES:,} identities and {SERVICES} services", shown(audit))


def calls(rig: Rig) -> None:
    for real in dict.fromkeys([None, os.environ.get("ZITI_BIN")]):
        with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as ziti_home:
            controller = driver.Quickstart(real, Path(ziti_home)) if real else fake.Controller()
            with closing(controller), closing(driver.Owner(Path(home))) as owner:
                measure(rig, controller, owner)
