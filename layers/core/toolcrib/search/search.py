"""Find tools."""

import logging
import textwrap
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from pydantic_core import to_json

from toolcrib import tracing
from toolcrib.access.caller import Caller
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.prose import DEPRECATED, title_of
from toolcrib.catalog.tool import Tool
from toolcrib.errors import Unavailable
from toolcrib.ports import Backend
from toolcrib.search.document import read_tools, terms
from toolcrib.search.embedding import Embedder, Floats, ModelMissing
from toolcrib.search.index import Index, LiveIndex, Overview, Scope, WordScorer
from toolcrib.search.learning import Learning
from toolcrib.search.limits import MAX_QUERY_CHARS, check_search
from toolcrib.search.prefetch import PREFETCH_TOOLS, SmallTalk, chance_of, pays
from toolcrib.search.query import Query
from toolcrib.search.ranking import Ranked, best, expand, rank
from toolcrib.search.regex import RegexSearch
from toolcrib.search.vectors import Vectors
from toolcrib.search.wording import Named, in_catalog_words, named_tools
from toolcrib.settings import Settings

# How many tools are named beside those that a search loads, and the room for each one's title.
RUNNERS_UP, _TITLE_CHARS = 20, 60

# About what a definition takes.
_BYTES_PER_TOKEN = 4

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
    # Whether a hybrid search had to do without the embedding model.
    words_only: bool
    # The titles of the next best tools, by their names.
    runners_up: dict[str, str] = field(default_factory=dict)
    # In a list of names, those that no tool has.
    unknown: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Ranking:
    index: Index
    # Names and scores, best first.
    tools: list[tuple[str, float]]
    note: str | None = None
    words_only: bool = False
    named: Named = field(default_factory=lambda: Named([]))


@dataclass(frozen=True)
class _Scored:
    """A score for each row of an index, which may be later than the one that was searched."""

    index: Index
    scores: Floats
    note: str | None = None
    # What a hybrid search knows beside the scores.
    ranked: Ranked | None = None
    words_only: bool = False

    def best(self, most: int) -> list[tuple[str, float]]:
        names = self.index.names
        rows = best(self.scores, most, names).tolist()
        return [(names[row], float(self.scores[row])) for row in rows]


_traced = tracing.span(
    "retrieval catalog", {"gen_ai.operation.name": "retrieval", "gen_ai.data_source.id": "catalog"}
)


class Search:
    def __init__(
        self,
        catalog: Catalog,
        backend: Backend,
        embedder: Embedder,
        settings: Settings,
        request_indexing: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        self._catalog, self._backend, self._embedder = catalog, backend, embedder
        self._learns, self._request_indexing = settings.learn, request_indexing
        self._index = LiveIndex(catalog, backend)
        self._words, self._regex = WordScorer(backend), RegexSearch()
        self._learning, self._small_talk = Learning(backend.store, clock), SmallTalk(embedder)
        self._vectors: Vectors | None = None
        self._starting = threading.Lock()

    def find(
        self, caller: Caller, query: str, mode: str = "hybrid", limit: int = 5, offset: int = 0
    ) -> Found:
        """Return the best tools that the caller may use, as the catalog is now."""
        check_search(query, mode, limit)
        end = offset + limit
        # One more than the page holds shows whether there are more.
        ranking = self._rank(caller, query, mode, end + 1)
        return self._page(ranking, offset, end)

    def find_for_model(self, caller: Caller, query: str, mode: str, limit: int) -> Found:
        """Return the best tools and name the runners-up. A list of names gets just those tools."""
        check_search(query, mode, limit)
        ranking = self._rank(caller, query, mode, limit + RUNNERS_UP)
        named, end = ranking.named, limit
        if named.certain:
            matches = len({row for rows in named.rows for row in rows})
            end = min(matches, max(limit, len(named.rows)))
            if end == matches and not named.unknown:
                return replace(self._page(ranking, 0, end), more=False)
        others = [name for name, _ in ranking.tools[end : end + RUNNERS_UP]]
        titles = {name: _short_title(ranking.index.description(name)) for name in others}
        return replace(self._page(ranking, 0, end), runners_up=titles, unknown=named.unknown)

    def overview(self, caller: Caller) -> Overview:
        return self._index.current().scope(caller).overview

    @_traced
    def prefetch(self, caller: Caller, message: str) -> list[Tool]:
        """Return the tools for a user's message if the match is confident, and otherwise none."""
        index = self._index.current()
        if not index.scope(caller).count:
            return []
        best_tools, best_chance = [], 0.0
        for text in _likely_requests(message):
            try:
                query = self._query(text, index.scope(caller))
            except ModelMissing:
                return []
            scored = self._hybrid(caller, index, query, PREFETCH_TOOLS)
            assert scored.ranked
            chance = chance_of(scored.ranked)
            is_best = chance > best_chance and pays(chance)
            if is_best and not self._small_talk.outweighs(query, scored.ranked.closest_cosine):
                best_tools, best_chance = scored.best(PREFETCH_TOOLS), chance
        tools = [tool for tool, _ in self._read(index, best_tools)]
        tokens = len(to_json([tool.definition() for tool in tools])) // _BYTES_PER_TOKEN
        return tools if pays(best_chance, tokens) else []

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

    @_traced
    def _rank(self, caller: Caller, query: str, mode: str, depth: int) -> _Ranking:
        index = self._index.current()
        scope = index.scope(caller)
        if mode == "regex":
            ranking = _Ranking(index, self._regex.find(index, scope, query, depth))
        else:
            by_meaning = mode == "hybrid" and scope.count > 0
            score = self._hybrid_or_bm25 if by_meaning else self._bm25
            scored = score(caller, index, query, depth)
            named = named_tools(query, scored.index.scope(caller))
            _put_first(named, scored.scores)
            tools = scored.best(max(depth, len(named.rows)))
            ranking = _Ranking(scored.index, tools, scored.note, scored.words_only, named)
        if ranking.tools:
            return ranking
        why = _NOTHING[mode] if scope.count else _no_tools(caller)
        return replace(ranking, note=f"{why} {ranking.note}" if ranking.note else why)

    def _page(self, ranking: _Ranking, start: int, end: int) -> Found:
        tools = self._read(ranking.index, ranking.tools[start:end])
        return Found(tools, ranking.note, len(ranking.tools) > end, ranking.words_only)

    def _query(self, text: str, scope: Scope) -> Query:
        return Query.read(in_catalog_words(text, scope, self._embedder.knows), self._embedder)

    def _read(self, index: Index, ranked: list[tuple[str, float]]) -> list[tuple[Tool, float]]:
        """Put tools in place of their names, and leave out any that has been deleted meanwhile."""
        read = partial(self._catalog.current, revision=index.revision)
        tools = read_tools(read, dict(ranked)) if ranked else {}
        return [(tools[name], score) for name, score in ranked if name in tools]

    def _bm25(self, caller: Caller, index: Index, query: str, depth: int) -> _Scored:
        scope = index.scope(caller)
        weights = scope.weigh(dict.fromkeys(terms(query), 1.0))
        return _Scored(index, self._words.scores(index, scope, weights, depth))

    def _hybrid_or_bm25(self, caller: Caller, index: Index, query: str, depth: int) -> _Scored:
        try:
            return self._hybrid(caller, index, self._query(query, index.scope(caller)), depth)
        except ModelMissing as exc:
            # The cause may name the server's folders.
            cause = f": {exc}" if caller.role == "admin" else ""
            note = f"Searched by words alone, for lack of the embedding model{cause}."
            return replace(self._bm25(caller, index, query, depth), note=note, words_only=True)

    def _hybrid(self, caller: Caller, index: Index, query: Query, depth: int) -> _Scored:
        tag = self._embedder.tag()
        with self._starting:
            self._vectors = self._vectors or Vectors(self._backend, tag, len(query.vector))
        table = self._vectors.of(index)
        index, scope, note = table.index, table.index.scope(caller), None
        if table.lags:
            self._request_indexing()
        cosines = np.vecdot(table.matrix, query.vector)
        if table.lags and (table.pending & scope.mask & (cosines == 0)).any():
            note = "Some tools are not embedded yet, and are found by their words alone."
        if self._learns:
            self._learning.apply(caller, tag, index, query.vector, cosines)
        cosines *= scope.mask
        words = self._words.scores(index, scope, scope.weigh(expand(query.terms)), depth)
        ranked = rank(table, scope, query, words, cosines)
        return _Scored(index, ranked.scores, note, ranked)


def _put_first(named: Named, scores: Floats) -> None:
    """Raise the named tools above all others, in the query's order."""
    if not named.rows:
        return
    step = float(scores.max()) + 1
    own = scores.copy()
    for place, rows in enumerate(reversed(named.rows), 1):
        scores[rows] = own[rows] + place * step


def _short_title(description: str) -> str:
    mark = DEPRECATED if description.startswith(DEPRECATED) else ""
    return textwrap.shorten(mark + title_of(description), _TITLE_CHARS, placeholder="…")


def _no_tools(caller: Caller) -> str:
    """Say why a caller has no tools, with no sign of whether hidden ones exist."""
    if not caller.globs:
        return "There are no tools to search. An admin adds them with `toolcrib import`."
    globs = " within ".join(str(list(each)) for each in caller.globs)
    return (
        f"There are no tools to search: this caller may use only {globs}. "
        "A glob has to match a tool's whole name, as `billing__*` does."
    )


def _likely_requests(message: str) -> list[str]:
    """Return the parts of a user's message that are worth a search."""
    texts = [message]
    if len(message) > MAX_QUERY_CHARS["hybrid"] and (lines := message.strip().splitlines()):
        # Pasted text drowns a request, which is usually on the first line or the last.
        texts += [lines[0], lines[-1]]
    return [text for text in dict.fromkeys(map(_shorten, texts)) if terms(text)]


def _shorten(message: str) -> str:
    """Cut a message to a query's length, keeping both of its ends."""
    most, text = MAX_QUERY_CHARS["hybrid"], message.strip()
    if len(text) > most:
        head_chars = most * 3 // 5
        tail_chars = most - head_chars - 1
        text = f"{text[:head_chars]}\n{text[-tail_chars:]}"
    return text.encode(errors="replace").decode()
