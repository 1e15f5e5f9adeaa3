"""Store one batch of definitions: admit them, name them, and write what has changed."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from toolcrib.access.caller import Caller
from toolcrib.catalog.admit import admit, under_name
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.names import prefix_of, spare_name, tool_name
from toolcrib.catalog.schema import without_faults
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Conflict, Forbidden, Invalid
from toolcrib.ports import ABSENT, Store, Write
from toolcrib.sources import guards
from toolcrib.sources.listing import Listing, name_of
from toolcrib.sources.records import Record, get_records, origin_in
from toolcrib.sources.report import Refusal, Report
from toolcrib.sources.source import Source

T = TypeVar("T")
_ATTEMPTS = 5


def retrying(work: Callable[[], T]) -> T:
    """Read and write again if another admin changed the same tool meanwhile."""
    for _ in range(_ATTEMPTS):
        try:
            return work()
        except Conflict:
            continue
    raise Conflict("Others keep changing the same tools. Try again.")


@dataclass
class Plan:
    """The writes that bring tools in line with their records, and the report of them."""

    stored: dict[str, Tool]
    report: Report = field(default_factory=Report)
    tools: dict[str, Tool | None] = field(default_factory=dict)
    records: dict[str, Write] = field(default_factory=dict)

    def set(self, tool: Tool) -> None:
        if (old := self.stored.get(tool.name)) is None:
            self.report.added.append(tool.name)
        elif old.model_dump_json() != tool.model_dump_json():
            self.report.changed[tool.name] = differences(old, tool)
        else:
            return
        self.tools[tool.name] = tool

    def keep(self, record: Record, earlier: Record | None) -> None:
        if earlier is None or earlier.model_dump_json() != record.model_dump_json():
            self.records[record.name] = record.but(
                version=earlier.version if earlier else ABSENT
            ).put()

    def apply(self, catalog: Catalog) -> None:
        catalog.write(self.tools, self.records)


def differences(old: Tool, new: Tool) -> list[str]:
    """Compared as text, since Python holds 1, 1.0 and true equal and ignores the order of keys."""
    return [
        name
        for name in Tool.model_fields
        if old.model_dump_json(include={name}) != new.model_dump_json(include={name})
    ]


def main_origin(definitions: Iterable[Json]) -> str | None:
    origins = Counter(filter(None, map(origin_in, definitions)))
    return origins.most_common(1)[0][0] if origins else None


class Batch:
    """`reach` is set for a sync: the places that the source's tools went to before."""

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        caller: Caller,
        source: Source | None,
        *,
        hold: bool = False,
        reach: set[str] | None = None,
    ) -> None:
        self._store, self._catalog, self._caller = store, catalog, caller
        self._hold, self._reach = hold, reach
        self.source = source
        self._source_name = source.name if source else None

    def plan(self, listing: Listing) -> Plan:
        refused, admitted = list(listing.refused), []
        self._notes: list[str] = []
        for raw in listing.tools:
            try:
                admitted.append((name_of(raw), self._admit(raw)))
            except Invalid as exc:
                refused.append(Refusal(name=name_of(raw), reason=str(exc)))
        if self.source and self.source.auth and not self.source.origin:
            origin = main_origin(t.model_dump(include={"target"}) for _, t in admitted)
            self.source = self.source.model_copy(update={"origin": origin})

        names = {name for _, tool in admitted for name in self._names_for(tool)}
        names |= {tool_name(r.name, self._source_name) for r in refused if r.name}
        self._records = get_records(self._store, names)
        self._plan = plan = Plan(self._catalog.get_many(names))
        self._taken: set[str] = set()
        for name, tool in admitted:
            try:
                self._add(self._named(tool))
            except (Invalid, Forbidden) as exc:
                refused.append(Refusal(name=name, reason=str(exc)))
        # The older version of a refused definition stays, under the source's new settings.
        for name in self._records.keys() & plan.stored.keys() - self._taken:
            if self.source and self._records[name].source == self.source.name:
                plan.set(self._records[name].tool(self.source))
        plan.report.refused = refused
        plan.report.notes = list(dict.fromkeys(self._notes))
        return plan

    def _admit(self, raw: Json) -> Tool:
        try:
            return admit(raw, self._source_name)
        except Invalid as exc:
            # Published descriptions have slips that their users cannot fix.
            schema = raw.get("input_schema")
            if not self.source or self.source.kind != "openapi" or not isinstance(schema, dict):
                raise
            tool = admit({**raw, "input_schema": without_faults(schema)}, self._source_name)
            self._notes.append(f"{tool.name}: {exc} That check is left to the API.")
            return tool

    def _names_for(self, tool: Tool) -> tuple[str, str]:
        return tool.name, spare_name(tool.own_name, self._source_name)

    def _named(self, tool: Tool) -> Tool:
        """A tool keeps the name that it has. Two whose repaired names agree do not share one."""
        mine, free = [], []
        for name in self._names_for(tool):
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

    def _add(self, tool: Tool) -> None:
        plan, name = self._plan, tool.name
        guards.check_tool(self._caller, tool, plan.stored.get(name))
        found = self._records.get(name)
        earlier = found if found and found.source == tool.source else None
        if self.source or found:
            record = self._record(tool, earlier)
            if record is None:
                return
            plan.keep(record, found)
            tool = record.tool(self.source)
        self._taken.add(name)
        plan.set(tool)
        plan.report.stored.append(name)
        plan.report.without_approval += tool.callable and not tool.requires_approval
        if name != prefix_of(tool.source) + tool.own_name:
            plan.report.renamed[name] = tool.own_name

    def _record(self, tool: Tool, earlier: Record | None) -> Record | None:
        definition = tool.model_dump(mode="json", exclude_unset=True)
        record = Record(definition=definition, overrides=earlier.overrides if earlier else {})
        if self.source is None:
            # The file is an admin's word too, so what it has changed since is the later word.
            before = Tool.model_validate(earlier.definition) if earlier else tool
            edited = set(differences(before, tool)) & definition.keys()
            return record.but(
                overrides={k: v for k, v in record.overrides.items() if k not in edited}
            )
        if self._reach is not None:
            if earlier and earlier.state == "deleted":
                return None
            if (reach := guards.reach_of(definition)) not in self._reach:
                raise Invalid(
                    f"Its calls would go to {reach}, which is new, and a sync never chooses that. "
                    "Import the source again to accept it."
                )
        if self.source.auth and origin_in(definition) not in (None, self.source.origin):
            self._note_origin(definition, earlier)
        if self._hold and (kept := guards.held(record, earlier, self.source)):
            self._plan.report.held.append(tool.name)
            return kept
        return record

    def _note_origin(self, definition: Json, earlier: Record | None) -> None:
        assert self.source
        new, pinned = origin_in(definition), self.source.origin
        if earlier and origin_in(earlier.definition) == pinned:
            raise Invalid(
                f"It has moved from {pinned} to {new}, and the source's credentials do not follow "
                f"by themselves. To send them there, import with --base-url."
            )
        self._notes.append(f"Tools on {new} get no credentials, which go only to {pinned}.")
