"""Order, duplicates, segments and the end of threads."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.standin import Standin, call, fail, say
from toolcrib.errors import Conflict, Invalid, NotFound
from toolcrib.operations import runs, threads


def summarise_or(reply):
    return lambda request: reply if "tools" in request.body else say("SUMMARY of it all.")


def test_messages_to_a_busy_thread_go_in_order(crib, claude):
    claude.policy = lambda request: say(f"Booked: {request.user_text}")
    first, second = crib.start("room A"), crib.start("room B")
    crib.queued.reverse()

    assert [crib.finish(run).text for run in (second, first)] == [
        "Booked: room B",
        "Booked: room A",
    ]
    assert b"Booked: room A" in claude.requests[1].raw
    assert [m.message for m in crib.do(threads.get_thread, "chat").messages] == ["room A", "room B"]


@pytest.mark.parametrize("thread_id", [None, "chat"])
def test_racing_requests_with_one_idempotency_key_start_one_run(crib, claude, thread_id):
    claude.script(say("Once."))
    with ThreadPoolExecutor(8) as pool:
        started = list(
            pool.map(lambda _: crib.start(idempotency_key="k", thread_id=thread_id), range(8))
        )

    assert len({(run.id, run.thread_id) for run in started}) == 1
    assert crib.finish(started[0]).text == "Once."
    with pytest.raises(Invalid, match="another body"):
        crib.start("Something else.", idempotency_key="k", thread_id=thread_id)


def test_the_sweep_resumes_a_run_whose_message_was_lost(crib, claude):
    claude.script(say("Found."))
    run = crib.start()
    crib.queued.clear()
    crib.ahead_s += 61

    crib.app.sweep()

    assert crib.finish(run).text == "Found."
    assert crib.app.sweep() == 0


def test_a_changed_schema_begins_a_segment_that_remembers(crib, claude, echo):
    crib.add(echo.tool("get_rate", read_only=True))
    find = call("search_tools", {"query": "get_rate"})
    claude.script(find, say("Noted."), find, say("Done."))
    crib.ask("The code is 4711.", instructions="Be brief.")
    crib.add(echo.tool("get_rate", properties={"day": {"type": "string"}}))

    crib.ask("Again.")

    last = claude.requests[-1]
    assert "day" in last.body["tools"][-1]["input_schema"]["properties"]
    assert b"4711" in last.raw and b"Be brief." in last.raw
    assert '{"found": ["get_rate"' in last.body["messages"][0]["content"][0]["text"]


def test_claude_is_told_of_a_tool_that_no_segment_could_hold(crib, claude, echo):
    crib.deploy(segment_tokens=4000)
    crib.add(echo.tool("get_rate", "Rates. " * 2000), echo.tool("get_rate_today"))
    claude.script(call("search_tools", {"query": "get rate"}), say("Done."))

    assert crib.ask().text == "Done."
    assert claude.requests[-1].references == ["get_rate_today"]
    assert b"get_rate is too large" in claude.requests[-1].raw


def test_a_changed_model_begins_a_segment_that_remembers(crib, claude):
    claude.script(say("Noted."), say("Hi."))
    crib.ask("The code is 4711.")
    crib.deploy(model="claude-haiku-4-5")

    assert crib.ask().text == "Hi."
    assert b"4711" in claude.requests[1].raw and b"signature" not in claude.requests[1].raw


def test_a_long_thread_stays_small_and_a_step_reads_only_its_segment(crib, claude, monkeypatch):
    crib.deploy(segment_tokens=4000)
    claude.policy = summarise_or(say("Noted."))
    store, read = crib.app.backend.store, []
    scan = store.scan
    monkeypatch.setattr(store, "scan", lambda *a, **k: read.append(scan(*a, **k)) or read[-1])

    for turn in range(200):
        assert crib.ask(f"Turn {turn}. " + "word " * 200).text == "Noted."

    assert max(len(request.raw) for request in claude.requests) < 30_000
    assert b"SUMMARY of it all." in claude.requests[-1].raw
    assert max(map(len, read)) < 70


def test_a_run_that_outgrows_its_segment_carries_on_with_its_message(crib, claude, echo):
    crib.deploy(segment_tokens=4000)
    crib.add(echo.tool("dump", read_only=True))
    echo.replies["/dump"] = lambda _: "row " * 900
    claude.policy = lambda request: summarise_or(
        say("Done.") if b"SUMMARY" in request.raw else call("dump", {})
    )(request)

    assert crib.ask("Count the rows.").text == "Done."
    assert "Count the rows." in claude.requests[-1].messages[0]["content"][0]["text"]


def test_a_failed_summary_is_tried_again(crib, claude):
    crib.deploy(segment_tokens=2000)
    claude.script(say("Noted."), fail(529), say("SUMMARY"), say("Hi."))
    crib.ask("word " * 3000)

    assert crib.ask().text == "Hi."
    assert b"SUMMARY" in claude.requests[-1].raw


def test_a_thread_goes_on_when_the_window_is_smaller_than_thought(crib, monkeypatch):
    with Standin(context_window=12_000) as small:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", small.url)
        small.policy = summarise_or(say("Noted."))

        assert [crib.ask("word " * 3000).text for _ in range(8)] == ["Noted."] * 8
        assert small.rejected


@pytest.mark.parametrize("how", ["deleted", "expired"])
def test_a_thread_goes_with_all_that_it_stored(crib, claude, echo, home, how):
    crib.add(echo.tool("dump", read_only=True))
    echo.replies["/dump"] = lambda _: "private " * 20_000
    claude.script(call("dump", {}), say("Done."), say("Hi."))
    run = crib.ask("A private matter.")
    crib.ahead_s += 29 * 86_400
    assert crib.app.sweep() == 0

    if how == "deleted":
        crib.do(threads.delete_thread, "chat")
    else:
        crib.ahead_s += 2 * 86_400
        crib.app.sweep()
        crib.work()

    with pytest.raises(NotFound):
        crib.do(runs.get_run, run.id)
    left = {row[0] for row in sqlite3.connect(home / "toolcrib.db").execute("SELECT * FROM items")}
    lasting = {"catalog", "budgets", "format", "audit", "usage"}
    assert {partition.split("/")[0].split("#")[0] for partition in left} <= lasting
    assert not list((home / "blobs").glob("results/*"))
    crib.ask()
    assert b"private" not in claude.requests[-1].raw


def test_a_thread_at_work_is_not_deleted(crib):
    crib.start()

    with pytest.raises(Conflict, match="Cancel"):
        crib.do(threads.delete_thread, "chat")
