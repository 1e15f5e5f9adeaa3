"""The whole catalog as one document, and the way back."""

from collections.abc import Collection, Iterator
from heapq import merge
from itertools import groupby
from operator import attrgetter
from typing import Any

from pydantic import BaseModel, ValidationError

from toolcrib.access.caller import LOCAL, Caller
from toolcrib.catalog.admit import admit, under_name
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.names import is_tool_name, prefix_of
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Invalid, explain
from toolcrib.formats.documents import is_url
from toolcrib.sources.plan import Plan, Stored, check_tool, with_policy
from toolcrib.sources.report import Report
from toolcrib.sources.source import STATUS, Source
from toolcrib.sources.store import Sources, replanned
from toolcrib.sources.stored_tool import SCHEMA_FIELDS, StoredTool

FORMAT = "toolcrib-catalog"
VERSION = 1

# From the rule under which the fewest tools wait.
_STRICTNESS = ("never", "destructive", "writes")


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


def export(
    catalog: Catalog, sources: Sources, after: str, source: str | None
) -> Iterator[StoredTool]:
    """Yield a record for each tool, in the order of their names."""
    prefix, name = prefix_of(source), attrgetter("name")
    records = (row.value for row in sources.records(after, prefix))
    both: Iterator[StoredTool | Tool] = merge(records, catalog.scan(after, prefix), key=name)
    for _, same in groupby(both, key=name):
        first = next(same)  # This is the record, if the tool has one.
        if not source or source == first.source:
            yield first.but() if isinstance(first, StoredTool) else StoredTool.of(first)


def restore(
    sources: Sources,
    caller: Caller,
    part: Export,
    *,
    dry_run: bool,
    loosen: bool,
    unfinished: Collection[str],
) -> Report:
    """Restore part of an export: some tools, and the sources that they belong to.

    Without `loosen`, no tool stops needing approval. The `unfinished` sources have more to come.
    """
    report, restored = Report(dry_run=dry_run), {}
    for source in part.sources:
        with report.refusing(source.name):
            kept = source if loosen else _with_strictest_approval(sources, source, report)
            kept = kept if loosen else _without_new_loosenings(sources, kept, report)
            restored[source.name] = _restore_source(sources, caller, kept, report)
    exported = None if loosen else {source.name: source for source in part.sources}
    report.add(_restore_tools(sources, caller, restored, part.tools, exported, dry_run))
    if not dry_run:
        for source in restored.values():
            sources.catch_up(source)
            if source.name not in unfinished:
                sources.finish(source.name, "import")
    return report


def _with_strictest_approval(sources: Sources, source: Source, report: Report) -> Source:
    stored = sources.find(source.name)
    if not stored or _STRICTNESS.index(stored.approval) <= _STRICTNESS.index(source.approval):
        return source
    report.notes.append(
        f"{source.name} keeps --approval {stored.approval}. --loosen accepts {source.approval}."
    )
    return source.but(approval=stored.approval)


def _without_new_loosenings(sources: Sources, source: Source, report: Report) -> Source:
    """Overrides by glob loosen through one that is added, and through one that is left out."""
    stored = sources.find(source.name)
    if not stored or stored.overrides == source.overrides:
        return source
    if not stored.overrides and not any(override.loosens for override in source.overrides):
        return source
    report.notes.append(f"{source.name} keeps its overrides. --loosen accepts the export's.")
    return source.but(overrides=stored.overrides)


def _restore_source(sources: Sources, caller: Caller, source: Source, report: Report) -> Source:
    stored, now = sources.find(source.name), sources.clock()
    if caller != LOCAL and source.location and not is_url(source.location):
        # The path belongs to another machine.
        source = source.but(location=None, uploaded_from=source.location, sync_minutes=None)
    old = stored or Source(name=source.name)
    source.check(caller, old)
    source = source.but(**old.model_dump(include=STATUS)).but(synced_at=now).scheduled(now)
    source = source.but(unfinished="import")
    if stored and stored.differs_from(source):
        then, today = (each.model_dump(exclude=STATUS) for each in (source, stored))
        # A dump leaves out some settings while they are empty.
        changed = ", ".join(key for key in then | today if then.get(key) != today.get(key))
        report.notes.append(f"The export changes these settings of {source.name}: {changed}.")
    if report.dry_run:
        return source
    if stored is None or stored.differs_from(source):
        sources.update(source.name, lambda _: source)
        report.add(sources.refresh(source.name))  # This reaches any tools that the export lacks.
    else:
        sources.note(source.name, unfinished="import")
    return source


@replanned
def _restore_tools(
    sources: Sources,
    caller: Caller,
    restored: dict[str, Source],
    records: list[StoredTool],
    exported: dict[str, Source] | None,
    dry_run: bool,
) -> Report:
    stored = sources.read([record.name for record in records if is_tool_name(record.name)])
    return sources.apply(plan_restore(stored, records, restored, caller, exported), dry_run)


def plan_restore(
    stored: Stored,
    records: list[StoredTool],
    sources: dict[str, Source],
    caller: Caller,
    exported: dict[str, Source] | None,
) -> Plan:
    """Admit every record again, since an export may have been edited. Nothing is removed.

    `exported` has the sources as the export gives them. None lets tools stop needing approval.
    """
    plan = Plan(stored)
    seen: set[str] = set()
    for given in records:
        with plan.report.refusing(given.name):
            if given.name in seen:
                raise Invalid("An earlier definition has this name. That one is kept.")
            seen.add(given.name)
            record, source = _checked(given, sources)
            old = stored.tools.get(record.name)
            if old and old.source != record.source:
                raise Invalid("A tool of another source, or of none, has this name.")
            # Overrides can be taken back later, so the tool must also pass without them.
            for each in (record, record.but(overrides={})):
                check_tool(caller, each.tool(source), old)
            if old and old.requires_approval and exported is not None:
                record = _held(plan, record, old, source, exported)
            if record.state == "listed" or old is None:
                plan.put(record, source)
    return plan


def _held(
    plan: Plan, record: StoredTool, old: Tool, source: Source | None, exported: dict[str, Source]
) -> StoredTool:
    """Keep a waiting tool's policy if the export would let it run without approval."""
    wanted = record.tool(exported[source.name] if source else None)
    if record.state != "listed" or wanted.requires_approval:
        return record
    plan.report.held.append(record.name)
    earlier = plan.stored.records.get(record.name) or StoredTool.of(old)
    held = record.but(
        definition=with_policy(record.definition, earlier.judged(source)),
        overrides=with_policy(record.overrides, earlier.overrides),
    )
    if held.tool(source).requires_approval:
        return held
    return held.but(overrides=held.overrides | {"requires_approval": True})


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
        admitted = _admit(fields, source).model_dump(mode="json", include=stated)
        # An admin's word on these stands, although `admit` would not take it from a definition.
        for flag in {"read_only", "allow_slashes"} & stated:
            admitted[flag] = record.overrides[flag] is True
        # The order of the keys is kept, so that the next export reads the same.
        overrides = {key: admitted[key] for key in [*record.overrides, *stated] if key in admitted}
    definition = tool.model_dump(mode="json", exclude_unset=True)
    return record.but(definition=definition, overrides=overrides), source


def _admit(fields: Json, source: Source | None) -> Tool:
    name, original = fields.get("name"), fields.get("original")
    prefix = prefix_of(source.name if source else None)
    if not isinstance(name, str) or not is_tool_name(name) or not name.startswith(prefix):
        raise Invalid("This is not a name that toolcrib gave to a tool of its source.")
    own_name = original.get("name") if isinstance(original, dict) else name.removeprefix(prefix)
    return under_name(admit({**fields, "name": own_name}, source.name if source else None), name)
