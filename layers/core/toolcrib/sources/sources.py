"""Change and remove sources, and keep their tools in line with their settings."""

from collections.abc import Callable
from itertools import islice

from toolcrib.access.caller import Caller
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.names import prefix_of
from toolcrib.ports import Store
from toolcrib.sources import guards
from toolcrib.sources.plan import Plan, retrying
from toolcrib.sources.registry import Registry
from toolcrib.sources.report import Report
from toolcrib.sources.source import Source, SourceSettings
from toolcrib.sources.stored_tool import listed_records, main_origin, scan_records


class Sources:
    def __init__(self, catalog: Catalog, store: Store, clock: Callable[[], float]) -> None:
        self.catalog = catalog
        self.store = store
        self.clock = clock
        self.registry = Registry(store)

    def updated(
        self, caller: Caller, name: str, stored: Source | None, settings: SourceSettings
    ) -> Source:
        """Return the source with these settings, if the caller may give it them."""
        old = stored or Source(name=name)
        source = old.updated(settings)
        guards.check_source(caller, source, stored)
        return source if source.sync_minutes == old.sync_minutes else source.scheduled(self.clock())

    def save(
        self, caller: Caller, name: str, settings: SourceSettings, origin: str | None, **rest: str
    ) -> None:
        """`origin` gets the source's credentials, unless another has them already."""

        def edit(stored: Source | None) -> Source:
            source = self.updated(caller, name, stored, settings)
            return source.model_copy(update={"origin": source.origin or origin, **rest})

        self.registry.change(name, edit)

    def change(self, caller: Caller, name: str, settings: SourceSettings) -> Source:
        """Change settings. Filters and addresses show in the tools at the next sync."""
        source = self.updated(caller, name, self.registry.get(name), settings)
        listed = (record.definition for record in listed_records(self.store, name))
        origin = main_origin(listed) if source.auth and not source.origin else None
        self.save(caller, name, settings, origin)
        self.refresh(name)
        return self.registry.get(name)

    def refresh(self, name: str) -> None:
        """Apply the source's settings to its tools, or remove them if it is gone."""

        def attempt() -> None:
            source = self.registry.find(name)
            if source is None:
                self._remove_tools(name)
                return
            listed = list(listed_records(self.store, name))
            plan = Plan({tool.name: tool for tool in self.catalog.scan(prefix=prefix_of(name))})
            for record in listed:
                plan.rebuild(record, source)
            plan.apply(self.catalog)
            self.registry.note(name, tool_count=len(listed))
            self.follow(source)

        retrying(attempt)

    def follow(self, used: Source) -> None:
        """Catch up if the source's settings changed while its tools were being written."""
        now = self.registry.find(used.name)
        if now is None or now.differs_from(used):
            self.refresh(used.name)

    def remove(self, name: str) -> Report:
        self.registry.get(name)
        # The tools go first, so that a removal that breaks off can be repeated.
        removed = retrying(lambda: self._remove_tools(name))
        self.registry.change(name, lambda source: None)
        return Report(removed=removed + retrying(lambda: self._remove_tools(name)))

    def _remove_tools(self, name: str) -> list[str]:
        removed, records = [], scan_records(self.store, name)
        while page := list(islice(records, 500)):
            names = [record.name for record in page if record.state == "listed"]
            self.catalog.write(dict.fromkeys(names), {r.name: r.delete() for r in page})
            removed += names
        return removed
