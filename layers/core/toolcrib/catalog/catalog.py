"""The catalog is the one source of truth about tools. Its log lets every index follow it."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from toolcrib.access.caller import Caller
from toolcrib.catalog.tool import Tool
from toolcrib.errors import Conflict, NotFound
from toolcrib.ports import ABSENT, MAX_WRITES, Delete, Put, Store, Write

# Partitions that start with "catalog/" have a table of their own on AWS, with a stream.
_TOOLS = "catalog/tools"
_LOG = "catalog/log"


@dataclass(frozen=True)
class Change:
    """The tools that one write added, changed or removed. Revisions count from 1, with no gaps."""

    revision: int
    names: list[str]


class Catalog:
    def __init__(self, store: Store, on_change: Callable[[], None]) -> None:
        self._store = store
        self._on_change = on_change

    def get(self, name: str, caller: Caller) -> Tool:
        item = self._store.get(_TOOLS, name) if caller.may_use(name) else None
        if item is None:
            raise NotFound(f"There is no tool named {name!r}.")
        return Tool.model_validate_json(item.value)

    def get_many(self, names: Collection[str]) -> dict[str, Tool]:
        items = self._store.get_many(_TOOLS, names)
        return {name: Tool.model_validate_json(item.value) for name, item in items.items()}

    def scan(self, after: str = "") -> Iterator[Tool]:
        """Yield the tools in the order of their names."""
        while page := self._store.scan(_TOOLS, after=after, limit=500):
            yield from (Tool.model_validate_json(item.value) for item in page)
            after = page[-1].key

    def changes(self, after: int, limit: int | None = None) -> list[Change]:
        items = self._store.scan(_LOG, after=f"{after:012d}", limit=limit)
        return [Change(int(item.key), json.loads(item.value)) for item in items]

    def revision(self) -> int:
        last = self._store.scan(_LOG, limit=1, reverse=True)
        return int(last[0].key) if last else 0

    def put(self, tools: Sequence[Tool]) -> None:
        self._write({tool.name: tool for tool in tools})

    def delete(self, names: Collection[str]) -> None:
        self._write(dict.fromkeys(names))

    def _write(self, tools: Mapping[str, Tool | None]) -> None:
        names = list(tools)
        for start in range(0, len(names), MAX_WRITES - 1):
            batch = names[start : start + MAX_WRITES - 1]
            writes: list[Write] = [
                Put(_TOOLS, name, tool.model_dump_json().encode())
                if (tool := tools[name])
                else Delete(_TOOLS, name)
                for name in batch
            ]
            while True:
                entry = Put(_LOG, f"{self.revision() + 1:012d}", json.dumps(batch).encode(), ABSENT)
                try:
                    self._store.write([*writes, entry])
                    break
                except Conflict:
                    continue  # Another writer took this revision.
        if names:
            self._on_change()
