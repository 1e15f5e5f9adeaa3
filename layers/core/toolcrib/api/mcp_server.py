"""The MCP server behind `/mcp`: three tools, over the operations that every way in shares."""

import re
from typing import Any

import mcp_types as types
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from mcp import MCPError
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.types import Message, Receive, Scope, Send

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.catalog.arguments import checked_arguments
from toolcrib.catalog.tool import SEARCH_TOOL, Json
from toolcrib.errors import ToolcribError, Unavailable, explain
from toolcrib.operations import Operation, direct_call
from toolcrib.operations.runs import get_run
from toolcrib.operations.search import SearchRequest, search_for_model
from toolcrib.runs.models import Run
from toolcrib.runs.results import header_note
from toolcrib.scripts.script import RUN_SCRIPT
from toolcrib.search.limits import Mode
from toolcrib.targets.result import OUTCOME_UNKNOWN

CALL_TOOL = "call_tool"
# Every hit goes into the client's context, with its schema.
_MAX_HITS = 50
_MAX_NAMED_GROUPS = 30
# Asking by the run's id, and not by the tool's name again, cannot repeat the call by mistake.
_RUN_ID = re.compile(r"run_[0-9a-f]{32}")


class _Search(BaseModel):
    model_config = ConfigDict(extra="forbid", title=SEARCH_TOOL)

    query: str = Field(
        description="What you want to do, in a few words of the catalog's language (usually "
        "English), or tools' names with commas."
    )
    mode: Mode = Field("hybrid", description="By meaning and words, by words alone, or by pattern.")
    limit: int = Field(5, ge=1, le=_MAX_HITS)


class _Call(BaseModel):
    model_config = ConfigDict(extra="forbid", title=CALL_TOOL)

    name: str = Field(description=f"The tool's name, as {SEARCH_TOOL} gave it.")
    arguments: Json = Field({}, description="Arguments that fit the tool's input_schema.")


class Exchange(Response):
    """Hands one HTTP request to a server that lives as long as it does."""

    def __init__(self, app: App, caller: Caller) -> None:
        super().__init__()
        self._app = app
        self._caller = caller

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
            return types.ListToolsResult(tools=await run_in_threadpool(self._tools))

        async def call_tool(
            context: Any, params: types.CallToolRequestParams
        ) -> types.CallToolResult:
            return await run_in_threadpool(self._run, params.name, params.arguments or {})

        server = Server("toolcrib", on_list_tools=list_tools, on_call_tool=call_tool)
        # A manager runs only once, and API Gateway cannot stream.
        manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
        # Read first: raised within the manager, an error of size would come out in a group.
        unread = [{"type": "http.request", "body": await Request(scope, receive).body()}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async with manager.run():
            await manager.handle_request(scope, replay, send)

    def _tools(self) -> list[types.Tool]:
        overview = self._app.search.overview(self._caller)
        groups = ", ".join(name for name, _ in overview.groups[:_MAX_NAMED_GROUPS] if name)
        tools = [
            types.Tool(
                name=SEARCH_TOOL,
                description=f"Search a catalog of {overview.count:,} tools, and get the name, "
                "description and input schema of the best matches. `runners_up` names the next "
                "best: search for a name to get its schema. Search again in other words if "
                "none fits." + (f" The catalog includes: {groups}." if groups else ""),
                input_schema=_Search.model_json_schema(),
                annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
            ),
            types.Tool(
                name=CALL_TOOL,
                description=f"Call a tool that {SEARCH_TOOL} found. If the result says that the "
                "call waits for approval, tell the user and do not repeat the call.",
                input_schema=_Call.model_json_schema(),
            ),
            types.Tool(**RUN_SCRIPT.definition()),
        ]
        return tools[:1] if self._caller.role == "search" else tools

    def _run(self, name: str, arguments: Json) -> types.CallToolResult:
        try:
            if name == SEARCH_TOOL:
                return self._search(_Search.model_validate(arguments))
            if name == CALL_TOOL:
                return self._call(_Call.model_validate(arguments))
            if name == RUN_SCRIPT.name:
                code = checked_arguments(RUN_SCRIPT, arguments)["code"]
                return self._make(direct_call.run_script, direct_call.ScriptRequest(code=code))
        except ValidationError as exc:
            return _result(explain(exc.errors()), is_error=True)
        except ToolcribError as exc:
            return _result(str(exc), is_error=True)
        cause = f"Unknown tool {name[:128]!r}. The catalog's tools are called through {CALL_TOOL}."
        raise MCPError(types.INVALID_PARAMS, cause)

    def _search(self, request: _Search) -> types.CallToolResult:
        reply = search_for_model(self._app, self._caller, SearchRequest(**request.model_dump()))
        return _result(reply.model_dump_json(exclude={"next_cursor"}, exclude_none=True))

    def _call(self, request: _Call) -> types.CallToolResult:
        if _RUN_ID.fullmatch(request.name):
            return _outcome(get_run(self._app, self._caller, request.name))
        body = direct_call.CallRequest(input=request.arguments)
        return self._make(direct_call.call_tool, request.name, body)

    def _make(
        self, operation: Operation[..., direct_call.CallReply], *arguments: object
    ) -> types.CallToolResult:
        try:
            reply = operation(self._app, self._caller, *arguments)
        except Unavailable as exc:  # The run may have been stored all the same.
            raise Unavailable(f"{exc} {OUTCOME_UNKNOWN}") from exc
        if reply.run_id and reply.is_error:
            return _outcome(get_run(self._app, self._caller, reply.run_id))
        return _with_headers(reply)


def _outcome(run: Run) -> types.CallToolResult:
    reply = direct_call.reply_of(run)
    if run.result or run.ended:
        return _with_headers(reply)
    how = f'use {CALL_TOOL} with the name "{run.id}" and no arguments'
    return _result(f"{reply.content} To see what has become of it, {how}.", is_error=True)


def _with_headers(reply: direct_call.CallReply) -> types.CallToolResult:
    result = _result(reply.content, reply.is_error)
    if note := header_note(reply):
        result.content.append(types.TextContent(text=note))
    return result


def _result(content: str | list[Json], is_error: bool = False) -> types.CallToolResult:
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return types.CallToolResult(content=[_content(block) for block in blocks], is_error=is_error)


def _content(block: Json) -> types.ContentBlock:
    match block:
        case {"type": "image", "source": {"data": data, "media_type": media_type}}:
            return types.ImageContent(data=data, mime_type=media_type)
        case {"type": "document", "source": {"data": data, "media_type": media_type}}:
            file = types.BlobResourceContents(
                uri="toolcrib:result", blob=data, mime_type=media_type
            )
            return types.EmbeddedResource(resource=file)
        case _:
            return types.TextContent(text=block["text"])
