"""A rule knows a resource by its id and by its name, whichever of the two a call gives."""

import pytest
from fake_ziti_fixtures import *
from fake_ziti_fixtures import refused
from fake_ziti_owner import ALLOW_ALL
from fake_ziti_store import error, page
from harness import text, until

SPELLINGS = ["w1", "wiki"]


@pytest.fixture
def under(owner, controller):
    """Gives an agent under these rules, on a network with the services wiki (w1) and scratch (s1)."""
    controller.store.add("services", id="w1", name="wiki")
    controller.store.add("services", id="s1", name="scratch")

    def agent(*rules):
        owner.configure(*rules)
        owner.init(controller)
        return owner.agent()

    return agent


def rule(verdict, condition, tool="deleteService"):
    return f'[[rules]]\nid = "{verdict}-it"\ntool = "{tool}"\nverdict = "{verdict}"\n{condition}\n'


@pytest.mark.parametrize("written", SPELLINGS)
@pytest.mark.parametrize("tool", ["deleteService", "listService"])
def test_a_block_holds_for_either_spelling(under, tool, written):
    agent = under(ALLOW_ALL, rule("block", f'when = {{ id = "{written}" }}', tool))
    for typed in SPELLINGS:
        with refused("block-it"):
            agent.call(tool, id=typed)
    assert agent.call(tool, id="scratch")["id"] == "s1"


@pytest.mark.parametrize(("written", "typed"), [("s1", "scratch"), ("scratch", "s1")])
@pytest.mark.parametrize("verdict", ["allow", "block"])
def test_an_exception_holds_for_either_spelling(under, controller, verdict, written, typed):
    only = f'{{ id = "{written}" }}'
    if verdict == "allow":
        agent = under(rule("allow", f"when = {only}"), '[[rules]]\ntool = "*"\ndefault = "block"\n')
    else:
        agent = under(ALLOW_ALL, rule("block", f"unless = {only}"))
    for other in SPELLINGS:
        with refused("Blocked"):
            agent.deleteService(id=other)
    agent.deleteService(id=typed)
    assert list(controller.store.rows["services"]) == ["w1"]


def test_roles_and_pairs_are_known_by_both_too(under, controller):
    controller.store.add("identities", id="a1", name="ann")
    controller.store.add("configs", id="c1", name="special")
    agent = under(
        ALLOW_ALL,
        rule("block", 'when = { serviceRoles = "@wiki", identityRoles = "@a1" }', "createServicePolicy"),
        '[[rules]]\ntool = "associate*"\nverdict = "block"\nwhen = { "serviceConfigs.serviceId" = "wiki" }\n',
    )
    policy = {"name": "p", "type": "Bind", "semantic": "AnyOf", "identityRoles": "@ann"}
    with refused("block-it"):
        agent.createServicePolicy(**policy, serviceRoles="#web,@w1")
    made = agent.createServicePolicy(**policy, serviceRoles="#web,@scratch")
    assert controller.store.rows["service-policies"][made["id"]]["serviceRoles"] == ["#web", "@s1"]
    with refused("Blocked"):
        agent.associateIdentityServiceConfigs(id="ann", serviceConfigs='[{"serviceId": "w1", "configId": "c1"}]')


def test_what_cannot_be_looked_up_is_not_changed(under, controller):
    agent = under(ALLOW_ALL, rule("block", 'when = { id = "wiki" }'))
    controller.fail("GET", "/services", error(401, "UNAUTHORIZED"))
    with refused("call.unresolved.*lacks permission"):
        agent.deleteService(id="w1")
    with refused('Did you mean "scratch"'):
        agent.deleteService(id="Scratch")
    assert len(controller.store.rows["services"]) == 2


def test_the_id_that_was_judged_is_never_taken_for_a_name(under, controller):
    agent = under(ALLOW_ALL, rule("block", 'when = { id = "w1" }'))
    # Between the verdict and the change, scratch goes and wiki takes its id as a name.
    services = controller.store.rows["services"]
    controller.fail("GET", "/services", page([services.pop("s1")], {}))
    services["w1"]["name"] = "s1"
    with refused("no service has"):
        agent.deleteService(id="scratch")
    assert "w1" in services


def test_a_held_call_is_looked_up_again_once_it_is_approved(under, owner, controller):
    agent = under(rule("block", 'when = { id = "w1" }'))
    request = agent.client.start("deleteService", id="scratch")
    held = until(lambda: owner.json("approvals"))[0]
    services = controller.store.rows["services"]
    services["s1"]["name"], services["w1"]["name"] = "old", "scratch"
    owner.output("approve", held["id"])
    assert "block-it" in text(agent.client.reply(request)) and len(services) == 2


def test_nothing_is_looked_up_for_rules_on_other_arguments(under, controller):
    agent = under(ALLOW_ALL, rule("block", 'when = { network = "prod" }', "*"))
    agent.getVersion()
    controller.requests.clear()
    agent.listService(id="w1")
    assert len(controller.requests) == 1
