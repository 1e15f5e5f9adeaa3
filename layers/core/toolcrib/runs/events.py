"""A run's steps as callers see them: its journal without prompts, definitions or thinking."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel

from toolcrib.catalog.tool import SEARCH_TOOL, Json
from toolcrib.claude.usage import Usage
from toolcrib.runs import entries as e
from toolcrib.runs.conversation import found_by_server, text_of
from toolcrib.runs.files import FileInfo

_MAX_RESULT_SHOWN = 4000


class Event(BaseModel):
    type: Literal[
        "message",
        "segment",
        "model_call",
        "usage",
        "text",
        "prefetch",
        "search",
        "found",
        "call",
        "waiting",
        "approval",
        "allowed",
        "started",
        "result",
        "retry",
        "ended",
        # Only a stream has these.
        "text_delta",
        "text_discard",
        "settled",
    ]
    at: float
    text: str | None = None
    call_id: str | None = None
    tool: str | None = None
    input: Json | None = None
    # For a call that a script has made: the id of the script's own call.
    script_id: str | None = None
    tools: list[str] | None = None
    is_error: bool | None = None
    approve: bool | None = None
    by: str | None = None
    user: str | None = None
    usage: Usage | None = None
    # What was attached to a message, or what a tool returned.
    files: list[FileInfo] | None = None


class LiveEvent(Event):
    # Where a stream goes on after this event.
    cursor: str


def events_of(entry: e.Entry) -> list[Event]:
    return [Event(type=kind, at=entry.at, **fields) for kind, fields in _describe(entry)]


def _describe(entry: e.Entry) -> Iterator[tuple[Any, Json]]:
    match entry:
        case e.Accepted(request=request):
            text = text_of(request.message)
            speaker = {"by": entry.caller.name, "user": request.user}
            yield "message", speaker | {"text": text, "files": request.attachments or None}
        case e.Segment() if entry.recap:
            yield "segment", {}
        case e.Asked():
            yield "model_call", {}
        case e.Spent():
            yield "usage", {"usage": entry.usage}
        case e.Replied():
            for block in entry.content:
                yield from _describe_block(block, by_claude=entry.tokens is not None)
        case e.ScriptCalled():
            for use in entry.calls:
                call = {"call_id": use["id"], "tool": use["name"], "input": use["input"]}
                yield "call", call | {"script_id": entry.call_id}
        case e.Held():
            yield "waiting", {"call_id": entry.call_id, "text": entry.kind}
        case e.Decided():
            fields = entry.model_dump(include={"call_id", "approve", "by", "user"})
            yield "approval", fields | {"text": entry.reason}
        case e.Allowed():
            yield "allowed", entry.model_dump(include={"tool", "by", "user"})
        case e.Started():
            yield "started", {"call_id": entry.call_id}
        case e.Result(found=None):
            text = text_of(entry.content)[:_MAX_RESULT_SHOWN]
            fields = {"call_id": entry.call_id, "text": text, "is_error": entry.is_error}
            yield "result", fields | {"files": entry.files or None}
        case e.Result():
            yield "found", {"call_id": entry.call_id, "tools": entry.found}
        case e.Retry():
            yield "retry", {"text": entry.cause}
        case e.Ended():
            yield "ended", {"text": entry.error or entry.status, "is_error": bool(entry.error)}


def _describe_block(block: Json, by_claude: bool) -> Iterator[tuple[Any, Json]]:
    match block["type"]:
        case "text":
            yield "text", {"text": block["text"]}
        case "tool_use" | "server_tool_use":
            use = {"call_id": block["id"], "tool": block["name"], "input": block["input"]}
            if block["name"] == SEARCH_TOOL or block["type"] == "server_tool_use":
                yield "search" if by_claude else "prefetch", use
            else:
                yield "call", use
        case "tool_search_tool_result":
            yield "found", {"call_id": block["tool_use_id"], "tools": found_by_server(block)}
