"""Questions about a network, on the fake and on a real controller."""

from fake_ziti_network import *
from fake_ziti_network import ANY, enroll_mfa, intercept, is_1x, names, working_service
from fake_ziti_tls import Cert, totp


def test_the_predecessors_example_prompts(ziti, network):
    router = working_service(ziti, network)
    assert {"ann", "Default Admin"} <= set(names(ziti.ziti_list(kind="identities")))
    granted = ziti.ziti_access(service="Demo1")["granted"]["items"]
    assert [(row["identity"], row["type"], row["access"]) for row in granted] == [
        ("ann", "Dial", "yes"),
        ("nas", "Bind", "yes"),
    ]
    assert ziti.listIdentity(id=ziti.make("identities", name="Demo"))["name"] == "Demo"
    assert ziti.listIdentity(id=ziti.make("identities", name="demo-admin", admin=True))["isAdmin"]
    assert [(row["name"], row["isOnline"]) for row in ziti.ziti_list(kind="edge-routers")["items"]] == [(router, True)]
    dial = ziti.ziti_list(kind="service-policies", filter="type=1" if is_1x(ziti) else 'type="Dial"')
    assert [(row["name"], row["type"]) for row in dial["items"]] == [("use", "Dial")]
    assert ziti.ziti_get(kind="summary")["services"] == 1
    ziti.make("services", name="my-api")
    ziti.make(
        "service-policies", name="my-api-bind", type="Bind", identityRoles=["@nas"], serviceRoles=["@my-api"], **ANY
    )
    assert names(ziti.listServicePolicyServices(id="my-api-bind")) == ["my-api"]
    assert ziti.loginUpdb(network="default")["identity"] == "Default Admin"
    assert ziti.selectNetwork(network="default")["selected"] == "default"


def test_access_says_why_not(ziti, network):
    working_service(ziti, network)

    def dial(identity):
        verdict = ziti.ziti_access(service="Demo1", identity=identity)["dial"]
        return verdict["access"], " ".join(obstacle["why"] for obstacle in verdict.get("obstacles", []))

    assert dial("ann") == ("yes", "")
    assert dial("nas")[0] == "no" and '"use" wants one of "#staff"' in dial("nas")[1]
    assert names(ziti.ziti_access(identity="ann")["granted"], "service") == ["Demo1"]
    ziti.disableIdentity(id="ann", durationMinutes=0)
    assert dial("ann") == ("no", "the identity is disabled")
    ziti.enableIdentity(id="ann")
    ziti.make("posture-checks", name="office", typeId="DOMAIN", domains="corp")
    ziti.updateServicePolicy(id="use", postureCheckRoles="@office")
    assert dial("ann") == ("ifPosturePasses", "")
    ziti.make("posture-checks", name="second-factor", typeId="MFA")
    ziti.updateServicePolicy(id="use", postureCheckRoles="@second-factor")
    assert "has no MFA" in dial("ann")[1]
    ziti.deleteTerminator(id=ziti.listServiceTerminators(id="Demo1")["items"][0]["id"])
    assert "no terminator" in dial("ann")[1]


def test_the_audit_finds_nothing_on_a_sound_network_and_then_what_was_planted(ziti, network):
    """Last, since it leaves the admin with MFA."""

    def findings():
        audit = ziti.ziti_audit()
        assert audit["complete"] and all(row["evidence"] and row["fix"] for row in audit["findings"])
        return {(row["check"], row["name"]) for row in audit["findings"]}

    working_service(ziti, network)
    lax = ("expired-certs-allowed", "no-lockout", "short-passwords", "any-signer")
    assert findings() == {("admin-without-mfa", "Default Admin"), *((check, "Default") for check in lax)}
    # Before 2.0, every login so far counts as an attempt.
    strict = {"primaryUpdbMaxAttempts": 500, "primaryUpdbMinPasswordLength": 12}
    ziti.updateAuthPolicy(id="Default", primaryCertAllowExpiredCerts=False, primaryExtJwtAllowed=False, **strict)
    secret = enroll_mfa(network.owner, ziti)
    ziti.loginUpdb(network="default", code=totp(secret))
    assert findings() == set()

    ziti.make("identities", name="boss", admin=True, enrollment="ott")
    ziti.make("edge-routers", name="ghost")
    anywhere = {"protocol": "tcp", "port": 22, "forwardAddress": True, "allowedAddresses": ["0.0.0.0/0"]}
    ziti.make("configs", name="anywhere", configTypeId="host.v1", data=anywhere)
    ziti.make("configs", name="greedy", configTypeId="intercept.v1", data=intercept("*.test"))
    ziti.make("services", name="orphan", encryptionRequired=False, configs="greedy")
    ziti.make("service-policies", name="any-host", type="Bind", identityRoles="#all", serviceRoles="@Demo1", **ANY)
    ziti.make("service-policies", name="any-user", type="Dial", identityRoles="#all", serviceRoles="@Demo1", **ANY)
    ziti.make(
        "edge-router-policies", name="typo", identityRoles="#staff,#stuff", edgeRouterRoles="#all", semantic="AllOf"
    )
    flags = dict.fromkeys(("isAuthEnabled", "isAutoCaEnrollmentEnabled", "isOttCaEnrollmentEnabled"), True)
    ziti.make("cas", name="open-door", certPem=Cert("partner").pem, identityRoles="a", **flags)
    planted = {
        "boss": "admin-without-mfa unused-enrollment",
        "ghost": "router-unverified unused-enrollment",
        "anywhere": "wide-forwarding unused-config",
        "orphan": "unencrypted-service no-dial-policy no-bind-policy no-terminator",
        "Demo1": "overlapping-intercepts",
        "any-host": "bind-all",
        "any-user": "dial-all",
        "typo": "role-matches-nothing unsatisfied-allof",
        "open-door": "ca-enrolls-binders",
    }
    assert findings() == {(check, name) for name, checks in planted.items() for check in checks.split()}
