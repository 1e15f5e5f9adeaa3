"""The tools that an MCP server lists, as raw tools for the catalog."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import ValidationError

from toolcrib.catalog.target import SECRET_REFERENCE, Auth, McpServer, StdioServer
from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid, NotFound, ToolcribError, explain
from toolcrib.formats.definitions import from_mcp

if TYPE_CHECKING:
    from toolcrib.targets.targets import Targets

# Replacing anything shorter would garble ordinary words in the definitions.
_MIN_TOKEN_CHARS = 8


def list_tools(
    targets: "Targets",
    server: McpServer | StdioServer,
    auth: Auth | None,
    inline: Mapping[str, str] | None = None,
) -> list[Json]:
    """`inline` has the tokens of a client's file. They stand in for secrets not yet set."""
    try:
        entries = targets.list_mcp_tools(server, auth)
    except NotFound:
        if not inline:
            raise
        entries = _list_with(inline, targets, server, auth)
    target = server.model_dump(mode="json", exclude_defaults=True)
    credentials = {"auth": auth.model_dump(mode="json")} if auth else {}
    return [
        {**from_mcp(entry), "target": {**target, "tool": entry.get("name")}, **credentials}
        for entry in entries
        if isinstance(entry, dict)
    ]


def _list_with(
    inline: Mapping[str, str],
    targets: "Targets",
    server: McpServer | StdioServer,
    auth: Auth | None,
) -> list[Json]:
    in_json = {name: json.dumps(value)[1:-1] for name, value in inline.items()}
    filled = SECRET_REFERENCE.sub(lambda r: in_json.get(r[1], r[0]), server.model_dump_json())
    try:
        listing = json.dumps(targets.list_mcp_tools(server.model_validate_json(filled), auth))
    except ValidationError as exc:
        raise Invalid(explain(exc.errors())) from None
    except ToolcribError as exc:
        raise type(exc)(_without([*inline.values()], str(exc))) from None
    tokens = [value for value in in_json.values() if len(value) >= _MIN_TOKEN_CHARS]
    entries: list[Json] = json.loads(_without(tokens, listing))
    return entries


def _without(tokens: list[str], text: str) -> str:
    for token in sorted(filter(None, tokens), key=len, reverse=True):
        text = text.replace(token, "[redacted]")
    return text
