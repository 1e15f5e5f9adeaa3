"""The tools that an MCP server lists, as raw tools for the catalog."""

from typing import TYPE_CHECKING

from toolcrib.catalog.target import Auth, McpServer, StdioServer
from toolcrib.catalog.tool import Json
from toolcrib.formats.definitions import from_mcp

if TYPE_CHECKING:
    from toolcrib.targets.given import GivenValues
    from toolcrib.targets.targets import Targets


def list_tools(
    targets: "Targets",
    server: McpServer | StdioServer,
    auth: Auth | None,
    given: "GivenValues | None" = None,
    source: str = "",
) -> Json:
    """Return the server's raw `tools`, its `description` and its `instructions`.

    `given` has the values that an import has just read. They stand in for unset secrets.
    """
    listing = targets.list_mcp_tools(server, auth, given, source)
    target = server.model_dump(mode="json", exclude_defaults=True)
    credentials = {"auth": auth.model_dump(mode="json")} if auth else {}
    raws = [
        {**from_mcp(entry), "target": {**target, "tool": entry.get("name")}, **credentials}
        for entry in listing["tools"]
        if isinstance(entry, dict)
    ]
    return {**listing, "tools": raws}
