"""Signing in to a network and managing its resources, on the fake and on a real controller."""

import json
from contextlib import closing

import pytest
from fake_ziti import PASSWORD
from fake_ziti_fixtures import refused
from fake_ziti_idp import CLIENT_ID, CLIENT_SECRET, Provider
from fake_ziti_network import *
from fake_ziti_network import (
    ANY,
    WITHHELD,
    enroll_mfa,
    in_hours,
    intercept,
    is_1x,
    names,
    with_password,
    working_service,
)
from fake_ziti_owner import Refused
from fake_ziti_tls import Cert, claims_of, totp


def test_a_certificate_signs_in_and_the_owner_alone_gets_the_jwt(ziti, network, other_owner):
    row_id = ziti.make("identities", name="robot", admin=True, enrollment="ott")
    assert ziti.listIdentity(id="robot")["enrollment"]["ott"]["jwt"] == WITHHELD
    jwt = network.owner.output("ziti", "jwt", "robot").strip()
    assert claims_of(jwt)["sub"] == row_id
    assert not any(secret in str(ziti.transcript) for secret in (jwt, claims_of(jwt)["jti"]))
    file = other_owner.write("robot.json", network.enrolled_identity(jwt))
    assert other_owner.ziti("init", "--auth-mode", "identity", "--identity-file", file)["identity"] == "robot"
    assert other_owner.agent().getCurrentIdentity()["id"] == row_id
    with refused("no open enrollment"):
        network.owner.output("ziti", "jwt", "robot")


def test_a_router_has_a_jwt_for_the_owner(ziti, network):
    row_id = ziti.make("edge-routers", name="attic")
    assert ziti.listEdgeRouter(id="attic")["enrollmentJwt"] == WITHHELD
    assert claims_of(network.owner.output("ziti", "jwt", "--router", "attic"))["sub"] == row_id


def test_the_ca_is_fetched_against_its_fingerprint(network, other_owner):
    flags = ["--controller", network.address, "--username", "admin", "--password", PASSWORD]
    fingerprint = other_owner.run("ziti", "init", *flags).stderr.splitlines()[1].strip()
    assert other_owner.ziti("init", *flags, "--fingerprint", fingerprint)["signedIn"]
    assert json.loads((other_owner.state / "ziti/default.json").read_text())["ca"] == network.ca_pem


def test_oidc_is_used_refreshed_and_ended(ziti, network, other_owner):
    other_owner.init(network)
    assert other_owner.ziti("session")["session"] == "oidc"
    file = other_owner.state / "ziti/default/secrets.json"
    saved = json.loads(file.read_text())
    # With no usable password, only the refresh token can renew the session.
    saved["credential"]["password"]["password"] = "wrong"
    saved["session"]["oidc"]["renew_at"] = 0
    file.write_text(json.dumps(saved))
    assert other_owner.ziti("session")["signedIn"]
    saved = json.loads(file.read_text())
    assert ("warning" in other_owner.ziti("logout")) == is_1x(ziti)
    assert not file.exists()
    if is_1x(ziti):
        saved["session"]["oidc"]["renew_at"] = 0
    file.write_text(json.dumps(saved))
    with refused("has expired"):
        other_owner.ziti("session")


def test_a_token_from_an_identity_provider_signs_in(ziti, network, other_owner):
    with closing(Provider()) as provider:
        provider.subject = ziti.make("identities", name="pipeline")
        signer = {"issuer": provider.issuer, "audience": "ziti", "certPem": provider.signer.pem, "kid": "k1"}
        ziti.make("external-jwt-signers", name="sso", enabled=True, claimsProperty="sub", **signer)
        flags = ["--idp-domain", provider.issuer, "--idp-ca", other_owner.write("idp.pem", provider.root.pem)]
        flags += ["--idp-client-id", CLIENT_ID, "--idp-client-secret", CLIENT_SECRET]
        assert other_owner.ziti("init", *other_owner.reaching(network), *flags)["identity"] == "pipeline"


def test_totp_is_enrolled_and_then_asked_for(ziti, network, other_owner):
    with_password(ziti, "careful")
    other_owner.init(network, username="careful")
    agent = other_owner.agent()
    secret = enroll_mfa(other_owner, agent)
    with refused("needs a TOTP code"):
        agent.loginUpdb(network="default")
    with refused("rejected the TOTP code"):
        agent.completeLogin(code="000000")
    assert agent.completeLogin(code=totp(secret))["signedIn"]
    assert agent.getMfaRecoveryCodes(code=totp(secret))["recoveryCodes"] == WITHHELD
    agent.deleteMfa(code=totp(secret))


def test_a_wrong_password_and_a_missing_permission_are_told_apart(ziti, network, other_owner):
    with_password(ziti, "guest")
    with refused("rejected the username or password"):
        other_owner.init(network, username="guest", password="not-the-password")
    other_owner.init(network, username="guest")
    agent = other_owner.agent()
    with refused("lacks permission for listIdentities"):
        agent.listIdentities()
    with refused("lacks permission for createService"):
        agent.createService(name="mine")
    assert not agent.ziti_audit()["complete"]


def resources():
    """Kind, fields, a change, and what the resource then holds."""
    ca, roles = Cert("third party"), {"serviceRoles": "#a", "edgeRouterRoles": "#b", "identityRoles": "#c"}
    flags = {"isAuthEnabled": True, "isAutoCaEnrollmentEnabled": False, "isOttCaEnrollmentEnabled": True}
    signer = {"issuer": "https://sso.test", "audience": "a", "enabled": True, "certPem": ca.pem, "kid": "k2"}
    process = {"osType": "Linux", "path": "/usr/bin/a"}
    systems = [{"type": "Linux", "versions": [">=6.1.0"]}]
    yield (
        "identities",
        {"admin": True, "roleAttributes": "a,b"},
        {"admin": False, "roleAttributes": ""},
        {"isAdmin": False},
    )
    yield (
        "services",
        {"encryptionRequired": False, "roleAttributes": "a"},
        {"encryptionRequired": True},
        {"roleAttributes": ["a"], "encryptionRequired": True},
    )
    yield "services", {}, {"roleAttributes": ["x,y"]}, None
    yield "edge-routers", {"noTraversal": True, "cost": 5}, {"noTraversal": False, "cost": 0}, None
    for kind in ("routers", "transit-routers"):
        yield kind, {"cost": 5}, {"cost": 7}, None
    yield "fabric-routers", {"id": "chosen-id"}, {"cost": 7}, None
    yield "fabric-services", {}, {"terminatorStrategy": "random"}, None
    yield "config-types", {"schema": {"type": "object"}}, {"schema": {"type": "object", "required": ["a"]}}, None
    yield "configs", {"configTypeId": "intercept.v1", "data": intercept("a.test")}, {"data": intercept("b.test")}, None
    yield (
        "service-policies",
        {"type": "Dial", "identityRoles": "#c", **ANY},
        {"type": "Bind"},
        {"type": "Bind", "identityRoles": ["#c"]},
    )
    for kind, field in [("edge-router-policies", "identityRoles"), ("service-edge-router-policies", "serviceRoles")]:
        yield kind, {field: roles[field], "edgeRouterRoles": "#b", **ANY}, {field: ["#z"]}, None
    yield "cas", {"certPem": ca.pem, "identityRoles": "a", **flags}, {"isAuthEnabled": False}, None
    yield "external-jwt-signers", signer, {"enabled": False}, None
    for type_id, fields, change in [
        ("MFA", {"timeoutSeconds": 600}, {"timeoutSeconds": 900}),
        ("DOMAIN", {"domains": "a"}, {"domains": ["b"]}),
        ("MAC", {"macAddresses": "001122334455"}, {"macAddresses": ["001122334466"]}),
        ("OS", {"operatingSystems": [{"type": "Android", "versions": []}]}, {"operatingSystems": systems}),
        ("PROCESS", {"process": process}, {"roleAttributes": ["a"]}),
        ("PROCESS_MULTI", {"processes": [process]}, {"semantic": "AnyOf"}),
    ]:
        yield "posture-checks", {"typeId": type_id, **fields}, {"typeId": type_id, **change}, None


@pytest.mark.parametrize(("kind", "fields", "change", "held"), list(resources()), ids=[row[0] for row in resources()])
def test_create_read_update_delete_by_name(ziti, kind, fields, change, held):
    row_id = ziti.make(kind, name="the thing", **fields)
    assert ziti.ziti_get(kind=kind, id="the thing")["id"] == row_id
    assert ziti.ziti_list(kind=kind, filter='name="the thing"')["total"] == 1
    ziti.ziti_update(kind=kind, id="the thing", fields=change)
    row = ziti.ziti_get(kind=kind, id=row_id)
    assert row.items() >= (held or change).items()
    assert "_links" not in row and (
        "roleAttributes" not in change or row["roleAttributes"] == (change["roleAttributes"] or [])
    )
    ziti.ziti_delete(kind=kind, id="the thing")
    with refused("has the id or name"):
        ziti.ziti_get(kind=kind, id=row_id)


def test_an_auth_policy_takes_the_fields_that_a_patch_would_garble(ziti):
    ziti.make("auth-policies", name="strict", primaryUpdbAllowed=True, primaryCertAllowed=True)
    ziti.updateAuthPolicy(id="strict", primaryUpdbMinPasswordLength=20, primaryUpdbRequireNumberChar=True)
    ziti.updateAuthPolicy(id="strict", primaryCertAllowed=False)
    primary = ziti.listAuthPolicy(id="strict")["primary"]
    assert primary["updb"].items() >= {"minPasswordLength": 20, "requireNumberChar": True, "allowed": True}.items()
    assert not primary["cert"]["allowed"]
    ziti.deleteAuthPolicy(id="strict")
    assert "strict" not in names(ziti.listAuthPolicies())


def test_resources_without_names(ziti):
    ziti.make("identities", name="holder")
    ziti.make("services", name="target")
    ziti.make("edge-routers", name="carrier")
    terminator = {"service": "target", "router": "carrier", "binding": "transport", "address": "tcp:127.0.0.1:9"}
    login = {"method": "updb", "identityId": "holder", "username": "one1", "password": PASSWORD}
    for kind, fields, change in [
        ("terminators", terminator, {"cost": 9}),
        ("fabric-terminators", terminator, {"cost": 9}),
        ("authenticators", login, {"username": "two2"}),
        ("enrollments", {"identityId": "holder", "method": "ott", "expiresAt": in_hours(1)}, None),
    ]:
        row_id = ziti.make(kind, **fields)
        if change:
            ziti.ziti_update(kind=kind, id=row_id, fields=change)
        else:
            ziti.refreshEnrollment(id=row_id, expiresAt="2099-01-01T00:00:00Z")
        row = ziti.ziti_get(kind=kind, id=row_id)
        assert row.items() >= change.items() if change else row["expiresAt"].startswith("2099")
        ziti.ziti_delete(kind=kind, id=row_id)
        with refused("found nothing"):
            ziti.ziti_get(kind=kind, id=row_id)


def test_config_overrides_take_names(ziti):
    ziti.make("configs", name="special", configTypeId="intercept.v1", data=intercept("special.test"))
    ziti.make("services", name="target")
    ziti.make("identities", name="holder")
    pairs = '[{"serviceId": "target", "configId": "special"}]'
    ziti.associateIdentityServiceConfigs(id="holder", serviceConfigs=pairs)
    assert [row["config"]["name"] for row in ziti.listIdentityServiceConfigs(id="holder")["items"]] == ["special"]
    ziti.disassociateIdentityServiceConfigs(id="holder", serviceConfigs=pairs)
    assert ziti.listIdentityServiceConfigs(id="holder")["total"] == 0


def test_a_ca_is_verified_with_the_token_that_the_model_is_shown(ziti, network):
    ca, flags = Cert("partner"), ("isAuthEnabled", "isAutoCaEnrollmentEnabled", "isOttCaEnrollmentEnabled")
    row_id = ziti.make("cas", name="partner", certPem=ca.pem, identityRoles="", **dict.fromkeys(flags, True))
    ziti.verifyCa(id="partner", certificate=Cert(ziti.listCa(id="partner")["verificationToken"], ca).pem)
    assert ziti.listCa(id="partner")["isVerified"] and ziti.getCaJwt(id="partner")["jwt"] == WITHHELD
    assert claims_of(network.owner.ziti("reveal", "getCaJwt", '{"id": "partner"}')["jwt"])["sub"] == row_id


def test_a_revocation_takes_an_identitys_name(ziti):
    if is_1x(ziti):
        pytest.skip("controllers before 2.0 have no revocations")
    row_id = ziti.make("identities", name="leaver")
    ziti.createRevocation(id="leaver", type="IDENTITY")
    assert ziti.listRevocation(id=row_id)["type"] == "IDENTITY"
    assert row_id in names(ziti.listRevocations(), "id")


@pytest.mark.parametrize("name", ['a" or name!="', "CORP\\tom", "../services", "..", "50% ü?#&x=1", "a,b", " limit 1"])
def test_a_name_stays_text(ziti, name):
    ziti.make("identities", name="bystander")
    row_id = ziti.make("identities", name=name)
    assert ziti.listIdentity(id=name)["id"] == row_id
    before = ziti.listIdentities()["total"]
    assert ziti.deleteIdentity(id=name)["id"] == row_id
    with refused("no identity has"):
        ziti.deleteIdentity(id=name)
    assert ziti.listIdentities()["total"] == before - 1


def test_an_ambiguous_name_changes_nothing(ziti):
    first = ziti.make("identities", name="Twin")
    with refused('Did you mean "Twin"'):
        ziti.deleteIdentity(id="twin")
    ziti.make("identities", name="TWIN")
    ziti.make("identities", name=first)
    for typed in ("twin", first):
        with refused("is ambiguous"):
            ziti.deleteIdentity(id=typed)
    for name in ("Twin", "TWIN", first):
        ziti.deleteIdentity(id=name)


def test_lists_page_filter_and_count(ziti):
    for number in range(12):
        ziti.make("identities", name=f"paged-{number:02}", roleAttributes="paged")
    ziti.make("edge-router-policies", name="paging", identityRoles="#paged", **ANY)
    whole = ziti.listEdgeRouterPolicyIdentities(id="paging")
    assert (whole["total"], whole["count"], "nextOffset" in whole) == (12, 12, False)
    page = ziti.listIdentities(filter='anyOf(roleAttributes)="paged"', limit=5, offset=5, columns="name")
    assert (page["total"], page["nextOffset"], sorted(page["items"][0])) == (12, 10, ["id", "name"])
    assert ziti.listIdentityRoleAttributes()["items"] == ["paged"]
    with refused("INVALID_FILTER"):
        ziti.listIdentities(filter="name ~ 3")


def test_every_read_tool_answers(ziti, network):
    router = working_service(ziti, network)
    ziti.make("posture-checks", name="check", typeId="MFA")
    ziti.make("transit-routers", name="transit")
    ziti.make("cas", **{"name": "ca", **next(fields for kind, fields, *_ in resources() if kind == "cas")})
    signer = next(fields for kind, fields, *_ in resources() if kind == "external-jwt-signers")
    ziti.make("external-jwt-signers", name="signer", **signer)
    arguments = {"serviceId": "Demo1", "appRegex": ".*", "requestedValues": "links"}
    tools, kinds = ziti.tools(), ziti.ziti_describe()["kinds"]
    operations = [(kind, row["operation"]) for kind in kinds for row in ziti.ziti_describe(kind=kind)["operations"]]
    reads = [(kind, name) for kind, name in operations if tools[name]["annotations"]["readOnlyHint"]]
    answered, empty = [], []
    for kind, name in reads:
        needed = tools[name]["inputSchema"].get("required", [])
        # The MFA and revocation tests cover these.
        if "Mfa" in name or kind == "revocations":
            continue
        if kind == "controller-settings":
            with refused("No controller up to 2.0.3"):
                ziti.call(name, **dict.fromkeys(needed, "global"))
            continue
        given = {key: arguments[key] for key in needed if key != "id"}
        if "id" in needed:
            part = {"part": "authenticators"} if kind == "current-identity" else {}
            rows = ziti.ziti_list(kind=kind, **part)["items"]
            if not rows:
                empty.append(kind)
                if name == "getSessionRoutePath":
                    assert ziti.call(name, id="absent") == {"routePath": []}
                    continue
                with refused("found nothing"):
                    ziti.call(name, id="absent")
                continue
            given["id"] = rows[0]["id"]
        try:
            assert isinstance(ziti.call(name, **given), dict)
        except Refused as refusal:
            # A 1.x quickstart is no cluster, and its fabric API opens its database to no session.
            assert is_1x(ziti) and name in ("listClusterMembers", "getDataIntegrityResults"), refusal
        answered.append(name)
    assert set(empty) <= {"api-sessions", "sessions", "circuits", "links"}
    assert len(answered) >= 85 and router in names(ziti.listServiceEdgeRouters(id="Demo1"))
