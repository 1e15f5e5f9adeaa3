"""What a request over HTTP, or a sync that nobody watches, may not do."""

import json
from collections.abc import Iterable

from toolcrib.access.caller import LOCAL, Caller
from toolcrib.catalog.target import SECRET_REFERENCE, StdioServer, check_headers
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Forbidden, Invalid
from toolcrib.formats.documents import holds_login, is_url
from toolcrib.sources.source import Source, origin_of
from toolcrib.sources.stored_tool import StoredTool, origin_in

_POLICY = ("read_only", "idempotent", "destructive", "requires_approval")
_COMMANDS = (
    "Commands can be registered and synced only with the local CLI, never over HTTP. "
    "Run it on the server's machine, with TOOLCRIB_URL unset."
)


def check_tool(caller: Caller, tool: Tool, stored: Tool | None) -> None:
    if not caller.may_use(tool.name):
        raise Forbidden("This name is outside the tools that your key may use.")
    is_new = stored is None or stored.target != tool.target
    if isinstance(tool.target, StdioServer) and is_new:
        check_commands(caller)


def check_commands(caller: Caller) -> None:
    if caller != LOCAL:
        raise Forbidden(_COMMANDS)


def check_source(caller: Caller, source: Source, stored: Source | None) -> None:
    old = stored or Source(name=source.name)
    # A schedule runs the command, and registers what it lists.
    starts = (source.server, source.sync_minutes or old.sync_minutes) != (
        old.server,
        old.sync_minutes,
    )
    if isinstance(source.server, StdioServer) and starts:
        check_commands(caller)
    if (
        source.location
        and source.location != old.location
        and not is_url(source.location)
        and caller != LOCAL
    ):
        raise Forbidden("Over HTTP, a source's location must be a URL.")
    if source.location and is_url(source.location) and holds_login(source.location):
        raise Invalid("A location is stored, so it cannot hold a password or a token.")
    check_headers(source.server)
    if source.location and source.server:
        raise Invalid("A source has a location or a server, not both.")
    if source.sync_minutes and not (source.location or source.server):
        raise Invalid(
            "Only a source with a URL, an MCP server or a local file can have a schedule."
        )
    if source.auth and isinstance(source.server, StdioServer):
        raise Invalid("A command takes no `auth`. Refer to a secret in its `env` instead.")


def reach_of(definition: Json) -> str:
    """Say where a tool's calls go, and with which secrets. A sync cannot widen this."""
    target = definition.get("target")
    if not target:
        return "the caller"
    secrets = sorted(set(SECRET_REFERENCE.findall(json.dumps(target))))
    place = origin_in(definition) or json.dumps(
        {k: v for k, v in target.items() if k != "tool"}, sort_keys=True
    )
    credentials = [*secrets, definition["auth"]] if definition.get("auth") else secrets
    return f"{place} with {json.dumps(credentials, sort_keys=True)}" if credentials else place


def reach_before(source: Source, records: Iterable[StoredTool]) -> set[str]:
    """Return all that an admin has let the source's tools reach."""
    known = [r.definition for r in records if r.source == source.name and r.state == "listed"]
    if source.server:
        known.append({"target": source.server.model_dump(mode="json", exclude_defaults=True)})
    base = [origin_of(source.base_url)] if source.base_url else []
    return {reach_of({}), *base, *map(reach_of, known)}


def held(record: StoredTool, earlier: StoredTool | None, source: Source) -> StoredTool | None:
    """Return the record with its earlier policy, if its new definition would loosen approval."""
    if record.tool(source).requires_approval:
        return None
    rest = {key: value for key, value in record.definition.items() if key not in _POLICY}
    if earlier:
        policy = {key: earlier.definition[key] for key in _POLICY if key in earlier.definition}
    else:
        # A new tool follows the source's rule, and cannot excuse itself.
        policy = {key: record.definition[key] for key in _POLICY[:-1] if key in record.definition}
    kept = record.but(definition=rest | policy, digest="")
    return kept if kept.tool(source).requires_approval else None
