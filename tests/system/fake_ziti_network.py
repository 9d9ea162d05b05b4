"""A network for tests that run against the fake, and against a real controller if $ZITI_BIN names `ziti`.

A router listens on every address, so one is started only in a network namespace that has nothing but loopback:

    unshare --map-root-user --net sh -c 'ip link set lo up && ZITI_BIN=... pytest tests/system -k "ziti and real"'
"""

import datetime
import os
from contextlib import closing, suppress

import pytest
from fake_ziti import PASSWORD, Controller
from fake_ziti_owner import ALLOW_ALL, Owner, Quickstart, Refused, eventually
from fake_ziti_tls import totp

ANY = {"semantic": "AnyOf"}
WITHHELD = "[withheld]"


def in_hours(hours):
    return (datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=hours)).isoformat()


class FakeQuickstart(Controller):
    has_router = True

    def __init__(self):
        super().__init__()
        add = self.store.add
        add("edge-routers", name="router-quickstart", isOnline=True, isVerified=True, roleAttributes=["public"])
        everyone = {"semantic": "AllOf", "edgeRouterRoles": ["#public"]}
        add("edge-router-policies", name="all-endpoints-public-routers", identityRoles=["#all"], **everyone)
        add("service-edge-router-policies", name="all-routers-all-services", serviceRoles=["#all"], **everyone)


@pytest.fixture(scope="module", params=["fake", "real"])
def network(request, tmp_path_factory):
    if request.param == "real" and not os.environ.get("ZITI_BIN"):
        pytest.skip("ZITI_BIN does not name a ziti binary")
    home = tmp_path_factory.mktemp("ziti")
    made = FakeQuickstart() if request.param == "fake" else Quickstart(os.environ["ZITI_BIN"], home)
    with closing(made), closing(Owner(tmp_path_factory.mktemp("owner"))) as made.owner:
        made.owner.config.write_text(f'[ziti]\ntoolset = "full"\n{ALLOW_ALL}')
        eventually(lambda: made.owner.init(made))
        made.agent = made.owner.agent()
        if made.has_router:
            eventually(lambda: any(router["isOnline"] for router in made.agent.listEdgeRouters()["items"]))
            eventually(lambda: made.agent.listServiceEdgeRouterPolicies()["total"])
        yield made


@pytest.fixture
def ziti(network):
    """The agent, with `make`, whose resources are deleted after the test."""
    made = []

    def make(kind, /, **fields):
        made.append((kind, network.agent.ziti_create(kind=kind, fields=fields)["id"]))
        return made[-1][1]

    network.agent.make = make
    yield network.agent
    for kind, row_id in reversed(made):
        with suppress(Refused):
            network.agent.ziti_delete(kind=kind, id=row_id)


@pytest.fixture
def other_owner(tmp_path):
    with closing(Owner(tmp_path)) as made:
        yield made


def names(reply, key="name"):
    return sorted(row[key] for row in reply["items"])


def is_1x(ziti):
    return ziti.getVersion()["version"].startswith("v1.")


def intercept(address):
    return {"addresses": [address], "protocols": ["tcp"], "portRanges": [{"low": 80, "high": 80}]}


def with_password(ziti, name, **fields):
    ziti.make("identities", name=name, **fields)
    ziti.createAuthenticator(method="updb", identityId=name, username=name, password=PASSWORD)


def working_service(ziti, network):
    if not network.has_router:
        pytest.skip("needs a router, and so a network namespace")
    router = ziti.listEdgeRouters()["items"][0]["name"]
    ziti.make("identities", name="ann", roleAttributes="staff")
    ziti.make("identities", name="nas")
    ziti.make("configs", name="wiki-address", configTypeId="intercept.v1", data=intercept("wiki.test"))
    ziti.make("services", name="Demo1", configs="wiki-address")
    ziti.make("service-policies", name="use", type="Dial", identityRoles="#staff", serviceRoles="@Demo1", **ANY)
    ziti.make("service-policies", name="host", type="Bind", identityRoles="@nas", serviceRoles="@Demo1", **ANY)
    ziti.make("terminators", service="Demo1", router=router, binding="transport", address="tcp:127.0.0.1:9")
    return router


def enroll_mfa(owner, agent):
    agent.enrollMfa()
    assert agent.getMfaStatus()["provisioningUrl"] == agent.getMfaStatus()["recoveryCodes"] == WITHHELD
    assert WITHHELD in agent.getMfaQrCode().values()
    secret = owner.ziti("reveal", "getMfaStatus")["provisioningUrl"].split("secret=")[1].split("&")[0]
    agent.verifyMfa(code=totp(secret))
    return secret
