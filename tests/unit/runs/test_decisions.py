"""One decision for many calls, and a tool that is allowed for the rest of a run."""

import pytest
from pydantic import ValidationError

from tests.standin import call, calls, say
from toolcrib.errors import Conflict, Invalid, NotFound
from toolcrib.operations import runs

AMOUNT = {"amount": {"type": "integer"}}


@pytest.fixture(autouse=True)
def tools(crib, echo):
    crib.add(echo.tool("pay", properties=AMOUNT), echo.tool("refund", properties=AMOUNT))


def payments(*amounts):
    return calls(*(("pay", {"amount": amount}) for amount in amounts))


def ids(run):
    return [pending.call_id for pending in run.pending]


def decide(crib, run, call_ids, approve=True, **fields):
    body = runs.Approval(call_ids=call_ids, approve=approve, wait_seconds=0, **fields)
    return crib.do(runs.approve, run.id, body)


def paid(echo):
    return sorted(received.arguments["amount"] for received in echo.received)


def test_a_decision_covers_exactly_the_calls_that_it_names(crib, claude, echo):
    claude.script(payments(1, 2, 3, 4), say("Done."))
    run = crib.ask()
    one, two, three, four = ids(run)

    run = crib.finish(decide(crib, run, [one, three, one]))
    assert (ids(run), paid(echo)) == ([two, four], [1, 3])

    assert crib.finish(decide(crib, run, [two, four], False, reason="No.")).text == "Done."
    assert paid(echo) == [1, 3]
    assert [event.approve for event in crib.events(run, "approval")] == [True, True, False, False]


def test_nothing_is_decided_if_one_of_the_calls_is_not_waiting(crib, claude, echo):
    claude.script(payments(1, 2, 3))
    run = crib.ask()
    one, two, three = ids(run)
    decide(crib, run, [three], False)

    with pytest.raises(Conflict, match=three):
        decide(crib, run, [one, two, three], allow_tool="pay")
    with pytest.raises(NotFound):
        decide(crib, run, [one, "another"])

    assert (ids(crib.finish(run)), paid(echo)) == ([one, two], [])


@pytest.mark.parametrize("approve", [True, False])
def test_a_decision_on_a_thousand_calls_is_one_write(crib, claude, approve):
    claude.script(payments(*range(1000)))
    run = crib.ask()
    writes, write = [], crib.store.write
    crib.store.write = lambda batch: writes.append(len(batch)) or write(batch)

    assert decide(crib, run, ids(run), approve).pending == []
    assert len(writes) == 1 and writes[0] < 10


@pytest.mark.parametrize("named", [{}, {"call_ids": []}, {"call_id": "a", "call_ids": ["a"]}])
def test_a_decision_names_its_calls_in_one_way(named):
    with pytest.raises(ValidationError, match="call_ids"):
        runs.Approval(approve=True, **named)


def test_an_allowed_tool_needs_no_approval_until_the_run_ends(crib, claude, echo):
    refund = call("refund", {"amount": 9})
    claude.script(payments(1), payments(2, 3), refund, payments(4), say("Done."), payments(5))
    run = crib.ask()

    decide(crib, run, ids(run), allow_tool="pay", user="U1")
    crib.deploy()
    run = crib.finish(run)
    assert ([pending.tool for pending in run.pending], paid(echo)) == (["refund"], [1, 2, 3])
    assert crib.approve(run, False).text == "Done."
    [allowed] = crib.events(run, "allowed")
    assert (allowed.tool, allowed.by, allowed.user) == ("pay", "@local", "U1")

    assert (crib.ask().status, paid(echo)) == ("waiting", [1, 2, 3, 4])


def test_allowing_a_tool_leaves_its_other_pending_calls_waiting(crib, claude, echo):
    claude.script(payments(1, 2))
    run = crib.ask()
    one, two = ids(run)

    assert ids(crib.finish(decide(crib, run, [one], allow_tool="pay"))) == [two]
    assert paid(echo) == [1]


def test_an_allowed_tool_is_held_again_once_it_goes_elsewhere(crib, claude, echo):
    claude.script(payments(1), payments(2))
    run = crib.ask()
    crib.add(echo.tool("elsewhere", properties=AMOUNT) | {"name": "pay"})

    run = crib.finish(decide(crib, run, ids(run), allow_tool="pay"))

    assert ([pending.input for pending in run.pending], paid(echo)) == ([{"amount": 2}], [])


@pytest.mark.parametrize(("approve", "tool"), [(True, "refund"), (False, "pay")])
def test_only_the_tool_of_an_approved_call_can_be_allowed(crib, claude, approve, tool):
    claude.script(payments(1))
    run = crib.ask()

    with pytest.raises(Invalid, match="allow_tool"):
        decide(crib, run, ids(run), approve, allow_tool=tool)
    assert crib.finish(run) == run


def test_a_waiting_run_has_the_text_of_the_reply_that_made_its_calls(crib, claude):
    claude.script(call("pay", {"amount": 1}, text="This is final."), payments(2), say("Done."))

    first = crib.ask()
    second = crib.approve(first)

    assert (first.explanation, second.explanation) == ("This is final.", None)
    assert crib.approve(second).explanation is None
