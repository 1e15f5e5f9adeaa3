"""The chat's threads, and what it keeps for its reader."""

import pytest
from playwright.sync_api import expect

from tests.console.browser import button, go, write
from tests.console.shop import ask
from tests.standin import say


def test_threads_are_paged_newest_first_under_their_first_messages(page, visit, server, claude):
    claude.script(*[say("Yes.")] * 22)
    for number in range(22):
        ask(server, f"Question {number}")
    visit("chat")
    titles = page.get_by_label("Threads").locator("a .clip")

    expect(titles).to_have_text([f"Question {number}" for number in range(21, 1, -1)])
    button(page, "Next").click()
    expect(titles).to_have_text(["Question 1", "Question 0"])


@pytest.mark.usefixtures("own_tab")
def test_a_message_from_elsewhere_appears_with_a_cue_and_sending_scrolls_down(
    page, visit, server, claude
):
    claude.script(say("Line.\n" * 80), say("Second answer."), say("Third answer."))
    ask(server, thread_id="t")
    page.clock.install()
    visit("chat/t")
    expect(page.get_by_role("link", name="Timeline")).to_be_in_viewport()
    page.evaluate("scrollTo(0, 0)")

    ask(server, "From another tab.", thread_id="t")
    page.clock.fast_forward(3000)
    expect(button(page, "New activity below")).to_be_visible()
    expect(page.get_by_text("Second answer.")).not_to_be_in_viewport()

    write(page, "And from here.")
    expect(page.get_by_text("Third answer.")).to_be_in_viewport()
    expect(button(page, "New activity below")).to_be_hidden()


def test_a_draft_lasts_until_signing_out(page, visit):
    visit("chat")
    page.get_by_label("Message").fill("Half a thought")
    go(page, "Tools")
    page.reload()
    go(page, "Chat")

    expect(page.get_by_label("Message")).to_have_value("Half a thought")
    button(page, "Sign out").click()
    assert page.evaluate("sessionStorage.length") == 0


def test_the_chat_opens_while_the_server_is_down_and_recovers(page, visit, claude):
    page.allowed.append("ERR_INTERNET_DISCONNECTED")
    claude.script(say("Back again."))
    visit("tools")
    expect(page.locator(".empty")).to_be_visible()

    page.context.set_offline(True)
    go(page, "Chat")
    expect(page.get_by_role("alert")).to_contain_text("The server could not be reached.")
    page.context.set_offline(False)

    write(page, "Hello.")
    expect(page.get_by_text("Back again.")).to_be_visible()
