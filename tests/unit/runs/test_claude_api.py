"""What Claude's API documents about accounts, retries, streams and replies."""

import logging

import pytest

from tests.servers import eventually
from tests.standin import after_thinking, call, fail, of_length, say, spend_limit
from toolcrib.access.caller import LOCAL
from toolcrib.background import in_background
from toolcrib.operations import checks

ACCOUNT_ERRORS = [
    spend_limit(),
    fail(400, message="Your credit balance is too low to access the Anthropic API."),
    fail(400, message="This organization has been disabled."),
    *map(fail, (401, 402, 403)),
    fail(402, in_stream=True),
    fail(429, error_code="enforced_spend_limit_reached"),
    fail(429, should_retry=False),
]


@pytest.mark.parametrize("error", ACCOUNT_ERRORS)
def test_the_accounts_trouble_is_told_at_once_and_spoils_nothing(crib, claude, caplog, error):
    claude.script(say("Noted."), error, say("Yes."))
    crib.ask("The code is 4711.")

    assert error.failure.message in crib.ask("And the door is blue.").error
    assert [r.metric for r in caplog.records if r.levelno == logging.ERROR] == ["ClaudeUnavailable"]
    assert crib.ask("Still there?").text == "Yes."
    _, refused, last = claude.requests
    assert last.messages[: len(refused.messages)] == refused.messages


def test_a_fault_of_the_request_is_not_the_accounts_whatever_it_quotes(crib, claude, caplog):
    claude.script(fail(400, message="tools.3.custom.input_schema: 'billing' is not valid"))

    assert crib.ask().status == "failed"
    assert "Claude is unavailable" not in caplog.messages


@pytest.mark.parametrize(
    ("error", "status"),
    [(fail(400, should_retry=True), "completed"), (fail(500, should_retry=False), "failed")],
)
def test_the_api_has_the_last_word_on_trying_again(crib, claude, error, status):
    claude.script(error, say("Yes."))

    assert crib.ask().status == status


def test_a_key_without_a_workspace_is_given_one_by_a_setting(crib, claude):
    claude.workspace_id = "wrkspc_1"
    claude.script(say("Yes."))

    check = next(c for c in crib.do(checks.run_checks).checks if c.name == "Claude")

    assert check.status == "failed" and "anthropic-workspace-id is required" in check.detail
    assert "TOOLCRIB_ANTHROPIC_WORKSPACE_ID" in crib.ask().error
    claude.rejected.clear()
    crib.deploy(anthropic_workspace_id="wrkspc_1")
    assert crib.ask().text == "Yes."


def test_a_cancel_hangs_up_while_claude_thinks(crib, claude):
    claude.script(after_thinking(60, say("Too late.")))
    run = crib.start()
    worker = in_background(crib.work)
    eventually(lambda: claude.requests)

    crib.app.runs.cancel(LOCAL, run.id)

    worker.result()
    eventually(lambda: claude.requests[0].hung_up, 10)


def test_a_request_leaves_the_model_call_to_a_worker_that_can_wait_for_it(crib, claude):
    claude.script(say("Yes."))

    request = in_background(lambda: crib.start(wait_seconds=25))
    eventually(lambda: crib.queued or claude.requests)

    assert claude.requests == []
    crib.work()
    assert request.result().text == "Yes."


@pytest.mark.parametrize("empty", [say(""), say(" \n"), say("", stop_reason="stop_sequence")])
def test_an_empty_reply_gets_one_nudge(crib, claude, echo, empty):
    crib.add(echo.tool("look", read_only=True), others=0)
    claude.script(call("look"), empty, say("It is blue."), empty, empty, say("Still here."))

    assert crib.ask().text == "It is blue."
    assert "Please continue" in claude.requests[2].user_text
    twice = crib.ask()
    assert twice.status == "failed" and "empty reply" in twice.error
    assert crib.ask().text == "Still here."


def test_a_long_reply_is_asked_for_once(crib, claude):
    claude.policy = lambda _: of_length(40_000, say("A long report."))

    assert crib.ask().text == "A long report."
    assert len(claude.requests) == 1
