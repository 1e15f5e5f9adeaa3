"""Limits on what one run and one caller may use."""

import math
from collections.abc import Callable
from contextlib import suppress

from toolcrib.access.caller import Caller
from toolcrib.claude.usage import Usage
from toolcrib.errors import RateLimited, Unavailable
from toolcrib.ports import Store
from toolcrib.settings import Settings

_MINUTE_S = 60
_DAY_S = 86_400


class Budgets:
    def __init__(self, store: Store, settings: Settings, clock: Callable[[], float]) -> None:
        self._store = store
        self._settings = settings
        self._clock = clock

    def count_start(self, caller: Caller) -> None:
        limit = self._settings.caller_starts_per_minute
        if self._add(caller, _MINUTE_S, 1) > limit:
            raise RateLimited(
                f"{caller.name} may start {limit:,} runs and calls a minute "
                "(TOOLCRIB_CALLER_STARTS_PER_MINUTE).",
                self._left_s(_MINUTE_S),
            )

    def check_tokens(self, caller: Caller) -> None:
        limit = self._settings.caller_tokens_per_day
        if self._add(caller, _DAY_S, 0) >= limit:
            raise RateLimited(
                f"{caller.name} has used today's {limit:,} tokens "
                "(TOOLCRIB_CALLER_TOKENS_PER_DAY).",
                self._left_s(_DAY_S),
            )

    def spend(self, caller: Caller, usage: Usage) -> None:
        with suppress(Unavailable):  # Or a reply that is paid for would be asked for again.
            self._add(caller, _DAY_S, usage.budget_tokens)

    def _add(self, caller: Caller, window_s: int, amount: int) -> int:
        window = int(self._clock() // window_s)
        expires_at = (window + 2) * window_s
        return self._store.add(f"budgets/{caller.name}", f"{window_s}/{window}", amount, expires_at)

    def _left_s(self, window_s: int) -> int:
        return math.ceil(window_s - self._clock() % window_s)
