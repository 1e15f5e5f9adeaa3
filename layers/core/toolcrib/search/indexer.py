"""The indexer does the slow work off the request path: embedding, OpenSearch and snapshots.

Each job follows the catalog's log from a stored cursor and reads tools as they are now, so nothing
old comes back. Of two indexers on one step, the second loses its conditional write and goes on.
"""

import logging
import os
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from toolcrib.background import in_background
from toolcrib.catalog.catalog import Catalog
from toolcrib.errors import Conflict, NotFound, Unavailable
from toolcrib.ports import MAX_WRITES, Backend, Delete, Put, WordIndex, Write
from toolcrib.search.cursors import REBUILD, SERVER, Cursor, cursor_key, read_cursor
from toolcrib.search.document import DIGEST_BYTES, Document, read_documents
from toolcrib.search.embedder import Embedder, ModelMissing, to_bytes, unit
from toolcrib.search.follower import Follower, follow
from toolcrib.search.index import Index
from toolcrib.search.snapshots import ROOT, Snapshot, pack_index
from toolcrib.search.status import Status
from toolcrib.search.vectors import Vectors, vectors_kind, vectors_partition

# A transaction holds this many vectors beside the cursor.
_EMBED_BATCH = MAX_WRITES - 1
_MAX_CORES = 8
_SERVER_BATCH = 1000
# The most changed tools that a cold process should have to read on top of a snapshot.
_MAX_DRIFT = 200

log = logging.getLogger(__name__)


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
        if not self._working.acquire(timeout=min(max(deadline - self._clock(), 0), 86_400)):
            return False
        try:
            revision, outage = self._catalog.revision(), None
            if not revision:
                self._store.write([Delete(ROOT, cursor_key(REBUILD))])
                return True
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
        with suppress(Conflict):  # One is under way.
            self._store.write([Cursor().moved(REBUILD, 0, secrets.token_hex(8))])
            with suppress(ModelMissing):
                job = vectors_kind(self._embedder.tag())
                back = read_cursor(self._store, job).moved(job, 0)
                self._store.write([Put(back.partition, back.key, back.value)])

    def status(self) -> Status:
        latest = embedded = self._catalog.revision()
        fed = read_cursor(self._store, SERVER).revision if self._backend.word_index else latest
        error = None
        try:
            if latest:
                embedded = read_cursor(self._store, vectors_kind(self._embedder.tag())).revision
            if embedded < latest:
                self._embedder.embed([""])
        except ModelMissing as exc:
            embedded, error = latest, str(exc)
        return Status(
            pending=self._changed_since(embedded),
            behind=max(latest - min(embedded, fed), 0),
            rebuilding=bool(read_cursor(self._store, REBUILD).generation),
            model_error=error,
        )

    def _repeat(self, step: Callable[[], bool], deadline: float) -> bool:
        """Take steps, at least one, until one finds nothing to do or the time is up."""
        while True:
            with suppress(Conflict):
                if not step():
                    return True
            if self._clock() >= deadline:
                return False

    def _next(self, after: int, most: int) -> tuple[int, list[str]]:
        """Return the names in the next changes, and the revision that they lead to."""
        names: dict[str, None] = {}
        for change in self._catalog.changes(after, limit=MAX_WRITES):
            if names and len(names) + len(change.names) > most:
                break
            after, names = change.revision, names | dict.fromkeys(change.names)
        return after, list(names)

    def _changed_since(self, revision: int) -> int:
        return len({name for change in self._catalog.changes(revision) for name in change.names})

    def _embed(self) -> bool:
        try:
            tag = self._embedder.tag()
        except ModelMissing:
            return False
        job, partition = vectors_kind(tag), vectors_partition(tag)
        cursor = read_cursor(self._store, job)
        revision, names = self._next(cursor.revision, _EMBED_BATCH)
        if revision == cursor.revision:
            return False
        stored = {key: item.value for key, item in self._store.get_many(partition, names).items()}
        documents = read_documents(self._catalog, names)
        writes: list[Write] = [Delete(partition, name) for name in stored if name not in documents]
        stale = [
            document
            for name, document in documents.items()
            if len(old := stored.get(name, b"")) <= DIGEST_BYTES
            or not old.startswith(document.digest())
        ]

        def embed(share: list[Document]) -> list[Put]:
            return [Put(partition, each.name, each.digest() + self._vector(each)) for each in share]

        # The model runs on one core, and lets go of the interpreter meanwhile.
        cores = min(os.cpu_count() or 1, _MAX_CORES, len(stale))
        shares = [in_background(partial(embed, stale[n::cores])) for n in range(cores)]
        try:
            writes += [put for share in shares for put in share.result()]
        except ModelMissing:
            return False
        self._store.write([*writes, cursor.moved(job, revision)])
        return True

    def _vector(self, document: Document) -> bytes:
        try:
            return to_bytes(unit(self._embedder.embed(document.views()).sum(axis=0))).tobytes()
        except ModelMissing:
            raise
        except Exception:
            log.exception("tool not embedded; its words find it", extra={"tool": document.name})
            return b""

    def _feed_server(self) -> bool:
        server = self._backend.word_index
        return server is not None and self._feed(server, SERVER, read_cursor(self._store, SERVER))

    def _feed(self, server: WordIndex, job: str, cursor: Cursor) -> bool:
        if not cursor.generation:
            self._store.write([cursor.moved(job, 0, secrets.token_hex(8))])
            return True
        revision, names = self._next(cursor.revision, _SERVER_BATCH)
        if revision == cursor.revision:
            return False
        documents = read_documents(self._catalog, names)
        weights = {name: documents[name].weights() if name in documents else {} for name in names}
        if not cursor.revision:
            server.create(cursor.generation)
        try:
            server.update(cursor.generation, revision, weights)
        except NotFound:  # The server has lost it. What follows would be only a part.
            self._store.write([cursor.moved(job, 0, secrets.token_hex(8))])
            return True
        self._store.write([cursor.moved(job, revision)])
        return True

    def _rebuild(self) -> bool:
        new, server = read_cursor(self._store, REBUILD), self._backend.word_index
        if not new.generation:
            return False
        if server and self._feed(server, REBUILD, new):
            return True
        self._save_snapshots(idle=True, anew=True)
        old = read_cursor(self._store, SERVER)
        switch = [old.moved(SERVER, new.revision, new.generation)] if server else []
        self._store.write([*switch, Delete(ROOT, cursor_key(REBUILD), new.version)])
        if server:
            server.drop(old.generation)
        return False

    def _save_snapshots(self, *, idle: bool, anew: bool = False) -> None:
        def is_due(revision: int, tools: int) -> bool:
            # During an import a snapshot is soon stale, so each must be worth more than the last.
            allowed = min(tools // 20, _MAX_DRIFT) if idle else max(tools // 2, 5 * _MAX_DRIFT)
            return anew or self._changed_since(revision) > allowed

        follower = Follower(self._catalog, self._backend)
        words = Snapshot(self._backend, "words")
        if is_due((head := words.head())["revision"], head["tools"]):
            index = follow(self._catalog, Index()) if anew else follower.current()
            words.save(head, index.revision, len(index.rows), pack_index(index))
        try:
            tag = self._embedder.tag()
            vectors = Snapshot(self._backend, vectors_kind(tag))
            head, reached = vectors.head(), read_cursor(self._store, vectors_kind(tag)).reached
            enough = idle or reached - head["revision"] > max(head["revision"] // 4, 10)
            if not (reached and enough and is_due(head["revision"], head["tools"])):
                return
            dimensions = self._embedder.embed([""]).shape[1]
        except ModelMissing:
            return
        arrays = Vectors(self._backend, tag, dimensions).of(follower.current()).pack()
        vectors.save(head, reached, len(arrays["digests"]), arrays)
