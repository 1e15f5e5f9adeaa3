"""What a caller's successful searches teach about its later ones.

A caller's history is a ring of its latest lessons: a tool's name and the vector of the query that
led to it. The query's text is never stored.
"""

import random
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from toolcrib.access.caller import Caller
from toolcrib.errors import Conflict
from toolcrib.ports import ABSENT, MAX_WRITES, Delete, Put, Store
from toolcrib.search.embedding import Floats, from_bytes, to_bytes
from toolcrib.search.index import Index
from toolcrib.search.ranking import best
from toolcrib.tables import Table

# About 0.9 MB in the store, and up to 7 MB in a process.
MAX_LESSONS = 2000
_CACHED_CALLERS = 32
_ATTEMPTS = 3
# Every lesson writes to one DynamoDB partition, which must not hold up runs. So a stack takes only
# so many in a second. They are counted in several partitions, lest the count be the bottleneck.
_COUNTERS, _LESSONS_PER_COUNTER = 4, 25
# Past this many lessons to read, a scan of the whole ring costs less than a read of each.
_MANY = 250
# Every process reads every lesson, all from the caller's one partition. So a process earns one read
# in this many seconds and can save up `_SAVED_READS`. With none left, it ranks by what it has.
_SECONDS_PER_READ, _SAVED_READS = 2, 500

# A tool gains by as much as its past queries are closer than it is, and more so if they are close.
_WEIGHT, _WEIGHT_IF_CLOSE = 0.5, 1.8
# The part that the nearest past query has in that, beside their mean.
_NEAREST = 0.3
# Past queries are always somewhat closer, so tools that have them would crowd out the rest. This
# margin is taken off, in full once a third of the closest tools have no history.
_MARGIN, _RIVALS = 0.12, 20

_HEADS = "learned/v1"


class _Head(BaseModel):
    # The caller's grant and the model's tag. A history is void when either changes.
    holder: str
    # Tells a cleared history from the one before it.
    epoch: str
    count: int = 0


@dataclass(frozen=True)
class _History:
    head: _Head
    slots: dict[str, bytes]
    tools: list[str]
    # The lessons' vectors, grouped by tool; where each group begins; and the length of its sum.
    vectors: Floats
    starts: list[int]
    lengths: Floats
    # When the process will have earned back the reads that it has spent on this history.
    repaid_at: float


class Learning:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store, self._clock = store, clock
        self._heads = Table(store, _HEADS, _Head)
        self._cached: dict[str, _History] = {}
        self._caching = threading.Lock()

    def add(self, caller: Caller, tag: str, vector: Floats, tool_name: str) -> None:
        counter, now = f"learning-rate/{random.randrange(_COUNTERS)}", self._clock()
        if self._store.add(counter, str(int(now)), 1, expires_at=now + 60) > _LESSONS_PER_COUNTER:
            return
        lesson = tool_name.encode() + b"\0" + to_bytes(vector).tobytes()
        for _ in range(_ATTEMPTS):
            head, version = self._head(caller, tag)
            head = head or _Head(holder=f"{caller.grant}/{tag}", epoch=secrets.token_hex(8))
            slot = Put(_ring(caller.name), str(head.count % MAX_LESSONS), lesson)
            head.count += 1
            with suppress(Conflict):
                self._store.write([self._heads.put(caller.name, head, version), slot])
                return

    def apply(self, caller: Caller, tag: str, index: Index, query: Floats, cosines: Floats) -> None:
        """Raise the cosines of the tools that similar searches of this caller have led to."""
        head, _ = self._head(caller, tag)
        history = self._history(caller.name, head) if head else None
        if history is None:
            return
        each = np.vecdot(history.vectors, query)
        past = (1 - _NEAREST) * np.add.reduceat(each, history.starts) / history.lengths
        past += _NEAREST * np.maximum.reduceat(each, history.starts)
        rows = np.array([index.rows.get(name, -1) for name in history.tools])
        rows, past = rows[rows >= 0], past[rows >= 0]
        rivals = best(cosines * index.scope(caller).mask, _RIVALS, index.names).tolist()
        unused = len(set(rivals).difference(rows.tolist())) / max(len(rivals), 1)
        gain = past - np.maximum(cosines[rows], 0) - _MARGIN * min(3 * unused, 1)
        cosines[rows] += (_WEIGHT + _WEIGHT_IF_CLOSE * past) * np.maximum(gain, 0)

    def forget(self, name: str | None) -> int:
        """Clear the history of one caller, or of all. Return how many had one."""
        callers = [head.key for head in self._heads.scan() if name in (None, head.key)]
        for caller in callers:
            slots = [Delete(_ring(caller), item.key) for item in self._store.scan(_ring(caller))]
            # The head goes last, so that a try that fails halfway can be made again.
            writes = [*slots, self._heads.delete(caller)]
            for start in range(0, len(writes), MAX_WRITES):
                self._store.write(writes[start : start + MAX_WRITES])
        return len(callers)

    def _head(self, caller: Caller, tag: str) -> tuple[_Head | None, str]:
        """Return the head of the caller's history unless it is void, and its row's version."""
        row = self._heads.row(caller.name)
        if row is None:
            return None, ABSENT
        is_own = row.value.holder == f"{caller.grant}/{tag}"
        return row.value if is_own else None, row.version

    def _history(self, name: str, head: _Head) -> _History | None:
        old = self._cached.get(name)
        if old and old.head == head:
            return old
        now = self._clock()
        slots, known, repaid_at = {}, 0, now
        if old and old.head.epoch == head.epoch:
            if old.repaid_at - now > _SAVED_READS * _SECONDS_PER_READ:
                return old
            slots, known, repaid_at = dict(old.slots), old.head.count, max(old.repaid_at, now)
        first_new = max(known, head.count - MAX_LESSONS)
        new = [str(number % MAX_LESSONS) for number in range(first_new, head.count)]
        repaid_at += min(len(new), _MANY) * _SECONDS_PER_READ
        if len(new) > _MANY:
            items = {item.key: item for item in self._store.scan(_ring(name))}
        else:
            items = self._store.get_many(_ring(name), new)
        slots |= {key: items[key].value for key in new if key in items}
        if not slots:
            return None
        lessons = [lesson.split(b"\0", 1) for lesson in sorted(slots.values())]
        firsts: dict[str, int] = {}
        for place, (tool, _) in enumerate(lessons):
            firsts.setdefault(tool.decode(), place)
        packed = np.frombuffer(b"".join(vector for _, vector in lessons), np.int8)
        vectors, starts = from_bytes(packed.reshape(len(lessons), -1)), list(firsts.values())
        lengths = np.linalg.norm(np.add.reduceat(vectors, starts), axis=1) + 1e-9
        history = _History(head, slots, list(firsts), vectors, starts, lengths, repaid_at)
        with self._caching:
            self._cached.pop(name, None)
            self._cached[name] = history
            if len(self._cached) > _CACHED_CALLERS:
                del self._cached[next(iter(self._cached))]
        return history


def _ring(name: str) -> str:
    return f"{_HEADS}/{name}"
