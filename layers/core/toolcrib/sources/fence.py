"""Two imports of one source would remove each other's tools, so only the latest may write.

A row's version is the id of the source's latest import, and each write is conditional on it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from toolcrib.errors import Conflict
from toolcrib.ports import ABSENT, Delete, Put, Store, Write
from toolcrib.sources.registry import IMPORTS
from toolcrib.sources.source import check_name
from toolcrib.sources.sources import Sources


def begin(store: Store, name: str, import_id: str) -> None:
    store.write([Put(IMPORTS, check_name(name), b"", version=import_id)])


def latest(store: Store, name: str) -> str:
    item = store.get(IMPORTS, check_name(name))
    return item.version if item else ABSENT


@contextmanager
def fenced(sources: Sources, name: str, import_id: str | None) -> Iterator[Sources]:
    """Yield `sources` with writes that fail once another import has begun. None sets no fence."""
    if import_id is None:
        yield sources
        return
    store = cast(Store, _FencedStore(sources.store, name, import_id))
    try:
        yield Sources(sources.catalog.through(store), store, sources.clock)
    except _Overtaken:
        raise Conflict(
            f"Another import or a removal of {name!r} began meanwhile, so this one has stopped."
        ) from None


class _Overtaken(Exception):
    """Not a Conflict, which writers answer by trying again."""


class _FencedStore:
    def __init__(self, store: Store, name: str, import_id: str) -> None:
        self._store, self._name, self._id = store, name, import_id

    def __getattr__(self, method: str) -> Any:
        return getattr(self._store, method)

    def write(self, writes: Sequence[Write]) -> None:
        unchanged: Write = (
            Delete(IMPORTS, self._name, ABSENT)
            if self._id == ABSENT
            else Put(IMPORTS, self._name, b"", if_version=self._id, version=self._id)
        )
        try:
            self._store.write([*writes, unchanged])
        except Conflict:
            if latest(self._store, self._name) != self._id:
                raise _Overtaken from None
            raise
