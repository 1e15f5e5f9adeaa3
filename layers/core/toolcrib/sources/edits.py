"""An admin's changes to tools, one by one or from a file without a source."""

from toolcrib.access.caller import Caller
from toolcrib.catalog.admit import admit, storable, under_name
from toolcrib.catalog.literals import check_literals
from toolcrib.catalog.names import is_tool_name
from toolcrib.catalog.policy import WRITING_METHODS
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Invalid
from toolcrib.sources.listing import Listing, name_of
from toolcrib.sources.overrides import MAX_HINTS
from toolcrib.sources.plan import Plan, check_tool, differences, plan_import
from toolcrib.sources.report import Report
from toolcrib.sources.store import Sources, replanned
from toolcrib.sources.stored_tool import SCHEMA_FIELDS, StoredTool, ToolSettings


@replanned
def add_tools(sources: Sources, caller: Caller, listing: Listing, dry_run: bool = False) -> Report:
    stored = sources.read_for(listing, None, caller)
    return sources.apply(plan_import(stored, listing, None, caller), dry_run)


def put_tool(sources: Sources, caller: Caller, name: str, raw: Json) -> Tool:
    """Create or replace a tool. For a source's tool, what differs becomes an override."""
    raw = storable({"name": name, **raw} if name_of(raw) is None else raw)
    if name_of(raw) != name:
        raise Invalid(f"The path names {name!r}, and the body {name_of(raw)!r}.")
    old = sources.read([name]).tools.get(name) if is_tool_name(name) else None
    if raw.get("source") not in (None, old and old.source):
        raise Invalid("A tool joins a source only when that source is imported.")
    # A stored target may come back as it is, so that a tool's other fields can be edited.
    if not (old and old.target and old.target.model_dump(mode="json") == raw.get("target")):
        check_literals(raw.get("target"), raw.get("x-public"))
    if old:
        return _replace(sources, caller, name, raw)
    report = add_tools(sources, caller, Listing({name: raw}))
    if report.refused:
        check_tool(caller, admit(raw), None)  # This raises Forbidden, if that was the cause.
        raise Invalid(report.refused[0].reason)
    return _Edit(sources, caller, report.stored[0]).tool


@replanned
def set_tool(sources: Sources, caller: Caller, name: str, settings: ToolSettings) -> Tool:
    stated = settings.model_dump(exclude_unset=True)
    if stated.get("read_only") and stated.get("destructive"):
        raise Invalid("A tool cannot be both read_only and destructive.")
    edit = _Edit(sources, caller, name)
    if edit.tool.entry and "defer_loading" in stated:
        raise Invalid("For one of Anthropic's own entries, set defer_loading in `entry`.")
    method = getattr(edit.tool.target, "method", None)
    if stated.get("read_only") and method in WRITING_METHODS:
        raise Invalid(f"A {method} cannot be read_only. To let it run unasked, give --no-approval.")
    if stated.get("hints"):
        hints = [*edit.record.overrides.get("hints", ()), *stated["hints"]]
        stated["hints"] = list(dict.fromkeys(hints))
        if len(stated["hints"]) > MAX_HINTS:
            raise Invalid(f"At most {MAX_HINTS} hints can be added. `--reset hints` clears them.")
    replaced = set(stated)
    if "input_schema" in stated:
        replaced |= SCHEMA_FIELDS
    if stated.get("read_only") or stated.get("destructive"):
        replaced |= {"read_only", "destructive"}
    kept = {key: value for key, value in edit.record.overrides.items() if key not in replaced}
    return edit.override(kept | {key: value for key, value in stated.items() if value is not None})


@replanned
def delete_tool(sources: Sources, caller: Caller, name: str) -> Tool:
    """A source's tool stays away through syncs, and returns with the next import."""
    edit = _Edit(sources, caller, name)
    edit.plan.remove(edit.record, leave=edit.record.but(state="deleted") if edit.source else None)
    sources.apply(edit.plan)
    return edit.tool


@replanned
def _replace(sources: Sources, caller: Caller, name: str, raw: Json) -> Tool:
    edit = _Edit(sources, caller, name)
    old = edit.tool
    if old.original and not raw.get("original"):
        raw = {**raw, "original": old.original.model_dump()}
    if old.source:
        raw = {"allow_slashes": old.allow_slashes, **raw}  # A GET does not show it.
    tool = under_name(admit({**raw, "name": old.own_name}, old.source), name)
    check_tool(caller, tool, old)
    edited = set(differences(old, tool))
    if not edited:
        return old
    if edit.source is None:
        edit.plan.put_tool(tool)
        edit.plan.records[name] = None  # The new definition replaces the overrides too.
        sources.apply(edit.plan)
        return tool
    if not set(tool.hints).issuperset(edit.record.definition.get("hints", ())):
        raise Invalid("The hints that a source gives can be removed only in that source.")
    if edited & SCHEMA_FIELDS:
        edited |= SCHEMA_FIELDS
    overrides = edit.record.overrides | tool.model_dump(mode="json", include=edited)
    if "allow_slashes" in edited:
        overrides["allow_slashes"] = tool.allow_slashes  # A dump leaves it out when it is false.
    # A change to `read_only` must not move a `requires_approval` that the body states.
    overridden = edit.record.but(overrides=overrides).tool(edit.source)
    if overridden.requires_approval != tool.requires_approval:
        overrides["requires_approval"] = tool.requires_approval
    return edit.override(overrides)


class _Edit:
    """One stored tool with its record and source, and the plan that changes it."""

    def __init__(self, sources: Sources, caller: Caller, name: str) -> None:
        self._sources = sources
        self._caller = caller
        stored = sources.read_tool(name, caller)
        self.plan = Plan(stored)
        self.tool = stored.tools[name]
        self.record = stored.records.get(name) or StoredTool.of(self.tool)
        self.source = sources.find(self.tool.source) if self.tool.source else None

    def override(self, overrides: Json) -> Tool:
        record = self.record.but(overrides=overrides)
        tool = record.tool(self.source)
        check_tool(self._caller, tool, self.tool)
        self.plan.put(record, self.source, tool)
        self._sources.apply(self.plan)
        return tool
