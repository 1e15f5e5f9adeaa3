"""One caller's threads, by the ids that it chose and in the order in which they began."""

import hashlib
import time
from collections.abc import Iterable, Iterator
from types import NoneType

from pydantic import BaseModel

from toolcrib.errors import Unavailable
from toolcrib.ports import ABSENT, MAX_WRITES, Store, Write
from toolcrib.runs.conversation import text_of
from toolcrib.runs.entries import Accepted, Entry
from toolcrib.runs.thread import Thread
from toolcrib.tables import SpreadTable, Table

# Well within API Gateway's 29 s.
_CATCH_UP_S = 10
_OPENING_CHARS = 200


class ThreadName(BaseModel):
    """Leads from the id that a caller chose to toolcrib's own, which is never used again."""

    thread_id: str
    id: str
    created_at: float
    # 0.1.0 did not store these.
    first_message: str | None = None
    user: str | None = None

    @classmethod
    def of(cls, new: Thread) -> "ThreadName":
        name = cls(thread_id=new.head.thread_id, id=new.id, created_at=new.clock())
        return name.with_opening(new.unsaved)

    def with_opening(self, entries: Iterable[Entry]) -> "ThreadName":
        """Add the start of the first message among these entries, and the user who sent it."""
        first = next((entry.request for entry in entries if isinstance(entry, Accepted)), None)
        text = text_of(first.message)[:_OPENING_CHARS] if first else ""
        return self.model_copy(update={"first_message": text, "user": first and first.user})


class _CaughtUp(BaseModel):
    """How far the names that 0.1.0 stored have been put in order."""

    after: str = ""
    done: bool = False


class ThreadNames:
    def __init__(self, store: Store, owner: str) -> None:
        self._store = store
        self._owner = owner
        self._names = SpreadTable(store, f"threads/{owner}", ThreadName)
        # Keys alone, in the order of time.
        self._order = SpreadTable(store, f"thread-order/{owner}", NoneType)
        self._caught_up = Table(store, "thread-order", _CaughtUp)

    def get(self, thread_id: str) -> ThreadName | None:
        return self._names.get(_name_key(thread_id))

    def additions(self, name: ThreadName) -> list[Write]:
        return [
            self._names.put(_name_key(name.thread_id), name, ABSENT),
            self._order.put(order_key(name), None),
        ]

    def erasures(self, thread_id: str) -> list[Write]:
        writes: list[Write] = [self._names.delete(_name_key(thread_id))]
        if name := self.get(thread_id):
            writes.append(self._order.delete(order_key(name)))
        return writes

    def latest(self, before: str | None, batch: int) -> Iterator[ThreadName]:
        """Yield the names before an order key, newest first, and read `batch` at a time."""
        self._catch_up()
        while keys := self._order.last_keys(before, batch):
            rows = self._names.rows({key.partition("-")[2] for key in keys})
            # A thread that was deleted during the catching up may have left its key behind.
            names = {order_key(row.value): row.value for row in rows.values()}
            yield from (names[key] for key in keys if key in names)
            before = keys[-1]

    def _catch_up(self) -> None:
        """0.1.0 kept no order, so a caller's first listing makes it. Later ones read one row."""
        state = self._caught_up.get(self._owner) or _CaughtUp()
        deadline = time.monotonic() + _CATCH_UP_S
        while not state.done:
            if time.monotonic() > deadline:
                raise Unavailable("The older threads are still being put in order. Ask again.")
            rows = list(self._names.scan(state.after, limit=MAX_WRITES - 1))
            state = _CaughtUp(after=rows[-1].key) if rows else _CaughtUp(done=True)
            keys = [self._order.put(order_key(row.value), None) for row in rows]
            self._store.write([*keys, self._caught_up.put(self._owner, state)])


def _name_key(thread_id: str) -> str:
    return hashlib.sha256(thread_id.encode()).hexdigest()


def order_key(name: ThreadName) -> str:
    return f"{int(name.created_at * 1e6):017d}-{_name_key(name.thread_id)}"
