"""The catalog is the one source of truth about tools. Its log lets every index follow it."""

import json
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from toolcrib.access.caller import Caller
from toolcrib.catalog.names import is_tool_name
from toolcrib.catalog.tool import Tool
from toolcrib.errors import Conflict, NotFound
from toolcrib.ports import ABSENT, MAX_WRITES, Delete, Item, Put, Store, Write

# Partitions that start with "catalog/" have a table of their own on AWS, with a stream.
_TOOLS = "catalog/tools"
_LOG = "catalog/log"
# The names of the tools that have an `entry`.
_ENTRIES = "entries"
# Every run reads the revision several times, which is more than one DynamoDB partition can serve.
# So each write saves copies of it in partitions of their own, and a reader takes any one of them.
_REVISION_COPIES = [f"catalog/revision/{number}" for number in range(6)]
_MAX_CACHED_TOOLS = 2000


@dataclass(frozen=True)
class Change:
    """The tools that one write added, changed or removed. Revisions count from 1, with no gaps."""

    revision: int
    names: list[str]


def scan_names(
    store: Store, partition: str, after: str = "", prefix: str = "", before: str = "~"
) -> Iterator[Item]:
    """Yield the items of a partition whose keys are names, a page at a time."""
    # "~" sorts after a name's characters.
    after, before = max(after, prefix), min(before, f"{prefix}~")
    while after < before and (page := store.scan(partition, after=after, before=before, limit=500)):
        yield from page
        after = page[-1].key


class Catalog:
    def __init__(self, store: Store, on_change: Callable[[], None]) -> None:
        self._store = store
        self._on_change = on_change
        self._cached: tuple[int, dict[str, Tool | None]] = (0, {})

    def through(self, store: Store) -> "Catalog":
        return Catalog(store, self._on_change)

    def get(self, name: str, caller: Caller) -> Tool:
        if is_tool_name(name) and caller.may_use(name) and (found := self.current([name])):
            return found[name]
        raise NotFound(f"There is no tool named {name!r}.")

    def current(self, names: Collection[str]) -> dict[str, Tool]:
        """Return what `get_many` would, but read a tool only once while the revision stands."""
        revision = self.revision()
        cached_revision, tools = self._cached
        if revision != cached_revision or len(tools) > _MAX_CACHED_TOOLS:
            tools = {}
            self._cached = (revision, tools)
        if unread := [name for name in names if name not in tools]:
            tools.update(dict.fromkeys(unread) | self.get_many(unread))
        return {name: tool for name in names if (tool := tools[name])}

    def get_many(self, names: Collection[str]) -> dict[str, Tool]:
        items = self._store.get_many(_TOOLS, names)
        return {name: Tool.model_validate_json(item.value) for name, item in items.items()}

    def scan(self, after: str = "", prefix: str = "") -> Iterator[Tool]:
        """Yield the tools in the order of their names."""
        for item in scan_names(self._store, _TOOLS, after, prefix):
            yield Tool.model_validate_json(item.value)

    def changes(self, after: int, limit: int | None = None) -> list[Change]:
        if self.revision() == after:
            return []
        items = self._store.scan(_LOG, after=f"{after:012d}", limit=limit)
        return [Change(int(item.key), json.loads(item.value)) for item in items]

    def revision(self) -> int:
        copy = self._store.get(random.choice(_REVISION_COPIES), "latest")
        return int(copy.value) if copy else self._logged_revision()

    def entries(self) -> list[Tool]:
        """Return the enabled tools that are Anthropic's own entries, without reading the rest."""
        tools = self.get_many([item.key for item in self._store.scan(_ENTRIES)])
        return [tool for _, tool in sorted(tools.items()) if tool.entry and tool.enabled]

    def put(self, tools: Sequence[Tool]) -> None:
        self.write({tool.name: tool for tool in tools})

    def delete(self, names: Collection[str]) -> None:
        self.write(dict.fromkeys(names))

    def write(self, tools: Mapping[str, Tool | None], beside: Mapping[str, Write] = {}) -> None:
        """Store tools, and delete those that are None.

        A write in `beside` shares a transaction with the tool of its name, and may raise Conflict.
        """
        entries = {item.key for item in self._store.scan(_ENTRIES)} if tools else set()
        names: list[str] = []
        writes: list[Write] = []
        for name in {**tools, **beside}:
            # A name takes up to three writes, and the log and an import's fence one each.
            if len(writes) + 5 + len(_REVISION_COPIES) > MAX_WRITES:
                self._commit(names, writes)
                names, writes = [], []
            if name in beside:
                writes.append(beside[name])
            if name in tools:
                names.append(name)
                tool = tools[name]
                value = tool and tool.model_dump_json().encode()
                writes.append(Put(_TOOLS, name, value) if value else Delete(_TOOLS, name))
                if tool and tool.entry:
                    writes.append(Put(_ENTRIES, name, b""))
                elif name in entries:
                    writes.append(Delete(_ENTRIES, name))
        if writes:
            self._commit(names, writes)
        if tools:
            self._on_change()

    def _commit(self, names: list[str], writes: list[Write]) -> None:
        if not names:
            self._store.write(writes)
            return
        while True:
            revision = self._logged_revision() + 1
            entry = Put(_LOG, f"{revision:012d}", json.dumps(names).encode(), ABSENT)
            copies = [Put(copy, "latest", b"%d" % revision) for copy in _REVISION_COPIES]
            try:
                self._store.write([*writes, entry, *copies])
                return
            except Conflict:
                if self._logged_revision() < revision:
                    raise  # Otherwise another writer took this revision.

    def _logged_revision(self) -> int:
        last = self._store.scan(_LOG, limit=1, reverse=True)
        return int(last[0].key) if last else 0
