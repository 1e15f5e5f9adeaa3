"""A script in the timeline."""

from playwright.sync_api import expect

from tests.console.browser import button
from tests.console.shop import ask
from tests.standin import call, say

CODE = """import asyncio
await asyncio.gather(*[call("pay", {"n": n}) for n in range(3)])
print("<b>Paid</b>")"""


def test_a_scripts_calls_are_approved_together_and_lie_under_its_code(
    page, visit, server, claude, echo
):
    pay = echo.tool("pay", "Pay.", {"n": {"type": "integer"}})
    server.admin.post("/v1/tools", json={"tools": [pay]}).raise_for_status()
    claude.script(call("run_script", {"code": CODE}, text="Three are due."), say("All paid."))
    visit(f"runs/{ask(server)['id']}")

    expect(page.locator(".explanation")).to_contain_text("Three are due.")
    button(page, "Approve").click()
    expect(page.locator(".answer")).to_have_text("All paid.")
    expect(page.locator(".kind")).to_have_text(["Claude", "Script", "Claude"])
    expect(page.locator(".facts")).to_contain_text("Tool calls3")
    page.locator(".step.script summary").click()

    expect(page.locator(".step.script pre").first).to_have_text(CODE)
    expect(page.locator(".step.script .step.call")).to_contain_text(['"n":0', '"n":1', '"n":2'])
    assert len(echo.received) == 3
