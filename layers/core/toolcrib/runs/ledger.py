"""What runs have used, by day, agent, caller, user and model.

A run is added in the transaction that ends it, so it counts exactly once.
"""

import hashlib
import random
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import Literal, get_args

from pydantic import BaseModel

from toolcrib.claude.usage import Usage
from toolcrib.ports import ABSENT, Store, Write
from toolcrib.runs import entries as e
from toolcrib.runs.thread import Thread
from toolcrib.tables import Row, SpreadTable

Label = Literal["day", "agent", "caller", "user", "model"]
LABELS: tuple[Label, ...] = get_args(Label)

# Runs that end at once would lose their transactions to each other over one row. So while a total's
# first row was written this recently, they go to one of its spare rows.
_BUSY_S = 1
_SPARE_ROWS = 256


class Total(BaseModel):
    """A label is null if the runs had none, or were not grouped by it."""

    day: str | None = None
    agent: str | None = None
    caller: str | None = None
    user: str | None = None
    model: str | None = None
    runs: int = 0
    usage: Usage = Usage()

    def plus(self, other: "Total") -> "Total":
        sums = {"runs": self.runs + other.runs, "usage": self.usage + other.usage}
        return self.model_copy(update=sums)


class _Stored(BaseModel):
    total: Total
    written_at: float


def grouped(totals: Iterable[Total], by: Collection[str] = LABELS) -> list[Total]:
    """Add up totals that agree in these labels. The latest day comes first, then the largest."""
    groups: dict[tuple[str | None, ...], Total] = {}
    for total in totals:
        labels = {label: getattr(total, label) for label in by}
        key = tuple(labels.values())
        groups[key] = (groups.get(key) or Total(**labels)).plus(total)
    return sorted(groups.values(), key=lambda t: (t.day or "", t.usage.tokens), reverse=True)


def day_of(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()


class Ledger:
    def __init__(self, store: Store, keep_days: float) -> None:
        self._rows = SpreadTable(store, "usage", _Stored)
        self._keep_s = keep_days * 86_400

    def writes(self, thread: Thread) -> list[Write]:
        """Return the conditional writes that count the runs which the unsaved entries end."""
        return [self._addition(total, thread.clock()) for total in grouped(_uncounted(thread))]

    def scan(self, after: str, before: str | None, limit: int) -> list[Row[Total]]:
        """Return parts of totals. Their keys begin with their days."""
        rows = self._rows.scan(after, before, limit)
        return [Row(row.key, row.value.total, row.version) for row in rows]

    def _addition(self, total: Total, now: float) -> Write:
        labels = total.model_dump_json(exclude={"runs", "usage"})
        key = f"{total.day}/{hashlib.sha256(labels.encode()).hexdigest()[:32]}"
        row = self._rows.row(key)
        if row and now - row.value.written_at < _BUSY_S:
            key += f"/{random.randrange(_SPARE_ROWS)}"
            row = self._rows.row(key)
        stored = _Stored(total=total.plus(row.value.total) if row else total, written_at=now)
        return self._rows.put(key, stored, row.version if row else ABSENT, now + self._keep_s)


def _uncounted(thread: Thread) -> Iterator[Total]:
    for run, entry, usage in thread.uncounted_usage():
        if run.accepted.call:
            continue
        yield Total(
            day=day_of(entry.at),
            agent=run.request.agent,
            caller=run.caller.name,
            user=run.request.user,
            model=run.settings.model,
            runs=1 if isinstance(entry, e.Ended) else 0,
            usage=usage,
        )
