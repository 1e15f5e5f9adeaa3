"""Limits on what one caller may use.

One caller may make all of a stack's runs, so its counters are spread over shards, and each shard
has an equal share of the limit. While every shard is within its share, so is their sum.
"""

import math
import random
from collections.abc import Callable
from contextlib import suppress

from toolcrib.access.caller import Caller
from toolcrib.claude.usage import Usage
from toolcrib.errors import RateLimited, Unavailable
from toolcrib.ports import Store
from toolcrib.settings import Settings
from toolcrib.tables import CopiedTable, shards

_MINUTE_S = 60
_DAY_S = 86_400


class Budgets:
    def __init__(self, store: Store, settings: Settings, clock: Callable[[], float]) -> None:
        self._store = store
        self._settings = settings
        self._clock = clock
        # A row for each caller and day in which a shard has used up its share of the tokens.
        self._near_limit = CopiedTable(store, "budgets/near-limit", bool)
        # For each caller, the day on which this process has found every shard within its share.
        self._checked: dict[str, int] = {}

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

    def check_tokens(self, caller: Caller) -> None:
        """Raise RateLimited if today's tokens are used up. Far from the limit, this is one read."""
        limit, today = self._settings.caller_tokens_per_day, self._window(_DAY_S)
        # A new process adds the shards up once regardless, since the limit may have been lowered.
        if self._checked.get(caller.id) == today and not self._is_near_limit(caller):
            return
        counts = [self._add(partition, _DAY_S, 0) for partition in _token_shards(caller)]
        self._note_count(caller, max(counts))
        self._checked[caller.id] = today
        if sum(counts) >= limit:
            raise RateLimited(
                f"{caller.name} has used today's {limit:,} tokens "
                "(TOOLCRIB_CALLER_TOKENS_PER_DAY).",
                self._left_s(_DAY_S),
            )

    def spend(self, caller: Caller, usage: Usage) -> None:
        with suppress(Unavailable):  # Or a reply that is paid for would be asked for again.
            partition = random.choice(_token_shards(caller))
            self._note_count(caller, self._add(partition, _DAY_S, usage.budget_tokens))

    def _note_count(self, caller: Caller, count: int) -> None:
        """If a shard has used up its share of the tokens, have every check add the shards up."""
        share = self._settings.caller_tokens_per_day / len(_token_shards(caller))
        if count >= share and not self._is_near_limit(caller):
            key = f"{caller.id}/{self._window(_DAY_S)}"
            self._near_limit.save(key, True, expires_at=self._clock() + 2 * _DAY_S)

    def _is_near_limit(self, caller: Caller) -> bool:
        return bool(self._near_limit.copy(f"{caller.id}/{self._window(_DAY_S)}"))

    def _add(self, partition: str, window_s: int, amount: int) -> int:
        window = self._window(window_s)
        return self._store.add(partition, f"{window_s}/{window}", amount, (window + 2) * window_s)

    def _window(self, window_s: int) -> int:
        return int(self._clock() // window_s)

    def _left_s(self, window_s: int) -> int:
        return math.ceil(window_s - self._clock() % window_s)


def _token_shards(caller: Caller) -> list[str]:
    """The first is where 0.1.0 counted, so what was spent before an upgrade still counts."""
    name = f"budgets/{caller.id}"
    return [name, *shards(name)]
