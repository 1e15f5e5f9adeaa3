"""Where audit records are kept, and how they are found. Nothing here can delete one.

A row holds the records that one caller made for one user at one moment. So a step takes two of a
transaction's writes, the row and its index entry, whether it has one call or a thousand.
"""

import hashlib
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Literal

from pydantic import BaseModel, ConfigDict

from toolcrib.access.caller import Caller
from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid
from toolcrib.ports import Store, Write
from toolcrib.tables import SpreadTable

Kind = Literal["call", "change"]
Outcome = Literal["succeeded", "failed", "unknown", "refused", "declined", "expired", "cancelled"]

# A refused call may name anything as its tool.
MAX_TOOL_CHARS = 128
# One request reads rows this many at a time, and this many times at most.
_ROWS_A_READ = 100
_READS = 10
_CURSOR = re.compile(r"[0-9]{17}-[0-9a-f]{16}(-[0-9]{5})?")
# The index lists admin changes under this, and calls under a digest of their user.
_CHANGES = "changes"


class Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str = ""
    at: float
    kind: Kind = "call"
    caller: str
    caller_id: str
    """Tells apart keys that have had the same name."""
    user: str | None = None
    agent: str | None = None
    tool: str | None = None
    action: str | None = None
    """For a change: the operation, such as `create_key`."""
    write: bool | None = None
    """Whether it can change something. Null if the call was refused before that mattered."""
    arguments: Json | None = None
    """Only for a write."""
    outcome: Outcome
    rule: str | None = None
    """What let the call go ahead."""
    decided_by: str | None = None
    """The caller that approved or declined it."""
    decided_by_user: str | None = None
    reason: str | None = None
    run_id: str | None = None
    thread_id: str | None = None
    call_id: str | None = None


@dataclass(frozen=True)
class Filter:
    user: str | None = None
    caller: str | None = None
    tool: str | None = None
    kind: Kind | None = None
    writes: bool = False
    since: float | None = None
    until: float | None = None

    def takes(self, record: Record) -> bool:
        return (
            self.user in (None, record.user)
            and self.caller in (None, record.caller, record.caller_id)
            and self.tool in (None, record.tool)
            and self.kind in (None, record.kind)
            and (bool(record.write) or not self.writes)
        )


class Trail:
    def __init__(self, store: Store, keep_days: float, clock: Callable[[], float]) -> None:
        self._store = store
        self._keep_s = keep_days * 86_400
        self._clock = clock
        self._rows = SpreadTable(store, "audit", list[Record])
        self._index = SpreadTable(store, "audit/index", NoneType)

    def writes(self, name: str, records: Sequence[Record], *, is_new: bool) -> list[Write]:
        """Return the writes that store records of one time and user, or update their outcomes.

        `name` tells the row from any other of that time.
        """
        first = records[0]
        key, expires_at = f"{_moment(first.at)}-{_digest(name)}", first.at + self._keep_s
        writes: list[Write] = [self._rows.put(key, list(records), expires_at=expires_at)]
        if is_new:
            terms = _terms(first.user, first.kind)
            writes += [self._index.put(f"{term}/{key}", None, None, expires_at) for term in terms]
        return writes

    def add(self, caller: Caller, **fields: object) -> Callable[[Outcome], None]:
        """Store one record now. Return the function that updates its outcome."""
        who = {"at": self._clock(), "caller": caller.name, "caller_id": caller.id}
        name, record = secrets.token_hex(16), Record.model_validate(who | fields)
        self._store.write(self.writes(name, [record], is_new=True))

        def conclude(outcome: Outcome) -> None:
            concluded = record.model_copy(update={"outcome": outcome})
            self._store.write(self.writes(name, [concluded], is_new=False))

        return conclude

    def find(self, wanted: Filter, cursor: str | None) -> "Found":
        if cursor and not _CURSOR.fullmatch(cursor):
            raise Invalid("The cursor is not one that this route gave out.")
        return Found(self._read, wanted, cursor, self._clock() - self._keep_s)

    def _read(self, wanted: Filter, after: str, before: str) -> dict[str, list[Record]]:
        """Return the last rows between two keys that may have what is wanted, newest first."""
        terms = _terms(wanted.user, wanted.kind)
        if not terms:
            return {row.key: row.value for row in self._rows.last(after, before, _ROWS_A_READ)}
        prefix = f"{terms[0]}/"
        entries = self._index.last(prefix + after, prefix + before, _ROWS_A_READ)
        keys = [entry.key.removeprefix(prefix) for entry in entries]
        rows = self._rows.rows(keys)
        return {key: rows[key].value if key in rows else [] for key in keys}


@dataclass
class Found:
    """Yields records, newest first, until there are no more or one request has read enough."""

    read: Callable[[Filter, str, str], dict[str, list[Record]]]
    wanted: Filter
    # Once the records have been yielded: where to go on, or None at the trail's end.
    cursor: str | None
    # An expired row may stay in the store for days.
    kept_since: float

    def __iter__(self) -> Iterator[Record]:
        after = _moment(max(self.wanted.since or 0, self.kept_since))
        before = "~" if self.wanted.until is None else _moment(self.wanted.until)
        # A cursor is a record's id, which sorts just after its row's key, or that key itself.
        start = self.cursor or "~"
        before = min(before, start)
        for _ in range(_READS):
            rows = self.read(self.wanted, after, before)
            for key, records in rows.items():
                for number, record in reversed(list(enumerate(records))):
                    record.id = f"{key}-{number:05d}"
                    if record.id < start and self.wanted.takes(record):
                        yield record
            if len(rows) < _ROWS_A_READ:
                self.cursor = None
                return
            self.cursor = before = min(rows)


def _terms(user: str | None, kind: Kind | None) -> list[str]:
    return [*([_CHANGES] if kind == "change" else []), *([_digest(user)] if user else [])]


def _moment(at: float) -> str:
    return f"{min(round(max(at, 0) * 1e6), 10**17 - 1):017d}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
