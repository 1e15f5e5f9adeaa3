"""Every ending is logged once with its tokens, which is what the metrics count."""

import logging

import pytest

from tests.standin import call, say
from toolcrib.operations import runs


@pytest.fixture
def logged(crib, echo, caplog):
    crib.add(echo.tool("pay"), others=0)
    caplog.set_level(logging.INFO, "toolcrib")

    def logged(run):
        records = [r for r in caplog.records if vars(r).get("run_id") == run.id]
        statuses = [r.status for r in records if r.msg == "run ended"]
        return statuses, sum(vars(r).get("output_tokens", 0) for r in records)

    return logged


@pytest.mark.parametrize("how", ["cancel", "another message"])
def test_a_waiting_run_that_a_caller_ends_is_counted(crib, claude, logged, how):
    claude.script(call("pay"), say("Yes."))
    run = crib.ask()

    if how == "cancel":
        crib.do(runs.cancel, run.id)
    else:
        crib.ask()

    assert logged(run) == (["cancelled"], run.usage.output_tokens)


def test_tokens_that_follow_a_cancel_are_counted_once(crib, claude, logged):
    claude.script(lambda _: crib.do(runs.cancel, run.id) and say("Too late."))
    run = crib.start()

    tokens = crib.finish(run).usage.output_tokens

    assert tokens and logged(run) == (["cancelled"], tokens)
