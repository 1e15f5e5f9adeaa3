"""The catalog is the one source of truth about tools. Its log lets every index follow it."""

import math
import random
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from toolcrib.access.caller import Caller
from toolcrib.catalog.names import is_tool_name
from toolcrib.catalog.tool import Tool
from toolcrib.errors import Conflict, NotFound
from toolcrib.ports import ABSENT, MAX_WRITES, Put, Store, Write
from toolcrib.tables import Row, Table

T = TypeVar("T")

# Partitions that start with "catalog/" have a table of their own on AWS, with a stream.
_TOOLS = "catalog/tools"
_LOG = "catalog/log"
# The log keeps this many of the latest changes. Whoever is further behind reads the catalog itself.
LOG_LENGTH = 1000
# Every run reads the revision several times, which is more than one DynamoDB partition can serve.
# So each write saves copies of it in partitions of their own, and a reader takes any one of them.
_REVISION_COPIES = [f"catalog/revision/{number}" for number in range(6)]
_MAX_CACHED_TOOLS = 2000
_TRIMMED_AT_ONCE = 2000
_REJUDGED_AT_ONCE = 100
# A read may see a write's revision before its tools. So the tools that a process reads this soon
# after it first sees a revision are read once more, when the write has surely finished.
_SETTLE_S = 2
# The tool, its row among the entries, and the write beside it.
_MAX_WRITES_FOR_A_NAME = 3


@dataclass(frozen=True)
class Change:
    """The tools that one write added, changed or removed. Revisions count from 1, with no gaps."""

    revision: int
    names: list[str]


def scan_names(
    table: Table[T], after: str = "", prefix: str = "", through: str | None = None
) -> Iterator[Row[T]]:
    """Yield the rows of a table whose keys are tools' names, within a prefix and a range."""
    # "!" sorts before every character of a name, and "~" after.
    start = max(after, prefix)
    end = min(f"{through}!" if through else "~", f"{prefix}~")
    return table.scan(start, end) if start < end else iter(())


class Catalog:
    def __init__(
        self,
        store: Store,
        on_change: Callable[[], None],
        clock: Callable[[], float] = time.time,
        rejudge: Callable[[list[Tool]], list[Tool]] = list,
    ) -> None:
        self._store = store
        self._tools = Table(store, _TOOLS, Tool)
        self._log = Table(store, _LOG, list[str])
        self._revisions = [Table(store, partition, int) for partition in _REVISION_COPIES]
        # Its keys are the names of the tools that have an `entry`.
        self._entries = Table(store, "entries", type(None))
        self._on_change = on_change
        # Every tool that is read passes through this, to get today's policy.
        self._rejudge = rejudge
        self._clock = clock
        # A revision, the time when its tools must be read again, and the tools.
        self._cached: tuple[int, float, dict[str, Tool | None]] = (0, math.inf, {})

    def get(self, name: str, caller: Caller) -> Tool:
        if is_tool_name(name) and caller.may_use(name) and (found := self.current([name])):
            return found[name]
        raise NotFound(f"There is no tool named {name!r}.")

    def current(self, names: Collection[str], revision: int | None = None) -> dict[str, Tool]:
        """Return what `get_many` would, but keep the tools in memory while the revision stands.

        A request that has read the revision already may pass it, which saves a read.
        """
        revision, now = revision or self.revision(), self._clock()
        cached_revision, reread_at, tools = self._cached
        if revision != cached_revision or now >= reread_at or len(tools) > _MAX_CACHED_TOOLS:
            has_settled = revision == cached_revision and now >= reread_at
            tools = {}
            self._cached = (revision, math.inf if has_settled else now + _SETTLE_S, tools)
        if unread := [name for name in names if name not in tools]:
            tools.update(dict.fromkeys(unread) | self.get_many(unread))
        return {name: tool for name in names if (tool := tools[name])}

    def get_many(self, names: Collection[str]) -> dict[str, Tool]:
        tools = [row.value for row in self._tools.rows(names).values()]
        return {tool.name: tool for tool in self._rejudge(tools)}

    def scan(self, after: str = "", prefix: str = "") -> Iterator[Tool]:
        """Yield the tools in the order of their names."""
        rows = scan_names(self._tools, after, prefix)
        while tools := [row.value for row in islice(rows, _REJUDGED_AT_ONCE)]:
            yield from self._rejudge(tools)

    def names(self, after: str = "", limit: int | None = None) -> list[str]:
        """Return the tools' names in order."""
        return [row.key for row in self._tools.scan(after, limit=limit)]

    def changes(self, after: int, limit: int | None = None) -> list[Change] | None:
        """Return the changes since a revision, or None if the log no longer reaches back to it."""
        revision = self.revision()
        if revision == after:
            return []
        if revision - after > LOG_LENGTH:
            return None
        changes = [Change(int(r.key), r.value) for r in self._log.scan(_key(after), limit=limit)]
        # Writers may have trimmed the log during the read.
        has_gap = changes and changes[-1].revision != after + len(changes)
        return None if has_gap else changes

    def trim_log(self) -> None:
        """Delete some of the old changes that 0.1.0 kept. Today each write deletes one itself."""
        before = _key(max(self.revision() - LOG_LENGTH + 1, 1))
        old = [self._log.delete(row.key) for row in self._log.scan("", before, _TRIMMED_AT_ONCE)]
        for start in range(0, len(old), MAX_WRITES):
            self._store.write(old[start : start + MAX_WRITES])

    def revision(self) -> int:
        return random.choice(self._revisions).get("latest") or self._logged_revision()

    def copy_revision(self) -> None:
        """Log an empty change if the revision has no copies, as in a catalog from 0.1.0."""
        if self._revisions[0].get("latest") is None and self._logged_revision():
            self._append([], [])

    def entries(self) -> list[Tool]:
        """Return the enabled tools that are Anthropic's own entries, without reading the rest."""
        tools = self.get_many([row.key for row in self._entries.scan()])
        return [tool for _, tool in sorted(tools.items()) if tool.entry and tool.enabled]

    def put(self, tools: Sequence[Tool]) -> None:
        self.write({tool.name: tool for tool in tools})

    def delete(self, names: Collection[str]) -> None:
        self.write(dict.fromkeys(names))

    def write(
        self,
        tools: Mapping[str, Tool | None],
        beside: Mapping[str, Write] = {},
        conditions: Sequence[Write] = (),
    ) -> None:
        """Store tools, and delete those that are None, in as many transactions as that takes.

        A write in `beside` shares a transaction with the tool of its name, and `conditions` join
        every transaction. Either may raise Conflict.
        """
        entries = {row.key for row in self._entries.scan()} if tools else set()
        # Each transaction also holds three writes to the log, and the copies of the revision.
        room = MAX_WRITES - len(conditions) - 3 - len(_REVISION_COPIES)
        names: list[str] = []
        writes: list[Write] = []
        for name in {**tools, **beside}:
            if len(writes) + _MAX_WRITES_FOR_A_NAME > room:
                self._commit(names, [*writes, *conditions])
                names, writes = [], []
            if name in beside:
                writes.append(beside[name])
            if name in tools:
                names.append(name)
                tool = tools[name]
                writes.append(self._tools.put(name, tool) if tool else self._tools.delete(name))
                if tool and tool.entry:
                    writes.append(self._entries.put(name, None))
                elif name in entries:
                    writes.append(self._entries.delete(name))
        if writes:
            self._commit(names, [*writes, *conditions])
        if tools:
            self._on_change()

    def _commit(self, names: list[str], writes: list[Write]) -> None:
        if names:
            self._append(names, writes)
        else:
            self._store.write(writes)

    def _append(self, names: list[str], writes: list[Write]) -> None:
        while True:
            last = self._store.scan(_LOG, limit=1, reverse=True)
            revision = int(last[0].key) + 1 if last else 1
            log: list[Write] = [self._log.put(_key(revision), names, ABSENT)]
            # The last entry must still be there. Otherwise a writer that had stalled for long could
            # take a revision that was used and trimmed meanwhile.
            log += [Put(_LOG, item.key, item.value, if_version=item.version) for item in last]
            if revision > LOG_LENGTH:
                log.append(self._log.delete(_key(revision - LOG_LENGTH)))
            copies = [table.put("latest", revision) for table in self._revisions]
            try:
                self._store.write([*writes, *log, *copies])
                return
            except Conflict:
                if self._logged_revision() < revision:
                    raise  # Otherwise another writer took this revision.

    def _logged_revision(self) -> int:
        last = self._log.last_keys(before=None, limit=1)
        return int(last[0]) if last else 0


def _key(revision: int) -> str:
    return f"{revision:012d}"
