"""The indexer does the slow work off the request path: embedding, OpenSearch and snapshots.

Each job follows the catalog's log from a stored cursor and reads tools as they are now, so nothing
old comes back. A job that is further behind than the log reaches passes over all tools instead.
Of two indexers on one step, the second loses its conditional write and goes on.
"""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from toolcrib.background import in_background
from toolcrib.catalog.catalog import LOG_LENGTH, Catalog
from toolcrib.errors import Conflict, NotFound, Unavailable
from toolcrib.ports import MAX_WRITES, Backend, Delete, Put, WordIndex, Write
from toolcrib.search.document import DIGEST_BYTES, Document, read_documents
from toolcrib.search.embedding import Embedder, ModelMissing, to_bytes
from toolcrib.search.index import Index, LiveIndex, pack_index
from toolcrib.search.status import IndexStatus
from toolcrib.search.storage import REBUILD, SERVER, Cursor, Position, Scan, Snapshot
from toolcrib.search.vectors import Vectors, vectors_kind, vectors_partition

# A transaction holds this many vectors beside the cursor.
_EMBED_BATCH = MAX_WRITES - 1
_MAX_CORES = 8
_SERVER_BATCH = 1000
# The most changed tools that a cold process should have to read on top of a snapshot.
_MAX_DRIFT = 200

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Step:
    names: list[str]
    # What is read of these tools is at least as new as this revision.
    revision: int
    # Moves the job's cursor past them.
    done: Put
    is_scan: bool = False


class Indexer:
    def __init__(
        self, catalog: Catalog, backend: Backend, embedder: Embedder, clock: Callable[[], float]
    ) -> None:
        self._catalog, self._backend, self._store = catalog, backend, backend.store
        self._embedder, self._clock = embedder, clock
        self._working = threading.Lock()

    def catch_up(self, deadline: float) -> bool:
        """Work until about the deadline, and return whether nothing is left that can be done.

        If OpenSearch is down, the rest is done first, and then Unavailable is raised.
        """
        left_s = max(deadline - self._clock(), 0)
        if not self._working.acquire(timeout=min(left_s, threading.TIMEOUT_MAX)):
            return False
        try:
            revision, outage = self._catalog.revision(), None
            if not revision:
                # An empty catalog has nothing to rebuild.
                self._store.write(
                    [replace(Cursor(self._store, REBUILD).removed(), if_version=None)]
                )
                return True
            self._catalog.trim_log()
            try:
                fed = self._repeat(self._feed_server, deadline)
            except Unavailable as exc:
                fed, outage = False, exc
            embedded = self._repeat(self._embed, deadline)
            self._save_snapshots(idle=embedded)
            if outage and embedded:
                raise outage
            rebuilt = fed and embedded and self._repeat(self._rebuild, deadline)
            return rebuilt and revision == self._catalog.revision()
        finally:
            self._working.release()

    def request_rebuild(self) -> None:
        """Have `catch_up` build everything anew from the catalog, while the old index serves."""
        rebuild = Cursor(self._store, REBUILD)
        if rebuild.at.generation:
            return  # One is under way.
        with suppress(Conflict, ModelMissing):
            self._store.write([rebuild.restarted()])
            self._store.write([replace(self._embedding_cursor().moved(0), if_version=None)])

    def status(self) -> IndexStatus:
        latest = self._catalog.revision()
        embedded = Position(revision=latest)
        fed = Cursor(self._store, SERVER).at.revision if self._backend.word_index else latest
        error = None
        try:
            if latest:
                embedded = self._embedding_cursor().at
            if embedded.revision < latest:
                self._embedder.embed([""])
        except ModelMissing as exc:
            embedded, error = Position(revision=latest), str(exc)
        scan = embedded.scan or Scan(revision=embedded.revision, tools_left=0)
        return IndexStatus(
            pending=scan.tools_left + self._changed_since(scan.revision),
            behind=max(latest - min(embedded.revision, fed), 0),
            rebuilding=bool(Cursor(self._store, REBUILD).at.generation),
            model_error=error,
        )

    def _embedding_cursor(self) -> Cursor:
        return Cursor(self._store, vectors_kind(self._embedder.tag()))

    def _repeat(self, step: Callable[[], bool], deadline: float) -> bool:
        """Take steps, at least one, until one finds nothing to do or the time is up."""
        while True:
            with suppress(Conflict):
                if not step():
                    return True
            if self._clock() >= deadline:
                return False

    def _next(self, cursor: Cursor, most: int, partition: str | None = None) -> _Step | None:
        """Return the next step of a job, whose rows for tools are in `partition`, if any."""
        revision = cursor.at.revision
        changes = None if cursor.at.scan else self._catalog.changes(revision, limit=MAX_WRITES)
        if changes is None:
            return self._next_in_scan(cursor, most, partition)
        names: dict[str, None] = {}
        for change in changes:
            if names and len(names) + len(change.names) > most:
                break
            revision = change.revision
            names |= dict.fromkeys(change.names)
        return _Step(list(names), revision, cursor.moved(revision)) if changes else None

    def _next_in_scan(self, cursor: Cursor, most: int, partition: str | None) -> _Step:
        catalog = self._catalog
        scan = cursor.at.scan or Scan(revision=catalog.revision(), tools_left=len(catalog.names()))
        # The job's own rows name the tools that have been deleted.
        own = self._store.scan(partition, after=scan.after, limit=most) if partition else []
        names = sorted({*catalog.names(scan.after, most), *(item.key for item in own)})[:most]
        if len(names) < most:
            return _Step(names, scan.revision, cursor.moved(scan.revision), is_scan=True)
        rest = Scan(
            revision=scan.revision, after=names[-1], tools_left=max(scan.tools_left - most, 0)
        )
        return _Step(names, scan.revision, cursor.scanned(rest), is_scan=True)

    def _changed_since(self, revision: int) -> int:
        """Count the tools that have changed, as far back as the log reaches."""
        changes = self._catalog.changes(max(revision, self._catalog.revision() - LOG_LENGTH))
        return len({name for change in changes or [] for name in change.names})

    def _embed(self) -> bool:
        try:
            tag = self._embedder.tag()
        except ModelMissing:
            return False
        cursor, partition = self._embedding_cursor(), vectors_partition(tag)
        step = self._next(cursor, _EMBED_BATCH, partition)
        if step is None:
            return False
        names = step.names
        stored = {key: item.value for key, item in self._store.get_many(partition, names).items()}
        documents = read_documents(self._catalog, names)
        writes: list[Write] = [Delete(partition, name) for name in stored if name not in documents]
        # A row that holds only a digest is of a tool that could not be embedded. Try it again.
        digests = {name: row[:DIGEST_BYTES] for name, row in stored.items() if row[DIGEST_BYTES:]}
        stale = [each for each in documents.values() if digests.get(each.name) != each.digest()]

        def embed(share: list[Document]) -> list[Put]:
            return [Put(partition, each.name, each.digest() + self._vector(each)) for each in share]

        # The model uses one core and releases the GIL, so each core gets a share of the tools.
        cores = min(os.cpu_count() or 1, _MAX_CORES, len(stale))
        shares = [in_background(partial(embed, stale[n::cores])) for n in range(cores)]
        try:
            writes += [put for share in shares for put in share.result()]
        except ModelMissing:
            return False
        self._store.write([*writes, step.done])
        return True

    def _vector(self, document: Document) -> bytes:
        try:
            texts, weights = zip(*document.views(), strict=True)
            return to_bytes(np.array(weights, np.float32) @ self._embedder.embed(texts)).tobytes()
        except ModelMissing:
            raise
        except Exception:
            log.exception("tool not embedded; its words find it", extra={"tool": document.name})
            return b""

    def _feed_server(self) -> bool:
        server = self._backend.word_index
        return server is not None and self._feed(server, Cursor(self._store, SERVER))

    def _feed(self, server: WordIndex, cursor: Cursor) -> bool:
        if not cursor.at.generation:
            self._store.write([cursor.restarted()])
            return True
        step = self._next(cursor, _SERVER_BATCH)
        if step is None:
            return False
        if cursor.at.revision and step.is_scan:
            # Nothing tells which tools were deleted meanwhile, so fill a new generation.
            self._store.write([cursor.restarted()])
            server.drop(cursor.at.generation)
            return True
        names = step.names
        documents = read_documents(self._catalog, names)
        weights = {name: documents[name].weights() if name in documents else {} for name in names}
        if not cursor.at.revision and not cursor.at.scan:
            server.create(cursor.at.generation)
        try:
            server.update(cursor.at.generation, step.revision, weights)
        except NotFound:  # The server has lost the generation, so fill a new one from the start.
            self._store.write([cursor.restarted()])
            return True
        self._store.write([step.done])
        return True

    def _rebuild(self) -> bool:
        new, server = Cursor(self._store, REBUILD), self._backend.word_index
        if not new.at.generation:
            return False
        if server and self._feed(server, new):
            return True
        self._save_snapshots(idle=True, anew=True)
        old = Cursor(self._store, SERVER)
        switch = [old.moved(new.at.revision, new.at.generation)] if server else []
        self._store.write([*switch, new.removed()])
        if server:
            server.drop(old.at.generation)
        return False

    def _save_snapshots(self, *, idle: bool, anew: bool = False) -> None:
        def is_due(snapshot: Snapshot) -> bool:
            # During an import a snapshot is soon stale, so each must be worth more than the last.
            tools = snapshot.head.tools
            allowed = min(tools // 20, _MAX_DRIFT) if idle else max(tools // 2, 5 * _MAX_DRIFT)
            # A process that loads the snapshot needs the log to reach back to it.
            is_old = self._catalog.revision() - snapshot.head.revision > LOG_LENGTH // 2
            return (
                anew or (idle and is_old) or self._changed_since(snapshot.head.revision) > allowed
            )

        live = LiveIndex(self._catalog, self._backend)
        words = Snapshot(self._backend, "words")
        if is_due(words):
            index = Index().caught_up(self._catalog) if anew else live.current()
            words.replace(index.revision, len(index.rows), pack_index(index))
        with suppress(ModelMissing):
            tag = self._embedder.tag()
            vectors = Snapshot(self._backend, vectors_kind(tag))
            saved, reached = vectors.head.revision, self._embedding_cursor().at.reached
            gained_enough = idle or reached - saved > max(saved // 4, 10)
            if reached and gained_enough and is_due(vectors):
                dimensions = self._embedder.embed([""]).shape[1]
                arrays = Vectors(self._backend, tag, dimensions).of(live.current()).pack()
                vectors.replace(reached, len(arrays["digests"]), arrays)
