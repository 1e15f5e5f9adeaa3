"""Browsing and mending the catalog."""

from playwright.sync_api import expect

from tests.console.browser import button, go, sign_in
from tests.console.shop import ask, search
from tests.standin import say


def add(server, *tools):
    assert not server.admin.post("/v1/tools", json={"tools": tools}).json()["refused"]


def bare(name, **properties):
    return {"name": name, "input_schema": {"type": "object", "properties": properties}}


def test_a_fruitless_search_is_mended_with_a_hint_and_stays_marked(
    page, visit, server, stocked, claude
):
    name = "billing__create_refund"
    server.admin.patch(f"/v1/tools/{name}", json={"hints": ["money back"]})
    claude.script(search("chargeback"), say("I found nothing."))
    ask(server)
    visit("fix")

    page.get_by_label("Tool for chargeback").press_sequentially(name)
    button(page, "Add as hint").click()
    expect(page.locator(".mend")).to_contain_text("mended")
    page.reload()

    expect(page.locator(".mend")).to_have_text(f"mendedA hint of{name}")
    assert server.admin.get(f"/v1/tools/{name}").json()["hints"] == ["money back", "chargeback"]


def test_a_tools_page_gives_real_types_and_an_entry_no_policy(page, visit, server):
    tool = bare(
        "odd",
        either={"anyOf": [{"type": "string"}, {"type": "null"}]},
        tree={"$ref": "#/$defs/tree"},
        size={"enum": ["s", 2]},
        both={"allOf": [{"type": "integer"}, {"minimum": 1}]},
        free={},
    )
    tool["input_schema"]["$defs"] = {"tree": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}
    add(server, tool, {"type": "web_search_20250305", "name": "web_search"})

    visit("tools/odd")
    types = ["string or null", "array of (tree)", '"s" or 2', "integer", "any"]
    expect(page.locator("td:nth-child(2)")).to_have_text(types)

    page.goto(f"{server.url}/#/tools/web_search")
    expect(page.locator("main .badge")).to_have_text(["Anthropic's entry"])
    expect(page.locator("main")).not_to_contain_text("Approval")


def test_the_address_holds_the_filter_and_the_page(page, server):
    add(server, bare("stripe_PostRefunds"), *(bare(f"tool_{n:03}") for n in range(110)))
    names = page.locator("td.name")

    def open_and_return(name):
        page.get_by_role("link", name=name).click()
        expect(page.get_by_role("heading", name=name)).to_be_visible()
        page.go_back()
        expect(names.first).to_have_text(name)

    sign_in(page, server.url, server.admin_key)
    for first in ("tool_049", "tool_099"):
        button(page, "Next").click()
        expect(names.first).to_have_text(first)
    open_and_return("tool_099")
    button(page, "Previous").click()
    expect(names.first).to_have_text("tool_049")

    page.get_by_label("Filter").fill("refund  stripe")
    expect(names).to_have_text(["stripe_PostRefunds"])
    open_and_return("stripe_PostRefunds")
    expect(names).to_have_count(1)


def test_an_empty_page_gives_its_real_cause(page, visit, server):
    add(server, bare("pay"))
    visit("sources")
    expect(page.locator(".empty code")).to_contain_text("--source NAME")
    button(page, "Sign out").click()

    body = {"name": "narrow", "role": "search", "tools": ["billing"]}
    visit("tools", server.admin.post("/v1/keys", json=body).json()["key"])
    expect(page.locator(".empty")).to_contain_text("Its globs are billing")


def test_a_failed_sync_has_a_label_a_time_and_a_next_step(page, visit, app, server, stocked, echo):
    echo.replies["/gone.json"] = lambda _: (404, "Gone.")
    server.admin.patch("/v1/sources/billing", json={"location": f"{echo.url}/gone.json"})
    server.admin.post("/v1/sources/billing/sync", json={})

    visit("sources")

    row = page.get_by_role("row").filter(has_text="The last sync did not complete")
    expect(row.locator(".bad time")).to_be_visible()
    expect(row).to_contain_text("toolcrib sources sync billing")


def test_tables_are_readable_on_a_phone(page, visit, server, stocked):
    long_name = "RecordingStatusCallbackEventAndMethod"
    add(server, bare("call", **{long_name: {"type": "string", "description": "Words. " * 30}}))
    page.set_viewport_size({"width": 375, "height": 800})

    visit("tools/call")
    assert page.locator("td.wide").bounding_box()["width"] > 280
    go(page, "Sources")
    assert page.locator("td.wide").first.bounding_box()["width"] > 280
