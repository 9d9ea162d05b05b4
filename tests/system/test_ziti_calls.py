"""The way of a call: the gateway's checks, the request on the wire, failures, and what the model is shown."""

import csv
import json
import os
import re
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest
import yaml
from fake_ziti import MANAGEMENT, PASSWORD, Controller
from fake_ziti_fixtures import *
from fake_ziti_fixtures import refused
from fake_ziti_owner import ALLOW_ALL, Refused
from fake_ziti_store import data, error, page
from fake_ziti_tls import Reply
from harness import text

FULL = '[ziti]\ntoolset = "full"\n'


def test_lists_page_past_500_rows(controller, agent):
    for number in range(1234):
        controller.store.add("identities", name=f"n{number}", roleAttributes=["many"])
    controller.store.add("service-policies", name="wide", semantic="AnyOf", identityRoles=["#many"])
    first = agent.listIdentities()
    assert (first["total"], first["count"], first["nextOffset"]) == (1235, 100, 100)
    rest = agent.listServicePolicyIdentities(id="wide", offset=7, limit=5000)
    assert [row["name"] for row in rest["items"]] == [f"n{number}" for number in range(7, 1234)]
    assert agent.listIdentities(limit=0) == {"total": 1235, "count": 0, "nextOffset": 0, "items": []}
    assert agent.listIdentities(offset=9999)["items"] == []


def test_the_audit_reads_pages_and_not_pairs(controller, agent):
    for number in range(1200):
        controller.store.add("identities", name=f"i{number}")
        controller.store.add("services", name=f"s{number}")
    controller.requests.clear()
    audit = agent.ziti_audit()
    assert audit["read"] == {"identities": 1201, "services": 1200, "edgeRouters": 0}
    assert audit["notShown"]["no-terminator"] == 1180 and len(controller.requests) <= 20


def test_one_check_shows_5000_findings_and_counts_the_rest(controller, agent):
    for services, hidden in [(range(5000), None), ([5000], {"no-terminator": 1})]:
        for number in services:
            controller.store.add("services", name=f"s{number}")
        audit = agent.ziti_audit(check="no-terminator")
        assert (len(audit["findings"]), audit.get("notShown")) == (5000, hidden)


def test_a_change_that_gets_no_answer_ends_in_an_error_that_says_so(controller, agent):
    agent.listServices()
    # The controller takes this lock to answer.
    with controller.lock:
        request = agent.client.start("createServiceEdgeRouterPolicy", name="late", semantic="AnyOf")
        reply = agent.client.reply(request, 90)
    assert "no answer in time" in text(reply) and reply["result"]["isError"]


def test_a_read_backs_off_on_429_and_survives_a_dropped_connection(controller, agent):
    controller.fail("GET", "/services", error(429, "SERVER_TOO_MANY_REQUESTS"), times=2)
    controller.fail("GET", "/services", Reply(0))
    assert agent.listServices()["total"] == 0
    controller.fail("GET", "/services", Reply(429, headers={"retry-after": 0}), times=6)
    with refused("too busy"):
        agent.listServices()


def test_a_login_backs_off_on_429(owner, controller):
    controller.fail("POST", "/login/password", error(429, "SERVER_TOO_MANY_REQUESTS"), times=2)
    assert owner.init(controller)["signedIn"]


def test_a_change_is_never_sent_twice(controller, agent):
    for fault, words in [
        (Reply(0), "may or may not have been made"),
        (error(503, "TIMEOUT"), "may or may not have been made"),
        (error(503, "CLUSTER_NO_LEADER"), "has no leader"),
        (error(429, "SERVER_TOO_MANY_REQUESTS"), "busy and changed nothing"),
        (error(401, "UNAUTHORIZED"), "lacks permission for createService"),
        (Reply(307, headers={"location": f"{MANAGEMENT}/services"}), "never followed"),
    ]:
        controller.requests.clear()
        controller.fail("POST", "/services", fault)
        with refused(words):
            agent.createService(name="once")
        assert len(controller.seen("POST", "/services")) == 1
    assert controller.logins == 1
    controller.requests.clear()
    controller.expire_sessions()
    assert agent.createService(name="once")["name"] == "once"
    assert len(controller.seen("POST", "/services")) == 1


def test_a_redirect_is_not_followed(controller, agent):
    with closing(Controller()) as elsewhere:
        controller.fail("GET", "/services", Reply(302, headers={"location": f"https://{elsewhere.address}/"}))
        with refused("never followed"):
            agent.listServices()
        assert not elsewhere.requests


def test_an_unreachable_controller_and_a_garbled_answer_are_named(owner, controller, agent):
    controller.fail("GET", "/services", Reply(200, b"<html>a proxy's page</html>"))
    with refused("not the JSON expected"):
        agent.listServices()
    controller.close()
    with refused(f"controller at {controller.address} is unreachable: Connection refused"):
        owner.agent().listServices()


def test_an_audit_says_what_it_could_not_read(controller, agent):
    for total, is_read in [(100_000, True), (100_001, False)]:
        rows = {"data": [], "meta": {"pagination": {"offset": 0, "totalCount": total}}}
        controller.fail("GET", "/configs", Reply(200, rows))
        assert ("the limit is 100000" not in str(agent.ziti_audit())) == is_read
    controller.fail("GET", "/version", Reply(200, b"<html>a proxy's page</html>"))
    assert agent.ziti_audit()["couldNotCheck"]["checks"] == ["outdated-controller"]


def test_an_answer_has_a_limit(controller, agent):
    answer = b'{"data": {"version": "v1"}}'
    controller.fail("GET", "/version", Reply(200, answer.ljust(32 << 20)))
    assert agent.getVersion()["version"] == "v1"
    controller.fail("GET", "/version", Reply(200, answer.ljust((32 << 20) + 1)))
    with refused("limit of 32 MiB"):
        agent.getVersion()


def test_a_reply_has_a_limit(controller, agent):
    for number in range(7):
        controller.store.add("configs", name=f"c{number}", data={"text": "a b " * (1 << 18)})
    with refused("limit of 7 MiB; ask for less"):
        agent.listConfigs()
    controller.store.rows["configs"][agent.listConfig(id="c0")["id"]]["data"]["text"] = "a b " * ((1 << 18) - 500)
    assert agent.listConfigs()["count"] == 7


def test_an_id_stays_one_step_of_the_path(controller, agent):
    controller.requests.clear()
    for row_id in ("..", "../identities/x", "a?b#c", "%2e%2e"):
        with refused("nothing"):
            agent.deleteTerminator(id=row_id)
    sent = [sent.path.removeprefix(MANAGEMENT) for sent in controller.requests if sent.method == "DELETE"]
    assert sent == ["/terminators/a%3Fb%23c", "/terminators/%252e%252e"]


def test_free_form_data_is_kept_as_it_is_but_for_its_secrets(controller, agent):
    kept = {"_links": 1, "empty": {}, "none": None, "text": "", "big": 2**70, "type": "x"}
    controller.store.add("configs", name="c", data={**kept, "login": {"password": "hunter2"}})
    shown = agent.listConfig(id="c")["data"]
    assert shown == {**kept, "login": {"password": "[withheld]"}}
    with refused("would overwrite the secret"):
        agent.updateConfig(id="c", data=shown)


def test_no_secret_reaches_the_model_the_ledger_or_the_debug_log(owner, either):
    owner.env["OPENZITI_MCP_DEBUG"] = "true"
    owner.init(either)
    agent = owner.agent()
    agent.createIdentity(name="new", enrollment="ott")
    agent.createEdgeRouter(name="edge")
    agent.createAuthenticator(method="updb", identityId="new", username="new", password=PASSWORD)
    either.fail(
        "POST", "/authenticators", error(400, "COULD_NOT_VALIDATE", reason=f"{PASSWORD} is weak", value=PASSWORD)
    )
    with refused("is weak"):
        agent.createAuthenticator(method="updb", identityId="new", username="new", password=PASSWORD)
    either.expire_sessions()
    for tool in [
        "listApiSessions",
        "getCurrentApiSession",
        "listEnrollments",
        "listIdentities",
        "listEdgeRouters",
        "ziti_audit",
    ]:
        agent.call(tool)
    owner.close()
    ledger, log = owner.output("ledger", "export", "--format", "jsonl"), owner.log.read_text()
    assert "createAuthenticator" in ledger and f"GET https://{either.address}{MANAGEMENT}/enrollments" in log
    enrollments = [row[key] for row in either.store.rows["enrollments"].values() for key in ("jwt", "token")]
    seen = ledger + log + str(agent.transcript)
    assert [secret for secret in [PASSWORD, *either.issued, *enrollments] if secret in seen] == []


def test_the_default_list_is_small_and_needs_a_profile(owner, controller):
    assert "ziti_list" not in owner.agent().tools()
    owner.init(controller)
    tools = owner.agent().tools()
    assert "ziti_list" in tools and len(tools) < 40 and len(json.dumps(tools, separators=(",", ":"))) < 40_000


def test_a_change_is_held_until_a_rule_allows_it_whichever_tool_carries_it(owner, controller):
    owner.config.write_text('[[rules]]\ntool = "createService"\nverdict = "allow"\n')
    owner.init(controller)
    for tool, arguments, verdict in [
        ("ziti_create", {"kind": "services", "fields": {"name": "a"}}, "allow"),
        ("ziti_create", {"kind": "identities", "fields": {"name": "a"}}, "ask"),
        ("deleteService", {"id": "a"}, "ask"),
        ("ziti_list", {"kind": "services"}, "allow"),
        ("selectNetwork", {"network": "default"}, "allow"),
    ]:
        checked = owner.run("check", "--json", "--tool", tool, "--args", json.dumps(arguments))
        assert json.loads(checked.stdout)["verdict"] == verdict
    created = owner.output("call", "--json", "ziti_create", '{"kind":"services","fields":{"name":"a"}}')
    assert json.loads(created)["id"] in controller.store.rows["services"]
    record = json.loads(owner.output("ledger", "export", "--format", "jsonl").splitlines()[-1])
    assert (record["tool"], record["args"]["name"], record["args"]["network"]) == ("createService", "a", "default")


def test_a_rule_on_an_operation_binds_both_toolsets(owner, controller):
    rule = '[[rules]]\nid = "no-admins"\ntool = "createIdentity"\nwhen = { admin = true }\nverdict = "block"\n'
    owner.config.write_text(ALLOW_ALL + rule)
    owner.init(controller)
    agent = owner.agent()
    with refused("no-admins"):
        agent.createIdentity(name="a", admin=True)
    with refused("no-admins"):
        agent.ziti_create(kind="Identity", fields='{"name": "a", "admin": "TRUE"}')
    agent.ziti_create(kind="identities", fields={"name": "a"})
    assert len(controller.seen("POST", "/identities")) == 1


@pytest.mark.parametrize("toolset", ["compact", "full"])
def test_read_only_beats_tools_and_the_meta_tools_pass_both(owner, controller, toolset):
    owner.config.write_text(f'[ziti]\ntoolset = "{toolset}"\n{ALLOW_ALL}')
    owner.init(controller)
    agent = owner.agent("--tools", "*Identit*", "--read-only")
    listed = set(agent.tools())
    if toolset == "compact":
        assert listed == {"ziti_list", "ziti_get", "ziti_network", "ziti_describe"}
    else:
        assert {"listIdentities", "loginUpdb", "logout"} <= listed and not {"createIdentity", "listServices"} & listed
    assert agent.ziti_list(kind="identities")["total"] and agent.loginUpdb(network="default")["signedIn"]
    controller.requests.clear()
    for tool, arguments in [
        ("ziti_list", {"kind": "services"}),
        ("listServices", {}),
        ("ziti_create", {"kind": "identities", "fields": {"name": "a"}}),
        ("createIdentity", {"name": "a"}),
    ]:
        with pytest.raises(Refused):
            agent.call(tool, **arguments)
    assert not controller.requests


def test_an_agents_allow_list_binds_even_the_meta_tools(owner, controller):
    owner.config.write_text('[agents.laptop]\ntools = ["listServices"]\n')
    owner.init(controller)
    agent = owner.agent("--agent", "laptop")
    assert set(agent.tools()) == {"ziti_list"} and agent.ziti_list(kind="services")["total"] == 0
    for tool, arguments in [("logout", {}), ("ziti_network", {"operation": "logout"}), ("ziti_list", {"kind": "cas"})]:
        with pytest.raises(Refused):
            agent.call(tool, **arguments)
    assert agent.listServices()["total"] == 0


class Yielding(Controller):
    """Takes any request, and has whatever a filter asks for."""

    def answer_in_session(self, request, steps, session):
        if wanted := re.match(r'id="(\w+)"', request.query.get("filter", "")):
            row = {
                "id": wanted[1],
                "name": "n",
                "encryptionRequired": True,
                "cost": 5,
                "noTraversal": True,
                "disabled": True,
            }
            return page([row | self.store.rows["auth-policies"]["default"] | {"id": wanted[1]}], {})
        return page([], request.query) if "limit" in request.query else data({})


def sample_arguments(name, schema):
    special = {
        "expiresAt": "2030-01-01T00:00:00Z",
        "serviceConfigs": '[{"serviceId": "x1", "configId": "x1"}]',
        "permissions": "service.read",
        "filter": 'name="n"',
        "operatingSystems": [{"type": "Linux", "versions": []}],
        "network": "default",
        **dict.fromkeys(("username", "password", "currentPassword"), "long-enough"),
    }
    if name.endswith("Policy"):
        special |= dict.fromkeys(("identityRoles", "serviceRoles", "edgeRouterRoles", "postureCheckRoles"), "#a,@x1")
    plain = {"boolean": True, "integer": 5, "object": {"k": {}}, "string": "x1", "array": []}
    every = {
        key: special.get(key, about.get("enum", [plain[about["type"]]])[0])
        for key, about in schema["properties"].items()
    }
    if name.endswith("PostureCheck") and "typeId" in every:
        every = {
            key: every[key]
            for key in every.keys() & {"id", "name", "typeId", "roleAttributes", "operatingSystems", "tags"}
        }
    every.pop("enrollmentCa", None)
    every.pop("enrollmentUsername", None)
    needed = {key: every[key] for key in schema.get("required", [])}
    return [every] if name.startswith("update") or name == "createPostureCheck" else [every, needed]


def known_fields(swagger, schema):
    while "$ref" in schema:
        schema = swagger["definitions"][schema["$ref"].split("/")[-1]]
    inherited = {key: value for part in schema.get("allOf", []) for key, value in known_fields(swagger, part).items()}
    return inherited | schema.get("properties", {})


def check_body(swagger, schema, body):
    """Swagger lets unknown fields through, and the controller would ignore them."""
    jsonschema.Draft4Validator({**schema, "definitions": swagger["definitions"]}).validate(body)
    if fields := known_fields(swagger, schema):
        for key, value in body.items():
            if value is not None:
                check_body(swagger, fields[key], value)


def check_request(swagger, path, sent):
    operation = swagger["paths"][path][sent.method.lower()]
    parameters = [
        swagger["parameters"][it["$ref"].split("/")[-1]] if "$ref" in it else it
        for it in operation.get("parameters", [])
    ]
    # Relationship lists page and filter too, though Swagger does not always say so.
    assert set(sent.query) <= {it["name"] for it in parameters if it["in"] == "query"} | {"limit", "offset", "filter"}
    assert all(it["name"] in sent.headers for it in parameters if it["in"] == "header")
    declared = next((it for it in parameters if it["in"] == "body"), None)
    if not sent.body:
        assert not (declared and declared.get("required"))
        return
    assert sent.headers["content-type"] in operation.get("consumes", ["application/json"])
    schema = declared["schema"]
    if path.startswith("/posture-checks"):
        schema = {"$ref": schema["$ref"].replace("postureCheck", "postureCheckOperatingSystem")}
    check_body(swagger, schema, sent.body.decode() if "consumes" in operation else sent.json)


def test_every_operation_has_the_predecessors_form_and_sends_what_swagger_describes(owner):
    folder = Path(os.environ.get("HEARTHGATE_SHARED", "/nonexistent")) / "ziti"
    if not folder.is_dir():
        pytest.skip("HEARTHGATE_SHARED does not hold the Swagger files")
    files = {"edge": "edge-management.yml", "fabric": "fabric.yml"}
    swaggers = {api: yaml.load((folder / name).read_text(), yaml.CSafeLoader) for api, name in files.items()}
    rows = list(csv.DictReader((folder / "tools.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) == 209
    owner.config.write_text(FULL + ALLOW_ALL)
    with closing(Yielding(oidc=False)) as controller:
        owner.init(controller)
        agent = owner.agent()
        tools = agent.tools()
        for row in rows:
            tool = tools[row["name"]]
            schema, hints = tool["inputSchema"], tool["annotations"]
            assert hints["readOnlyHint"] == (row["read_only"] == "true"), row
            assert hints["readOnlyHint"] or hints["destructiveHint"] == (row["destructive"] == "true"), row
            theirs = re.findall(r"(?:^|,)(\w+):(\w+)(\*?)", row["args"])
            assert all(
                schema["properties"][name]["type"] == kind.replace("number", "integer") for name, kind, _ in theirs
            ), row
            # The controller refuses a change of password without the present one.
            assert set(schema.get("required", [])) <= {name for name, _, star in theirs if star} | {
                "currentPassword"
            }, row
        for name, method, path in [
            ("listRevocations", "GET", ""),
            ("listRevocation", "GET", "/{id}"),
            ("createRevocation", "POST", ""),
        ]:
            rows.append({"name": name, "api": "edge", "http_method": method, "path": f"/revocations{path}"})
        for row in (row for row in rows if row["api"] != "meta"):
            swagger, name = swaggers[row["api"]], row["name"]
            for arguments in sample_arguments(name, tools[name]["inputSchema"]):
                agent.getVersion()
                controller.requests.clear()
                agent.call(name, **arguments)
                sent = controller.requests[-1]
                method = "PUT" if name == "updateAuthPolicy" else row["http_method"]
                assert (sent.method, sent.path) == (
                    method,
                    swagger["basePath"] + re.sub(r"{\w+}", "x1", row["path"]),
                ), name
                # Swagger lacks the one that no controller serves.
                if name != "requestExtendIdentityCertAuthenticators":
                    check_request(swagger, row["path"], sent)
        agent.updateAuthPolicy(id="x1", name="n", primaryCertAllowed=True, primaryUpdbMaxAttempts=3)
        check_request(swaggers["edge"], "/auth-policies/{id}", controller.seen("PATCH", "/auth-policies/x1")[0])
