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

    def overtime(self, worked_s: float) -> str | None:
        """Say why a run may take no further step, if its time is up."""
        return self._used_up("seconds", worked_s)

    def exceeded(self, caller: Caller, usage: Usage) -> str | None:
        """Say why a run may make no further model call, if it may not."""
        for unit, amount in (("model_calls", usage.model_calls), ("tokens", usage.budget_tokens)):
            if error := self._used_up(unit, amount):
                return error
        try:
            self.check_tokens(caller)
        except RateLimited as exc:
            return str(exc)
        return None

    def _used_up(self, unit: str, amount: float) -> str | None:
        if amount < (limit := getattr(self._settings, f"run_max_{unit}")):
            return None
        return (
            f"The run has used its budget of {limit:,} {unit.replace('_', ' ')} "
            f"(TOOLCRIB_RUN_MAX_{unit.upper()})."
        )

    def _add(self, caller: Caller, window_s: int, amount: int) -> int:
        window = int(self._clock() // window_s)
        expires_at = (window + 2) * window_s
        return self._store.add(f"budgets/{caller.name}", f"{window_s}/{window}", amount, expires_at)

    def _left_s(self, window_s: int) -> int:
        return math.ceil(window_s - self._clock() % window_s)
