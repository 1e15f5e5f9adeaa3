"""Brings a store from format 1, which 0.1.0 wrote, to format 2 while toolcrib goes on working.

Format 1 kept each table in one partition, and format 2 spreads the busy ones over shards. One rule
covers the time between: a row in the old partition is the latest. So reads look there first, a
write first moves the row to its shard, and the sweep moves all the others. A move keeps the row's
version, and any process may repeat it or be killed in the middle of it.
"""

import json
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from toolcrib.catalog.catalog import Catalog
from toolcrib.errors import Conflict
from toolcrib.ports import ABSENT, MAX_WRITES, Delete, Item, Put, Store, Write
from toolcrib.tables import Table, shard_of, shards

# The old partitions. There is also one of thread names for each owner.
_SPREAD = ("deliveries", "alarms", "slack/posted", "runs/waiting", "runs/all", "runs")
_THREADS = "threads/"
# These stay where they are, and gain copies.
_COPIED = ("keys", "destinations")
# The key of a row among the old alarms that stops 0.1.0's sweep. It sorts before every real key.
_STOP = "!"
# A move takes two writes for each row.
_BATCH = MAX_WRITES // 2
_STATE = "2"


class _State(BaseModel):
    began_at: float
    done: bool


class MigratingStore:
    """A store that shows old rows as if they were in their shards already.

    Once the migration is done, it costs a process one read and then only passes calls on.
    """

    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store = store
        self._clock = clock
        self._states = Table(store, "format", _State)
        self._state: _State | None = None

    def get(self, partition: str, key: str) -> Item | None:
        old = self._old_partition(partition)
        return (self._store.get(old, key) if old else None) or self._store.get(partition, key)

    def get_many(self, partition: str, keys: Collection[str]) -> dict[str, Item]:
        return self._store.get_many(partition, keys)  # Shards are read with `get_across`.

    def get_across(self, partitions: Mapping[str, str]) -> dict[str, Item]:
        old = {key: name for key, new in partitions.items() if (name := self._old_partition(new))}
        unmoved = self._store.get_across(old) if old else {}
        return self._store.get_across(partitions) | unmoved

    def scan(self, partition: str, **bounds: Any) -> list[Item]:
        return self._store.scan(partition, **bounds)  # Shards are read with `scan_across`.

    def scan_across(self, partitions: Sequence[str], **bounds: Any) -> list[Item]:
        old = self._old_partition(partitions[0])
        if old is None:
            return self._store.scan_across(partitions, **bounds)
        bounds["after"] = max(bounds.get("after", ""), _STOP)
        unmoved = self._store.scan(old, **bounds)
        moved = self._store.scan_across(partitions, **bounds)
        items = {item.key: item for item in [*moved, *unmoved]}
        keys = sorted(items, reverse=bounds.get("reverse", False))
        return [items[key] for key in keys[: bounds.get("limit") or None]]

    def write(self, writes: Sequence[Write]) -> None:
        for write in writes:
            old = self._old_partition(write.partition)
            while old and (item := self._store.get(old, write.key)):
                self._move(old, [item])
        self._store.write(writes)

    def add(self, partition: str, key: str, amount: int, expires_at: float) -> int:
        return self._store.add(partition, key, amount, expires_at)

    def is_done(self) -> bool:
        return self._known_state().done

    def migrate(self, time_s: float, overlap_s: float) -> None:
        """Move old rows for about `time_s`, and record it if none is left.

        0.1.0's workers may go on for `overlap_s` after the migration began, and would miss the
        rows that they are working on, so none is moved before then. Call this even when all is
        done: one read then finds any row that was written later still.
        """
        state, deadline = self._known_state(), time.monotonic() + time_s
        if state.done and not self._has_old_rows():
            return
        if not state.done and self._clock() < state.began_at + overlap_s:
            return
        if all(self._drain(name, deadline) for name in _SPREAD) and not state.done:
            for name in _COPIED:
                self._rewrite(name, with_copies=True)
            done = _State(began_at=state.began_at, done=True)
            self._states.save(_STATE, done)
            self._state = done

    def _old_partition(self, partition: str) -> str | None:
        """Return the partition that may still hold rows of this shard."""
        name, is_shard, _ = partition.rpartition("#")
        if not is_shard or self.is_done():
            return None
        return name if name in _SPREAD or name.startswith(_THREADS) else None

    def _known_state(self) -> _State:
        while self._state is None:
            with suppress(Conflict):  # Another process began it first.
                self._state = self._states.get(_STATE) or self._begin()
        return self._state

    def _begin(self) -> _State:
        """Make 0.1.0 refuse the store, before anything is written where it would not look.

        On DynamoDB it refuses only those rows that a later format wrote. So this writes what its
        requests, its runs and its sweep each read first: the keys, the catalog's log and an alarm.
        """
        is_old = self._has_old_rows() or bool(self._store.scan_across(_COPIED, limit=1))
        self._rewrite("keys", with_copies=False)
        Catalog(self._store, on_change=lambda: None).copy_revision()
        if is_old:
            self._store.write([Put("alarms", _STOP, b"")])
        state = _State(began_at=self._clock(), done=not is_old)
        self._states.save(_STATE, state, ABSENT)
        return state

    def _has_old_rows(self) -> bool:
        return bool(self._store.scan_across(_SPREAD, after=_STOP, limit=1))

    def _drain(self, name: str, deadline: float) -> bool:
        """Move the rows of an old partition, and return whether there was time for them all."""
        while items := self._store.scan(name, after=_STOP, limit=_BATCH):
            # Only runs tell who owns threads, since a key may have been revoked.
            owners = self._callers_of(items) if name == "runs/all" else []
            if not all(self._drain(_THREADS + owner, deadline) for owner in owners):
                return False
            self._move(name, items)
            if time.monotonic() > deadline:
                return False
        return True

    def _callers_of(self, listed: list[Item]) -> list[str]:
        run_ids = [item.key.partition("-")[2] for item in listed]
        summaries = self._store.get_many("runs", run_ids)
        summaries |= self._store.get_across({id: shard_of("runs", id) for id in run_ids})
        return sorted({json.loads(item.value)["run"]["caller"] for item in summaries.values()})

    def _move(self, name: str, items: list[Item]) -> None:
        """Move rows to their shards. If another writer has changed one, leave them where they are.

        This takes two transactions because a reader may see half of one, and so neither row.
        """
        unchanged = [_put(name, item, item.version) for item in items]
        moved = [_put(shard_of(name, item.key), item) for item in items]
        with suppress(Conflict):
            self._store.write([*unchanged, *moved])
            self._store.write([Delete(name, item.key, item.version) for item in items])

    def _rewrite(self, name: str, with_copies: bool) -> None:
        """Write a partition's rows again as they are, which marks them with today's format."""
        partitions = shards(name) if with_copies else ()
        rows_a_write, after = MAX_WRITES // (1 + len(partitions)), ""
        while items := self._store.scan(name, after=after, limit=rows_a_write):
            unchanged = [_put(name, item, item.version) for item in items]
            copies = [_put(partition, item) for item in items for partition in partitions]
            with suppress(Conflict):
                self._store.write([*unchanged, *copies])
                after = items[-1].key


def _put(partition: str, item: Item, if_version: str | None = None) -> Put:
    return Put(partition, item.key, item.value, if_version, item.expires_at, item.version)
