"""Typed tables over the store. Each keeps one kind of value, as JSON, under its own partitions.

A table builds writes and leaves it to its user to join them in one transaction, so that a row and
its alarm, say, are saved together.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from toolcrib.errors import Conflict
from toolcrib.ports import ABSENT, Delete, Item, Put, Store

T = TypeVar("T")

# How many items a scan asks the store for at once.
_SCAN_ITEMS = 500


@dataclass(frozen=True, slots=True)
class Row(Generic[T]):
    key: str
    value: T
    # Pass it as `if_version` to write only if the row has not changed since this read.
    version: str


class Table(Generic[T]):
    def __init__(self, store: Store, partition: str, model: type[T]) -> None:
        self._store = store
        self._partition = partition
        self._json: TypeAdapter[T] = _adapter(model)

    def get(self, key: str) -> T | None:
        row = self.row(key)
        return row.value if row else None

    def row(self, key: str) -> Row[T] | None:
        item = self._store.get(self._partition, key)
        return self._decode(item) if item else None

    def rows(self, keys: Collection[str]) -> dict[str, Row[T]]:
        """Return those of the rows that exist."""
        items = self._store.get_many(self._partition, keys)
        return {key: self._decode(item) for key, item in items.items()}

    def scan(
        self, after: str = "", before: str | None = None, limit: int | None = None
    ) -> Iterator[Row[T]]:
        """Yield the rows with `after < key < before` in order, and read them only as needed."""
        while limit is None or limit > 0:
            wanted = min(limit or _SCAN_ITEMS, _SCAN_ITEMS)
            items = self._store.scan(self._partition, after=after, before=before, limit=wanted)
            yield from map(self._decode, items)
            if len(items) < wanted:
                return
            after, limit = items[-1].key, limit and limit - wanted

    def put(
        self, key: str, value: T, if_version: str | None = None, expires_at: float | None = None
    ) -> Put:
        """Return the write that stores the value. Nothing is stored until the store gets it."""
        return Put(self._partition, key, self._json.dump_json(value), if_version, expires_at)

    def delete(self, key: str, if_version: str | None = None) -> Delete:
        """Return the write that removes the row."""
        return Delete(self._partition, key, if_version)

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

    def _decode(self, item: Item) -> Row[T]:
        return Row(item.key, self._json.validate_json(item.value), item.version)


_adapters: dict[object, TypeAdapter] = {}  # type: ignore[type-arg]


def _adapter(model: type[T]) -> TypeAdapter[T]:
    """Building an adapter takes long, and tables such as a thread's are made for each request."""
    if model not in _adapters:
        _adapters[model] = TypeAdapter(model)
    return _adapters[model]
