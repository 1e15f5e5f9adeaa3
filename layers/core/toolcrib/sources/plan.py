"""Plans: from what is stored and what was read, work out what to write and what to report.

Nothing here touches the store. `store.py` reads a `Stored` and applies a `Plan`, and a dry run is
a plan that is not applied.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pydantic_core import to_json

from toolcrib.access.caller import Caller
from toolcrib.catalog.admit import RULES_VERSION, admit, under_name
from toolcrib.catalog.names import possible_names, prefix_of, spare_name
from toolcrib.catalog.schema.upgrade import upgrade
from toolcrib.catalog.target import PLACEHOLDER, SECRET_REFERENCE, McpServer, StdioServer, origin_of
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Forbidden, Invalid
from toolcrib.sources.listing import Listing
from toolcrib.sources.overrides import LOOSENINGS
from toolcrib.sources.report import Report
from toolcrib.sources.source import SHAPING, Source, check_commands, origin_in
from toolcrib.sources.stored_tool import StoredTool
from toolcrib.tables import Row

_EFFECTS = ("read_only", "idempotent", "destructive")
POLICY: tuple[str, ...] = (*_EFFECTS, "requires_approval")


@dataclass
class Stored:
    """The part of the store that a plan depends on, by tool name."""

    records: dict[str, StoredTool] = field(default_factory=dict)
    # Each record is written only if it still has this version, and its tool is written with it.
    versions: dict[str, str] = field(default_factory=dict)
    tools: dict[str, Tool] = field(default_factory=dict)
    # The records that were made from the very definitions now listed, by the listing's names.
    unchanged: dict[str, StoredTool] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Iterable[Row[StoredTool]]) -> "Stored":
        stored = cls()
        stored.add(rows)
        return stored

    def add(self, rows: Iterable[Row[StoredTool]]) -> None:
        for row in rows:
            self.records[row.key] = row.value
            self.versions[row.key] = row.version

    def listed(self, source: str) -> list[StoredTool]:
        return [r for r in self.records.values() if r.source == source and r.state == "listed"]


@dataclass
class Plan:
    """The tools and records to write, by name. None deletes one."""

    stored: Stored
    report: Report = field(default_factory=Report)
    tools: dict[str, Tool | None] = field(default_factory=dict)
    records: dict[str, StoredTool | None] = field(default_factory=dict)
    # How many tools each source gains or loses.
    growth: Counter[str | None] = field(default_factory=Counter)

    def put(self, record: StoredTool, source: Source | None, tool: Tool | None = None) -> None:
        """Store a record and its tool, unless they are stored as they are.

        A caller that has built the record's tool already can pass it.
        """
        name = record.name
        if record.state == "listed":
            self.put_tool(tool or record.tool(source))
            self.report_stored(record, source)
        earlier = self.stored.records.get(name)
        if earlier is None:
            must_write = bool(source or record.overrides)
        else:
            must_write = name in self.tools or to_json(earlier) != to_json(record)
        if must_write:
            self.records[name] = record

    def put_tool(self, tool: Tool) -> None:
        old = self.stored.tools.get(tool.name)
        if old is None:
            self.report.added.append(tool.name)
            self.growth[tool.source] += 1
        elif old.model_dump_json() != tool.model_dump_json():
            self.report.changed[tool.name] = differences(old, tool)
        else:
            return
        self.tools[tool.name] = tool

    def rebuild(self, record: StoredTool, source: Source) -> None:
        """Bring a stored tool in line with its source's settings."""
        self.put_tool(record.tool(source))
        if record.name in self.tools:
            self.records[record.name] = record.but()

    def remove(self, record: StoredTool, leave: StoredTool | None = None) -> None:
        """Remove a record's tool from the catalog, and delete the record or `leave` another."""
        self.records[record.name] = leave
        if record.state == "listed":
            self.tools[record.name] = None
            self.report.removed.append(record.name)
            self.growth[record.source] -= 1

    def report_stored(self, record: StoredTool, source: Source | None) -> None:
        self.report.stored.append(record.name)
        runs_unasked = record.runs_unasked(source)
        self.report.without_approval += runs_unasked
        method = (record.definition.get("target") or {}).get("method")
        is_imported_get = source and source.kind == "openapi" and method in ("GET", "HEAD")
        if is_imported_get and not runs_unasked and not record.definition.get("read_only"):
            self.report.waiting_gets.append(record.name)
        if record.overrides and (keys := _overruled(record, source)):
            self.report.overruled[record.name] = keys
        if record.name != prefix_of(record.source) + record.own_name:
            self.report.renamed[record.name] = record.own_name


def plan_import(
    stored: Stored,
    listing: Listing,
    source: Source | None,
    caller: Caller,
    *,
    hold: bool = False,
    sync: bool = False,
) -> Plan:
    """Add and update the listed tools. Nothing is removed.

    With `hold`, no tool stops needing approval. A `sync` runs unattended, so it neither brings
    back a deleted tool nor sends calls anywhere new.
    """
    return _ImportPlanner(stored, source, caller, hold, sync).plan(listing)


def plan_prune(stored: Stored, source: str, keep: Collection[str]) -> Plan:
    """Remove the source's tools whose own names are not in `keep`. Their overrides stay."""
    plan, kept = Plan(stored), set(keep)
    for record in stored.listed(source):
        if record.own_name not in kept:
            plan.remove(record, leave=record.but(state="dropped"))
    return plan


def plan_refresh(stored: Stored, source: Source) -> Plan:
    """Apply the source's settings to its tools."""
    plan = Plan(stored)
    for record in stored.listed(source.name):
        plan.rebuild(record, source)
    return plan


def plan_removal(stored: Stored) -> Plan:
    """Remove these records with their tools and overrides."""
    plan = Plan(stored)
    for record in stored.records.values():
        plan.remove(record)
    return plan


class _ImportPlanner:
    def __init__(
        self, stored: Stored, source: Source | None, caller: Caller, hold: bool, sync: bool
    ) -> None:
        self._stored = stored
        self._source = source
        self._source_name = source.name if source else None
        self._caller = caller
        self._hold = hold
        self._sync = sync
        self._plan = Plan(stored)
        self._digest = digester(source)
        # The names that this import has given out so far.
        self._taken: set[str] = set()
        self._notes: dict[str, None] = {}
        self._accepted_reach: set[str] = set()

    def plan(self, listing: Listing) -> Plan:
        report, unchanged = self._plan.report, self._stored.unchanged
        report.refused += listing.refused
        changed = {name: raw for name, raw in listing.tools.items() if name not in unchanged}
        if self._source and self._sync and changed:
            self._accepted_reach = _accepted_reach(self._source, self._stored)
        for record in unchanged.values():
            self._check_origin(record, record)
            self._taken.add(record.name)
            self._plan.report_stored(record, self._source)
        for name, raw in changed.items():
            with report.refusing(name):
                self._add(self._named(self._admit(raw)), raw)
        if self._source:
            self._keep_older_versions(self._source)
        report.notes = [*self._notes, *listing.notes]
        return self._plan

    def _admit(self, raw: Json) -> Tool:
        try:
            return admit(raw, self._source_name)
        except Invalid as exc:
            # Published API descriptions have mistakes that their users cannot fix.
            schema = raw.get("input_schema")
            if not self._source or self._source.kind != "openapi" or not isinstance(schema, dict):
                raise
            schema = upgrade(schema, forgiving=True).root
            tool = admit({**raw, "input_schema": schema}, self._source_name)
            self._notes[f"{tool.name}: {exc} That check is left to the API."] = None
            return tool

    def _named(self, tool: Tool) -> Tool:
        """Give the tool the name that it had before, or else the first of its two that is free."""
        mine, free = [], []
        for name in (tool.name, spare_name(tool.own_name, tool.source)):
            other = self._stored.tools.get(name)
            if other and other.source != tool.source:
                owner = f"the source {other.source!r}" if other.source else "a tool with no source"
                raise Invalid(
                    f"The name {name!r} belongs to {owner}. Remove or rename one of them."
                )
            if name in self._taken:
                continue
            holder = self._own_record(name) or other
            if holder is None:
                free.append(name)
            elif holder.own_name == tool.own_name:
                mine.append(name)
        if not mine + free:
            raise Invalid(f"Another tool is already called {tool.name!r}. Rename one of them.")
        return under_name(tool, (mine + free)[0])

    def _own_record(self, name: str) -> StoredTool | None:
        record = self._stored.records.get(name)
        return record if record and record.source == self._source_name else None

    def _add(self, tool: Tool, raw: Json) -> None:
        check_tool(self._caller, tool, self._stored.tools.get(tool.name), self._source)
        earlier = self._own_record(tool.name)
        if self._sync and earlier and earlier.state == "deleted":
            return
        record = StoredTool(
            definition=tool.model_dump(mode="json", exclude_unset=True),
            overrides=_lasting_overrides(earlier, tool) if earlier else {},
            digest=self._digest(raw),
        )
        if earlier:
            record = self._without_lapsed(record, earlier)
        if raw.get("read_only") is True and not tool.read_only:
            self._notes[f"{tool.name} is not read_only, because its method writes."] = None
        if tool.auth and not hasattr(tool.target, "url"):
            self._notes[f"{tool.name} has no URL, so its `auth` is not used."] = None
        if self._sync and (reach := _reach(record.definition)) not in self._accepted_reach:
            raise Invalid(
                f"Its calls would go to {reach}, which is new, and a sync never chooses that. "
                "Import the source again to accept it."
            )
        self._check_origin(record, earlier)
        self._taken.add(tool.name)
        is_as_admitted = not self._source and not record.overrides
        self._plan.put(self._held(record, earlier), self._source, tool if is_as_admitted else None)

    def _without_lapsed(self, record: StoredTool, earlier: StoredTool) -> StoredTool:
        """Drop the overrides that loosened the tool while it was another operation."""
        overrides = record.overrides
        lapsed = [key for key, value in LOOSENINGS.items() if overrides.get(key) is value]
        if not lapsed or "target" in overrides or _operation(record) == _operation(earlier):
            return record
        names = " and ".join(lapsed)
        self._notes[f"{record.name} is now another operation, so its {names} lapsed."] = None
        return record.but(overrides={k: v for k, v in overrides.items() if k not in lapsed})

    def _held(self, record: StoredTool, earlier: StoredTool | None) -> StoredTool:
        """Keep the earlier policy if the new definition would let the tool run without approval."""
        source = self._source
        if not source or not self._hold:
            return record
        # Until the first import has ended, a new tool is part of what the admin asked for.
        is_first_import = not (earlier or source.synced_at or self._sync)
        if is_first_import:
            return record
        is_new_operation = not earlier or _operation(earlier) != _operation(record)
        wanted = record
        if source.overrides and (is_new_operation or (earlier and earlier.unvouched)):
            unvouched = record.but(unvouched=True)
            record = record if unvouched.tool(source) == record.tool(source) else unvouched
        record = self._with_earlier_policy(record, earlier, source, is_new_operation)
        if record is not wanted:
            self._plan.report.held.append(record.name)
        return record

    def _with_earlier_policy(
        self, record: StoredTool, earlier: StoredTool | None, source: Source, is_new_operation: bool
    ) -> StoredTool:
        if record.tool(source).requires_approval:
            return record
        policies = [(earlier.judged(source), POLICY)] if earlier else []
        if is_new_operation:
            # A new operation follows the source's rule, so its `requires_approval` does not count.
            policies.append((record.definition, _EFFECTS))
        for given, keys in policies:
            held = record.but(definition=with_policy(record.definition, given, keys))
            if held.tool(source).requires_approval:
                return held
        return record

    def _check_origin(self, record: StoredTool, earlier: StoredTool | None) -> None:
        if not self._source or not self._source.auth:
            return
        new, pinned = origin_in(record.definition), self._source.origin
        if new in (None, pinned):
            return
        if earlier and origin_in(earlier.definition) == pinned:
            raise Invalid(
                f"It has moved from {pinned} to {new}, and the source's credentials do not follow "
                f"by themselves. To send them there, import with --base-url."
            )
        self._notes[f"Tools on {new} get no credentials, which go only to {pinned}."] = None

    def _keep_older_versions(self, source: Source) -> None:
        """The older version of a refused definition stays, under the source's new settings."""
        refused = [each.name for each in self._plan.report.refused if each.name]
        names = {name for given in refused for name in possible_names(given, source.name)}
        for name in sorted(names - self._taken):
            if name in self._stored.tools and (record := self._own_record(name)):
                self._plan.rebuild(record, source)


def check_tool(
    caller: Caller, tool: Tool, stored: Tool | None, source: Source | None = None
) -> None:
    """Raise Forbidden unless the caller may put this tool in place of the stored one."""
    if not caller.may_use(tool.name):
        raise Forbidden("This name is outside the tools that your key may use.")
    has_new_target = stored is None or stored.target != tool.target
    if isinstance(tool.target, McpServer | StdioServer) and tool.target.is_local and has_new_target:
        # A sync over HTTP may add a tool of the remote server that the source has already.
        known = source.server if source and isinstance(source.server, McpServer) else None
        if known is None or known.model_dump() != tool.target.model_dump(exclude={"tool"}):
            check_commands(caller)


def digester(source: Source | None) -> Callable[[Json], str]:
    """Return a function that hashes a definition with all else that its tool is made from."""
    if source is None:
        return lambda raw: ""
    rules = f"{RULES_VERSION}{source.model_dump_json(include=SHAPING)}".encode()
    return lambda raw: hashlib.sha256(rules + to_json(raw)).hexdigest()[:32]


def differences(old: Tool, new: Tool) -> list[str]:
    """Compare fields as JSON, since Python holds 1, 1.0 and true equal and ignores key order."""
    return [
        name
        for name in Tool.model_fields
        if old.model_dump_json(include={name}) != new.model_dump_json(include={name})
    ]


def with_policy(fields: Json, given: Json, keys: Iterable[str] = POLICY) -> Json:
    """Return a definition or overrides with the policy of another in place of its own."""
    rest = {key: value for key, value in fields.items() if key not in POLICY}
    return rest | {key: given[key] for key in keys if key in given}


def _overruled(record: StoredTool, source: Source | None) -> list[str]:
    """Return the tool's own overrides that contradict its source's. Hints add up, so never do."""
    own, by_glob = record.overrides, record.but(unvouched=False).by_glob(source)
    return [
        key for key, value in by_glob.items() if key != "hints" and own.get(key, value) != value
    ]


def _operation(record: StoredTool) -> tuple[object, ...]:
    """Return what a tool's calls ask for, on whichever host."""
    target = record.definition.get("target") or {}
    url = urlsplit(PLACEHOLDER.sub("{}", target.get("url", "")))
    what = (target.get(key) for key in ("type", "tool", "function"))
    return (*what, target.get("method", "POST"), url.path, url.query)


def _lasting_overrides(earlier: StoredTool, tool: Tool) -> Json:
    if tool.source:
        return earlier.overrides
    # An admin wrote both the overrides and a file without a source, so the later change wins.
    edited = tool.model_fields_set & set(differences(earlier.but(overrides={}).tool(None), tool))
    edited -= {"hints"}  # These add up.
    return {key: value for key, value in earlier.overrides.items() if key not in edited}


def _reach(definition: Json) -> str:
    """Say where a tool's calls go, and with which secrets."""
    target = definition.get("target")
    if not target:
        return "the caller"
    server = {key: value for key, value in target.items() if key != "tool"}
    place = origin_in(definition) or json.dumps(server, sort_keys=True)
    credentials = sorted(set(SECRET_REFERENCE.findall(json.dumps(target))))
    if definition.get("auth"):
        credentials.append(definition["auth"])
    return f"{place} with {json.dumps(credentials, sort_keys=True)}" if credentials else place


def _accepted_reach(source: Source, stored: Stored) -> set[str]:
    """Return all that an admin has let the source's tools reach."""
    known = [record.definition for record in stored.listed(source.name)]
    if source.server:
        known.append({"target": source.server.model_dump(mode="json", exclude_defaults=True)})
    base = [origin_of(source.base_url)] if source.base_url else []
    return {_reach({}), *base, *map(_reach, known)}
