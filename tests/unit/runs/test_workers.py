"""Workers that die, stall or meet on one thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.servers import eventually
from tests.standin import call, calls, say
from toolcrib.background import in_background
from toolcrib.errors import Unavailable
from toolcrib.operations import runs, threads
from toolcrib.ports import Task
from toolcrib.runs.journal import LEASE_S
from toolcrib.runs.lease import Displaced, Lease


@pytest.fixture(autouse=True)
def book(crib, echo):
    crib.add(echo.tool("book", requires_approval=False), others=0)


def work(crib, run):
    crib.app.work(Task("run", run.id), crib.clock() + 900)


def test_a_message_after_a_dead_workers_call_finds_its_outcome_unknown(crib, claude, echo):
    def die_at_the_call(job):
        if claude.requests:
            job()
            raise SystemExit
        return in_background(job)

    claude.script(call("book"), say("Check the booking."))
    first = crib.start("Book room A.")
    crib.app.driver.spawn = die_at_the_call
    with pytest.raises(SystemExit):
        work(crib, first)
    crib.deploy()
    crib.do(runs.cancel, first.id)

    assert crib.ask("Did it work?").text == "Check the booking."
    [result] = claude.requests[-1].results
    assert result["is_error"] and "unknown" in result["content"]
    assert len(echo.received) == 1


def test_a_second_worker_leaves_a_run_alone_and_other_threads_do_not_wait(crib, claude, echo):
    go = threading.Event()
    echo.replies["/book"] = lambda arguments: go.wait(30) and "Booked."
    claude.script(call("book"))
    claude.policy = lambda request: say(request.result_text or request.user_text)
    first = crib.start("Book room A.")

    with ThreadPoolExecutor() as pool:
        worker = pool.submit(work, crib, first)
        eventually(lambda: echo.received)
        second, other = crib.start("Make it B."), crib.start("Hello.", thread_id="other")
        for run in (first, second, other):
            work(crib, run)
        states = [crib.do(runs.get_run, run.id).status for run in (first, second, other)]
        go.set()
        worker.result()

    assert states == ["running", "queued", "completed"]
    assert [crib.finish(run).text for run in (first, second)] == ["Booked.", "Make it B."]
    assert len(echo.received) == 1


def test_a_worker_gives_way_to_a_stalled_one_that_wakes_and_writes_first(crib):
    journal = crib.app.journal
    thread = journal.summaries.get(crib.start().id).thread

    def take_over():
        return Lease(journal, journal.load(thread), crib.clock() + 900, in_background)

    stalled = take_over()
    stalled.save()
    crib.ahead_s += LEASE_S + 1
    second = take_over()
    stalled.save()

    with pytest.raises(Displaced):
        second.save()


def test_outcomes_reach_claude_though_a_long_one_cannot_be_stored(crib, claude, echo, monkeypatch):
    def refuse(key, value):
        raise Unavailable("The bucket is away.")

    monkeypatch.setattr(crib.app.backend.blobs, "put", refuse)
    echo.replies["/book"] = lambda arguments: "Booked. " * arguments["times"]
    claude.script(calls(("book", {"times": 10_000}), ("book", {"times": 1})), say("Done."))

    assert crib.ask().text == "Done."
    long, short = (result["content"] for result in claude.requests[-1].results)
    assert long.startswith("Booked.") and "could not be stored" in long and short == "Booked. "


def test_thirty_long_turns_are_stored_in_parts_and_load_whole(crib, claude):
    crib.deploy(segment_tokens=500_000)
    claude.policy = lambda request: say("Noted.")
    messages = [f"Part {n}. " + "word " * 4000 for n in range(30)]
    for message in messages:
        crib.ask(message)

    assert [m["content"][0]["text"] for m in claude.requests[-1].messages[1::3]] == messages
    assert [m.message for m in crib.do(threads.get_thread, "chat").messages] == messages
    items = crib.app.backend.store.scan(f"journal/{crib.app.journal.find('@local', 'chat').id}")
    assert max(len(item.value) for item in items) < 50_000


def test_an_answer_that_beats_its_expiry_is_what_claude_hears(crib, claude):
    crib.add({"name": "ask_user", "input_schema": {"type": "object"}, "read_only": True}, others=0)
    claude.script(call("ask_user"), lambda request: say(request.result_text))
    run = crib.ask()

    def answer():
        body = runs.CallerResult(call_id=run.pending[0].call_id, content="Blue.", wait_seconds=0)
        crib.do(runs.tool_result, run.id, body)
        crib.ahead_s += crib.app.settings.approval_seconds

    crib.store.after_reading("head", answer)
    work(crib, run)

    assert crib.finish(run).text == "Blue."


def test_a_worker_keeps_its_lease_through_a_call_that_outlasts_it(crib, claude, echo):
    def slowly(arguments):
        for _ in range(2):
            crib.ahead_s += LEASE_S * 0.75
            eventually(lambda: head().leased_until > crib.clock() + LEASE_S / 2)
            work(crib, run)
        return "Booked."

    def head():
        return crib.app.journal.find("@local", "chat").head

    echo.replies["/book"] = slowly
    claude.script(call("book"), lambda request: say(request.result_text))
    run = crib.start()

    assert crib.finish(run).text == "Booked."
    assert len(echo.received) == 1


def test_a_stalled_worker_leaves_nothing_in_a_thread_that_was_deleted(crib, claude, echo, home):
    def delete_meanwhile(job):
        if not claude.requests:
            return in_background(job)
        crib.ahead_s += LEASE_S + 1
        crib.do(runs.cancel, run.id)
        crib.do(threads.delete_thread, "chat")
        (done := in_background(job)).result()
        return done

    echo.replies["/book"] = lambda arguments: "private " * 20_000
    claude.script(call("book"))
    run = crib.start()
    crib.app.driver.spawn = delete_meanwhile

    crib.work()

    assert echo.received and not list((home / "blobs").glob("results/*"))


def test_processes_that_take_turns_on_a_thread_send_one_growing_history(crib, claude):
    apps = [crib.app, crib.deploy() or crib.app]
    claude.policy = lambda request: say("Booked.") if request.results else call("book")

    for turn in (0, 0, 1, 0, 1, 1, 0):
        crib.app = apps[turn]
        assert crib.ask().text == "Booked."

    for before, after in pairwise(claude.requests):
        assert after.messages[: len(before.messages)] == before.messages != after.messages


def test_a_run_keeps_its_settings_whichever_process_works_it(crib, claude, echo):
    crib.add(echo.tool("refund"), others=0)
    crib.deploy(instructions="Answer in French.", approval_seconds=600)
    claude.script(call("refund", {}), say("Fait."), say("Done."))
    run = crib.start()

    crib.deploy(model="claude-opus-5-6", approval_seconds=5, run_max_model_calls=1)
    waiting = crib.finish(run)

    assert waiting.pending[0].expires_at > crib.clock() + 500
    assert crib.approve(waiting).text == "Fait."
    assert crib.ask().text == "Done."
    models = [request.body["model"] for request in claude.requests]
    assert models == ["claude-sonnet-5-6", "claude-sonnet-5-6", "claude-opus-5-6"]
    assert "Answer in French." in claude.requests[0].body["system"][0]["text"]
