"""Spreading rows over partitions lifts their cap on runs, and loosens no limit."""

import pytest

from tests.benchmarks import partitions
from toolcrib.access.caller import Caller
from toolcrib.claude.usage import Usage
from toolcrib.errors import RateLimited, Unauthenticated

BOT = Caller(name="bot", role="agent")


def noon():
    return 20_000.5 * 86_400


def test_no_partition_caps_a_stack_below_1000_runs_a_second(home, claude, echo):
    claude.policy = partitions.forgetful(claude)

    found = partitions.caps(home, echo.url, 250)

    assert {kind: each for kind, each in found.items() if each["cap"] < 1000} == {}


@pytest.mark.parametrize("limit", [1, 15, 16, 17, 100])
def test_exactly_the_allowed_starts_pass_in_all_processes_together(make_app, limit):
    apps = [make_app(noon, caller_starts_per_minute=limit) for _ in range(2)]

    for number in range(limit):
        apps[number % 2].budgets.count_start(BOT)

    for app in apps:
        with pytest.raises(RateLimited):
            app.budgets.count_start(BOT)


@pytest.mark.parametrize("each", [10, 250, 1000])
def test_the_last_of_a_days_tokens_is_noticed_at_once_by_another_process(make_app, each):
    spender, checker = (make_app(noon, caller_tokens_per_day=1000).budgets for _ in range(2))

    for _ in range(1000 // each):
        checker.check_tokens(BOT)
        spender.spend(BOT, Usage(output_tokens=each))

    with pytest.raises(RateLimited):
        checker.check_tokens(BOT)
    checker.check_tokens(Caller(name="other", role="agent"))


def test_a_lowered_limit_counts_what_was_spent_before(make_app):
    make_app(noon).budgets.spend(BOT, Usage(output_tokens=1000))
    budgets = make_app(noon, caller_tokens_per_day=1000).budgets

    for _ in range(2):
        with pytest.raises(RateLimited):
            budgets.check_tokens(BOT)


def test_no_copy_of_a_key_outlives_its_rotation_or_revocation(make_app):
    admin, server = make_app().keys, make_app().keys
    holder, first = admin.create(BOT)
    _, second = admin.rotate("bot", 0)

    def assert_refused(key):
        for _ in range(200):  # Each reads a copy at random.
            with pytest.raises(Unauthenticated):
                server.authenticate(key)

    assert_refused(first)
    assert server.authenticate(second) == holder.caller
    admin.revoke("bot")
    assert_refused(second)
    assert all(server.current(holder.caller) is None for _ in range(200))
