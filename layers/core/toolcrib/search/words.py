"""BM25 scores, from OpenSearch when it is there and level with the catalog, else from the index."""

import time

import numpy as np

from toolcrib.errors import Unavailable
from toolcrib.ports import Backend
from toolcrib.search.cursors import SERVER, Cursor, read_cursor
from toolcrib.search.embedder import Floats
from toolcrib.search.index import Index, Scope

# How long a server that failed is left alone, so that searches do not each wait for it.
_REST_S = 30
# Half of OpenSearch's `max_clause_count`.
_MAX_TERMS = 500
# Enough that a tool beyond them has too weak a word match to change the first results. A deeper
# search does not ask for more: its pages would then be cut from different rankings.
_HITS = 500


class Words:
    def __init__(self, backend: Backend) -> None:
        self._server, self._store = backend.word_index, backend.store
        self._cursor = Cursor()
        self._rest_until = 0.0

    def scores(self, index: Index, scope: Scope, terms: dict[str, float], depth: int) -> Floats:
        """Score each row. Beyond the best `depth`, scores may be left at 0."""
        if depth <= _HITS and (hits := self._ask(index.revision, scope, terms)):
            known = {index.rows[name]: score for name, score in hits.items() if name in index.rows}
            # With fewer than this, the server has lost some tools.
            if len(known) >= min(_HITS, max(map(scope.frequency, terms))):
                scores = np.zeros(len(index.names), np.float32)
                scores[list(known)] = list(known.values())
                return scores * scope.mask
        return scope.bm25(terms)

    def _ask(self, revision: int, scope: Scope, terms: dict[str, float]) -> dict[str, float] | None:
        fits = 0 < len(terms) <= _MAX_TERMS
        if not self._server or not fits or time.monotonic() < self._rest_until:
            return None
        if self._cursor.revision < revision:
            self._cursor = read_cursor(self._store, SERVER)
        if (cursor := self._cursor).revision < revision:
            return None
        try:
            return self._server.search(cursor.generation, terms, scope.globs, _HITS)
        except Unavailable:
            self._cursor = read_cursor(self._store, SERVER)
            # A rebuild drops the old generation, which is no fault of the server's.
            if self._cursor.generation == cursor.generation:
                self._rest_until = time.monotonic() + _REST_S
            return None
