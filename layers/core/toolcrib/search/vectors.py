"""Tools' vectors: how they are stored, and a process's copy of them.

The store has an item for each tool: the digest of the text that was embedded, then the vector. The
indexer's cursor says up to which revision of the catalog those items are complete.
"""

import threading
from dataclasses import dataclass, field

import numpy as np

from toolcrib.access.caller import Globs
from toolcrib.ports import Backend
from toolcrib.search.document import DIGEST_BYTES
from toolcrib.search.embedding import Floats, from_bytes, to_bytes, unit
from toolcrib.search.index import Index, Mask, Scope
from toolcrib.search.storage import FORMER_ROOT, ROOT, Arrays, Cursor, Snapshot

# Past this many vectors to fetch, the snapshot is quicker.
_MANY = 500
_BLOCK_ROWS = 4096
_CENTRE_SAMPLE = 256


def vectors_kind(tag: str) -> str:
    """Name the cursor and the snapshot of a model's vectors."""
    return f"vectors-{tag}"


def vectors_partition(tag: str) -> str:
    return f"{ROOT}/{vectors_kind(tag)}"


@dataclass(frozen=True)
class VectorTable:
    """A vector for each row of an index. It is zero where there is none."""

    index: Index
    matrix: Floats
    # The live rows that wait for the indexer.
    pending: Mask
    # Whether any does, which is asked on every search.
    lags: bool
    _centres: dict[tuple[Globs, str], Floats] = field(default_factory=dict)

    def centre(self, scope: Scope, row: int) -> Floats:
        """Return the mean vector of the tools in the row's group, or its own if it has none."""
        group = self.index.columns.groups[row]
        if not group:
            own: Floats = self.matrix[row]
            return own
        if (scope.globs, group) not in self._centres:
            rows = sorted(scope.members(group), key=self.index.names.__getitem__)
            sample = self.matrix[rows[:: len(rows) // _CENTRE_SAMPLE + 1]]
            self._centres[scope.globs, group] = unit(sample.sum(axis=0))
        return self._centres[scope.globs, group]

    def pack(self) -> Arrays:
        rows = np.flatnonzero(self.index.live & ~self.pending & self.matrix.any(axis=1))
        digests = b"".join(self.index.columns.digests[row] for row in rows)
        blocks = np.array_split(rows, len(rows) // _BLOCK_ROWS + 1)
        return {
            "digests": np.frombuffer(digests, np.uint8).reshape(-1, DIGEST_BYTES),
            "vectors": np.concatenate([to_bytes(self.matrix[block]) for block in blocks]),
        }


class Vectors:
    def __init__(self, backend: Backend, tag: str, dimensions: int) -> None:
        self._backend, self._store, self._tag = backend, backend.store, tag
        self._updating = threading.Lock()
        # It has spare rows, and only pending rows are ever written, so tables can share it.
        self._buffer: Floats = np.zeros((0, dimensions), np.float32)
        self._table = VectorTable(Index(), self._buffer, np.zeros(0, bool), lags=False)
        # The version of the cursor at the last fetch. Until it moves, there is nothing new.
        self._fetched_for: str | None = None

    def of(self, index: Index) -> VectorTable:
        """Return the table for the index, or for a later one that another thread has brought."""
        table = self._table
        if table.index is index and not table.lags:
            return table
        with self._updating:
            table = self._table
            if table.index.revision > index.revision or table.index is index:
                index, pending = table.index, table.pending.copy()
            else:
                pending = self._carry_over(table, index)
                self._fetched_for = None
            # Should the fetch fail, the table still agrees with the buffer.
            self._table = VectorTable(
                index, self._buffer[: len(pending)], pending.copy(), lags=True
            )
            if pending.any():
                self._fetch(index, pending)
            self._table = VectorTable(index, self._table.matrix, pending, bool(pending.any()))
            return self._table

    def _carry_over(self, old: VectorTable, index: Index) -> Mask:
        """Give the index's rows the vectors that are here already. Return those still without."""
        size, pending = len(index.names), index.live.copy()
        kept = len(old.pending) if old.index.lineage is index.lineage else 0
        if not kept or size > len(self._buffer):
            self._buffer = np.zeros((size + size // 4, self._buffer.shape[1]), np.float32)
            self._buffer[:kept] = old.matrix[:kept]
        pending[:kept] &= old.pending[:kept]
        if not old.index.rows:
            return pending
        before, digests = old.index.columns.digests, index.columns.digests
        for row in range(kept, size):
            was = old.index.rows.get(index.names[row])
            if was is not None and not old.pending[was] and before[was] == digests[row]:
                self._buffer[row], pending[row] = old.matrix[was], False
        return pending

    def _fetch(self, index: Index, pending: Mask) -> None:
        """Read the vectors that the indexer has stored for pending rows, and unmark those rows."""
        cursor = Cursor(self._store, vectors_kind(self._tag))
        if cursor.version == self._fetched_for:
            return
        columns = index.columns

        def due() -> list[int]:
            rows = np.flatnonzero(pending).tolist()
            return [row for row in rows if columns.revisions[row] <= cursor.at.reached]

        cold = not (index.live & ~pending).any()
        many = cold or len(due()) > _MANY
        kind = vectors_kind(self._tag)
        if many:
            pending[self._fill(index, pending, Snapshot(self._backend, kind))] = False
        if wanted := {index.names[row]: row for row in due()}:
            for name, item in self._store.get_many(vectors_partition(self._tag), wanted).items():
                row = wanted[name]
                if item.value[:DIGEST_BYTES] == columns.digests[row]:
                    # A tool that could not be embedded has a digest and nothing more.
                    if vector := item.value[DIGEST_BYTES:]:
                        self._buffer[row] = from_bytes(np.frombuffer(vector, np.int8))
                    pending[row] = False
        self._fetched_for = cursor.version
        if cold and pending.any():
            # These rows stay pending, so that their new vectors replace the former ones.
            self._fill(index, pending, Snapshot(self._backend, kind, FORMER_ROOT))

    def _fill(self, index: Index, pending: Mask, snapshot: Snapshot) -> list[int]:
        """Give pending rows the vectors that a snapshot has for their text. Return those rows."""
        arrays = snapshot.load()
        if not arrays:
            return []
        digests = index.columns.digests
        places = {digest.tobytes(): place for place, digest in enumerate(arrays["digests"])}
        rows = [row for row in np.flatnonzero(pending).tolist() if digests[row] in places]
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS]
            found = arrays["vectors"][[places[digests[row]] for row in block]]
            self._buffer[block] = from_bytes(found)
        return rows
