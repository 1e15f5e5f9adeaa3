"""Changed instructions reach a thread at its next run."""

import pytest

from tests.standin import call, say


@pytest.fixture(autouse=True)
def agreeable(claude):
    claude.policy = lambda _: say("Yes.")


def system(request):
    return request.body["system"][0]["text"]


def test_a_later_runs_instructions_join_its_message_once(crib, claude):
    for instructions in ("Be brief.", "Speak French.", "Speak French.", None):
        crib.ask(instructions=instructions)

    first, second, _, last = claude.requests
    assert "Speak French." in second.user_text and last.raw.count(b"Speak French.") == 1
    assert system(last) == system(first) and last.messages[:5] == second.messages


@pytest.mark.parametrize("latest", ["Speak French.", ""])
def test_a_new_segment_has_only_the_latest_instructions(crib, claude, latest):
    crib.ask(instructions="Be brief.")
    crib.ask(instructions=latest)
    crib.deploy(model="claude-opus-5-6")

    crib.ask()

    assert system(claude.requests[-1]).endswith(latest)
    assert "Be brief." not in system(claude.requests[-1])


@pytest.mark.parametrize("changed", ["Never refund.", "Refund", ""])
def test_the_operators_instructions_change_between_runs_only(crib, claude, echo, changed):
    crib.add(echo.tool("pay"), others=0)
    crib.deploy(instructions="Refund freely.")
    claude.script(call("pay"))
    waiting = crib.ask("The code is 4711.")
    crib.deploy(instructions=changed)

    crib.approve(waiting)
    crib.ask()

    _, same_run, next_run = claude.requests
    assert system(same_run).endswith("Refund freely.")
    assert system(next_run).endswith(changed) and "freely" not in system(next_run)
    assert b"4711" in next_run.raw
