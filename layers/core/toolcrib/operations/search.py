"""Search, and the upkeep of its index."""

from collections.abc import Callable

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.catalog.tool import Json
from toolcrib.operations import MAX_PAGE_BYTES, operation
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


class SearchReply(BaseModel):
    tools: list[Hit]
    next_cursor: str | None
    note: str | None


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
    hits: list[Hit] = []
    room, end = MAX_PAGE_BYTES - 1000, offset + wanted if found.more else body.limit
    for tool, score in found.tools:
        hit = Hit(
            name=tool.name,
            description=tool.description,
            input_schema=tool.input_schema,
            score=round(score, 4),
        )
        room -= len(hit.model_dump_json().encode()) + 1
        if room < 0 and hits:
            end = offset + len(hits)
            break
        hits.append(hit)
    cursor = str(end) if end < body.limit else None
    return SearchReply(tools=hits, next_cursor=cursor, note=found.note)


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
        page = send(search, request.model_copy(update={"cursor": reply.next_cursor}))
        seen = {hit.name for hit in reply.tools}  # The catalog may change between two pages.
        reply.tools += [hit for hit in page.tools if hit.name not in seen]
        reply.next_cursor = page.next_cursor
    return reply
