"""The whole catalog as one document, and the way back."""

from collections.abc import Iterator
from heapq import merge
from itertools import groupby
from typing import Any

from toolcrib.access.caller import Caller
from toolcrib.catalog.admit import admit, under_name
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.names import is_tool_name, prefix_of
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Forbidden, Invalid
from toolcrib.ports import Store
from toolcrib.sources import guards
from toolcrib.sources.batch import Plan
from toolcrib.sources.records import SCHEMA_FIELDS, Record, get_records, records_after
from toolcrib.sources.report import Refusal
from toolcrib.sources.source import Source

FORMAT = "toolcrib-catalog"
VERSION = 1


def is_export(document: Any) -> bool:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        return False
    if document.get("version") != VERSION:
        raise Invalid(f"This toolcrib reads exports of version {VERSION} only. Upgrade it.")
    return True


def export(catalog: Catalog, store: Store, after: str, source: str | None) -> Iterator[Record]:
    """Yield a record for each tool, in the order of their names."""
    prefix = prefix_of(source)
    both: Iterator[Record | Tool] = merge(
        records_after(store, after, prefix), catalog.scan(after, prefix), key=lambda x: x.name
    )
    for _, same in groupby(both, key=lambda each: each.name):
        first = next(same)
        if source in (None, first.source):
            yield first if isinstance(first, Record) else Record.of(first)


def restore(
    catalog: Catalog,
    store: Store,
    caller: Caller,
    sources: dict[str, Source],
    records: list[Record],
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
            plan.report.refused.append(Refusal(name=ascii(name)[1:-1][:200], reason=str(exc)))
            continue
        if record.state != "listed" and stored:
            continue  # Restoring removes nothing.
        if source or record.overrides or name in earlier:
            plan.keep(record, earlier.get(name))
        if record.state == "listed":
            plan.set(tool)
            plan.report.stored.append(name)
            plan.report.without_approval += tool.callable and not tool.requires_approval
    return plan


def _checked(record: Record, sources: dict[str, Source]) -> tuple[Record, Source | None]:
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
    return Record(definition=definition, overrides=overrides, state=record.state), source


def _admit(fields: Json, source: Source | None) -> Tool:
    name, original = fields.get("name"), fields.get("original")
    prefix = prefix_of(source.name if source else None)
    if not isinstance(name, str) or not is_tool_name(name) or not name.startswith(prefix):
        raise Invalid("This is not a name that toolcrib gave to a tool of its source.")
    own_name = original.get("name") if isinstance(original, dict) else name.removeprefix(prefix)
    return under_name(admit({**fields, "name": own_name}, source.name if source else None), name)
