"""The word index of the catalog at one revision. It never changes: a change makes a new one.

Each tool has a row. A changed tool gets a new row and its old one is left dead, so a change costs
no more than its own terms and a copy of some pointers.
"""

import json
import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, compress, pairwise
from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolcrib.access.caller import Caller, Globs
from toolcrib.catalog.catalog import Catalog
from toolcrib.errors import Unavailable
from toolcrib.ports import Backend
from toolcrib.search.document import Document, read_documents
from toolcrib.search.embedding import Floats
from toolcrib.search.storage import SERVER, Arrays, Cursor, Position, Snapshot
from toolcrib.search.traits import shares_of, traits_of

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

_POSTING = np.dtype([("row", "<u4"), ("weight", "<f4")])
_posting = Struct("<If").pack

# Between a tool's fields. UTF-8 has no such byte.
_SEPARATOR = b"\xff"
# The rows of a group, of a tool's name and of a word as it is spelled are kept as a term's are,
# each under its mark. No term has these marks.
_GROUP, _NAME, _SPELLING = "#", "@", "~"

_MAX_SCOPES = 256
_FIRST_NAMES = 20
_READ_BATCH = 500
# Past this many changed tools, a newer snapshot is quicker than reading them.
_FAR_BEHIND = 1000

# How long a server that failed is left alone, so that searches do not each wait for it.
_REST_S = 30
# Half of OpenSearch's `max_clause_count`.
_MAX_TERMS = 500
# Enough that a tool beyond them has too weak a word match to change the first results. A deeper
# search does not ask for more: its pages would then be cut from different rankings.
_HITS = 500


@dataclass(frozen=True)
class Overview:
    count: int
    hot: list[str]
    first: list[str]
    groups: list[tuple[str, int]]


@dataclass(frozen=True)
class Columns:
    """What is known of each row."""

    names: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    hot: list[bool] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)
    # The catalog's revision that last changed the tool.
    revisions: list[int] = field(default_factory=list)
    texts: list[bytes] = field(default_factory=list)
    traits: list[bytes] = field(default_factory=list)


_BINARY_COLUMNS = ("digests", "texts", "traits")


class Index:
    def __init__(
        self,
        revision: int = 0,
        columns: Columns | None = None,
        postings: dict[str, bytes] | None = None,
    ) -> None:
        self.revision = revision
        self.columns = columns or Columns()
        self.names = self.columns.names
        self.postings = postings or {}
        self.live: Mask = np.ones(len(self.names), bool)
        # Indexes of one lineage number their rows alike.
        self.lineage = object()
        self._scopes: dict[Globs, Scope] = {}
        self._scoping = threading.Lock()

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row of each tool, by its name."""
        return {name: row for row, name in enumerate(self.names)}

    def description(self, name: str) -> str:
        return self.columns.texts[self.rows[name]].split(_SEPARATOR, 2)[1].decode()

    def caught_up(self, catalog: Catalog) -> "Index":
        """Return the index with the changes that the catalog has had since its revision."""
        changes = catalog.changes(self.revision)
        if changes is None:
            # Read every tool again. When each last changed is unknown, so it counts as long ago.
            revision = catalog.revision()
            changed_at = dict.fromkeys([*self.rows, *catalog.names()], 0)
        elif changes:
            revision = changes[-1].revision
            changed_at = {name: change.revision for change in changes for name in change.names}
        else:
            return self
        columns = Columns(**{key: list(column) for key, column in vars(self.columns).items()})
        rows, dead = dict(self.rows), []
        added: dict[str, bytearray] = defaultdict(bytearray)
        for name, document in _read_in_batches(catalog, list(changed_at)):
            if name in rows:
                dead.append(rows.pop(name))
            if document is None:
                continue
            row = rows[name] = len(columns.names)
            columns.names.append(name)
            columns.groups.append(document.group)
            columns.hot.append(document.hot)
            columns.digests.append(document.digest())
            columns.revisions.append(changed_at[name])
            columns.texts.append(_SEPARATOR.join(text.encode() for text in document.fields()))
            columns.traits.append(traits_of(document))
            for term, weight in (document.weights() | shares_of(document)).items():
                added[term] += _posting(row, weight)
            marked = [_GROUP + document.group]
            marked += [_NAME + each for each in document.names()]
            marked += [_SPELLING + word for word in document.spellings()]
            for key in marked:
                added[key] += _posting(row, 0)
        postings = self.postings | {t: self.postings.get(t, b"") + new for t, new in added.items()}
        live = np.concatenate([self.live, np.ones(len(columns.names) - len(self.names), bool)])
        live[dead] = False
        index = Index(revision, columns, postings)
        index.rows, index.live, index.lineage = rows, live, self.lineage
        mostly_dead = len(live) > 2 * len(rows) + 100
        return index.compacted() if mostly_dead else index

    def compacted(self) -> "Index":
        """Return the index without its dead rows."""
        if len(self.rows) == len(self.names):
            return self
        keep, moved, postings = self.live.tolist(), np.cumsum(self.live) - 1, {}
        for term, packed in self.postings.items():
            entries = np.frombuffer(packed, _POSTING)
            entries = entries[self.live[entries["row"]]]
            if len(entries):
                entries["row"] = moved[entries["row"]]
                postings[term] = entries.tobytes()
        columns = {key: list(compress(column, keep)) for key, column in vars(self.columns).items()}
        return Index(self.revision, Columns(**columns), postings)

    def scope(self, caller: Caller) -> "Scope":
        with self._scoping:
            if caller.globs not in self._scopes:
                if len(self._scopes) >= _MAX_SCOPES:
                    del self._scopes[next(iter(self._scopes))]
                self._scopes[caller.globs] = Scope(self, caller)
            return self._scopes[caller.globs]


class Scope:
    """The part of an index that a caller may use. Hidden tools have no effect on its scores."""

    def __init__(self, index: Index, caller: Caller) -> None:
        # No reference back to the index, whose memory would then wait for the cycle collector.
        self._columns, self._postings = index.columns, index.postings
        self.globs = caller.globs
        self.mask = index.live
        if caller.globs:
            self.mask = self.mask & np.fromiter(map(caller.may_use, index.names), bool)
        self.count = int(np.count_nonzero(self.mask))

    def frequency(self, term: str) -> int:
        """Count the tools that have the term."""
        packed = self._postings.get(term, b"")
        if self.count == len(self.mask):
            return len(packed) // _POSTING.itemsize
        return int(np.count_nonzero(self.mask.take(np.frombuffer(packed, _POSTING)["row"])))

    def weigh(self, terms: Mapping[str, float]) -> dict[str, float]:
        """Multiply each term's weight by its rarity, and leave out those that no tool has."""
        return {
            term: weight * math.log(1 + (self.count - tools + 0.5) / (tools + 0.5))
            for term, weight in terms.items()
            if (tools := self.frequency(term))
        }

    def bm25(self, terms: Mapping[str, float]) -> Floats:
        """Score every row for terms that come from `weigh`."""
        packed = [self._postings[term] for term in terms]
        entries = np.frombuffer(b"".join(packed), _POSTING)
        lengths = [len(each) // _POSTING.itemsize for each in packed]
        products = np.array(list(terms.values())).repeat(lengths) * entries["weight"]
        scores = np.bincount(entries["row"], products, len(self.mask)).astype(np.float32)
        return scores if self.count == len(self.mask) else scores * self.mask

    def sums(self, terms: Mapping[str, float], rows: Rows) -> Floats:
        """Score these rows as `bm25` does, for terms that need not be in the index."""
        known = {term: weight for term, weight in terms.items() if term in self._postings}
        return self.bm25(known)[rows]

    def is_all_from(self, group: str) -> bool:
        return self.frequency(_GROUP + group) == self.count

    def having(self, terms: Iterable[str]) -> Mask:
        """Mark the tools that have any of the terms."""
        packed = b"".join([self._postings.get(term, b"") for term in terms])
        marked = np.zeros(len(self.mask), bool)
        marked[np.frombuffer(packed, _POSTING)["row"]] = True
        return marked & self.mask

    def members(self, group: str) -> list[int]:
        return self._rows(_GROUP + group)

    def called(self, name: str) -> list[int]:
        """Return the tools of this whole name if there are any, and else those of this own name."""
        rows, names = self._rows(_NAME + name.lower()), self._columns.names
        return [row for row in rows if names[row] == name] or rows

    def commonest_word(self, words: Iterable[str]) -> str | None:
        """Return the one of these words that the most tools have in their names and titles."""
        known = sorted({word for word in words if _SPELLING + word in self._postings})
        tools = {word: count for word in known if (count := self.frequency(_SPELLING + word))}
        return max(tools, key=tools.__getitem__, default=None)

    def _rows(self, key: str) -> list[int]:
        rows = np.frombuffer(self._postings.get(key, b""), _POSTING)["row"]
        visible: list[int] = rows[self.mask[rows]].tolist()
        return visible

    @cached_property
    def by_name(self) -> list[int]:
        return sorted(np.flatnonzero(self.mask).tolist(), key=self._columns.names.__getitem__)

    @cached_property
    def overview(self) -> Overview:
        names, hot = self._columns.names, self._columns.hot
        sizes = Counter(filter(None, compress(self._columns.groups, self.mask.tolist())))
        return Overview(
            count=self.count,
            hot=[names[row] for row in self.by_name if hot[row]],
            first=[names[row] for row in self.by_name[:_FIRST_NAMES]],
            groups=sorted(sizes.items(), key=lambda size: (-size[1], size[0])),
        )


class LiveIndex:
    """Keeps a process's index level with the catalog."""

    def __init__(self, catalog: Catalog, backend: Backend) -> None:
        self._catalog, self._backend = catalog, backend
        self._updating = threading.Lock()
        self._index = Index()

    def current(self) -> Index:
        """Return an index that holds every change made before this call."""
        index = self._index
        if index.revision == self._catalog.revision():
            return index
        with self._updating:
            index = self._index
            if self._is_far_behind(index):
                snapshot = Snapshot(self._backend, "words")
                if snapshot.head.revision > index.revision and (arrays := snapshot.load()):
                    index = unpack_index(arrays)
            self._index = index.caught_up(self._catalog)
            return self._index

    def _is_far_behind(self, index: Index) -> bool:
        if not index.revision:
            return True
        changes = self._catalog.changes(index.revision, _FAR_BEHIND)
        return changes is None or sum(len(change.names) for change in changes) >= _FAR_BEHIND


class WordScorer:
    """BM25 scores, from OpenSearch when it is level with the catalog, and else from the index."""

    def __init__(self, backend: Backend) -> None:
        self._server, self._store = backend.word_index, backend.store
        self._fed = Position()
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
        if self._fed.revision < revision:
            self._fed = Cursor(self._store, SERVER).at
        fed = self._fed
        if fed.revision < revision:
            return None
        try:
            return self._server.search(fed.generation, terms, scope.globs, _HITS)
        except Unavailable:
            self._fed = Cursor(self._store, SERVER).at
            # A rebuild drops the old generation, which is no fault of the server's.
            if self._fed.generation == fed.generation:
                self._rest_until = time.monotonic() + _REST_S
            return None


def _read_in_batches(catalog: Catalog, names: list[str]) -> Iterator[tuple[str, Document | None]]:
    for start in range(0, len(names), _READ_BATCH):
        batch = names[start : start + _READ_BATCH]
        documents = read_documents(catalog, batch)
        yield from ((name, documents.get(name)) for name in batch)


def pack_index(index: Index) -> Arrays:
    index = index.compacted()
    columns = dict(vars(index.columns))
    binary: dict[str, NDArray[Any]] = {}
    for name in _BINARY_COLUMNS:
        binary |= _pack(name, columns.pop(name))
    head = {"revision": index.revision, "terms": list(index.postings), "columns": columns}
    return (
        binary
        | _pack("postings", list(index.postings.values()))
        | _pack("head", [json.dumps(head).encode()])
    )


def unpack_index(arrays: Arrays) -> Index:
    head = json.loads(_unpack("head", arrays)[0])
    columns = Columns(**head["columns"] | {name: _unpack(name, arrays) for name in _BINARY_COLUMNS})
    postings = dict(zip(head["terms"], _unpack("postings", arrays), strict=True))
    return Index(head["revision"], columns, postings)


def _pack(name: str, values: Sequence[bytes]) -> dict[str, NDArray[Any]]:
    ends = np.fromiter(accumulate(map(len, values), initial=0), np.int64)
    return {name: np.frombuffer(b"".join(values), np.uint8), f"{name}_ends": ends}


def _unpack(name: str, arrays: Arrays) -> list[bytes]:
    joined = arrays[name].tobytes()
    return [joined[start:end] for start, end in pairwise(arrays[f"{name}_ends"].tolist())]
