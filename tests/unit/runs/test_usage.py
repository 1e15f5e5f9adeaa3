"""Usage adds up to what the runs used, and each user has a budget."""

import pytest

from tests.standin import say
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.claude.usage import Usage
from toolcrib.errors import Invalid, RateLimited
from toolcrib.operations import runs, threads
from toolcrib.operations.usage import get_usage
from toolcrib.runs.agents import Agent
from toolcrib.runs.ledger import day_of

BOT = Caller(name="bot", role="agent")


@pytest.fixture(autouse=True)
def talkative(crib, claude):
    claude.policy = lambda request: say("Hello.")
    crib.ahead_s = 1.5 * 86_400 - crib.clock() % 86_400  # Noon, so that no test crosses midnight.


def totals(crib, by, **period):
    found = get_usage(crib.app, LOCAL, by, **period).totals
    return {tuple(getattr(t, label) for label in by.split(",")): (t.runs, t.usage) for t in found}


def of(*ended):
    return len(ended), sum((run.usage for run in ended), Usage())


def test_runs_are_added_up_by_each_label_and_outlast_their_threads(crib):
    crib.app.agents.put("clerk", Agent(model="claude-haiku-4-5"))
    first_day = day_of(crib.clock())
    one, two = crib.ask(user="ada"), crib.ask(user="ada")
    three = crib.ask(user="ada", caller=BOT)
    crib.ahead_s += 86_400
    four, second_day = crib.ask(agent="clerk", thread_id="other"), day_of(crib.clock())
    crib.do(threads.delete_thread, "chat")

    early = of(one, two, three)
    assert early[1].tokens > 0
    assert totals(crib, "day") == {(first_day,): early, (second_day,): of(four)}
    assert totals(crib, "agent,model") == {
        (None, crib.app.settings.model): early,
        ("clerk", "claude-haiku-4-5"): of(four),
    }
    assert totals(crib, "caller,user", until=second_day) == {
        ("@local", "ada"): of(one, two),
        ("bot", "ada"): of(three),
    }
    assert totals(crib, "user", since=second_day) == {(None,): of(four)}


def test_runs_that_end_at_the_same_moment_both_count(crib):
    mine, rival = crib.start(thread_id="a"), crib.start(thread_id="b")
    get = crib.store.get

    def raced(partition, key):
        item = get(partition, key)
        if partition.startswith("usage"):
            crib.store.get = get
            crib.do(runs.cancel, rival.id)
        return item

    crib.store.get = raced
    mine = crib.finish(mine)

    assert (mine.status, mine.usage.model_calls) == ("completed", 1)
    assert totals(crib, "caller") == {("@local",): (2, mine.usage)}


@pytest.mark.parametrize("bad", [{"by": "tool"}, {"by": ""}, {"since": "May"}, {"cursor": "x"}])
def test_a_question_that_cannot_be_read_is_refused(crib, bad):
    with pytest.raises(Invalid):
        get_usage(crib.app, LOCAL, **bad)


def test_one_user_cannot_spend_a_callers_whole_day(crib):
    crib.deploy(user_tokens_per_day=10)
    crib.ask(user="ada")

    with pytest.raises(RateLimited, match="TOOLCRIB_USER_TOKENS_PER_DAY"):
        crib.ask(user="ada")

    for other in ({"user": "grace"}, {}, {}, {"user": "ada", "caller": BOT}):
        assert crib.ask(**other).status == "completed"
    crib.ahead_s += 86_400
    assert crib.ask(user="ada").status == "completed"
