"""The word index of the catalog at one revision. It never changes: a change makes a new one.

Each tool has a row. A changed tool gets a new row and its old one is left dead, so a change costs
no more than its own terms and a copy of some pointers.
"""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from struct import Struct

import numpy as np
from numpy.typing import NDArray

from toolcrib.access.caller import Caller
from toolcrib.search.document import Document
from toolcrib.search.embedder import Floats

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

POSTING = np.dtype([("row", "<u4"), ("weight", "<f4")])
_posting = Struct("<If").pack

# Between a tool's fields. UTF-8 has no such byte.
SEPARATOR = b"\xff"
# A group's rows are kept as a term's are, under this mark and its name. No term has the mark.
_GROUP = "#"

_MAX_SCOPES = 256
_FIRST_NAMES = 20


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


class Index:
    def __init__(
        self,
        revision: int = 0,
        columns: Columns | None = None,
        postings: dict[str, bytes] | None = None,
        *,
        grown: tuple[dict[str, int], Mask, object] | None = None,
    ) -> None:
        self.revision = revision
        self.columns = columns or Columns()
        self.names = self.columns.names
        self.postings = postings or {}
        self.live: Mask
        # Indexes of one lineage number their rows alike.
        self.rows, self.live, self.lineage = grown or (
            {name: row for row, name in enumerate(self.names)},
            np.ones(len(self.names), bool),
            object(),
        )
        self._scopes: dict[tuple[str, ...], Scope] = {}
        self._scoping = threading.Lock()

    def changed(
        self, revision: int, changes: Iterable[tuple[str, int, Document | None]]
    ) -> "Index":
        """Return the index after the changes: a name, its revision, and its tool if it has one."""
        columns = Columns(**{key: list(column) for key, column in vars(self.columns).items()})
        rows, dead = dict(self.rows), []
        added: dict[str, bytearray] = defaultdict(bytearray)
        for name, changed_at, document in changes:
            if name in rows:
                dead.append(rows.pop(name))
            if document is None:
                continue
            row = rows[name] = len(columns.names)
            columns.names.append(name)
            columns.groups.append(document.group)
            columns.hot.append(document.hot)
            columns.digests.append(document.digest())
            columns.revisions.append(changed_at)
            columns.texts.append(SEPARATOR.join(text.encode() for text in document.fields()))
            for term, weight in document.weights().items():
                added[term] += _posting(row, weight)
            added[_GROUP + document.group] += _posting(row, 0)
        postings = self.postings | {t: self.postings.get(t, b"") + new for t, new in added.items()}
        live = np.concatenate([self.live, np.ones(len(columns.names) - len(self.names), bool)])
        live[dead] = False
        index = Index(revision, columns, postings, grown=(rows, live, self.lineage))
        return index.compacted() if len(live) > 2 * len(rows) + 100 else index

    def compacted(self) -> "Index":
        """Return the index without its dead rows."""
        if len(self.rows) == len(self.names):
            return self
        keep, moved, postings = self.live.tolist(), np.cumsum(self.live) - 1, {}
        for term, packed in self.postings.items():
            entries = np.frombuffer(packed, POSTING)
            if len(entries := entries[self.live[entries["row"]]]):
                entries["row"] = moved[entries["row"]]
                postings[term] = entries.tobytes()
        columns = {key: list(compress(column, keep)) for key, column in vars(self.columns).items()}
        return Index(self.revision, Columns(**columns), postings)

    def scope(self, caller: Caller) -> "Scope":
        with self._scoping:
            if caller.tools not in self._scopes:
                if len(self._scopes) >= _MAX_SCOPES:
                    del self._scopes[next(iter(self._scopes))]
                self._scopes[caller.tools] = Scope(self, caller)
            return self._scopes[caller.tools]


class Scope:
    """The part of an index that a caller may use. Hidden tools have no effect on its scores."""

    def __init__(self, index: Index, caller: Caller) -> None:
        # No reference back to the index, whose memory would then wait for the cycle collector.
        self._columns, self._postings = index.columns, index.postings
        self.globs = caller.tools
        self.mask = index.live
        if "*" not in caller.tools:
            self.mask = self.mask & np.fromiter(map(caller.may_use, index.names), bool)
        self.count = int(np.count_nonzero(self.mask))

    def frequency(self, term: str) -> int:
        """Count the tools that have the term."""
        packed = self._postings.get(term, b"")
        if self.count == len(self.mask):
            return len(packed) // POSTING.itemsize
        return int(np.count_nonzero(self.mask.take(np.frombuffer(packed, POSTING)["row"])))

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
        entries = np.frombuffer(b"".join(packed), POSTING)
        lengths = [len(each) // POSTING.itemsize for each in packed]
        products = np.array(list(terms.values())).repeat(lengths) * entries["weight"]
        scores = np.bincount(entries["row"], products, len(self.mask)).astype(np.float32)
        return scores if self.count == len(self.mask) else scores * self.mask

    def having(self, terms: Iterable[str]) -> Mask:
        """Mark the tools that have any of the terms."""
        packed = b"".join([self._postings.get(term, b"") for term in terms])
        marked = np.zeros(len(self.mask), bool)
        marked[np.frombuffer(packed, POSTING)["row"]] = True
        return marked & self.mask

    def members(self, group: str) -> list[int]:
        rows = np.frombuffer(self._postings[_GROUP + group], POSTING)["row"]
        members: list[int] = rows[self.mask[rows]].tolist()
        return members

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
