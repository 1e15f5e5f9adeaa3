"""Read and change the catalog's tools."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, RootModel

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.catalog.names import prefix_of
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Invalid, NotFound
from toolcrib.operations import operation, page
from toolcrib.sources.report import Report
from toolcrib.sources.source import Source, check_name
from toolcrib.sources.stored_tool import StoredTool, ToolSettings

# In one request or one page. The CLI sends fewer, to stay well within API Gateway's 29 s.
MAX_TOOLS = 10_000

Named = TypeVar("Named", Tool, StoredTool, Source)


class ToolPage(BaseModel):
    tools: list[Tool]
    next_cursor: str | None = None


class Definitions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tools: list[Any] = Field(max_length=MAX_TOOLS)
    dry_run: bool = False


class Definition(RootModel[Json]):
    """A tool in toolcrib's form, or as the Messages API, MCP or OpenAI define one."""


@operation("GET", "/v1/tools", "search")
def list_tools(
    app: App,
    caller: Caller,
    cursor: str | None = None,
    source: str | None = None,
    limit: int = MAX_TOOLS,
) -> ToolPage:
    """List tools in the order of their names. Only admins see targets and disabled tools."""
    if not 1 <= limit <= MAX_TOOLS:
        raise Invalid(f"limit must be from 1 to {MAX_TOOLS:,}.")
    prefix = prefix_of(check_name(source) if source else None)
    tools = app.catalog.scan(after(cursor), prefix)
    if source:
        tools = (tool for tool in tools if tool.source == source)
    items, next_cursor = page_by_name(_visible(tools, caller), limit)
    return ToolPage(tools=items, next_cursor=next_cursor)


@operation("GET", "/v1/entries", "search")
def list_entries(app: App, caller: Caller, cursor: str | None = None) -> ToolPage:
    """List the enabled tools that are Anthropic's own entries. Each `entry` goes in `tools`."""
    start = after(cursor)
    entries = (tool for tool in app.catalog.entries() if tool.name > start)
    items, next_cursor = page_by_name(_visible(entries, caller))
    return ToolPage(tools=items, next_cursor=next_cursor)


@operation("POST", "/v1/tools", "admin")
def put_tools(app: App, caller: Caller, body: Definitions) -> Report:
    """Add or update tools. One that cannot be repaired is refused, and the others are stored."""
    from toolcrib.sources import edits
    from toolcrib.sources.listing import listing_of

    return edits.add_tools(app.sources, caller, listing_of(body.tools), body.dry_run)


@operation("GET", "/v1/tools/{name}", "search")
def get_tool(app: App, caller: Caller, name: str) -> Tool:
    """Read a tool."""
    if tool := next(_visible([app.catalog.get(name, caller)], caller), None):
        return tool
    raise NotFound(f"There is no tool named {name!r}.")


@operation("PUT", "/v1/tools/{name}", "admin")
def put_tool(app: App, caller: Caller, name: str, body: Definition) -> Tool:
    """Create or replace a tool. Changes to a source's tool outlast its syncs."""
    from toolcrib.formats.definitions import from_any
    from toolcrib.sources import edits

    return _shown(edits.put_tool(app.sources, caller, name, from_any(body.root)))


@operation("PATCH", "/v1/tools/{name}", "admin")
def set_tool(app: App, caller: Caller, name: str, body: ToolSettings) -> Tool:
    """Override some of a tool's settings, through syncs and imports. Null takes one back."""
    from toolcrib.sources import edits

    return _shown(edits.set_tool(app.sources, caller, name, body))


@operation("DELETE", "/v1/tools/{name}", "admin")
def delete_tool(app: App, caller: Caller, name: str) -> Tool:
    """Remove a tool. A source's tool stays away until the source is imported again."""
    from toolcrib.sources import edits

    return _shown(edits.delete_tool(app.sources, caller, name))


def after(cursor: str | None) -> str:
    if not re.fullmatch(r"[\w-]{0,64}", cursor or "", re.ASCII):
        raise Invalid("That cursor is not one that this list gave.")
    return cursor or ""


def page_by_name(items: Iterable[Named], limit: int = MAX_TOOLS) -> tuple[list[Named], str | None]:
    return page(((item.name, item) for item in items), limit)


def _shown(tool: Tool) -> Tool:
    """Imports set `allow_slashes` unasked, and 0.1.0's `Client` refuses a tool that has it."""
    is_imported = tool.allow_slashes and tool.source
    return tool.model_copy(update={"allow_slashes": False}) if is_imported else tool


def _visible(tools: Iterable[Tool], caller: Caller) -> Iterator[Tool]:
    """Yield the tools that the caller may see, as the caller may see them."""
    for tool in tools:
        if not caller.may_use(tool.name):
            continue
        if caller.role == "admin":
            yield _shown(tool)
        elif tool.enabled:
            yield tool.model_copy(update={"target": None, "auth": None, "allow_slashes": False})
