"""The whole catalog as one document, and the way back."""

from collections import Counter
from collections.abc import Iterator
from heapq import merge
from itertools import groupby
from typing import Any

from pydantic import BaseModel, ValidationError

from toolcrib.access.caller import LOCAL, Caller
from toolcrib.catalog.admit import admit, under_name
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.names import is_tool_name, prefix_of
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Forbidden, Invalid, explain
from toolcrib.formats.documents import is_url
from toolcrib.formats.refusal import Refusal
from toolcrib.ports import Store
from toolcrib.sources import guards
from toolcrib.sources.plan import Plan, retrying
from toolcrib.sources.report import Report
from toolcrib.sources.source import STATUS, Source
from toolcrib.sources.sources import Sources
from toolcrib.sources.stored_tool import SCHEMA_FIELDS, StoredTool, get_records, records_after

FORMAT = "toolcrib-catalog"
VERSION = 1


class Export(BaseModel):
    sources: list[Source]
    tools: list[StoredTool]

    def as_file(self) -> bytes:
        """One line for each source and tool, so that two exports can be compared."""
        sources = ",\n".join(each.model_dump_json(exclude=STATUS) for each in self.sources)
        tools = ",\n".join(each.model_dump_json(exclude_defaults=True) for each in self.tools)
        return (
            f'{{"format": "{FORMAT}", "version": {VERSION},\n'
            f'"sources": [\n{sources}\n],\n"tools": [\n{tools}\n]}}\n'
        ).encode()


def read_export(document: Json) -> Export:
    try:
        return Export.model_validate(document)
    except ValidationError as exc:
        raise Invalid(f"The export is damaged: {explain(exc.errors())}") from None


def is_export(document: Any) -> bool:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        return False
    if document.get("version") != VERSION:
        raise Invalid(f"This toolcrib reads exports of version {VERSION} only. Upgrade it.")
    return True


def export(catalog: Catalog, store: Store, after: str, source: str | None) -> Iterator[StoredTool]:
    """Yield a record for each tool, in the order of their names."""
    prefix = prefix_of(source)
    both: Iterator[StoredTool | Tool] = merge(
        records_after(store, after, prefix), catalog.scan(after, prefix), key=lambda x: x.name
    )
    for _, same in groupby(both, key=lambda each: each.name):
        first = next(same)
        if source in (None, first.source):
            yield first.but(digest="") if isinstance(first, StoredTool) else StoredTool.of(first)


def restore(
    sources: Sources,
    caller: Caller,
    given: list[Source],
    records: list[StoredTool],
    *,
    dry_run: bool,
) -> Report:
    """Restore part of an export: some tools, and the sources that they belong to."""
    report, restored = Report(dry_run=dry_run), {}
    for each in given:
        try:
            restored[each.name] = _restore_source(sources, caller, each, dry_run)
        except (Invalid, Forbidden) as exc:
            report.refused.append(Refusal(name=each.name, reason=str(exc)))

    def attempt() -> Report:
        plan = _plan(sources.catalog, sources.store, caller, restored, records)
        if not dry_run:
            plan.apply(sources.catalog)
            added = Counter(plan.tools[name].source for name in plan.report.added)
            for source in restored.values():
                sources.registry.count(source.name, added[source.name])
                sources.follow(source)
        return plan.report

    report.add(retrying(attempt))
    return report


def _restore_source(sources: Sources, caller: Caller, source: Source, dry_run: bool) -> Source:
    stored, now = sources.registry.find(source.name), sources.clock()
    if caller != LOCAL and source.location and not is_url(source.location):
        # The path is one of another machine.
        moved = {"location": None, "uploaded_from": source.location, "sync_minutes": None}
        source = source.model_copy(update=moved)
    guards.check_source(caller, source, stored)
    status = (stored or Source(name=source.name)).model_dump(include=STATUS)
    source = source.model_copy(update=status | {"synced_at": now}).scheduled(now)
    if not dry_run and (stored is None or stored.differs_from(source)):
        sources.registry.change(source.name, lambda _: source)
        sources.refresh(source.name)  # For any of its tools that the export lacks.
    return source


def _plan(
    catalog: Catalog,
    store: Store,
    caller: Caller,
    sources: dict[str, Source],
    records: list[StoredTool],
) -> Plan:
    """An export is a file like any other, so everything in it is admitted again."""
    names = [name for r in records if is_tool_name(name := str(r.definition.get("name")))]
    earlier = get_records(store, names)
    plan = Plan(catalog.get_many(names))
    seen: set[str] = set()
    for given in records:
        name = str(given.definition.get("name"))
        try:
            if name in seen:
                raise Invalid("An earlier definition has this name. That one is kept.")
            seen.add(name)
            record, source = _checked(given, sources)
            tool, stored = record.tool(source), plan.stored.get(name)
            if stored and stored.source != tool.source:
                raise Invalid("A tool of another source, or of none, has this name.")
            for each in (tool, record.but(overrides={}).tool(source)):
                guards.check_tool(caller, each, stored)
        except (Invalid, Forbidden) as exc:
            plan.report.refused.append(Refusal(name=name, reason=str(exc)))
            continue
        if record.state != "listed" and stored:
            continue  # Restoring removes nothing.
        if source or record.overrides or name in earlier:
            plan.keep(record, earlier.get(name))
        if record.state == "listed":
            plan.set(tool)
            plan.report_stored(record, source)
    return plan


def _checked(record: StoredTool, sources: dict[str, Source]) -> tuple[StoredTool, Source | None]:
    source = None if record.source is None else sources.get(str(record.source))
    if record.source is not None and source is None:
        raise Invalid("Its source was not restored.")
    if record.overrides.keys() & {"name", "source"}:
        raise Invalid("An override cannot change a tool's name or source.")
    tool = _admit(record.definition, source)
    overrides: Json = {}
    if record.overrides:
        fields = {**record.definition, **record.overrides}
        for flag in {"read_only", "destructive"} - record.overrides.keys():
            fields.pop(flag, None)
        stated = set(record.overrides)
        if stated & SCHEMA_FIELDS:
            stated |= SCHEMA_FIELDS
        overrides = _admit(fields, source).model_dump(mode="json", include=stated)
        overrides = {
            key: overrides[key] for key in [*record.overrides, *stated] if key in overrides
        }
    definition = tool.model_dump(mode="json", exclude_unset=True)
    return StoredTool(definition=definition, overrides=overrides, state=record.state), source


def _admit(fields: Json, source: Source | None) -> Tool:
    name, original = fields.get("name"), fields.get("original")
    prefix = prefix_of(source.name if source else None)
    if not isinstance(name, str) or not is_tool_name(name) or not name.startswith(prefix):
        raise Invalid("This is not a name that toolcrib gave to a tool of its source.")
    own_name = original.get("name") if isinstance(original, dict) else name.removeprefix(prefix)
    return under_name(admit({**fields, "name": own_name}, source.name if source else None), name)
