"""The storage of sources and of their tools' records: read what a plan needs, and apply it.

Two imports of one source would remove each other's tools, so only the latest may write. Each
source has a row whose version is the id of its latest import, and an import's writes are all
conditional on that version.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import wraps
from itertools import islice
from typing import ParamSpec, Self, TypeVar

from toolcrib.access.caller import Caller
from toolcrib.alarms import move_alarm
from toolcrib.catalog.catalog import Catalog, scan_names
from toolcrib.catalog.names import is_tool_name, prefix_of, tool_name
from toolcrib.errors import Conflict, Invalid, NotFound
from toolcrib.ports import ABSENT, Store, Task, Write
from toolcrib.sources.filters import idle_globs
from toolcrib.sources.listing import Listing
from toolcrib.sources.plan import Plan, Stored, digester, plan_refresh, plan_removal
from toolcrib.sources.report import Report
from toolcrib.sources.source import Source, SourceSettings, check_name, main_origin
from toolcrib.sources.stored_tool import StoredTool
from toolcrib.tables import Row, Table

P = ParamSpec("P")
T = TypeVar("T")

_ATTEMPTS = 5
_REMOVED_AT_ONCE = 500


class _StalePlan(Exception):
    """A record changed between the read and the write."""


def replanned(work: Callable[P, T]) -> Callable[P, T]:
    """Repeat a function that reads, plans and applies, if another writer came in between."""

    @wraps(work)
    def attempts(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(_ATTEMPTS):
            with suppress(_StalePlan):
                return work(*args, **kwargs)
        raise Conflict("Others keep changing the same tools. Try again.")

    return attempts


class Sources:
    def __init__(self, catalog: Catalog, store: Store, clock: Callable[[], float]) -> None:
        self._catalog = catalog
        self._store = store
        self._sources = Table(store, "sources", Source)
        self._records = Table(store, "records", StoredTool)
        self._imports = Table(store, "imports", type(None))
        # The source's name and the id of the import that writes through this object, if one does.
        self._import: tuple[str, str] | None = None
        self.clock = clock

    def find(self, name: str) -> Source | None:
        return self._sources.get(check_name(name))

    def get(self, name: str) -> Source:
        if source := self.find(name):
            return source
        raise NotFound(f"There is no source named {name!r}.")

    def scan(self, after: str = "") -> Iterator[Source]:
        return (row.value for row in self._sources.scan(after))

    def update(self, name: str, change: Callable[[Source | None], Source | None]) -> None:
        """Store what `change` makes of the source, together with the alarm for its next sync."""
        while True:
            row = self._sources.row(name)
            old, version = (row.value, row.version) if row else (None, ABSENT)
            new = change(old)
            if new == old:
                return None
            writes = _move_alarm(name, old, new) + self._while_latest()
            if new:
                writes.append(self._sources.put(name, new, version))
            else:
                writes += [self._sources.delete(name, version), self._imports.delete(name)]
            try:
                return self._store.write(writes)
            except Conflict:
                self._check_latest()

    def note(self, name: str, **status: object) -> None:
        self.update(name, lambda source: source and source.but(**status))

    def save(
        self, caller: Caller, name: str, settings: SourceSettings, origin: str | None, **rest: str
    ) -> None:
        """Store settings. `origin` gets the source's credentials, unless another has them."""

        def change(stored: Source | None) -> Source:
            source = (stored or Source(name=name)).changed_by(caller, settings, self.clock())
            return source.but(origin=source.origin or origin, **rest)

        self.update(name, change)

    def begin_change(self, caller: Caller, name: str, settings: SourceSettings) -> None:
        """Save settings. `finish_change` takes them to the tools."""
        old = self.get(name)
        source = old.changed_by(caller, settings, self.clock())
        origin = None
        if source.auth and not source.origin:
            origin = main_origin(r.definition for r in self.read_source(name).listed(name))
        # With earlier filters, some of the source's names are not known here.
        if source.exclude and not (old.include or old.exclude or old.tags or old.read_only):
            names = [row.value.own_name for row in self.records(prefix=prefix_of(name))]
            if idle := idle_globs(source.exclude, names, name):
                raise Invalid(f"No tool matches --exclude {idle[0]!r}, so nothing was changed.")
        self.save(caller, name, settings, origin, unfinished=old.unfinished or "change")

    def finish_change(self, name: str) -> Report:
        report = self.refresh(name)
        self.finish(name, "change")
        return report

    def finish(self, name: str, work: str) -> None:
        """Clear the mark of unfinished work, unless it is another's."""
        self.update(name, lambda s: s.but(unfinished=None) if s and s.unfinished == work else s)

    @replanned
    def refresh(self, name: str) -> Report:
        """Apply the source's settings to its tools, or remove them if it is gone."""
        source = self.find(name)
        if source is None:
            return Report(removed=self._remove_tools(name))
        stored = self.read_source(name)
        stored.tools = {tool.name: tool for tool in self._catalog.scan(prefix=prefix_of(name))}
        report = self.apply(plan_refresh(stored, source))
        self.note(name, tool_count=len(stored.listed(name)))
        self.catch_up(source)
        return report

    def catch_up(self, used: Source) -> None:
        """Refresh the tools if the source's settings changed while they were being written."""
        now = self.find(used.name)
        if now is None or now.differs_from(used):
            self.refresh(used.name)

    def remove(self, name: str) -> Report:
        self.get(name)
        self.note(name, unfinished="removal")
        # The tools go first, so that a removal that breaks off can be repeated.
        removed = self._remove_tools(name)
        self.update(name, lambda source: None)
        return Report(removed=removed + self._remove_tools(name))

    @replanned
    def _remove_tools(self, name: str) -> list[str]:
        removed = []
        rows = (row for row in self.records(prefix=prefix_of(name)) if row.value.source == name)
        while page := list(islice(rows, _REMOVED_AT_ONCE)):
            removed += self.apply(plan_removal(Stored.of(page))).removed
        return removed

    def records(
        self, after: str = "", prefix: str = "", through: str | None = None
    ) -> Iterator[Row[StoredTool]]:
        return scan_names(self._records, after, prefix, through)

    def read(self, names: Collection[str]) -> Stored:
        # Records are read before tools, so that a record's version guards both.
        stored = Stored.of(self._records.rows(names).values())
        stored.tools = self._catalog.get_many(names)
        return stored

    def read_tool(self, name: str, caller: Caller) -> Stored:
        """Read one tool and its record, or raise NotFound."""
        stored = Stored.of(self._records.rows([name] if is_tool_name(name) else []).values())
        stored.tools[name] = self._catalog.get(name, caller)
        return stored

    def read_source(self, name: str, after: str = "", through: str | None = None) -> Stored:
        """Read the records under a source's prefix, without their tools."""
        return Stored.of(self.records(after, prefix_of(name), through))

    def read_for(
        self, listing: Listing, source: Source | None, caller: Caller, *, whole: bool = False
    ) -> Stored:
        """Read what an import of the listing depends on. `whole` reads all the source's records."""
        if source is None:
            return self.read(listing.possible_names(None))
        names = {given: tool_name(given, source.name) for given in listing.tools}
        if whole:  # DynamoDB bills a scan by the byte, and a read by the item.
            stored = self.read_source(source.name)
        else:
            stored = Stored.of(self._records.rows(set(names.values())).values())
        # Most definitions are as they were last time. Their tools need not be read.
        digest = digester(source)
        for given, name in names.items():
            record = stored.records.get(name)
            if record and record.digest == digest(listing.tools[given]) and caller.may_use(name):
                stored.unchanged[given] = record
        others = listing.possible_names(source.name, skip=stored.unchanged)
        if not whole:
            stored.add(self._records.rows(others - set(names.values())).values())
        stored.tools = self._catalog.get_many(others)
        return stored

    def apply(self, plan: Plan, dry_run: bool = False) -> Report:
        """Write a plan, and return its report. Call it from a function that is `replanned`."""
        plan.report.dry_run = dry_run
        if dry_run:
            return plan.report
        records: dict[str, Write] = {}
        for name, record in plan.records.items():
            version = plan.stored.versions.get(name, ABSENT)
            if record:
                records[name] = self._records.put(name, record, version)
            else:
                records[name] = self._records.delete(name, version)
        try:
            self._catalog.write(plan.tools, records, self._while_latest())
        except Conflict:
            self._check_latest()
            raise _StalePlan from None
        for source, more in plan.growth.items():
            if source and more:
                self._count(source, more)
        return plan.report

    def _count(self, name: str, more: int) -> None:
        """Keep `tool_count` current between the times that all the tools are counted."""
        self.update(name, lambda old: old and old.but(tool_count=max(old.tool_count + more, 0)))

    def begin_import(self, name: str, import_id: str) -> None:
        self._store.write([replace(self._imports.put(check_name(name), None), version=import_id)])

    def latest_import(self, name: str) -> str:
        row = self._imports.row(check_name(name))
        return row.version if row else ABSENT

    def during_import(self, name: str, import_id: str | None) -> Self:
        """Return a copy whose writes fail once another import has begun. None sets no condition."""
        sources = copy(self)
        sources._import = None if import_id is None else (name, import_id)
        return sources

    def _while_latest(self) -> list[Write]:
        """Return a write that changes nothing, and fails if another import has begun."""
        if self._import is None:
            return []
        name, import_id = self._import
        if import_id == ABSENT:
            return [self._imports.delete(name, ABSENT)]
        return [replace(self._imports.put(name, None, if_version=import_id), version=import_id)]

    def _check_latest(self) -> None:
        if self._import is None:
            return
        name, import_id = self._import
        if self.latest_import(name) != import_id:
            raise Conflict(
                f"Another import or a removal of {name!r} began meanwhile, so this one has stopped."
            )


def _move_alarm(name: str, old: Source | None, new: Source | None) -> list[Write]:
    before, after = (source.next_sync_at if source else None for source in (old, new))
    return [] if before == after else move_alarm(Task("sync", name), before, after)
