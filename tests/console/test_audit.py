"""The pages for the audit trail and for usage."""

from playwright.sync_api import expect

from tests.console.browser import button
from tests.standin import call, say


def test_a_users_write_and_its_cost_can_be_looked_up(page, visit, server, claude, echo):
    pay = echo.tool("pay", "Pay.", {"to": {}}, requires_approval=False, defer_loading=False)
    server.admin.post("/v1/tools", json={"tools": [pay]}).raise_for_status()
    claude.script(call("pay", {"to": "<b>Bob</b>"}), say("Paid."))
    server.admin.post("/v1/runs", json={"message": "Pay.", "user": "ada"}).raise_for_status()
    visit("audit")
    rows = page.locator("tbody tr")

    expect(rows).to_contain_text(["<b>Bob</b>", "put_tools"])
    page.get_by_label("User").fill("ada")
    button(page, "Show").click()
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("needs no approval")

    page.get_by_role("link", name="Usage").click()
    page.locator("select[name=by]").select_option("user")
    button(page, "Show").click()
    expect(rows.locator("td")).to_contain_text(["ada", "1", "2"])
