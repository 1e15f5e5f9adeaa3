"""Find tools."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from toolcrib.access.caller import Caller
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.tool import Tool
from toolcrib.errors import Invalid, Unavailable
from toolcrib.ports import Backend
from toolcrib.search.document import read_tools
from toolcrib.search.embedder import Embedder, Floats
from toolcrib.search.follower import Follower
from toolcrib.search.index import Index, Overview, Scope
from toolcrib.search.limits import MAX_LIMIT, MAX_QUERY_CHARS
from toolcrib.search.patterns import Patterns
from toolcrib.search.terms import terms
from toolcrib.search.vectors import Vectors
from toolcrib.search.words import Words
from toolcrib.settings import Settings


@dataclass(frozen=True)
class Found:
    tools: list[tuple[Tool, float]]
    note: str | None
    more: bool


class Search:
    def __init__(
        self,
        catalog: Catalog,
        backend: Backend,
        embedder: Embedder,
        settings: Settings,
        request_indexing: Callable[[], None],
    ) -> None:
        self._catalog, self._backend, self._embedder = catalog, backend, embedder
        self._request_indexing = request_indexing
        self._follower = Follower(catalog, backend)
        self._words, self._patterns = Words(backend), Patterns()
        self._vectors: Vectors | None = None
        self._starting = threading.Lock()

    def find(
        self, caller: Caller, query: str, mode: str = "hybrid", limit: int = 5, offset: int = 0
    ) -> Found:
        if mode not in MAX_QUERY_CHARS:
            raise Invalid(f"mode must be one of {', '.join(MAX_QUERY_CHARS)}.")
        if not 1 <= limit <= MAX_LIMIT:
            raise Invalid(f"limit must be from 1 to {MAX_LIMIT:,}.")
        if not query.strip() or len(query) > MAX_QUERY_CHARS[mode]:
            raise Invalid(f"A {mode} query has from 1 to {MAX_QUERY_CHARS[mode]} characters.")
        index, end, note = self._follower.current(), offset + limit, None
        scope = index.scope(caller)
        if mode == "regex":
            ranked = self._patterns.find(index, scope, query, end + 1)
        else:
            scores = self._words.scores(index, scope, scope.rarity(terms(query)), end + 1)
            if mode == "hybrid":
                try:
                    index, scores = self._hybrid(caller, index, scope, query)
                except Unavailable as exc:
                    note = f"Searched by words alone: {exc}."
            if (row := index.rows.get(query.strip())) is not None and caller.may_use(query.strip()):
                scores[row] = scores.max() + 1
            rows = np.argsort(-scores, kind="stable")[: end + 1]
            ranked = [(row, float(scores[row])) for row in rows if scores[row] > 0]
        page = {index.names[row]: score for row, score in ranked[offset:end]}
        tools = read_tools(self._catalog, page)
        found = [(tools[name], score) for name, score in page.items() if name in tools]
        return Found(found, note or (None if found else "No tool matches."), len(ranked) > end)

    def _hybrid(self, caller: Caller, index: Index, _: Scope, query: str) -> tuple[Index, Floats]:
        [vector] = self._embedder.embed([query])
        with self._starting:
            self._vectors = self._vectors or Vectors(
                self._backend, self._embedder.tag(), len(vector)
            )
        table = self._vectors.of(index)
        if table.lags:
            self._request_indexing()
        scope = table.index.scope(caller)
        words = self._words.scores(table.index, scope, scope.rarity(terms(query)), 1)
        cosines = np.vecdot(table.matrix, vector)
        return table.index, (cosines + 0.02 * words) * (
            scope.mask & ((words > 0) | (cosines > 0.2))
        )

    def overview(self, caller: Caller) -> Overview:
        return self._follower.current().scope(caller).overview

    def prefetch(self, caller: Caller, message: str) -> list[Tool]:
        found = self.find(caller, message.strip()[:500] or "?").tools
        return [tool for tool, _ in found] if found and found[0][1] > 0.6 else []

    def learn(self, caller: Caller, query: str, tool_name: str) -> None:
        """Not built yet."""
