"""Stop reasons, API errors and budgets."""

import pytest

from tests.standin import Reply, call, cut_stream, fail, say
from toolcrib.access.caller import Caller
from toolcrib.errors import RateLimited
from toolcrib.ports import Task


@pytest.fixture
def note(crib, echo):
    crib.add(echo.tool("save_note", requires_approval=False), others=0)


def assert_thread_goes_on(crib, claude):
    claude.script(say("Still here."))
    assert crib.ask("Anyone there?").text == "Still here."


def test_a_paused_turn_is_sent_back_as_it_is(crib, claude):
    paused = [say(text, stop_reason="pause_turn") for text in ("One.", "Two.")]
    claude.script(*paused, say("Three."))

    assert crib.ask().text == "Three."
    assert [m["role"] for m in claude.requests[2].messages] == ["user", "assistant", "assistant"]


def test_a_thread_survives_a_run_that_ends_on_an_unfinished_server_call(crib, claude):
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_bm25"}
    paused = Reply(content=[use | {"input": {"query": "x"}}], stop_reason="pause_turn")
    claude.script(paused, fail(401), say("Hi."))
    mode = {"tool_search": "tool_search_tool_bm25_20251119"}

    assert crib.ask(**mode).status == "failed"
    assert crib.ask(**mode).text == "Hi."


def test_a_call_cut_by_max_tokens_never_runs(crib, claude, echo, note):
    claude.script(*[call("save_note", {"title": "a"}, stop_reason="max_tokens")] * 2)

    run = crib.ask()

    assert run.status == "failed" and "max_tokens" in run.error
    assert [r.body["max_tokens"] for r in claude.requests] == [16_000, 64_000]
    assert run.usage.model_calls == 2
    assert echo.received == []
    assert_thread_goes_on(crib, claude)


@pytest.mark.parametrize(
    "reason", ["refusal", "schema_enforcement_failed", "model_context_window_exceeded", "novel"]
)
def test_an_unusable_reply_fails_the_run_and_calls_nothing(crib, claude, echo, note, reason):
    claude.script(call("save_note", {}, stop_reason=reason))

    run = crib.ask()

    assert run.status == "failed" and reason.split("_")[-1] in run.error
    assert echo.received == []
    assert_thread_goes_on(crib, claude)


def test_a_refused_message_is_reported_and_not_sent_again(crib, claude):
    details = {"type": "refusal", "category": "cyber", "explanation": "Not that."}
    claude.script(say("Noted."), Reply(content=[], stop_reason="refusal", stop_details=details))
    crib.ask("My name is on the form.")

    assert "cyber: Not that." in crib.ask("Something forbidden.").error
    assert_thread_goes_on(crib, claude)
    assert b"forbidden" not in claude.requests[-1].raw and b"the form" in claude.requests[-1].raw


@pytest.mark.parametrize("reply", [say(""), say(" \n"), say("Hi.", stop_reason="stop_sequence")])
def test_an_empty_or_stopped_answer_completes(crib, claude, reply):
    claude.script(reply)

    assert crib.ask().status == "completed"
    assert_thread_goes_on(crib, claude)


@pytest.mark.parametrize(
    "failure",
    [
        *map(fail, (409, 429, 500, 504, 529)),
        fail(529, in_stream=True),
        cut_stream(call("save_note", {})),
    ],
)
def test_a_passing_failure_is_tried_again(crib, claude, echo, note, failure):
    claude.script(failure, say("Done."))

    assert crib.ask().text == "Done."
    assert echo.received == []


def test_retry_after_is_spent_in_the_queue_even_if_a_message_comes_early(crib, claude):
    claude.script(fail(429, retry_after=120), say("Done."))
    run = crib.start()

    for _ in range(2):
        crib.app.work(Task("run", run.id), crib.clock() + 900)

    assert len(claude.requests) == 1
    assert crib.finish(run).text == "Done."
    assert crib.ahead_s > 100


@pytest.mark.parametrize(
    "failure",
    [
        *map(fail, (400, 401, 402, 403, 404, 413)),
        fail(429, error_code="enforced_spend_limit_reached"),
    ],
)
def test_a_permanent_error_fails_the_run_at_once(crib, claude, failure):
    claude.script(failure)

    run = crib.ask()

    assert run.status == "failed" and "Claude's API answered" in run.error
    assert len(claude.requests) == 1
    assert_thread_goes_on(crib, claude)


def test_failures_without_end_fail_the_run(crib, claude):
    claude.policy = lambda _: fail(529)

    assert "overloaded" in crib.ask().error
    assert len(claude.requests) == 10


def test_a_missing_key_is_named(crib, monkeypatch, tmp_path):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))

    assert "ANTHROPIC_API_KEY" in crib.ask().error


@pytest.mark.parametrize(
    ("setting", "limit"),
    [("run_max_model_calls", 3), ("run_max_tokens", 500), ("run_max_seconds", 250)],
)
def test_a_run_stops_at_its_budget(crib, claude, note, setting, limit):
    def for_ever(request):
        crib.ahead_s += 50
        return call("save_note", {})

    crib.deploy(**{setting: limit})
    claude.policy = for_ever

    assert setting.upper() in crib.ask().error
    assert len(claude.requests) <= 5
    assert_thread_goes_on(crib, claude)


def test_a_caller_is_refused_past_its_starts_until_the_next_minute(crib):
    crib.deploy(caller_starts_per_minute=2)
    crib.ahead_s -= crib.clock() % 60 - 1
    crib.start(), crib.start()

    with pytest.raises(RateLimited) as refusal:
        crib.start()

    crib.start(caller=Caller(name="bot", role="agent"))
    crib.ahead_s += refusal.value.retry_after_s
    crib.start()


def test_a_callers_daily_tokens_stop_its_queued_runs_too(crib, claude):
    crib.deploy(caller_tokens_per_day=10)
    claude.script(say("One."))
    crib.start()

    assert "today's 10 tokens" in crib.ask().error
    with pytest.raises(RateLimited):
        crib.start()
