"""Adding sources, changing tools and reading agents."""

import pytest
from playwright.sync_api import expect

from tests.console.browser import button
from toolcrib.sources import tasks

OPENAPI = b"""
openapi: 3.0.0
info: {title: Pets, version: "1"}
paths:
  /pets:
    get: {operationId: listPets}
    post: {operationId: addPet}
"""


@pytest.mark.parametrize("by_worker", [False, True])
def test_a_source_is_added_by_url_and_synced(page, visit, echo, monkeypatch, by_worker):
    page.allowed.append("503")
    if by_worker:
        monkeypatch.setattr(tasks, "MAX_TOOLS_IN_A_REQUEST", 0)
    echo.replies["/tools.json"] = lambda _: [echo.tool("old")]
    visit("sources")
    outcome = page.get_by_role("status")

    page.get_by_label("Name", exact=True).fill("shop")
    page.get_by_label("URL", exact=True).fill(f"{echo.url}/tools.json")
    button(page, "Add source").click()
    expect(outcome).to_contain_text("shop: 1 tool, 0 without approval")

    echo.replies["/tools.json"] = lambda _: [echo.tool("new"), echo.tool("newer")]
    button(page, "Sync").click()
    expect(outcome).to_contain_text("Removed: 1shop__old")
    expect(page.locator("td.number")).to_have_text("2")

    echo.replies["/tools.json"] = lambda _: (404, "Gone.")
    button(page, "Sync").click()
    expect(outcome).to_contain_text("answered 404")


def test_a_file_is_previewed_and_uploaded(page, visit, server, echo):
    visit("sources")
    page.get_by_label("Name", exact=True).fill("pets")
    page.get_by_label("From").select_option("file")
    file = {"name": "pets.yaml", "mimeType": "text/yaml", "buffer": OPENAPI}
    page.get_by_label("File", exact=True).set_input_files(file)
    page.get_by_label("Base URL").fill(echo.url)

    button(page, "Preview").click()
    expect(page.get_by_role("status")).to_contain_text("Preview of pets: 2 tools, 1 without")
    assert server.admin.get("/v1/sources").json()["sources"] == []
    button(page, "Add source").click()

    expect(page.locator("td.wide")).to_have_text("pets.yaml")
    expect(button(page, "Sync")).to_have_count(0)
    assert server.admin.get("/v1/tools/pets__addPet").json()["requires_approval"]
    page.get_by_label("Name", exact=True).fill("pets")
    expect(button(page, "Replace pets")).to_be_visible()


def test_only_an_admin_changes_a_tools_hints_approval_and_state(page, visit, server, echo):
    server.admin.post("/v1/tools", json={"tools": [echo.tool("pay", hints=["own"])]})

    def stored(*fields):
        return [server.admin.get("/v1/tools/pay").json()[field] for field in fields]

    visit("tools/pay", server.key("bot"))
    expect(page.get_by_role("heading", name="pay")).to_be_visible()
    expect(page.locator("main button")).to_have_count(0)
    button(page, "Sign out").click()
    visit("tools/pay")

    page.get_by_label("Hint").press_sequentially("settle")
    button(page, "Add hint").click()
    expect(page.locator("main")).to_contain_text("own settle")
    for label, then in [("Run without approval", "Require approval"), ("Disable", "Enable")]:
        button(page, label).click()
        expect(button(page, then)).to_be_focused()
    assert stored("hints", "requires_approval", "enabled") == [["own", "settle"], False, False]
    button(page, "Remove added hints").click()
    expect(page.locator("main")).not_to_contain_text("settle")
    assert stored("hints") == [["own"]]


def test_agents_are_shown_with_their_rules(page, visit, server, stocked):
    small = {"properties": {"amount_cents": {"maximum": 50}}, "required": ["amount_cents"]}
    allow = ["orders__cancel_order", {"tool": "billing__create_refund", "if": small}]
    agent = {"callers": ["bot"], "instructions": "Be <b>kind</b>.", "allow": allow}
    server.admin.put("/v1/agents/refunds", json=agent).raise_for_status()
    server.admin.delete("/v1/tools/orders__cancel_order")

    visit("agents")

    card = page.locator("section", has_text="refunds")
    for text in ("Admins, bot", "Be <b>kind</b>.", '"maximum":50', "cancel_ordernot in force"):
        expect(card).to_contain_text(text)
