"""An admin's changes to tools, one by one or from a file without a source."""

from toolcrib.access.caller import Caller
from toolcrib.catalog.admit import admit, storable, under_name
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.names import tool_name
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Invalid
from toolcrib.ports import Store
from toolcrib.sources import guards
from toolcrib.sources.batch import Batch
from toolcrib.sources.listing import Listing, name_of
from toolcrib.sources.plan import Plan, differences, retrying
from toolcrib.sources.registry import Registry
from toolcrib.sources.report import Report
from toolcrib.sources.source import Source
from toolcrib.sources.stored_tool import SCHEMA_FIELDS, StoredTool, ToolSettings, get_records


class Edits:
    def __init__(self, catalog: Catalog, store: Store, caller: Caller) -> None:
        self._catalog = catalog
        self._store = store
        self._caller = caller

    def add(self, listing: Listing, *, dry_run: bool = False) -> Report:
        def attempt() -> Report:
            plan = Batch(self._store, self._catalog, self._caller, None).plan(listing)
            if not dry_run:
                plan.apply(self._catalog)
            return plan.report.model_copy(update={"dry_run": dry_run})

        return retrying(attempt)

    def put(self, name: str, raw: Json) -> Tool:
        """Replace a tool. For a source's tool, what differs becomes an override."""
        raw = storable({"name": name, **raw} if name_of(raw) is None else raw)
        if name_of(raw) != name:
            raise Invalid(f"The path names {name!r}, and the body {name_of(raw)!r}.")
        stored = self._catalog.get_many([name]).get(name) if tool_name(name) == name else None
        if raw.get("source") not in (None, stored and stored.source):
            raise Invalid("A tool joins a source only when that source is imported.")
        if stored:
            return retrying(lambda: self._replace(name, raw))
        report = self.add(Listing([raw]))
        if report.refused:
            guards.check_tool(self._caller, admit(raw), None)  # For the status of the error.
            raise Invalid(report.refused[0].reason)
        return self._catalog.get(report.stored[0], self._caller)

    def set(self, name: str, settings: ToolSettings) -> Tool:
        stated = settings.model_dump(exclude_unset=True)
        if stated.get("read_only") and stated.get("destructive"):
            raise Invalid("A tool cannot be both read_only and destructive.")

        def attempt() -> Tool:
            tool, record, source = self._layers(name)
            if tool.entry and "defer_loading" in stated:
                raise Invalid("For one of Anthropic's own entries, set defer_loading in `entry`.")
            gone = stated.keys() | (SCHEMA_FIELDS if "input_schema" in stated else set())
            earlier = {key: value for key, value in record.overrides.items() if key not in gone}
            for one, other in (("read_only", "destructive"), ("destructive", "read_only")):
                if stated.get(one):
                    earlier.pop(other, None)
            overrides = earlier | {key: v for key, v in stated.items() if v is not None}
            return self._save(tool, record.but(overrides=overrides), source)

        return retrying(attempt)

    def delete(self, name: str) -> Tool:
        """A source's tool stays away through syncs, and returns with the next import."""

        def attempt() -> Tool:
            tool, record, source = self._layers(name)
            write = record.but(state="deleted").put() if source else record.delete()
            self._catalog.write({name: None}, {name: write})
            if source:
                Registry(self._store).count(source.name, -1)
            return tool

        return retrying(attempt)

    def _replace(self, name: str, raw: Json) -> Tool:
        stored, record, source = self._layers(name)
        if stored.original and not raw.get("original"):
            raw = {**raw, "original": stored.original.model_dump()}
        tool = under_name(admit({**raw, "name": stored.own_name}, stored.source), name)
        guards.check_tool(self._caller, tool, stored)
        if not (edited := set(differences(stored, tool))):
            return stored
        if source is None:
            self._catalog.write({name: tool}, {name: record.delete()})
            return tool
        edited |= SCHEMA_FIELDS if edited & SCHEMA_FIELDS else set()
        record = record.but(
            overrides=record.overrides | tool.model_dump(mode="json", include=edited)
        )
        # A change to `read_only` must not move a `requires_approval` that the body states.
        if record.tool(source).requires_approval != tool.requires_approval:
            overrides = record.overrides | {"requires_approval": tool.requires_approval}
            record = record.but(overrides=overrides)
        return self._save(stored, record, source)

    def _layers(self, name: str) -> tuple[Tool, StoredTool, Source | None]:
        self._catalog.get(name, self._caller)
        # The record is read before the tool, so that its version guards both.
        record = get_records(self._store, [name]).get(name)
        tool = self._catalog.get(name, self._caller)
        source = Registry(self._store).find(tool.source) if tool.source else None
        return tool, record or StoredTool.of(tool), source

    def _save(self, stored: Tool, record: StoredTool, source: Source | None) -> Tool:
        plan = Plan({stored.name: stored}, records={record.name: record.put()})
        plan.set(tool := record.tool(source))
        guards.check_tool(self._caller, tool, stored)
        plan.apply(self._catalog)
        return tool
