"""Search, and the upkeep of its index."""

from collections.abc import Callable
from operator import not_

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.catalog.tool import Json, Tool
from toolcrib.operations import operation, page
from toolcrib.search.limits import MAX_LIMIT, Mode
from toolcrib.search.status import IndexStatus

# Tools read for one page. Real ones average 1 KB, so more would seldom fit in it.
_PAGE_TOOLS = 2000


class SearchRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    query: str = Field(description="Up to 500 characters, or 200 for a regular expression.")
    mode: Mode = "hybrid"
    limit: int = Field(5, ge=1, le=MAX_LIMIT, description="The most tools on all pages together.")
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,4}$")


class Hit(BaseModel):
    name: str
    description: str
    input_schema: Json
    score: float

    @classmethod
    def of(cls, tool: Tool, score: float) -> "Hit":
        return cls(
            name=tool.name,
            description=tool.description,
            input_schema=tool.input_schema,
            score=round(score, 4),
        )


class SearchReply(BaseModel):
    tools: list[Hit]
    next_cursor: str | None
    note: str | None
    words_only: bool = Field(
        False, description="Present if a hybrid search had no embedding model.", exclude_if=not_
    )


class ReplyForModel(SearchReply):
    runners_up: dict[str, str] = Field(exclude_if=not_)
    unknown_names: tuple[str, ...] = Field(exclude_if=not_)


class Forgotten(BaseModel):
    callers: int


@operation("POST", "/v1/search", "search")
def search(app: App, caller: Caller, body: SearchRequest) -> SearchReply:
    """Find tools, best first. If `next_cursor` is set, send the request again with it."""
    offset = int(body.cursor or 0)
    if offset >= body.limit:
        return SearchReply(tools=[], next_cursor=None, note=None)
    wanted = min(body.limit - offset, _PAGE_TOOLS)
    found = app.search.find(caller, body.query, body.mode, wanted, offset)
    hits, cursor = page(
        ((str(place), Hit.of(*each)) for place, each in enumerate(found.tools, offset + 1)), wanted
    )
    if cursor is None and found.more and offset + wanted < body.limit:
        cursor = str(offset + wanted)
    return SearchReply(tools=hits, next_cursor=cursor, note=found.note, words_only=found.words_only)


def search_for_model(app: App, caller: Caller, body: SearchRequest) -> ReplyForModel:
    """Answer an MCP client's search with what a run would load, and with the runners-up."""
    found = app.search.find_for_model(caller, body.query, body.mode, body.limit)
    lean = [
        Hit(**{"description": ""} | tool.definition(), score=round(score, 4))
        for tool, score in found.tools
    ]
    hits, _ = page(((hit.name, hit) for hit in lean), len(lean))
    return ReplyForModel(
        tools=hits,
        next_cursor=None,
        note=found.note,
        words_only=found.words_only,
        runners_up=found.runners_up,
        unknown_names=found.unknown,
    )


@operation("GET", "/v1/index", "admin")
def index_status(app: App, caller: Caller) -> IndexStatus:
    """Tell how far the indexer is behind the catalog. Tools are found by their words meanwhile."""
    status = app.indexer.status()
    if status.behind or status.rebuilding:
        app.request_indexing()
    return status


@operation("POST", "/v1/index/rebuild", "admin")
def reindex(app: App, caller: Caller) -> IndexStatus:
    """Begin to rebuild the index from the catalog. Searches go on meanwhile."""
    app.indexer.request_rebuild()
    return index_status(app, caller)


@operation("DELETE", "/v1/learned", "admin")
def forget(app: App, caller: Caller, name: str | None = None) -> Forgotten:
    """Clear what search has learned from the caller of that name, or else from every caller."""
    return Forgotten(callers=app.search.forget(name))


def search_all(send: Callable[..., SearchReply], request: SearchRequest) -> SearchReply:
    """Send a search with a connection's `send`, and join its pages."""
    reply = send(search, request)
    while reply.next_cursor:
        more = send(search, request.model_copy(update={"cursor": reply.next_cursor}))
        seen = {hit.name for hit in reply.tools}  # The catalog may change between two pages.
        reply.tools += [hit for hit in more.tools if hit.name not in seen]
        reply.next_cursor = more.next_cursor
    return reply
