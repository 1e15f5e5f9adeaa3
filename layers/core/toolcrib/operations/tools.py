"""Read and change the catalog's tools."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field, RootModel

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.catalog.names import prefix_of
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Invalid, NotFound
from toolcrib.operations import MAX_PAGE_BYTES, operation
from toolcrib.sources.report import Report
from toolcrib.sources.source import check_name
from toolcrib.sources.stored_tool import ToolSettings

if TYPE_CHECKING:
    from toolcrib.sources.edits import Edits

# In one request or one page. The CLI sends fewer, to stay well within API Gateway's 29 s.
MAX_TOOLS = 10_000


class _Named(Protocol):
    @property
    def name(self) -> str: ...

    def model_dump_json(self) -> str: ...


Named = TypeVar("Named", bound=_Named)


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
    tools = app.catalog.scan(after(cursor), prefix_of(check_name(source) if source else None))
    seen = (
        _view(t, caller) for t in tools if _sees(caller, t) and (not source or t.source == source)
    )
    items, next_cursor = page(seen, limit)
    return ToolPage(tools=items, next_cursor=next_cursor)


@operation("GET", "/v1/entries", "search")
def list_entries(app: App, caller: Caller, cursor: str | None = None) -> ToolPage:
    """List the enabled tools that are Anthropic's own entries. Each `entry` goes in `tools`."""
    start = after(cursor)
    items, next_cursor = page(
        t for t in app.catalog.entries() if t.name > start and _sees(caller, t)
    )
    return ToolPage(tools=[_view(tool, caller) for tool in items], next_cursor=next_cursor)


@operation("POST", "/v1/tools", "admin")
def put_tools(app: App, caller: Caller, body: Definitions) -> Report:
    """Add or update tools. One that cannot be repaired is refused, and the others are stored."""
    from toolcrib.sources.listing import listing_of

    return _edits(app, caller).add(listing_of(body.tools), dry_run=body.dry_run)


@operation("GET", "/v1/tools/{name}", "search")
def get_tool(app: App, caller: Caller, name: str) -> Tool:
    """Read a tool."""
    tool = app.catalog.get(name, caller)
    if not _sees(caller, tool):
        raise NotFound(f"There is no tool named {name!r}.")
    return _view(tool, caller)


@operation("PUT", "/v1/tools/{name}", "admin")
def put_tool(app: App, caller: Caller, name: str, body: Definition) -> Tool:
    """Create or replace a tool. Changes to a source's tool outlast its syncs."""
    from toolcrib.formats.definitions import from_any

    return _edits(app, caller).put(name, from_any(body.root))


@operation("PATCH", "/v1/tools/{name}", "admin")
def set_tool(app: App, caller: Caller, name: str, body: ToolSettings) -> Tool:
    """Override some of a tool's settings, through syncs and imports. Null takes one back."""
    return _edits(app, caller).set(name, body)


@operation("DELETE", "/v1/tools/{name}", "admin")
def delete_tool(app: App, caller: Caller, name: str) -> Tool:
    """Remove a tool. A source's tool stays away until the source is imported again."""
    return _edits(app, caller).delete(name)


def after(cursor: str | None) -> str:
    if not re.fullmatch(r"[\w-]{0,64}", cursor or "", re.ASCII):
        raise Invalid("That cursor is not one that this list gave.")
    return cursor or ""


def page(items: Iterable[Named], limit: int = MAX_TOOLS) -> tuple[list[Named], str | None]:
    """Return the first items, and the cursor for the rest."""
    taken: list[Named] = []
    size = 0
    for item in items:
        size += len(item.model_dump_json().encode())
        if taken and (size > MAX_PAGE_BYTES or len(taken) == limit):
            return taken, taken[-1].name
        taken.append(item)
    return taken, None


def _sees(caller: Caller, tool: Tool) -> bool:
    return caller.may_use(tool.name) and (tool.enabled or caller.role == "admin")


def _view(tool: Tool, caller: Caller) -> Tool:
    return (
        tool if caller.role == "admin" else tool.model_copy(update={"target": None, "auth": None})
    )


def _edits(app: App, caller: Caller) -> "Edits":
    from toolcrib.sources.edits import Edits

    return Edits(app.catalog, app.backend.store, caller)
