"""Limits on what one caller, agent or user may use.

One caller may make all of a stack's runs, so its counters are spread over shards, and each shard
has an equal share of the limit. While every shard is within its share, so is their sum.
"""

import hashlib
import math
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from toolcrib.access.caller import Caller
from toolcrib.claude.usage import Usage
from toolcrib.errors import RateLimited, Unavailable
from toolcrib.ports import Store
from toolcrib.runs.agents import Agent
from toolcrib.settings import Settings
from toolcrib.tables import CopiedTable, shards

_MINUTE_S = 60
_DAY_S = 86_400
# How many accounts a process remembers, since there may be any number of users.
_MAX_CHECKED = 10_000


class _Account(NamedTuple):
    """Whose tokens are counted, and the setting that limits them."""

    id: str
    name: str
    limit: float
    setting: str


class Budgets:
    def __init__(self, store: Store, settings: Settings, clock: Callable[[], float]) -> None:
        self._store = store
        self._settings = settings
        self._clock = clock
        # A row for each account and day in which a shard has used up its share of the tokens.
        self._near_limit = CopiedTable(store, "budgets/near-limit", bool)
        # For each account, the day on which this process has found every shard within its share.
        self._checked: dict[_Account, int] = {}

    def count_start(self, caller: Caller) -> None:
        """Count a start in any shard that has room for it, or raise RateLimited."""
        limit = self._settings.caller_starts_per_minute
        partitions = shards(f"budgets/{caller.id}")
        for number in random.sample(range(len(partitions)), len(partitions)):
            # These shares differ by one at most, and add up to exactly the limit.
            share = (limit + number) // len(partitions)
            if share and self._add(partitions[number], _MINUTE_S, 1) <= share:
                return
        raise RateLimited(
            f"{caller.name} may start {limit:,} runs and calls a minute "
            "(TOOLCRIB_CALLER_STARTS_PER_MINUTE).",
            self._left_s(_MINUTE_S),
        )

    def check_tokens(
        self, caller: Caller, agent: Agent | None = None, user: str | None = None
    ) -> None:
        """Raise RateLimited if today's tokens are used up. Far from a limit, it costs one read."""
        for account in self._accounts(caller, agent, user):
            if account.limit < math.inf:
                self._check(account)

    def spend(
        self, caller: Caller, usage: Usage, agent: Agent | None = None, user: str | None = None
    ) -> None:
        for account in self._accounts(caller, agent, user):
            with suppress(Unavailable):  # Or a reply that is paid for would be asked for again.
                partition = random.choice(_token_shards(account))
                self._note_count(account, self._add(partition, _DAY_S, usage.budget_tokens))

    def _accounts(
        self, caller: Caller, agent: Agent | None, user: str | None
    ) -> Iterator[_Account]:
        limit = self._settings.caller_tokens_per_day
        yield _Account(caller.id, caller.name, limit, "TOOLCRIB_CALLER_TOKENS_PER_DAY")
        if agent:
            # With no limit it is counted all the same, in case it gets one later in the day.
            name, own_limit = f"The agent {agent.name}", agent.tokens_per_day or math.inf
            yield _Account(f"agent:{agent.name}", name, own_limit, "tokens_per_day")
        if user:
            # Each caller names its own users, so none can spend the budget of another's.
            id = f"user:{caller.id}:{hashlib.sha256(user.encode()).hexdigest()[:32]}"
            limit = self._settings.user_tokens_per_day
            yield _Account(id, "This user", limit, "TOOLCRIB_USER_TOKENS_PER_DAY")

    def _check(self, account: _Account) -> None:
        today = self._window(_DAY_S)
        # A new process or a new limit has the shards added up once, since the limit may be lower.
        if self._checked.get(account) == today and not self._is_near_limit(account):
            return
        counts = [self._add(partition, _DAY_S, 0) for partition in _token_shards(account)]
        self._note_count(account, max(counts))
        if len(self._checked) >= _MAX_CHECKED:
            self._checked.clear()
        self._checked[account] = today
        if sum(counts) >= account.limit:
            raise RateLimited(
                f"{account.name} has used today's {account.limit:,} tokens ({account.setting}).",
                self._left_s(_DAY_S),
            )

    def _note_count(self, account: _Account, count: int) -> None:
        """If a shard has used up its share of the tokens, have every check add the shards up."""
        share = account.limit / len(_token_shards(account))
        if count >= share and not self._is_near_limit(account):
            key = f"{account.id}/{self._window(_DAY_S)}"
            self._near_limit.save(key, True, expires_at=self._clock() + 2 * _DAY_S)

    def _is_near_limit(self, account: _Account) -> bool:
        return bool(self._near_limit.copy(f"{account.id}/{self._window(_DAY_S)}"))

    def _add(self, partition: str, window_s: int, amount: int) -> int:
        window = self._window(window_s)
        return self._store.add(partition, f"{window_s}/{window}", amount, (window + 2) * window_s)

    def _window(self, window_s: int) -> int:
        return int(self._clock() // window_s)

    def _left_s(self, window_s: int) -> int:
        return math.ceil(window_s - self._clock() % window_s)


def _token_shards(account: _Account) -> list[str]:
    """The first is where 0.1.0 counted, so what was spent before an upgrade still counts."""
    name = f"budgets/{account.id}"
    return [name, *shards(name)]
