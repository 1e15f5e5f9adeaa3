"""Answering a run's calls in the console."""

import threading
import time

import pytest
from playwright.sync_api import expect

from tests.console.browser import button, write
from tests.console.shop import ask
from tests.servers import eventually
from tests.standin import call, calls, fail, say

WARNING = "This cannot be undone."
with_and_without_text = pytest.mark.parametrize("text", [None, WARNING])


@pytest.fixture(autouse=True)
def tools(server, echo):
    pay = echo.tool("pay", "Pay.", {"n": {"type": "integer"}})
    server.admin.post("/v1/tools", json={"tools": [pay]}).raise_for_status()


def payments(*numbers, text=None):
    return calls(*(("pay", {"n": n}) for n in numbers), text=text)


def paid(echo):
    return sorted(request.arguments["n"] for request in echo.received)


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_any_of_many_calls_are_decided_together_on_a_card_that_stays(
    page, visit, server, claude, echo
):
    claude.script(payments(*range(1, 21), text=WARNING), say("Done."))
    visit(f"runs/{ask(server)['id']}")
    page.get_by_label("20 of 20 chosen").uncheck()
    page.get_by_label('{"n":2}').check()
    page.get_by_label('{"n":3}').check()
    place = middle(button(page, "Approve"))

    button(page, "Approve").click()
    page.get_by_label("0 of 18 chosen").check()
    assert middle(button(page, "Approve")) == place
    button(page, "Decline").click()

    expect(page.locator(".answer")).to_have_text("Done.")
    assert paid(echo) == [2, 3]


@pytest.mark.usefixtures("own_tab")
def test_a_thousand_calls_fit_one_card_and_take_one_request(page, visit, server, claude):
    code = 'import asyncio\nawait asyncio.gather(*[call("pay", {"n": n}) for n in range(1000)])'
    claude.script(call("run_script", {"code": code}), say("Done."))
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    visit(f"runs/{ask(server)['id']}")

    expect(button(page, "Decline")).to_be_in_viewport()
    button(page, "Decline").click()

    expect(page.locator(".pending")).to_have_count(0)
    assert [len(post.post_data_json["call_ids"]) for post in posts] == [1000]


def test_a_tool_can_be_allowed_for_the_rest_of_the_run(page, visit, server, claude, echo):
    claude.script(payments(1), payments(2), say("Done."))
    visit(f"runs/{ask(server)['id']}")

    page.get_by_label("Also allow this tool").check()
    button(page, "Approve").click()

    expect(page.locator(".answer")).to_have_text("Done.")
    expect(page.locator(".step.allowed")).to_contain_text("pay for the rest of the run, by admin")
    assert paid(echo) == [1, 2]


@pytest.mark.parametrize(("text", "lines"), [(None, 1), (WARNING, 1), (WARNING, 60)])
def test_a_click_aimed_at_cancel_cancels_though_a_card_has_appeared(
    page, visit, server, claude, echo, text, lines
):
    aimed = threading.Event()
    claude.script(say("Line.\n" * lines), lambda _: aimed.wait(20) and payments(1, text=text))
    visit("chat")
    write(page, "Talk.")
    expect(page.locator("article")).to_contain_text("Line.")
    write(page, "Pay.")
    expect(page.locator("article").last).to_contain_text("Working")
    pointer = middle(button(page, "Cancel run"))

    def begin_to_wait_in_the_middle_of_a_poll(route):
        aimed.set()
        eventually(lambda: server.admin.get(route.request.url).json()["pending"])
        route.continue_()

    page.route("**/v1/runs/run_*", begin_to_wait_in_the_middle_of_a_poll, times=1)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # It polls at once.
    expect(button(page, "Approve")).to_be_in_viewport()
    card = middle(button(page, "Approve"))
    expect(page.locator(".step.wait")).to_be_visible()
    expect(button(page, "Approve")).to_be_enabled()
    assert middle(button(page, "Approve")) == pytest.approx(card, abs=1)
    page.mouse.click(*pointer)

    expect(page.get_by_role("alert")).to_contain_text("Cancelled by admin")
    assert echo.received == []


@with_and_without_text
def test_a_write_that_outlasts_a_cancel_shows_its_outcome(page, visit, server, claude, echo, text):
    began, release = threading.Event(), threading.Event()
    echo.replies["/pay"] = lambda _: began.set() or (release.wait(20) and "Paid in full.")
    claude.script(payments(1, text=text))
    run = ask(server)
    visit(f"runs/{run['id']}")
    button(page, "Approve").click()
    assert began.wait(20)

    button(page, "Cancel run").click()
    expect(page.locator(".step.call .badge")).to_have_text("still under way")
    so_far = server.admin.get(f"/v1/runs/{run['id']}/events").json()
    assert "Still under way" in so_far["events"][-1]["text"] and so_far["next_cursor"]
    release.set()

    expect(page.locator(".step.call .badge")).to_have_text("went through")
    expect(page.locator(".step.call")).to_contain_text("Paid in full.")


def test_claudes_text_stands_above_the_card_and_stays_in_the_chat(page, visit, claude):
    claude.script(payments(1, text=WARNING), say("Done."))
    visit("chat")
    write(page, "Pay.")

    expect(page.locator(".explanation")).to_contain_text(WARNING)
    assert middle(page.locator(".explanation"))[1] < page.locator(".pending").bounding_box()["y"]
    button(page, "Approve").click()

    expect(page.get_by_text("Done.", exact=True)).to_be_visible()
    expect(page.locator("summary").get_by_text(WARNING)).to_be_visible()


@with_and_without_text
def test_a_decline_has_a_reason_and_counts_as_no_call(page, visit, server, claude, text):
    claude.script(payments(1, text=text), say("Not paid."))
    visit(f"runs/{ask(server)['id']}")

    page.get_by_label("Reason").fill("Wrong account.")
    button(page, "Decline").click()

    expect(page.locator(".answer")).to_be_visible()
    expect(page.locator(".step.wait summary")).to_contain_text("Declined by admin: Wrong account.")
    expect(page.locator(".facts")).to_contain_text("Tool calls0 (1 not made)")
    assert "Wrong account." in claude.requests[-1].result_text


def test_a_failed_run_counts_its_attempts_and_has_its_cause_at_the_top(page, visit, server, claude):
    claude.script(fail(401))
    visit(f"runs/{ask(server)['id']}")

    expect(page.locator(".facts")).to_contain_text("Model calls1 (1 with no reply)")
    assert middle(page.get_by_role("alert"))[1] < middle(page.locator(".facts"))[1]


def test_an_approval_names_the_key_as_well_as_the_user(page, visit, server, claude):
    claude.script(call("pay", {"n": 1}), say("Done."))
    run, bob = ask(server), server.http(server.key("bob", "admin"))
    body = {"call_id": run["pending"][0]["call_id"], "approve": True, "user": "me"}
    bob.post(f"/v1/runs/{run['id']}/approvals", json=body).raise_for_status()

    visit(f"runs/{run['id']}")

    expect(page.locator(".step.wait summary")).to_contain_text("Approved by bob on behalf of me")


class TestADayLater:
    @pytest.fixture
    def app(self, words_only, claude, make_app):
        self.ahead_s = 0
        return make_app(prefetch=False, clock=lambda: time.time() + self.ahead_s)

    def test_an_expired_wait_says_so(self, page, visit, app, server, claude):
        claude.script(payments(1), say("Too late."))
        run = ask(server)
        self.ahead_s = 86_401
        app.sweep()

        visit(f"runs/{run['id']}")

        expect(page.locator(".step.wait summary")).to_contain_text("Nobody approved pay in time")


@with_and_without_text
@pytest.mark.usefixtures("own_tab")
def test_a_message_declines_no_call_that_the_page_has_not_shown(page, visit, server, claude, text):
    claude.script(say("Hello."), payments(1, text=text), say("As you wish."))
    ask(server, thread_id="t")
    # The page's timers stand still, so it cannot learn of the call by polling.
    page.add_init_script("window.setInterval = () => 0")
    visit("chat/t")
    expect(page.locator("article")).to_have_count(1)
    elsewhere = ask(server, "Pay.", thread_id="t")

    write(page, "What is the time?")
    expect(page.get_by_role("alert")).to_contain_text("the message was not sent")
    expect(page.get_by_role("status")).to_contain_text("Sending a message declines 1 waiting call")
    expect(button(page, "Approve")).to_be_visible()
    assert server.admin.get(f"/v1/runs/{elsewhere['id']}").json()["status"] == "waiting"

    button(page, "Send").click()
    expect(page.get_by_text("As you wish.")).to_be_visible()
    expect(page.locator(".pending")).to_have_count(0)


def test_approving_by_keyboard_returns_the_focus_to_the_message(page, visit, claude):
    claude.script(payments(1), say("Done."))
    visit("chat")
    write(page, "Pay.")

    expect(button(page, "Approve")).to_be_enabled()
    button(page, "Approve").press("Enter")

    expect(page.get_by_label("Message")).to_be_focused()
    expect(page.get_by_text("Done.", exact=True)).to_be_visible()
