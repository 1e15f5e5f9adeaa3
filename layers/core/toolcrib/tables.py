"""Typed tables over the store. Each keeps one kind of value, as JSON, under its own partitions.

A table builds writes and leaves it to its user to join them in one transaction, so that a row and
its alarm, say, are saved together.

DynamoDB limits the throughput of each partition, so nothing that every run uses may lie in just
one. Rows that are written often are spread over shards, and rows that are read often are copied.
"""

import random
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from toolcrib.errors import Conflict
from toolcrib.ports import ABSENT, Delete, Item, Put, Store, Write

T = TypeVar("T")

# How many items a scan asks the store for at once.
_SCAN_ITEMS = 500

# How many shards a table has. These are part of the store's format, and docs/timings.md has the
# throughput that they give. A scan reads every shard, so no table has more than it needs.
_SHARDS = {"runs": 256, "alarms": 64}
_USUAL_SHARDS = 16


@lru_cache(maxsize=1024)
def shards(name: str) -> tuple[str, ...]:
    """Return the partitions over which a table is spread."""
    return tuple(f"{name}#{number}" for number in range(_SHARDS.get(name, _USUAL_SHARDS)))


def shard_of(name: str, key: str) -> str:
    """Return the partition in which a spread table keeps this key."""
    partitions = shards(name)
    return partitions[zlib.crc32(key.encode()) % len(partitions)]


@dataclass(frozen=True, slots=True)
class Row(Generic[T]):
    key: str
    value: T
    # Pass it as `if_version` to write only if the row has not changed since this read.
    version: str
    # The value's size as JSON, if the row was read from the store.
    size_bytes: int = 0


class Table(Generic[T]):
    def __init__(self, store: Store, partition: str, model: type[T]) -> None:
        self._store = store
        self._partition = partition
        self._json: TypeAdapter[T] = _adapter(model)

    def get(self, key: str) -> T | None:
        row = self.row(key)
        return row.value if row else None

    def row(self, key: str) -> Row[T] | None:
        item = self._store.get(self._partition_of(key), key)
        return self._decode(item) if item else None

    def rows(self, keys: Collection[str]) -> dict[str, Row[T]]:
        """Return those of the rows that exist."""
        return {key: self._decode(item) for key, item in self._get_many(keys).items()}

    def scan(
        self, after: str = "", before: str | None = None, limit: int | None = None
    ) -> Iterator[Row[T]]:
        """Yield the rows with `after < key < before` in order, and read them only as needed."""
        while limit is None or limit > 0:
            wanted = min(limit or _SCAN_ITEMS, _SCAN_ITEMS)
            items = self._scan(after=after, before=before, limit=wanted)
            yield from map(self._decode, items)
            if len(items) < wanted:
                return
            after, limit = items[-1].key, limit and limit - wanted

    def page(self, after: str, limit: int) -> list[T]:
        """Return the values of the first rows after a key."""
        return [row.value for row in self.scan(after, limit=limit)]

    def last_keys(self, before: str | None, limit: int) -> list[str]:
        """Return the last keys before a key, the greatest first."""
        return [item.key for item in self._scan(before=before, limit=limit, reverse=True)]

    def last(self, after: str, before: str, limit: int) -> list[Row[T]]:
        """Return the last rows with `after < key < before`, the greatest first."""
        items = self._scan(after=after, before=before, limit=limit, reverse=True)
        return [self._decode(item) for item in items]

    def put(
        self, key: str, value: T, if_version: str | None = None, expires_at: float | None = None
    ) -> Put:
        """Return the write that stores the value. Nothing is stored until the store gets it."""
        data = self._json.dump_json(value)
        return Put(self._partition_of(key), key, data, if_version, expires_at)

    def delete(self, key: str, if_version: str | None = None) -> Delete:
        """Return the write that removes the row."""
        return Delete(self._partition_of(key), key, if_version)

    def save(
        self, key: str, value: T, if_version: str | None = None, expires_at: float | None = None
    ) -> None:
        """Store one value now."""
        self._store.write([self.put(key, value, if_version, expires_at)])

    def update(self, key: str, change: Callable[[T | None], T]) -> T:
        """Store what `change` makes of the value. If another writer came first, begin again."""
        while True:
            row = self.row(key)
            value = change(row.value if row else None)
            with suppress(Conflict):
                self.save(key, value, row.version if row else ABSENT)
                return value

    def _partition_of(self, key: str) -> str:
        return self._partition

    def _get_many(self, keys: Collection[str]) -> dict[str, Item]:
        return self._store.get_many(self._partition, keys)

    def _scan(self, **bounds: Any) -> list[Item]:
        return self._store.scan(self._partition, **bounds)

    def _decode(self, item: Item) -> Row[T]:
        # In a table of keys alone, 0.1.0 left the values empty.
        # A later release may have written fields that this one does not know. Models that also
        # take input refuse those, so that rule is lifted here, at every depth.
        value = self._json.validate_json(item.value or b"null", extra="ignore")
        return Row(item.key, value, item.version, len(item.value))


class SpreadTable(Table[T]):
    """A table whose rows are spread over shards by a hash of their keys."""

    def _partition_of(self, key: str) -> str:
        return shard_of(self._partition, key)

    def _get_many(self, keys: Collection[str]) -> dict[str, Item]:
        return self._store.get_across({key: self._partition_of(key) for key in keys})

    def _scan(self, **bounds: Any) -> list[Item]:
        return self._store.scan_across(shards(self._partition), **bounds)


class CopiedTable(Table[T]):
    """A table that keeps a copy of each row in every shard.

    A row and its copies change in one transaction, so any copy is as fresh as the row.
    """

    def copy(self, key: str) -> T | None:
        """Read one of the copies, chosen at random."""
        item = self._store.get(random.choice(shards(self._partition)), key)
        return self._decode(item).value if item else None

    def save(
        self, key: str, value: T, if_version: str | None = None, expires_at: float | None = None
    ) -> None:
        self._store.write(self.puts(key, value, if_version, expires_at))

    def puts(
        self, key: str, value: T, if_version: str | None = None, expires_at: float | None = None
    ) -> list[Write]:
        """Return the writes that store a row and its copies."""
        put = self.put(key, value, if_version, expires_at)
        copies = [Put(shard, key, put.value, None, expires_at) for shard in shards(self._partition)]
        return [put, *copies]

    def remove(self, key: str) -> None:
        """Delete a row and its copies now."""
        self._store.write(self.deletes(key))

    def deletes(self, key: str) -> list[Write]:
        """Return the writes that remove a row and its copies."""
        return [self.delete(key), *(Delete(shard, key) for shard in shards(self._partition))]


_adapters: dict[object, TypeAdapter] = {}  # type: ignore[type-arg]


def _adapter(model: type[T]) -> TypeAdapter[T]:
    """Building an adapter takes long, and tables such as a thread's are made for each request."""
    if model not in _adapters:
        _adapters[model] = TypeAdapter(model)
    return _adapters[model]
