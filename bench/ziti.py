#!/usr/bin/env python3
"""Times what Hearthgate adds to a controller call, and the audit of a large network.

    HEARTHGATE_BIN_DIR=target/release bench/ziti.py

The controller is the tests' fake, or a real one on loopback if $ZITI_BIN names `ziti`. Exits 1 on a missed target.
"""

import argparse
import http.client
import importlib
import json
import os
import random
import ssl
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/system"))
fake = importlib.import_module("fake_ziti")
driver = importlib.import_module("fake_ziti_owner")

TARGET_ADDED_MS = 1
TARGET_AUDIT_MS = 2000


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


def medians_ms(runs: int, *calls: Callable[[], object]) -> list[float]:
    """Takes turns, so that a busy spell of the machine falls on all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(runs):
        for call, taken in zip(calls, times, strict=True):
            started = time.perf_counter()
            call()
            taken.append((time.perf_counter() - started) * 1000)
    return [round(statistics.median(taken), 3) for taken in times]


def measure(controller: Any, owner: Any, args: argparse.Namespace) -> dict[str, Any]:
    driver.eventually(lambda: owner.init(controller))
    direct = Direct(controller)
    identity = populate(direct, args.identities, args.services)
    agent = owner.agent()
    # A controller takes longer over an OIDC token than over a legacy one, so both sides send the same.
    session = json.loads((owner.state / "ziti/default/secrets.json").read_text())["session"]
    direct.headers = {"authorization": f"Bearer {session['oidc']['access']}"}
    get = partial(agent.ziti_get, kind="identities", id=identity)
    straight, through = medians_ms(args.calls, partial(direct.send, "GET", f"identities/{identity}"), get)
    audit, access = medians_ms(5, agent.ziti_audit, partial(agent.ziti_access, service="s0"))
    return {
        "controller": agent.getVersion()["version"] if os.environ.get("ZITI_BIN") else "fake",
        "direct_ms": straight,
        "through_ms": through,
        "added_ms": round(through - straight, 3),
        "audit_ms": audit,
        "audit_read": agent.ziti_audit()["read"],
        "access_ms": access,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--identities", type=int, default=5000)
    parser.add_argument("--services", type=int, default=500)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as ziti_home:
        real = os.environ.get("ZITI_BIN")
        controller = driver.Quickstart(real, Path(ziti_home)) if real else fake.Controller()
        with closing(controller), closing(driver.Owner(Path(home))) as owner:
            figures = measure(controller, owner, args)
    print(json.dumps(figures, indent=2))
    return int(figures["added_ms"] >= TARGET_ADDED_MS or figures["audit_ms"] >= TARGET_AUDIT_MS)


if __name__ == "__main__":
    sys.exit(main())
