"""Keep a process's word index level with the catalog."""

import threading
from collections.abc import Iterator, Mapping

from toolcrib.catalog.catalog import Catalog
from toolcrib.ports import Backend
from toolcrib.search.document import Document, read_documents
from toolcrib.search.index import Index
from toolcrib.search.snapshots import Snapshot, unpack_index

_READ_BATCH = 500
# Past this many changed tools, a newer snapshot is quicker than reading them.
_FAR_BEHIND = 1000


class Follower:
    def __init__(self, catalog: Catalog, backend: Backend) -> None:
        self._catalog = catalog
        self._snapshot = Snapshot(backend, "words")
        self._following = threading.Lock()
        self._index = Index()

    def current(self) -> Index:
        """Return an index that holds every change made before this call."""
        index = self._index
        if index.revision and not self._catalog.changes(index.revision, limit=1):
            return index
        with self._following:
            index = self._index
            behind = self._catalog.changes(index.revision, _FAR_BEHIND) if index.revision else None
            far = behind is None or sum(len(change.names) for change in behind) >= _FAR_BEHIND
            newer = far and self._snapshot.head()["revision"] > index.revision
            if newer and (arrays := self._snapshot.load()):
                index = unpack_index(arrays)
            self._index = follow(self._catalog, index)
            return self._index


def follow(catalog: Catalog, index: Index) -> Index:
    changes = catalog.changes(index.revision)
    if not changes:
        return index
    revisions = {name: change.revision for change in changes for name in change.names}
    return index.changed(changes[-1].revision, _read(catalog, revisions))


def _read(
    catalog: Catalog, revisions: Mapping[str, int]
) -> Iterator[tuple[str, int, Document | None]]:
    names = list(revisions)
    for start in range(0, len(names), _READ_BATCH):
        batch = names[start : start + _READ_BATCH]
        documents = read_documents(catalog, batch)
        yield from ((name, revisions[name], documents.get(name)) for name in batch)
