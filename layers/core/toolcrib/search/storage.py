"""What the indexer stores for every process to read: its cursors, and snapshots.

A snapshot spares a cold process from reading the catalog. It holds plain arrays, never code.
"""

import io
import logging
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from toolcrib.errors import Conflict
from toolcrib.ports import ABSENT, Backend, Delete, Put, Store
from toolcrib.tables import Table

# Raise it when terms, weights, views or a layout change. Everything stored for search is kept under
# this number, so the indexer then builds it afresh.
FORMAT = 4
ROOT = f"index/v{FORMAT}"
# Release 0.1.0's vectors are of the same model, so they serve until the indexer has made new ones.
FORMER_ROOT = "index/v2"

# The indexer's jobs, besides embedding: to feed OpenSearch, and to rebuild everything on request.
SERVER, REBUILD = "server", "rebuild"

Arrays = Mapping[str, NDArray[Any]]

log = logging.getLogger(__name__)


class Scan(BaseModel):
    """A job's pass over all tools, which it makes when the log no longer reaches back to it."""

    # The catalog's revision when the pass began, from which the job follows the log again.
    revision: int
    after: str = ""
    tools_left: int


class Position(BaseModel):
    revision: int = 0
    # The furthest it has been. A rebuild goes back to the start, but what was stored stays good.
    reached: int = 0
    # The copy of the word index on OpenSearch that the job fills.
    generation: str = ""
    scan: Scan | None = None


class Cursor:
    """How far one of the indexer's jobs had followed the catalog's log when this was made."""

    def __init__(self, store: Store, job: str) -> None:
        self._table, self._key = Table(store, ROOT, Position), f"cursor/{job}"
        row = self._table.row(self._key)
        self.at = row.value if row else Position()
        self.version = row.version if row else ABSENT

    def moved(self, revision: int, generation: str = "") -> Put:
        """Return the write that moves the cursor, which fails if another indexer has moved it."""
        position = Position(
            revision=revision,
            reached=max(self.at.reached, revision),
            generation=generation or self.at.generation,
        )
        return self._table.put(self._key, position, self.version)

    def scanned(self, scan: Scan) -> Put:
        """Return the write that notes how far a pass over all tools has come."""
        return self._table.put(self._key, self.at.model_copy(update={"scan": scan}), self.version)

    def restarted(self) -> Put:
        """Return the write that sends the job back to the log's start, with a new generation."""
        return self.moved(0, secrets.token_hex(8))

    def removed(self) -> Delete:
        return self._table.delete(self._key, self.version)


class _Head(BaseModel):
    revision: int = 0
    tools: int = 0
    folder: str = ""


class Snapshot:
    """The latest snapshot of one kind: a blob, and a row, its head, that points to it."""

    def __init__(self, backend: Backend, kind: str, root: str = ROOT) -> None:
        self._table, self._key = Table(backend.store, root, _Head), f"snapshot/{kind}"
        self._blobs = backend.blobs
        self._read_head()

    def load(self) -> Arrays | None:
        while folder := self.head.folder:
            blob = self._blobs.get(f"{folder}/arrays.npz")
            if blob is not None:
                with suppress(BadZipFile, EOFError, ValueError):
                    return dict(np.load(io.BytesIO(blob), allow_pickle=False))
            # The indexer may have replaced the snapshot since its head was read.
            self._read_head()
            if self.head.folder == folder:
                log.warning("search snapshot unreadable; run `toolcrib reindex`")
                break
        return None

    def replace(self, revision: int, tools: int, arrays: Arrays) -> None:
        """Save a new snapshot in place of this one, unless another indexer has done so."""
        folder, blob = f"{ROOT}/{secrets.token_hex(8)}", io.BytesIO()
        np.savez(blob, allow_pickle=False, **arrays)
        self._blobs.put(f"{folder}/arrays.npz", blob.getvalue())
        head = _Head(revision=revision, tools=tools, folder=folder)
        try:
            self._table.save(self._key, head, self._version)
            unused = self.head.folder
        except Conflict:
            unused = folder
        if unused:
            self._blobs.delete(unused)

    def _read_head(self) -> None:
        row = self._table.row(self._key)
        self.head = row.value if row else _Head()
        self._version = row.version if row else ABSENT
