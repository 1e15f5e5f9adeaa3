"""The console in a browser, through the deployed stack's gateway."""

import base64

import pytest
from playwright.sync_api import expect

from tests.aws.stack import reachable
from tests.console.browser import button, chromium, new_tab, sign_in, write
from tests.console.shop import picture
from tests.standin import call, say


@pytest.mark.on_localstack
def test_a_chat_with_a_file_and_an_approval(stack, claude, echo):
    tool = echo.tool("pay_from_console", defer_loading=False)
    tool["target"]["url"] = reachable(tool["target"]["url"])
    stack.api("POST", "v1/tools", {"tools": [tool]})
    claude.script(call(tool["name"]), say("It is **paid**."))
    bill = {"name": "bill.png", "mimeType": "image/png", "buffer": picture()}
    try:
        with chromium(timeout_s=120) as browser:
            page = new_tab(browser)
            page.set_default_timeout(120_000)
            sign_in(page, f"{stack.url}#/chat", stack.key)
            page.locator("input[type=file]").set_input_files(bill)
            write(page, "Pay this.")
            # LocalStack's gateway garbles binary replies, so test_stack.py checks the bytes.
            expect(page.get_by_role("img", name="bill.png")).to_be_attached()
            button(page, "Approve").click()

            expect(page.locator("[aria-live] strong")).to_have_text("paid")
    finally:
        stack.api("DELETE", f"v1/tools/{tool['name']}")
    assert len(echo.received) == 1
    assert base64.b64encode(picture()) in claude.requests[-1].raw
