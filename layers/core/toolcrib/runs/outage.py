"""Jobs wait while Claude is down or refuses the account. One at a time tries whether it still is.

Only jobs read the row, and few are worked at once, so it needs no copies.
"""

import logging
import random
from collections.abc import Callable
from contextlib import suppress

from pydantic import BaseModel

from toolcrib.claude.stream import Failure
from toolcrib.errors import Conflict, Unavailable
from toolcrib.ports import Store
from toolcrib.tables import Table

_KEY = "claude"
_TRY_EVERY_S = 15
# A job's pause grows with the outage, between these. Each is then spread by half either way.
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 30, 600
# Failures that pass sooner than this are routine.
_ALARM_AFTER_S = 180
# If no job has tried for this long, none is waiting, and the next failure begins a new outage.
_STALE_S = 3600

log = logging.getLogger(__name__)


class Outage(BaseModel):
    since: float
    cause: str
    next_try_at: float


def sound_alarm(cause: str) -> None:
    log.error("Claude is unavailable", extra={"cause": cause, "metric": "ClaudeUnavailable"})


class Outages:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store = store
        self._table = Table(store, "outage", Outage)
        self._clock = clock

    def current(self) -> Outage | None:
        outage = self._table.get(_KEY)
        return outage if outage and not self._is_stale(outage) else None

    def claim_try(self) -> bool:
        """Say whether it is this job's turn to call Claude during the outage."""
        row, now = self._table.row(_KEY), self._clock()
        if row is None:
            return True
        if row.value.next_try_at <= now:
            claimed = row.value.model_copy(update={"next_try_at": now + _TRY_EVERY_S})
            with suppress(Conflict):
                self._table.save(_KEY, claimed, row.version)
                return True
        return False

    def note(self, failure: Failure) -> Outage:
        """Begin an outage, or prolong it."""
        now = self._clock()

        def prolonged(old: Outage | None) -> Outage:
            since = old.since if old and not self._is_stale(old) else now
            next_try_at = now + max(_TRY_EVERY_S, min(failure.retry_after_s, _LONGEST_PAUSE_S))
            return Outage(since=since, cause=failure.cause, next_try_at=next_try_at)

        outage = self._table.update(_KEY, prolonged)
        if failure.kind == "passing" and now - outage.since >= _ALARM_AFTER_S:
            sound_alarm(failure.cause)
        return outage

    def end(self) -> None:
        with suppress(Unavailable):  # The reply is paid for, and the next try ends the outage.
            self._store.write([self._table.delete(_KEY)])

    def pause_s(self, outage: Outage) -> float:
        """Return how long a job waits. The spread keeps jobs from coming back together."""
        lasted_s = self._clock() - outage.since
        usual_s = min(max(lasted_s / 4, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
        return usual_s * random.uniform(0.5, 1.5)

    def _is_stale(self, outage: Outage) -> bool:
        return outage.next_try_at + _STALE_S < self._clock()
