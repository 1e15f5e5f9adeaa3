"""Stop reasons, API errors and budgets."""

import json
import re
import threading
from concurrent.futures import Future

import anthropic
import httpx2
import pytest

from tests.standin import Reply, call, calls, cut_stream, fail, say
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.errors import RateLimited, Unavailable
from toolcrib.ports import Task
from toolcrib.runs.tool_step import MAX_PARALLEL_CALLS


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
    assert [m["role"] for m in claude.requests[2].messages[1:]] == [
        "user",
        "assistant",
        "assistant",
    ]


def test_a_thread_survives_a_run_that_ends_on_an_unfinished_server_call(crib, claude):
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_bm25"}
    paused = Reply(content=[use | {"input": {"query": "x"}}], stop_reason="pause_turn")
    claude.script(paused, fail(401), say("Hi."))
    mode = {"tool_search": "tool_search_tool_bm25_20251119"}

    assert crib.ask(**mode).status == "failed"
    assert crib.ask(**mode).text == "Hi."


def test_a_call_cut_by_max_tokens_never_runs(crib, claude, echo, note):
    claude.script(call("save_note", {"title": "a"}, stop_reason="max_tokens"))

    run = crib.ask()

    assert run.status == "failed" and "max_tokens" in run.error
    assert [r.body["max_tokens"] for r in claude.requests] == [64_000]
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


def test_an_answer_that_a_stop_sequence_ends_completes(crib, claude):
    claude.script(say("Hi.", stop_reason="stop_sequence"))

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

    run = crib.ask()

    assert "overloaded" in run.error and len(claude.requests) == 10
    assert "Attempt 9 of 10" in crib.events(run, "retry")[-1].text


def test_a_step_that_always_raises_fails_the_run(crib, monkeypatch):
    monkeypatch.setattr(crib.app.search, "overview", lambda caller: 1 / 0)

    assert crib.ask().error == "Gave up after 10 attempts. An internal error; see the log."


def test_model_calls_that_never_finish_fail_the_run(crib):
    def outlast_the_worker(job):
        crib.ahead_s += 900
        return Future()

    crib.deploy(run_max_seconds=10**6)
    crib.app.driver.spawn = outlast_the_worker

    assert crib.ask().error == "10 model calls gave no usable reply."


@pytest.mark.parametrize(("status", "setting"), [(401, "ANTHROPIC_API_KEY"), (404, "_MODEL")])
def test_a_wrong_key_or_model_names_its_setting(crib, claude, status, setting):
    claude.script(fail(status))

    assert setting in crib.ask().error


def test_a_missing_key_is_named(crib, monkeypatch, tmp_path):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))

    assert "ANTHROPIC_API_KEY" in crib.ask().error


@pytest.mark.parametrize(
    ("setting", "limit"),
    [("run_max_model_calls", 3), ("run_max_tokens", 1500), ("run_max_seconds", 250)],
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


def test_a_turn_that_pauses_for_ever_stops_at_the_budget(crib, claude):
    claude.policy = lambda _: say("More.", stop_reason="pause_turn")

    assert "RUN_MAX_MODEL_CALLS" in crib.ask().error
    assert len(claude.requests) == 30


def test_the_calls_of_one_reply_stop_at_the_time_budget(crib, claude, echo, note):
    def slowly(arguments):
        crib.ahead_s += 1
        return "Saved."

    crib.deploy(run_max_seconds=15)
    echo.replies["/save_note"] = slowly
    claude.script(calls(*[("save_note", {})] * 40))

    assert "RUN_MAX_SECONDS" in crib.ask().error
    assert len(echo.received) == MAX_PARALLEL_CALLS
    assert_thread_goes_on(crib, claude)


@pytest.fixture
def hang(crib):
    """Have Claude read 700 tokens, then call `meanwhile`, and never finish its reply."""
    over = threading.Event()

    def hang(meanwhile):
        def stream():
            start = {"type": "message_start", "message": {"usage": {"input_tokens": 700}}}
            yield f"event: message_start\ndata: {json.dumps(start)}\n\n".encode()
            meanwhile()
            over.wait(60)

        transport = httpx2.MockTransport(lambda request: httpx2.Response(200, content=stream()))
        client = anthropic.Anthropic(http_client=httpx2.Client(transport=transport))
        crib.app.claude_client = lambda: client

    yield hang
    over.set()


def test_a_model_call_that_is_cancelled_still_counts(crib, hang):
    crib.deploy(caller_tokens_per_day=700)
    run = crib.start()
    hang(lambda: crib.app.runs.cancel(LOCAL, run.id))

    assert crib.finish(run).usage.input_tokens == 700
    with pytest.raises(RateLimited):
        crib.start()


def test_a_reply_without_end_stops_at_the_time_budget(crib, hang):
    crib.deploy(run_max_seconds=100)
    hang(lambda: setattr(crib, "ahead_s", 100))

    run = crib.ask()

    assert "RUN_MAX_SECONDS" in run.error and run.usage.input_tokens == 700


def test_a_reply_is_kept_though_its_tokens_cannot_be_counted(crib, claude, monkeypatch):
    def refuse(*args):
        raise Unavailable("The table is away.")

    store = crib.app.backend.store
    claude.script(lambda _: monkeypatch.setattr(store, "add", refuse) or say("Done."))

    assert crib.ask().text == "Done."


def test_a_refusal_after_a_call_leaves_only_the_action_in_the_thread(crib, claude, echo, note):
    echo.replies["/save_note"] = lambda _: "A forbidden result."
    refusal = Reply(content=[], stop_reason="refusal")
    claude.script(say("Noted."), call("save_note", {"title": "Milk"}), refusal)
    crib.ask("My name is on the form.")

    assert crib.ask("Something forbidden.").status == "failed"
    assert_thread_goes_on(crib, claude)
    sent = claude.requests[-1].raw
    assert b"forbidden" not in sent and b"the form" in sent and b"Milk" in sent


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "claude-opus-5-6"])
@pytest.mark.parametrize("how", ["cancelled", "failed"])
def test_claude_is_told_once_not_to_take_up_a_message_whose_run_broke_off(crib, claude, how, model):
    def cancel(request):
        crib.app.runs.cancel(LOCAL, run.id)
        return say("Paying.")

    run = crib.start("Pay the bill.")
    claude.script(cancel if how == "cancelled" else fail(403), say("Noon."), say("Bye."))
    assert crib.finish(run).status == how
    crib.deploy(model=model)  # Another model begins a segment.

    crib.ask("What time is it?")
    crib.ask("Thanks.")

    said = re.findall(rb"Pay the bill|Take it up again only|What time", claude.requests[-1].raw)
    assert said == [b"Pay the bill", b"Take it up again only", b"What time"]
