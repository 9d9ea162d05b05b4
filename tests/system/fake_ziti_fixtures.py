"""Fixtures that the OpenZiti tests share."""

from contextlib import closing

import pytest
from fake_ziti import Controller
from fake_ziti_idp import Provider
from fake_ziti_owner import Owner, Refused


def refused(pattern):
    return pytest.raises(Refused, match=pattern)


@pytest.fixture
def owner(tmp_path):
    with closing(Owner(tmp_path)) as made:
        yield made


@pytest.fixture
def controller():
    with closing(Controller()) as made:
        yield made


@pytest.fixture(params=["oidc", "legacy"])
def either(request, controller):
    """The controller, with each kind of session."""
    controller.oidc = request.param == "oidc"
    return controller


@pytest.fixture
def provider(controller):
    """An identity provider whose tokens the controller takes for its admin's."""
    with closing(Provider()) as made:
        made.subject = next(iter(controller.store.rows["identities"]))
        controller.store.add("external-jwt-signers", name="sso", issuer=made.issuer)
        yield made


@pytest.fixture
def agent(owner, controller):
    owner.init(controller)
    return owner.agent()
