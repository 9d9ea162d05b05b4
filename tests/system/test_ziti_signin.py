"""The four ways to sign in, sessions, the CA, and the owner's commands, against the fakes."""

import ctypes
import json
import shlex
import stat
import time
from contextlib import closing

import pexpect
import pytest
from fake_ziti import PASSWORD, Controller
from fake_ziti_fixtures import *
from fake_ziti_fixtures import refused
from fake_ziti_idp import CLIENT_ID, CLIENT_SECRET, Provider
from fake_ziti_owner import ALLOW_ALL, eventually
from fake_ziti_tls import Cert, Reply, totp

SECRET = "JBSWY3DPEHPK3PXP"


def through(owner, controller, provider, mode):
    flags = ["--auth-mode", mode, *owner.reaching(controller), "--idp-domain", provider.issuer]
    return [*flags, "--idp-client-id", CLIENT_ID, "--idp-ca", owner.write("idp.pem", provider.root.pem)]


def identity_of_robot(controller):
    robot = controller.store.create("identities", {"name": "robot", "isAdmin": True, "enrollment": {"ott": True}})
    return controller.enrolled_identity(robot["enrollment"]["ott"]["jwt"])


def require_totp(controller):
    admin = next(iter(controller.store.rows["identities"].values()))
    admin["isMfaEnabled"], controller.mfa[admin["id"]] = True, SECRET


@pytest.mark.parametrize("mode", ["updb", "identity", "client-credentials", "device-auth"])
def test_each_mode_signs_in_and_again_once_when_the_session_dies(owner, either, provider, mode):
    if mode == "updb":
        owner.init(either)
    elif mode == "identity":
        owner.ziti("init", "--auth-mode", mode, "--identity-file", owner.write("robot.json", identity_of_robot(either)))
        (owner.folder / "robot.json").unlink()
    else:
        owner.ziti("init", *through(owner, either, provider, mode), stdin=CLIENT_SECRET)
    assert owner.ziti("session").items() >= {"mode": mode, "session": "oidc" if either.oidc else "legacy"}.items()
    agent = owner.agent()
    assert agent.listIdentities()["total"] and either.logins == 1
    either.expire_sessions()
    assert agent.listIdentities()["total"] and either.logins == 2
    assert stat.S_IMODE((owner.state / "ziti/default/secrets.json").stat().st_mode) == 0o600


def test_instances_share_a_rotating_refresh_token(owner, controller):
    owner.init(controller)
    agents = [owner.agent(), owner.agent()]
    for _ in range(3):
        controller.expire_sessions(refresh_too=False)
        calls = [(agent.client, agent.client.start("ziti_audit")) for agent in agents]
        assert all(client.reply(call)["result"]["structuredContent"]["complete"] for client, call in calls)
    assert controller.logins == 1


def test_a_token_is_refreshed_before_it_ends(owner, controller):
    controller.lifetime = 2
    owner.init(controller)
    agent = owner.agent()
    time.sleep(1.1)
    agent.listServices()
    assert controller.seen("POST", "/oauth/token")[-1].form["grant_type"] == "refresh_token"
    assert controller.logins == 1


def test_a_port_without_oidc_falls_back_to_a_legacy_session(owner, controller):
    controller.fail("GET", "/oidc/authorize", Reply(404))
    owner.init(controller)
    assert owner.ziti("session")["session"] == "legacy"


def test_totp_is_asked_for_and_a_partial_login_is_no_login(owner, either):
    require_totp(either)
    with refused("give --totp-code"):
        owner.init(either)
    with refused("rejected the TOTP code"):
        owner.init(either, "--totp-code", "000000")
    assert not (owner.state / "ziti/default.json").exists() and not either.store.rows["api-sessions"]
    owner.init(either, password=f"{PASSWORD}\n{totp(SECRET)}")
    agent = owner.agent()
    assert agent.listServices()["total"] == 0
    either.expire_sessions()
    with refused("has expired, and the sign-in needs a TOTP code. Call completeLogin"):
        agent.listServices()
    agent.completeLogin(code=totp(SECRET))
    assert agent.listServices()["total"] == 0


@pytest.mark.parametrize("version", ["v1.7.2", "v2.0.3"])
def test_a_password_that_stopped_working_is_tried_once(owner, controller, agent, version):
    controller.version = version
    saved = controller.store.passwords.pop("admin")
    controller.expire_sessions()
    for _ in range(3):
        with refused("has expired, and the controller rejected the username or password"):
            agent.listServices()
    assert controller.logins == 2
    controller.store.passwords["admin"] = saved
    owner.init(controller)
    assert agent.listServices()["total"] == 0


def test_a_device_sign_in_is_refreshed_and_then_renewed_through_the_tools(owner, controller, provider):
    provider.lifetime, provider.device_answers = 1, ["authorization_pending"]
    assert "ABCD-EFGH" in owner.run("ziti", "init", *through(owner, controller, provider, "device-auth")).stderr
    agent = owner.agent()
    time.sleep(1)
    controller.expire_sessions()
    agent.listServices()
    assert provider.seen("POST", "/token")[-1].form["grant_type"] == "refresh_token"
    time.sleep(1)
    controller.expire_sessions()
    provider.refresh_tokens.clear()
    with refused("has expired.*loginDeviceAuth"):
        agent.listServices()
    for answer, words in [("access_denied", "was denied"), ("expired_token", "expired")]:
        provider.device_answers = [answer]
        agent.loginDeviceAuth(network="default")
        with refused(words):
            agent.completeLogin()
    assert agent.loginDeviceAuth(network="default")["userCode"] == "ABCD-EFGH"
    assert agent.completeLogin()["signedIn"]
    assert "device-code" not in str(agent.transcript)


def test_a_client_secret_goes_only_to_the_endpoints_known_at_init(owner, controller, provider):
    flags = through(owner, controller, provider, "client-credentials")
    with refused(r"rejected the client id, secret or audience \(invalid_grant\); nothing was saved"):
        owner.ziti("init", *flags, "--idp-client-secret", "wrong")
    owner.ziti("init", *flags, "--idp-client-secret", CLIENT_SECRET)
    assert provider.seen("POST", "/token")[-1].form["audience"] == f"{provider.issuer}/api/v2/"
    with closing(Provider()) as elsewhere:
        provider.token_endpoint = elsewhere.token_endpoint
        controller.expire_sessions()
        with refused("may not contact"):
            owner.agent().listServices()
        assert not elsewhere.requests


def test_no_password_is_sent_before_the_ca_is_confirmed(owner, controller):
    flags = ["--ziti-controller-host", controller.address, "--username", "admin", "--password", PASSWORD]
    with refused("give --fingerprint"):
        owner.ziti("init", *flags)
    with refused("offers no CA with the fingerprint"):
        owner.ziti("init", *flags, "--fingerprint", "ab" * 32)
    with refused("not signed by the trusted CA"):
        owner.ziti("init", *flags, "--ca", owner.write("other.pem", Cert("other").pem))
    # An interceptor can offer the true CA beside its own.
    interceptor = Cert("interceptor")
    controller.bundle.append(interceptor)
    controller.present(Cert("server", interceptor))
    with refused("not signed by the trusted CA"):
        owner.ziti("init", *flags, "--fingerprint", controller.root.fingerprint)
    assert all(sent.path.endswith("/cacerts") for sent in controller.requests)


def test_the_ca_stays_pinned(owner, controller):
    owner.init(controller)
    controller.bundle = [Cert("new root")]
    controller.present(Cert("server", controller.bundle[0]))
    with refused("not signed by the trusted CA"):
        owner.agent().listServices()
    with refused("not signed by the trusted CA"):
        owner.ziti("init", "--username", "admin", "--password", PASSWORD)
    controller.present(Cert("server", controller.root, host="127.0.0.2"))
    with refused("not valid for name"):
        owner.agent().listServices()


def test_init_with_no_flags_asks_and_does_not_echo_the_password(owner, controller):
    terminal = pexpect.spawn(shlex.join(owner.command("ziti", "init")), env=owner.env, encoding="utf-8", timeout=20)
    shown = ""
    for question, answer in [
        ("Controller", controller.address),
        ("same", "y"),
        ("Username", "admin"),
        ("Password: ", PASSWORD),
    ]:
        terminal.expect_exact(question)
        shown += terminal.before
        terminal.sendline(answer)
    shown += terminal.read()
    assert terminal.wait() == 0
    assert controller.root.fingerprint in shown.replace(":", "").lower()
    assert "Default Admin" in shown and PASSWORD not in shown


def test_init_installs_into_a_client_only_when_asked(owner, controller):
    config = owner.folder / ".cursor/mcp.json"
    with refused("cursor"):
        owner.init(controller, "--client", "cursr")
    assert not controller.requests
    owner.init(controller)
    assert not config.exists()
    owner.output("ziti", "init", "--username", "admin", "--client", "cursor", "--read-only", stdin=PASSWORD)
    assert "--read-only" in json.loads(config.read_text())["mcpServers"]["hearthgate"]["args"]


def test_the_logout_tool_ends_the_session_and_keeps_the_profile(owner, either):
    owner.init(either)
    agent = owner.agent()
    agent.logout()
    assert not either.sessions and not either.refresh_tokens
    assert agent.listNetworks()["networks"][0]["state"] == "signed out"
    with refused("is signed out; sign in with loginUpdb"):
        agent.listServices()
    with refused("signs in with loginUpdb"):
        agent.loginIdentity(network="default")
    with refused("saved with other details"):
        agent.loginUpdb(network="default", username="somebody")
    agent.loginUpdb(network="default")
    assert agent.listServices()["total"] == 0


def test_the_logout_command_takes_the_credential_from_a_running_instance(owner, controller, agent):
    agent.listServices()
    owner.ziti("logout")
    with refused("has no saved credential"):
        agent.listServices()
    assert not any(PASSWORD.encode() in file.read_bytes() for file in owner.state.rglob("*") if file.is_file())


def test_running_instances_follow_init_but_an_agent_keeps_its_network(owner, controller, agent):
    assert agent.getVersion()["version"] == "v2.0.3"
    with closing(Controller()) as other:
        other.version = "v2.0.9"
        owner.init(other, "--profile", "new")
        assert eventually(lambda: agent.getVersion(network="new"))["version"] == "v2.0.9"
        assert agent.getVersion()["version"] == "v2.0.3"
        owner.init(other)
        assert eventually(lambda: agent.getVersion()["version"] == "v2.0.9")


def test_a_credential_goes_only_to_the_controller_that_it_was_saved_for(owner, controller):
    owner.init(controller)
    with closing(Controller()) as other:
        profile = owner.state / "ziti/default.json"
        profile.write_text(
            json.dumps(json.loads(profile.read_text()) | {"controller": other.address, "ca": other.ca_pem})
        )
        with refused("set up for another controller"):
            owner.agent().listServices()
        assert not other.requests


def test_an_egress_cannot_read_another_profiles_secrets(owner, controller):
    # landlock_create_ruleset, asked for its version.
    if ctypes.CDLL(None).syscall(444, None, 0, 1) < 1:
        pytest.skip("needs Landlock")
    owner.init(controller, "--profile", "theirs")
    owner.init(controller, "--profile", "mine")
    mine = owner.state / "ziti/mine/secrets.json"
    mine.unlink()
    mine.symlink_to("../theirs/secrets.json")
    assert owner.ziti("session")["signedIn"]
    with refused("Permission denied"):
        owner.agent().listServices()


def test_an_identity_provider_is_trusted_by_the_systems_roots(owner, controller, provider):
    flags = [*through(owner, controller, provider, "client-credentials")[:-2], "--idp-client-secret", CLIENT_SECRET]
    with refused("certificate of the identity provider"):
        owner.ziti("init", *flags)
    owner.env["SSL_CERT_FILE"] = str(owner.folder / "idp.pem")
    owner.ziti("init", *flags)
    controller.expire_sessions()
    assert owner.agent().listServices()["total"] == 0


def test_the_egress_looks_a_host_name_up(owner, controller):
    controller.present(Cert("server", controller.root, host="localhost"))
    controller.address = controller.address.replace("127.0.0.1", "localhost")
    owner.init(controller)
    assert owner.agent().listServices()["total"] == 0


def test_networks_are_selected_named_or_given_by_flag(owner, controller):
    with closing(Controller()) as staging:
        staging.version = "v2.0.9"
        owner.init(staging, "--profile", "staging")
        owner.init(controller, "--profile", "prod")
        agent = owner.agent()
        assert [agent.getVersion()["version"], agent.getVersion(network="staging")["version"]] == ["v2.0.3", "v2.0.9"]
        agent.ziti_network(operation="selectNetwork", network="staging")
        assert agent.getVersion()["version"] == owner.agent("--profile", "staging").getVersion()["version"] == "v2.0.9"
        with refused("known: prod, staging"):
            agent.selectNetwork(network="prd")


def test_secrets_pass_through_the_model_only_to_a_listed_controller_and_are_stored_nowhere(owner, controller):
    owner.config.write_text("[ziti]\n")
    login = {"network": "lab", "controller": controller.address, "username": "admin", "password": PASSWORD}
    with refused("model_logins"):
        owner.agent().loginUpdb(**login)
    assert not controller.requests
    listed = f'controller = "{controller.address}"\nfingerprint = "{controller.root.fingerprint}"\n'
    owner.config.write_text(f"[[ziti.model_logins]]\n{listed}{ALLOW_ALL}")
    owner.env["OPENZITI_MCP_DEBUG"] = "true"
    agent, identity = owner.agent(), identity_of_robot(controller)
    with refused("rejected the username or password"):
        agent.loginUpdb(**login | {"password": f"{PASSWORD}-not"})
    with refused("no argument"):
        agent.loginUpdb(network="lab", pasword=PASSWORD)
    agent.loginUpdb(**login)
    assert agent.getCurrentIdentity()["name"] == "Default Admin"
    agent.ziti_network(operation="loginIdentity", network="robot", fields={"identityJson": json.dumps(identity)})
    assert agent.getCurrentIdentity()["name"] == "robot"
    with refused("not the `idp`"):
        agent.loginClientCredentials(
            network="sso",
            controller=controller.address,
            idpDomain=controller.address,
            idpClientId="c",
            idpClientSecret=PASSWORD,
        )
    agent.logout(network="lab")
    with refused("no OpenZiti network is called"):
        agent.getVersion(network="lab")
    owner.close()
    stored = b"".join(file.read_bytes() for file in owner.folder.rglob("*") if file.is_file())
    assert PASSWORD.encode() not in stored and identity["id"]["key"].splitlines()[1].encode() not in stored


def test_the_predecessors_profiles_are_imported_and_work(owner, controller):
    parts = {f"identity_{name}": pem.removeprefix("pem:") for name, pem in identity_of_robot(controller)["id"].items()}
    where = {"ziti_controller_host": controller.address, "controller_ca": controller.ca_pem}
    profiles = {"prod": {**where, "updb_username": "admin", "updb_password": PASSWORD}, "robot": where | parts}
    file = owner.write("config.json", {"version": 2, "active_profile": "robot", "profiles": profiles})
    assert [row["mode"] for row in owner.ziti("import", file)["profiles"]] == ["updb", "identity"]
    agent = owner.agent()
    assert [agent.getCurrentIdentity(**which)["name"] for which in ({}, {"network": "prod"})] == [
        "robot",
        "Default Admin",
    ]
