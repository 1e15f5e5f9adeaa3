"""A run that waits for a sign-in, from the card to the pages and back."""

from playwright.sync_api import expect

from tests.standin import call, say
from toolcrib.catalog.admit import admit


def test_the_card_leads_through_a_sign_in(app, claude, echo, page, visit):
    app.catalog.put([admit(echo.tool("inbox", read_only=True, auth={"type": "user_token"}))])
    claude.script(call("inbox"), say("No mail."))
    visit("chat")
    page.get_by_label("User", exact=True).fill("ann")
    page.get_by_label("Message", exact=True).fill("Mail?")
    page.get_by_role("button", name="Send").click()
    card = page.get_by_role("group", name="Sign-in to inbox")

    with page.expect_popup() as opened:
        card.get_by_role("link", name="Sign in").click()
    opened.value.get_by_label("Your token").fill("anns-token")
    opened.value.get_by_role("button", name="Continue").click()
    card.get_by_label("Code").fill(opened.value.locator("code").inner_text())
    card.get_by_role("button", name="Connect").click()

    expect(page.get_by_text("No mail.").first).to_be_visible()
    assert [each.headers["Authorization"] for each in echo.received] == ["Bearer anns-token"]
