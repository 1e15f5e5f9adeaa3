"""The stored sources, each with the alarm for its next sync."""

from collections.abc import Callable, Iterator

from toolcrib.alarms import clear_alarm, set_alarm
from toolcrib.catalog.catalog import scan_names
from toolcrib.errors import Conflict, NotFound
from toolcrib.ports import ABSENT, Delete, Put, Store, Task, Write
from toolcrib.sources.source import Source, check_name

_SOURCES = "sources"
# The rows of `fence`.
IMPORTS = "imports"


class Registry:
    def __init__(self, store: Store) -> None:
        self._store = store

    def find(self, name: str) -> Source | None:
        item = self._store.get(_SOURCES, check_name(name))
        return Source.model_validate_json(item.value) if item else None

    def get(self, name: str) -> Source:
        if source := self.find(name):
            return source
        raise NotFound(f"There is no source named {name!r}.")

    def scan(self, after: str = "") -> Iterator[Source]:
        for item in scan_names(self._store, _SOURCES, after):
            yield Source.model_validate_json(item.value)

    def change(self, name: str, edit: Callable[[Source | None], Source | None]) -> Source | None:
        """Store what `edit` makes of the source. It is asked again if another writer is quicker."""
        while True:
            item = self._store.get(_SOURCES, name)
            old = Source.model_validate_json(item.value) if item else None
            if (new := edit(old)) == old:
                return new
            version = item.version if item else ABSENT
            writes: list[Write] = [
                Put(_SOURCES, name, new.model_dump_json().encode(), version)
                if new
                else Delete(_SOURCES, name, version)
            ]
            writes += [] if new else [Delete(IMPORTS, name)]
            was, now = (int(s.next_sync_at or 0) if s else 0 for s in (old, new))
            if was != now:
                writes += [clear_alarm(Task("sync", name), was)] if was else []
                writes += [set_alarm(Task("sync", name), now)] if now else []
            try:
                self._store.write(writes)
                return new
            except Conflict:
                continue

    def count(self, name: str, more: int) -> None:
        """Keep `tool_count` current between the times that the tools are counted whole."""
        if more:
            self.change(
                name,
                lambda s: s and s.model_copy(update={"tool_count": max(s.tool_count + more, 0)}),
            )

    def note(self, name: str, **status: object) -> None:
        self.change(name, lambda source: source and source.model_copy(update=status))
