"""Plan one batch of definitions: admit them, name them, and find what has changed."""

import hashlib
from collections.abc import Iterator
from functools import cached_property

from pydantic_core import to_json

from toolcrib.access.caller import Caller
from toolcrib.catalog.admit import RULES_VERSION, admit, under_name
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.names import possible_names, prefix_of, spare_name, tool_name
from toolcrib.catalog.schema.upgrade import upgrade
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Forbidden, Invalid
from toolcrib.formats.refusal import Refusal
from toolcrib.ports import Store
from toolcrib.sources import guards
from toolcrib.sources.listing import Listing, name_of
from toolcrib.sources.plan import Plan, differences
from toolcrib.sources.source import SHAPING, Source
from toolcrib.sources.stored_tool import (
    StoredTool,
    get_records,
    main_origin,
    origin_in,
    records_after,
)


class Batch:
    """`hold` keeps approval from loosening. A `sync` lists the whole source, and nobody watches."""

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        caller: Caller,
        source: Source | None,
        *,
        hold: bool = False,
        sync: bool = False,
    ) -> None:
        self._store, self._catalog, self._caller = store, catalog, caller
        self._hold, self._sync = hold, sync
        self.source = source
        self._source_name = source.name if source else None
        self._plan = Plan({})
        self._records: dict[str, StoredTool] = {}
        self._asked: set[str] = set()
        self._taken: set[str] = set()
        self._notes: dict[str, None] = {}

    def plan(self, listing: Listing) -> Plan:
        plan, refused = self._plan, list(listing.refused)
        if self.source and self.source.auth and not self.source.origin:
            self.source = self.source.model_copy(update={"origin": main_origin(listing.tools)})
        admitted = []
        for raw in self._changed(listing.tools, self.source) if self.source else listing.tools:
            try:
                admitted.append((raw, self._admit(raw)))
            except Invalid as exc:
                refused.append(Refusal(name=name_of(raw), reason=str(exc)))
        self._read({name for _, tool in admitted for name in self._names(tool)})
        for raw, tool in admitted:
            try:
                self._add(self._named(tool), raw)
            except (Invalid, Forbidden) as exc:
                refused.append(Refusal(name=name_of(raw), reason=str(exc)))
        if self.source:
            self._keep_older_versions(self.source, refused)
        plan.report.refused, plan.report.notes = refused, list(self._notes)
        return plan

    def _changed(self, raws: list[Json], source: Source) -> Iterator[Json]:
        """Report the definitions that are stored as they are listed, and yield the others."""
        names = [tool_name(name_of(raw) or "", source.name) for raw in raws]
        if self._sync:  # DynamoDB bills a scan by the byte, and a read by the item.
            found = records_after(self._store, "", prefix_of(source.name))
            self._records = {record.name: record for record in found}
        self._read_records(set(names))
        for name, raw in zip(names, raws, strict=True):
            record = self._records.get(name)
            if record and record.digest == self._digest(raw) and self._caller.may_use(name):
                self._check_origin(record.definition, record)
                self._taken.add(name)
                self._plan.report_stored(record, source)
            else:
                yield raw

    def _digest(self, raw: Json) -> str:
        return hashlib.sha256(self._rules + to_json(raw)).hexdigest()[:32]

    @cached_property
    def _rules(self) -> bytes:
        """All that a source's tool is made from, beside its definition and overrides."""
        assert self.source
        return f"{RULES_VERSION}{self.source.model_dump_json(include=SHAPING)}".encode()

    def _read(self, names: set[str]) -> None:
        self._read_records(names)
        self._plan.stored |= self._catalog.get_many(names)

    def _read_records(self, names: set[str]) -> None:
        if not self._sync:
            self._records |= get_records(self._store, names - self._asked)
            self._asked |= names

    def _admit(self, raw: Json) -> Tool:
        try:
            return admit(raw, self._source_name)
        except Invalid as exc:
            # Published descriptions have slips that their users cannot fix.
            schema = raw.get("input_schema")
            if not self.source or self.source.kind != "openapi" or not isinstance(schema, dict):
                raise
            schema = upgrade(schema, forgiving=True).root
            tool = admit({**raw, "input_schema": schema}, self._source_name)
            self._notes[f"{tool.name}: {exc} That check is left to the API."] = None
            return tool

    def _names(self, tool: Tool) -> tuple[str, str]:
        return tool.name, spare_name(tool.own_name, self._source_name)

    def _named(self, tool: Tool) -> Tool:
        """A tool keeps the name that it has. Two whose repaired names agree do not share one."""
        mine, free = [], []
        for name in self._names(tool):
            stored, record = self._plan.stored.get(name), self._records.get(name)
            if stored and stored.source != tool.source:
                owner = (
                    f"the source {stored.source!r}" if stored.source else "a tool with no source"
                )
                raise Invalid(
                    f"The name {name!r} belongs to {owner}. Remove or rename one of them."
                )
            holder = record if record and record.source == tool.source else stored
            if name not in self._taken and holder is None:
                free.append(name)
            elif name not in self._taken and holder and holder.own_name == tool.own_name:
                mine.append(name)
        if not mine + free:
            raise Invalid(f"Another tool is already called {tool.name!r}. Rename one of them.")
        return under_name(tool, (mine + free)[0])

    def _add(self, tool: Tool, raw: Json) -> None:
        guards.check_tool(self._caller, tool, self._plan.stored.get(tool.name))
        found = self._records.get(tool.name)
        earlier = found if found and found.source == tool.source else None
        if self._sync and earlier and earlier.state == "deleted":
            return
        record = StoredTool(
            definition=tool.model_dump(mode="json", exclude_unset=True),
            overrides=self._overrides(tool, earlier),
            digest=self._digest(raw) if self.source else "",
        )
        if self.source:
            record = self._guarded(record, earlier, self.source)
        if self.source or found:
            self._plan.keep(record, found)
            tool = record.tool(self.source)
        self._taken.add(tool.name)
        self._plan.set(tool)
        self._plan.report_stored(record, self.source)

    def _overrides(self, tool: Tool, earlier: StoredTool | None) -> Json:
        if earlier is None or self.source:
            return earlier.overrides if earlier else {}
        # A file without a source is an admin's word too, so what it has changed is the later word.
        edited = tool.model_fields_set & {*differences(earlier.but(overrides={}).tool(None), tool)}
        return {key: value for key, value in earlier.overrides.items() if key not in edited}

    def _guarded(
        self, record: StoredTool, earlier: StoredTool | None, source: Source
    ) -> StoredTool:
        if self._sync and (reach := guards.reach_of(record.definition)) not in self._reach:
            raise Invalid(
                f"Its calls would go to {reach}, which is new, and a sync never chooses that. "
                "Import the source again to accept it."
            )
        self._check_origin(record.definition, earlier)
        # Until the first import has ended, a new tool is part of what the admin asked for.
        settled = earlier or source.synced_at or self._sync
        if self._hold and settled and (kept := guards.held(record, earlier, source)):
            self._plan.report.held.append(record.name)
            return kept
        return record

    @cached_property
    def _reach(self) -> set[str]:
        assert self.source
        return guards.reach_before(self.source, self._records.values())

    def _check_origin(self, definition: Json, earlier: StoredTool | None) -> None:
        if not self.source or not self.source.auth:
            return
        new, pinned = origin_in(definition), self.source.origin
        if new in (None, pinned):
            return
        if earlier and origin_in(earlier.definition) == pinned:
            raise Invalid(
                f"It has moved from {pinned} to {new}, and the source's credentials do not follow "
                f"by themselves. To send them there, import with --base-url."
            )
        self._notes[f"Tools on {new} get no credentials, which go only to {pinned}."] = None

    def _keep_older_versions(self, source: Source, refused: list[Refusal]) -> None:
        """The older version of a refused definition stays, under the source's new settings."""
        names = {n for each in refused if each.name for n in possible_names(each.name, source.name)}
        self._read(names)
        for name in sorted(names & self._records.keys() & self._plan.stored.keys() - self._taken):
            if self._records[name].source == source.name:
                self._plan.rebuild(self._records[name], source)
