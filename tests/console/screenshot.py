"""Remake docs/console.png: `pytest tests/console/screenshot.py`. The suite does not collect it."""

import time
from pathlib import Path

from playwright.sync_api import expect

from tests.console import shop
from tests.console.browser import sign_in

PICTURE = Path(__file__).parents[2] / "docs" / "console.png"
ANSWER = """I refunded **$64.00** for the Arc desk lamp on order 48213, and emailed the customer.

- The refund is `re_7Hq2`.
- The other two items were delivered intact, and stay charged.
"""


def after(seconds, reply):
    return lambda _: time.sleep(seconds) or reply


def test_take_the_screenshot(browser, server, stocked, claude, echo):
    claude.script(shop.say("Ready."))
    shop.ask(server)  # Keeps imports out of the timeline.
    script = [*shop.refund_script()[:-1], shop.say(ANSWER)]
    claude.script(*map(after, [0.7, 0.9, 0.8, 1.1, 0.8, 1.3], script))
    pauses = {"get_order": 0.2, "get_shipment": 0.5, "create_refund": 0.6, "send_email": 0.3}
    echo.replies = {f"/{name}": after(seconds, {"ok": True}) for name, seconds in pauses.items()}
    run = shop.ask(server, shop.MESSAGE)
    page = browser.new_page(viewport={"width": 1200, "height": 800}, device_scale_factor=1.25)
    sign_in(page, f"{server.url}/#/runs/{run['id']}", server.admin_key)
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".answer")).to_be_visible()
    page.reload()
    page.mouse.move(0, 0)
    expect(page.locator(".answer")).to_be_visible()
    page.screenshot(path=PICTURE, full_page=True)
