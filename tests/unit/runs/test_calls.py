"""Running tools, and waiting for people."""

import json
import re
import threading

import pytest
from pydantic import ValidationError

from tests.standin import call, calls, say
from toolcrib.access.caller import Caller
from toolcrib.errors import Conflict, Invalid, NotFound
from toolcrib.operations import runs, threads
from toolcrib.operations.direct_call import CallRequest, call_tool

AMOUNT = {"amount": {"type": "integer"}}
PAY = call("pay", {"amount": 5})


def repeat(request):
    return say(request.result_text)


@pytest.fixture
def pay(crib, echo):
    crib.add(echo.tool("pay", properties=AMOUNT), others=0)


def test_parallel_calls_run_at_once_and_are_answered_in_order(crib, claude, echo):
    together = threading.Barrier(3, timeout=20)
    crib.add(echo.tool("meet", read_only=True))
    echo.replies["/meet"] = lambda arguments: (together.wait(), arguments["as"])[1]
    claude.script(calls(*[("meet", {"as": name}) for name in "abc"]), say("Done."))

    crib.ask()

    assert [result["content"] for result in claude.requests[1].results] == ["a", "b", "c"]


def test_a_target_gets_the_user_and_an_idempotency_key(crib, claude, echo):
    crib.add(echo.tool("look", read_only=True))
    claude.script(call("look", {}), call("look", {}), say("Done."))

    crib.ask(user="U123")

    assert "U123" in echo.received[0].headers.values()
    assert len({received.headers["Idempotency-Key"] for received in echo.received}) == 2


def test_bad_arguments_reach_neither_the_tool_nor_an_approver(crib, claude, echo, pay):
    claude.script(call("pay", {"amount": "five"}), repeat)

    assert "amount" in crib.ask().text
    assert echo.received == []


@pytest.mark.parametrize("reply", [(500, "Out of order."), (500, ""), "", " "])
def test_a_failed_or_empty_result_is_one_that_claude_accepts(crib, claude, echo, reply):
    crib.add(echo.tool("look", read_only=True))
    echo.replies["/look"] = lambda _: reply
    claude.script(call("look", {}), say("Done."))

    assert crib.ask().status == "completed"
    assert claude.requests[1].results[0].get("is_error", False) == isinstance(reply, tuple)


def test_a_long_result_is_cut_and_the_rest_can_be_read_and_searched(crib, claude, echo):
    def read(**arguments):
        def step(request):
            result_id = re.search(rb"id ..([0-9a-f]{16})", request.raw)[1].decode()
            return call("read_result", {"id": result_id} | arguments)

        return step

    crib.add(echo.tool("dump", read_only=True))
    echo.replies["/dump"] = lambda _: "é" * 1_500_000 + "Needle" + "z" * 1_500_000
    claude.script(call("dump", {}), read(find="needle"), read(offset=1_500_000), say("Done."))

    crib.ask()

    _, cut, found, part = claude.requests
    assert len(cut.result_text.encode()) < 50_000 and "of 3000006 characters" in cut.result_text
    assert found.result_text.startswith("At 1500000:")
    assert part.result_text.startswith("Needlez")

    result_id = found.messages[-2]["content"][-1]["input"]["id"]
    claude.script(call("read_result", {"id": result_id}), repeat)
    assert "No stored result" in crib.ask(thread_id="another").text


def test_a_write_waits_and_runs_once_when_approved(crib, claude, echo, pay):
    claude.script(PAY, say("Paid."))

    waiting = crib.ask()
    [pending] = waiting.pending
    assert (waiting.status, pending.kind, pending.input) == ("waiting", "approval", {"amount": 5})
    assert echo.received == []
    assert crib.do(runs.list_runs, "waiting").runs == [waiting]

    assert crib.approve(waiting, user="U1").text == "Paid."
    assert [received.arguments for received in echo.received] == [{"amount": 5}]
    [approval] = crib.events(waiting, "approval")
    assert (approval.by, approval.user, approval.approve) == ("@local", "U1", True)
    assert crib.do(runs.list_runs, "waiting").runs == []
    with pytest.raises(Conflict):
        crib.approve(waiting)


def test_an_approval_does_not_cover_the_same_call_made_again(crib, claude, echo, pay):
    claude.script(PAY, PAY)

    first = crib.ask()
    second = crib.approve(first)

    assert second.status == "waiting" and len(echo.received) == 1
    with pytest.raises(NotFound):
        crib.approve(first)


def test_each_of_several_calls_is_decided_alone(crib, claude, echo, pay):
    claude.script(calls(("pay", {"amount": 1}), ("pay", {"amount": 2})), repeat)

    run = crib.approve(crib.ask(), False, reason="Too old.")
    assert run.status == "waiting"

    assert "declined, so it was not made. The reason given: Too old." in crib.approve(run).text
    assert [event.text for event in crib.events(run, "approval")] == ["Too old.", None]
    assert [received.arguments for received in echo.received] == [{"amount": 2}]


def test_an_approval_does_not_follow_a_tool_to_another_target(crib, claude, echo, pay):
    claude.script(PAY, repeat)
    waiting = crib.ask()
    crib.add(echo.tool("elsewhere", properties=AMOUNT) | {"name": "pay"})

    assert "has changed" in crib.approve(waiting).text
    assert echo.received == []


def test_an_approval_expires_and_the_run_ends(crib, claude, echo, pay):
    claude.script(PAY, repeat)
    waiting = crib.ask()
    crib.ahead_s += 86_401

    with pytest.raises(Conflict, match="expired"):
        crib.approve(waiting)
    crib.app.sweep()

    assert "Nobody approved" in crib.finish(waiting).text
    assert echo.received == []


def test_an_unattended_run_declines(crib, claude, echo, pay):
    claude.script(PAY, repeat)

    assert "declined" in crib.ask(on_approval="decline").text
    assert echo.received == []


def test_the_same_users_next_message_declines_and_anothers_queues(crib, claude, echo, pay):
    claude.script(PAY, say("Second."), say("Third."))
    first = crib.ask(user="U1")
    second = crib.ask("Me too.", user="U2")
    assert (crib.finish(first).status, second.status) == ("waiting", "queued")

    assert crib.ask("Never mind.", user="U1").text == "Third."

    assert (crib.finish(first).status, crib.finish(second).text) == ("cancelled", "Second.")
    assert b"declined" in claude.requests[1].raw
    with pytest.raises(Conflict, match=r"ended as cancelled\. Declined by a later"):
        crib.approve(first)
    assert echo.received == []


@pytest.mark.parametrize(
    ("content", "sent"),
    [
        ("Sunny.", "Sunny."),
        ({"sky": "clear"}, '{"sky":"clear"}'),
        ([{"type": "text", "text": "Dry."}, {"type": "text", "text": ""}], "Dry."),
        ([{"type": "tool_reference", "tool_name": "x"}], '[{"type":"tool_reference"'),
        ([{"type": "image", "source": {"type": "base64", "data": "AAAA"}}], "cannot read"),
        ("", "(no output)"),
    ],
)
def test_the_caller_runs_a_tool_that_has_no_target(crib, claude, content, sent):
    crib.add({"name": "look_out", "input_schema": {"type": "object"}, "read_only": True})
    claude.script(call("look_out", {}), repeat)
    waiting = crib.ask()
    assert waiting.pending[0].kind == "tool_result"

    body = runs.CallerResult(call_id=waiting.pending[0].call_id, content=content, wait_seconds=0)

    assert sent in crib.finish(crib.do(runs.tool_result, waiting.id, body)).text


def test_a_result_is_no_substitute_for_approval(crib, claude, pay):
    claude.script(PAY)
    waiting = crib.ask()

    with pytest.raises(Conflict, match="waits for 'approval'"):
        body = runs.CallerResult(call_id=waiting.pending[0].call_id, content="Paid.")
        crib.do(runs.tool_result, waiting.id, body)


def test_cancelling_a_wait_leaves_a_valid_thread(crib, claude, echo, pay):
    claude.script(PAY, say("Fine."))

    cancelled = crib.do(runs.cancel, crib.ask().id)

    assert (cancelled.status, cancelled.pending) == ("cancelled", [])
    assert crib.ask().text == "Fine."
    assert b"was not made" in claude.requests[1].raw
    assert crib.do(runs.cancel, cancelled.id).status == "cancelled"


def test_a_call_under_way_at_a_cancel_keeps_its_real_outcome(crib, claude, echo):
    crib.add(echo.tool("pay", requires_approval=False))
    claude.script(PAY, say("Fine."))
    run = crib.start()
    echo.replies["/pay"] = lambda _: (crib.do(runs.cancel, run.id), "Receipt 77.")[1]

    assert crib.finish(run).status == "cancelled"
    assert len(claude.requests) == 1
    crib.ask()
    assert b"Receipt 77." in claude.requests[1].raw
    assert [event.text for event in crib.events(run, "result")] == ["Receipt 77."]


def test_a_reply_that_arrives_after_a_cancel_calls_nothing(crib, claude, echo):
    crib.add(echo.tool("pay", requires_approval=False))
    run = crib.start()
    claude.script(lambda _: (crib.do(runs.cancel, run.id), PAY)[1])

    assert crib.finish(run).status == "cancelled"
    assert echo.received == []


def test_a_revoked_key_stops_its_run_and_a_rotated_one_does_not(crib, claude, echo):
    crib.add(echo.tool("pay", requires_approval=False))
    holder, _ = crib.app.keys.create(Caller(name="bot", role="agent"))
    claude.script(
        lambda _: (crib.app.keys.rotate("bot", 0), PAY)[1],
        lambda _: (crib.app.keys.revoke("bot"), PAY)[1],
    )

    assert "revoked" in crib.ask(caller=holder.caller).error
    assert len(echo.received) == 1


def test_a_direct_call_waits_for_the_same_approval(crib, echo, pay):
    reply = crib.do(call_tool, "pay", CallRequest(input={"amount": 5}), "once")

    assert reply.is_error and reply.run_id in reply.content
    assert echo.received == []
    crib.approve(crib.do(runs.get_run, reply.run_id))
    again = crib.do(call_tool, "pay", CallRequest(input={"amount": 5}), "once")
    assert not again.is_error and '"amount": 5' in again.content
    assert len(echo.received) == 1


def test_a_worker_near_its_deadline_passes_the_run_on(crib, claude, echo):
    crib.add(echo.tool("pay", requires_approval=False, timeout_seconds=300))
    claude.script(PAY, say("Done."))
    run = crib.start()
    crib.queued.clear()

    crib.app.driver.advance(run.id, crib.clock() + 200)

    assert len(claude.requests) == 1 and echo.received == []
    assert crib.finish(run).text == "Done."


def test_a_message_declines_what_is_pending_while_an_approved_call_runs(crib, claude, echo, pay):
    claude.script(calls(("pay", {"amount": 1}), ("pay", {"amount": 2})), say("Stopped."))
    later = []
    echo.replies["/pay"] = lambda _: (later.append(crib.start("Not the second!")), "Receipt 1.")[1]

    assert crib.approve(crib.ask()).status == "cancelled"

    assert crib.finish(later[0]).text == "Stopped."
    paid, declined = (result["content"] for result in claude.requests[-1].results)
    assert paid == "Receipt 1." and "declined" in declined


def test_a_search_of_a_stored_result_from_past_its_end_finds_nothing(crib, claude, echo):
    def search_on(request):
        result_id = re.search(r'id "(\w+)"', request.result_text)[1]
        return call("read_result", {"id": result_id, "find": "x", "offset": 10**30})

    crib.add(echo.tool("dump", read_only=True))
    echo.replies["/dump"] = lambda _: "x" * 100_000
    claude.script(call("dump", {}), search_on, repeat)

    assert crib.ask().text == "That text does not occur."


@pytest.mark.parametrize("value", [json.loads("[" * 199 + "]" * 199), float("inf")])
def test_a_value_that_could_not_be_read_back_never_enters_the_journal(crib, claude, pay, value):
    with pytest.raises(ValidationError, match="metadata"):
        crib.start(metadata={"a": value})
    with pytest.raises(Invalid, match="The input"):
        crib.do(call_tool, "pay", CallRequest(input={"a": value}))
    claude.script(call("pay", {"a": value}), say("Done."))

    assert crib.ask().text == "Done."
    crib.deploy()
    assert [run.text for run in crib.do(runs.list_runs).runs] == ["Done."]
    assert len(crib.do(threads.get_thread, "chat").messages) == 1


def test_large_runs_are_listed_in_pages_that_lambda_can_return(crib, pay):
    for size in (3_900_000, 1_900_000, 1):
        crib.do(call_tool, "pay", CallRequest(input={"note": "x" * size}))

    first = crib.do(runs.list_runs)
    second = crib.do(runs.list_runs, None, first.next_cursor)

    assert (len(first.runs), len(second.runs), second.next_cursor) == (2, 1, None)
