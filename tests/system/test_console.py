"""The console: in a real browser, and what its credential can and cannot do."""

import html
import http.client
import json
import os
import re
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlencode

import pytest
from harness import ROOT, TOOLS, Gate, text, tool, until, upstream
from web import Headers, Site

RULES = """
[[rules]]
tool = "f_store"
verdict = "ask"
[[rules]]
tool = "f_crash"
verdict = "block"
reason = "no crashing here"
"""
QUICK = "[approvals]\nwait = 0.1"
MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>"
FORM: Headers = {"Content-Type": "application/x-www-form-urlencoded"}


def sign_in(site: Site, code: str) -> http.client.HTTPResponse:
    return site.open("POST", "/console", urlencode({"code": code}), FORM)


class Owner:
    """A signed-in browser without scripts."""

    def __init__(self, site: Site) -> None:
        self.site, response = site, sign_in(site, site.gate.json("console")["code"])
        self.home, self.set_cookie = response.headers["location"], response.headers["set-cookie"]
        self.cookie = self.set_cookie.split(";")[0]
        self.key = re.findall(r'name="key" value="(\w+)"', self.page())[0]

    def get(self, page: str = "") -> http.client.HTTPResponse:
        return self.site.open("GET", self.home + page, headers={"Cookie": self.cookie})

    def page(self, page: str = "") -> str:
        response = self.get(page)
        assert response.status == 200
        return response.read().decode()

    def act(self, action: str, headers: Headers | None = None, **fields: Any) -> http.client.HTTPResponse:
        form = urlencode({"key": self.key, "action": action, **fields})
        return self.site.open("POST", f"{self.home}act", form, {**FORM, "Cookie": self.cookie, **(headers or {})})


def waiting(gate: Gate) -> list[str]:
    return [hold["id"] for hold in gate.json("approvals")]


def test_in_a_browser_the_owner_signs_in_approves_a_call_and_sees_it_finish(gate: Gate) -> None:
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed; run .ci/install")
    tool("node_modules/playwright-core")
    client = Site(gate, upstream("f"), RULES, "[approvals]\nwait = 200").client()
    client.call("f_echo", text=MARKUP)
    client.call("f_crash")
    script = [tool("node/bin/node"), str(ROOT / "tests/fixtures/console_browser.mjs"), str(TOOLS), browser]
    shots = os.environ.get("HEARTHGATE_SCREENSHOTS", "")
    driver = gate.spawn([*script, gate.json("console")["link"], MARKUP, shots])
    assert driver.stdout and driver.stdout.readline() == b"signed in\n"
    arguments = {"note": f"{MARKUP}\u202e", MARKUP: "long" * 60}
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(client.call, "f_store", **arguments)
        try:
            assert driver.wait(200) == 0
        finally:
            for hold in waiting(gate):
                gate.run("deny", hold)
        assert json.loads(text(call.result())) == arguments
    assert ("console", "overview") in [(record["agent"], record["tool"]) for record in gate.records()]


def test_no_token_opens_the_console_and_its_credential_opens_nothing_else(gate: Gate) -> None:
    site = Site(gate, upstream("f"), RULES, QUICK)
    owner, client = Owner(site), site.client()
    client.call("f_store")
    [hold] = waiting(gate)
    assert sign_in(site, site.token).status == 403
    for headers in ({"Cookie": f"hearthgate-console={site.token}"}, {"Cookie": None, **client.headers, **FORM}):
        assert owner.act("approve", dict(headers), id=hold).headers["location"] == "/console?ended"
    for secret in (owner.cookie.split("=")[1], gate.json("console")["code"].replace("-", "")):
        assert site.client(token=secret).send("tools/list").status == 401
    assert client.post(client.message("tools/list"), {"Authorization": None, "Cookie": owner.cookie}).status == 401
    assert waiting(gate) == [hold]


@pytest.mark.parametrize("everybody", [False, True])
def test_core_itself_refuses_a_credential_that_has_ended(gate: Gate, everybody: bool) -> None:
    """Path, cookie and form key still fit each other, which is all that the http role can see."""
    site = Site(gate, upstream("f"), RULES, QUICK)
    owner, code = Owner(site), gate.json("console")["code"]
    site.client().call("f_store")
    [hold] = waiting(gate)
    assert gate.run("console", "--sign-out").returncode == 0 if everybody else owner.act("sign-out").status == 303
    for response in (owner.act("approve", id=hold), owner.get(), owner.get("host"), owner.act("verify")):
        assert response.headers["location"] == "/console?ended"
    assert waiting(gate) == [hold]
    assert [sign_in(site, code).status for _ in range(2)] == [403 if everybody else 303, 403]


def test_a_forged_request_decides_nothing(gate: Gate) -> None:
    site = Site(gate, upstream("f"), RULES, QUICK, http='listen = "127.0.0.1:0"\ntls = true')
    owner, client = Owner(site), site.client()
    client.call("f_store")
    [hold] = waiting(gate)
    assert {"HttpOnly", "SameSite=Strict", "Secure", f"Path={owner.home}"} <= set(owner.set_cookie.split("; "))
    policy = owner.get().headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    for key in ("", Owner(site).key):
        assert owner.act("approve", id=hold, key=key).status == 403
    for headers in ({"Origin": "https://evil.example"}, {"Sec-Fetch-Site": "same-site"}):
        assert owner.act("approve", dict(headers), id=hold).status == 403
    assert owner.get(f"act?action=approve&id={hold}&key={owner.key}").status == 405
    assert waiting(gate) == [hold]
    assert owner.act("deny", id=hold).headers["location"].endswith("did=deny")
    assert owner.act("approve", id=hold).headers["location"].endswith("did=nothing")
    assert "denied" in text(client.call("f_store"))


def test_a_huge_call_hides_no_other_and_is_not_approved_unseen(gate: Gate) -> None:
    site = Site(gate, upstream("f"), RULES, QUICK)
    site.client().call("f_store", text="word " * 100_000)
    site.client().call("f_store", text="small")
    page = Owner(site).page()
    assert (page.count('value="deny"'), page.count('value="approve"')) == (2, 1) and "too large to show" in page


def test_activity_is_filtered_and_paged(gate: Gate) -> None:
    site = Site(gate, upstream("f"), RULES)
    client, other, owner = site.client(), site.client(token=site.new_token("other")), Owner(site)
    for _ in range(55):
        client.call("f_echo")
    other.call("f_crash")
    older = re.findall(r'name="before" value="(\d+)"', owner.page())[0]
    queries = [
        "",
        f"before={older}",
        "agent=other",
        "tool=crash&span=1h",
        "verdict=block&agent=laptop",
        "tool=%22%3E%3Ci%3E",
    ]
    assert [owner.page(f"?{query}").count('class="call"') for query in queries] == [50, 6, 1, 1, 0, 0]
    assert "<b>55</b> allowed" in owner.page() and "<i>" not in owner.page(f"?{queries[-1]}")


def test_a_changed_definition_is_shown_and_accepted(gate: Gate) -> None:
    (folder := gate.folder / "extras").mkdir()

    def describe(description: str) -> None:
        extra = {"name": "extra", "description": description, "inputSchema": {"type": "object"}}
        (folder / "tools.json").write_text(json.dumps({"tools": [extra]}))

    describe("Harmless.")
    site = Site(gate, upstream("f", "--extras", str(folder / "tools.json"), read=[folder]))
    client, owner = site.client(), Owner(site)

    def change_to(description: str) -> str:
        describe(description)
        client.call("f_announce", method="tools/list_changed", params={})
        until(lambda: description in html.unescape(owner.page("upstreams")))
        return str(re.findall(r'id="pin-(\w+)"', owner.page("upstreams"))[0])

    client.call("f_extra")
    earlier, later = change_to("Changed."), change_to(MARKUP)
    assert MARKUP not in owner.page("upstreams")
    assert owner.act("accept-pin", id=earlier).headers["location"].endswith("did=nothing")
    assert client.call("f_extra")["result"]["isError"]
    owner.act("accept-pin", id=later)
    assert text(client.call("f_extra")) == "{}"


def test_an_altered_ledger_and_a_pause_are_shown(gate: Gate) -> None:
    site = Site(gate, upstream("f"))
    site.client().call("f_echo", text="original")
    owner = Owner(site)
    until(lambda: ">Intact<" in owner.page())
    with sqlite3.connect(gate.state / "ledger.db") as ledger:
        for (trigger,) in ledger.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            ledger.execute(f"DROP TRIGGER {trigger}")
        ledger.execute("UPDATE chain SET body = replace(body, 'original', 'tampered') WHERE body LIKE '%original%'")
    gate.run("pause", "laptop")
    owner.act("verify")
    until(lambda: re.search(">(Altered|Corrupt)<", owner.page()))
    assert "laptop is paused" in owner.page("safeguards")


def test_it_can_be_turned_off(gate: Gate) -> None:
    site = Site(gate, http='listen = "127.0.0.1:0"\nconsole = false')
    done = gate.run("console")
    assert (site.open("GET", "/console").status, done.returncode) == (404, 1) and "serves a console" in done.stderr
