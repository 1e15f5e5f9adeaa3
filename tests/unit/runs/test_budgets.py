"""A run that runs out spends no more, and says what it did."""

import pytest

from tests.standin import call, calls, fail, of_length, say


@pytest.fixture(autouse=True)
def tools(crib, echo):
    free = (echo.tool(name, requires_approval=False) for name in ("close", "label"))
    crib.add(*free, echo.tool("look", read_only=True), echo.tool("pay"), others=0)


def test_a_run_out_of_model_calls_lists_what_became_of_each_call(crib, claude, echo):
    crib.deploy(run_max_model_calls=2)
    echo.replies["/label"] = lambda _: (422, "No such label.")
    claude.script(
        calls(("look", {}), ("search_tools", {"query": "close"})),
        calls(("close", {"n": 1}), ("label", {"n": 2}), ("pay", {"n": 3})),
    )

    run = crib.ask(on_approval="decline")

    assert run.status == "failed" and "RUN_MAX_MODEL_CALLS" in run.error
    assert run.text.split("\n\n")[1:] == [
        'Done (2):\n- close {"n": 1}\n- look {}',
        'Made, but returned an error (1):\n- label {"n": 2}',
        'Not made (1):\n- pay {"n": 3}',
    ]
    assert len(claude.requests) == 2


def test_a_run_out_of_time_counts_the_calls_that_it_did_not_reach(crib, claude, echo):
    def slowly(arguments):
        crib.ahead_s += 1
        return "Closed."

    crib.deploy(run_max_seconds=15)
    echo.replies["/close"] = slowly
    claude.script(calls(*[("close", {"n": n}) for n in range(80)]))

    text, made = crib.ask().text, len(echo.received)

    assert f"Done ({made}):" in text and f"Not made ({80 - made}):" in text
    assert text.endswith(f"- {80 - made - 50} more of close")


def test_the_list_holds_the_calls_of_earlier_segments(crib, claude):
    crib.deploy(run_max_model_calls=3)
    outgrown = fail(400, message="prompt is too long")
    claude.script(call("close", {"n": 1}), outgrown, call("close", {"n": 2}), call("look"))

    assert '- close {"n": 1}\n- close {"n": 2}\n- look {}' in crib.ask().text


def test_a_reply_gets_only_the_tokens_that_the_run_has_left(crib, claude):
    crib.deploy(run_max_tokens=10_000)
    claude.script(call("close"), of_length(50_000, say("Long.")))

    run = crib.ask()

    assert "RUN_MAX_TOKENS" in run.error and "- close {}" in run.text
    assert 8000 < run.usage.budget_tokens <= 10_000


def test_a_request_that_the_budget_cannot_pay_for_is_not_sent(crib, claude):
    crib.deploy(run_max_tokens=5000)

    run = crib.ask("word " * 10_000)

    assert "RUN_MAX_TOKENS" in run.error and "No tool was called" in run.text
    assert claude.requests == []
