"""Find tools."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from toolcrib.access.caller import Caller
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.tool import Tool
from toolcrib.errors import Unavailable
from toolcrib.ports import Backend
from toolcrib.search.document import read_tools
from toolcrib.search.embedder import Embedder, Floats, ModelMissing
from toolcrib.search.follower import Follower
from toolcrib.search.index import Index, Overview
from toolcrib.search.learning import Learning
from toolcrib.search.limits import MAX_QUERY_CHARS, check_search
from toolcrib.search.patterns import Patterns
from toolcrib.search.ranking import Query, best, expand, rank
from toolcrib.search.small_talk import SmallTalk
from toolcrib.search.terms import terms
from toolcrib.search.vectors import Vectors
from toolcrib.search.words import Words
from toolcrib.settings import Settings

PREFETCH_TOOLS = 5
# The score from which one of those tools is right in over 92% of the benchmark's messages.
_CONFIDENT = 0.77

_NOTHING = {
    "hybrid": "No tool is related to that. Describe the action and its object in other words, or "
    "name the service.",
    "bm25": "No tool has any of those words. Try other words, or the hybrid mode, which also goes "
    "by meaning.",
    "regex": "No tool matches that pattern. Try a shorter one, or the hybrid mode.",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    tools: list[tuple[Tool, float]]
    note: str | None
    more: bool


@dataclass(frozen=True)
class _Ranked:
    # It may be later than the one that was given.
    index: Index
    scores: Floats
    closest_cosine: float
    note: str | None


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
        self._learns, self._request_indexing = settings.learn, request_indexing
        self._follower = Follower(catalog, backend)
        self._words, self._patterns = Words(backend), Patterns()
        self._learning, self._small_talk = Learning(backend.store), SmallTalk(embedder)
        self._vectors: Vectors | None = None
        self._starting = threading.Lock()

    def find(
        self, caller: Caller, query: str, mode: str = "hybrid", limit: int = 5, offset: int = 0
    ) -> Found:
        """Return the best tools that the caller may use, as the catalog is now."""
        check_search(query, mode, limit)
        index, end, note = self._follower.current(), offset + limit, None
        scope = index.scope(caller)
        if mode == "regex":
            ranked = self._patterns.find(index, scope, query, end + 1)
        else:
            scores = None
            if mode == "hybrid" and scope.count:
                try:
                    hybrid = self._hybrid(caller, index, Query.read(query, self._embedder), end + 1)
                    index, scores, note = hybrid.index, hybrid.scores, hybrid.note
                except ModelMissing as exc:
                    # The cause may name the server's folders.
                    cause = f": {exc}" if caller.role == "admin" else ""
                    note = f"Searched by words alone, for lack of the embedding model{cause}."
            if scores is None:
                weights = scope.weigh(dict.fromkeys(terms(query), 1.0))
                scores = self._words.scores(index, scope, weights, end + 1)
            name = query.strip()
            if name in index.rows and caller.may_use(name):
                scores[index.rows[name]] = scores.max() + 1
            rows = best(scores, end + 1, index.names)
            ranked = list(zip(rows.tolist(), scores[rows].tolist(), strict=True))
        page = {index.names[row]: score for row, score in ranked[offset:end]}
        tools = read_tools(self._catalog, page)
        if not ranked:
            why = _NOTHING[mode] if scope.count else _no_tools(caller)
            note = f"{why} {note}" if note else why
        found = [(tools[name], score) for name, score in page.items() if name in tools]
        return Found(found, note, more=len(ranked) > end)

    def overview(self, caller: Caller) -> Overview:
        return self._follower.current().scope(caller).overview

    def prefetch(self, caller: Caller, message: str) -> list[Tool]:
        """Return the tools for a user's message if the match is confident, and otherwise none."""
        index, texts = self._follower.current(), [_shorten(message)]
        if len(message) > MAX_QUERY_CHARS["hybrid"] and (lines := message.strip().splitlines()):
            # Pasted text drowns a request, which is usually on the first line or the last.
            texts += [_shorten(lines[0]), _shorten(lines[-1])]
        names, needed = [], _CONFIDENT
        for text in dict.fromkeys(filter(terms, texts)) if index.scope(caller).count else ():
            try:
                query = Query.read(text, self._embedder)
            except ModelMissing:
                return []
            ranked = self._hybrid(caller, index, query, PREFETCH_TOOLS)
            highest = float(ranked.scores.max())
            if highest >= needed and not self._small_talk.outweighs(query, ranked.closest_cosine):
                rows, needed = best(ranked.scores, PREFETCH_TOOLS, ranked.index.names), highest
                names = [ranked.index.names[row] for row in rows]
        tools = read_tools(self._catalog, names)
        return [tools[name] for name in names if name in tools]

    def learn(self, caller: Caller, query: str, tool_name: str) -> None:
        """Record that this search, or message, led to a successful call. It never fails a run."""
        if self._learns and (query := _shorten(query)):
            try:
                vector = Query.read(query, self._embedder).vector
                self._learning.add(caller, self._embedder.tag(), vector, tool_name)
            except Unavailable as exc:
                log.info("search not learned from", extra={"cause": str(exc)})

    def forget(self, caller_name: str | None) -> int:
        return self._learning.forget(caller_name)

    def _hybrid(self, caller: Caller, index: Index, query: Query, depth: int) -> _Ranked:
        tag = self._embedder.tag()
        with self._starting:
            self._vectors = self._vectors or Vectors(self._backend, tag, len(query.vector))
        table = self._vectors.of(index)
        index, scope, note = table.index, table.index.scope(caller), None
        if table.lags:
            self._request_indexing()
            if (table.pending & scope.mask).any():
                note = "Some tools are not embedded yet, and are found by their words alone."
        # Not a matrix product, whose threads stall when requests run side by side.
        cosines = np.vecdot(table.matrix, query.vector)
        if self._learns:
            self._learning.apply(caller, tag, index, query.vector, cosines)
        cosines *= scope.mask
        words = self._words.scores(index, scope, scope.weigh(expand(query.terms)), depth)
        return _Ranked(index, rank(table, scope, query, words, cosines), float(cosines.max()), note)


def _no_tools(caller: Caller) -> str:
    """Say why a caller has no tools, with no sign of whether hidden ones exist."""
    if "*" in caller.tools:
        return "There are no tools to search. An admin adds them with `toolcrib import`."
    return (
        f"There are no tools to search: this caller may use only {list(caller.tools)}. "
        "A glob has to match a tool's whole name, as `billing__*` does."
    )


def _shorten(message: str) -> str:
    """Cut a message to a query's length, keeping both of its ends."""
    most, text = MAX_QUERY_CHARS["hybrid"], message.strip()
    if len(text) > most:
        text = f"{text[: most * 3 // 5]}\n{text[1 - most * 2 // 5 :]}"
    return text.encode(errors="replace").decode()
