"""Starting, following and steering runs."""

import base64
import time
from collections.abc import Iterator
from contextlib import suppress
from types import NoneType
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import to_json

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.catalog.tool import Json
from toolcrib.errors import Conflict, Invalid, Unavailable
from toolcrib.operations import operation, page, position
from toolcrib.operations.arrival import left_of
from toolcrib.ports import ABSENT
from toolcrib.runs.conversation import text_of
from toolcrib.runs.events import Event, events_of
from toolcrib.runs.models import MAX_WAIT_S, Decision, Label, Run, RunRequest
from toolcrib.tables import Table
from toolcrib.targets.content import media_block, text_block
from toolcrib.targets.result import ToolResult

_RUNS_A_PAGE = 50


class Approval(Decision):
    call_id: Label | None = None
    call_ids: list[Label] | None = Field(None, min_length=1)
    """In place of `call_id`. If one of them is not waiting, none is decided."""
    wait_seconds: float = Field(MAX_WAIT_S, ge=0, le=MAX_WAIT_S)

    @model_validator(mode="after")
    def _names_its_calls_once(self) -> Self:
        if (self.call_id is None) == (self.call_ids is None):
            raise ValueError("give either call_id or call_ids")
        return self


class CallerResult(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    call_id: Label
    wait_seconds: float = Field(MAX_WAIT_S, ge=0, le=MAX_WAIT_S)
    content: Any
    """Text, a list of `text` and base64 `image` blocks, or any other JSON."""
    is_error: bool = False

    def result(self) -> ToolResult:
        content: str | list[Json]
        if isinstance(self.content, str):
            content = self.content
        elif isinstance(self.content, list) and (blocks := list(map(_block, self.content))):
            known = [block for block in blocks if block]
            content = _with_one_text(known) if all(blocks) else to_json(self.content).decode()
        else:
            content = to_json(self.content).decode()
        return ToolResult(content=content, is_error=self.is_error)


class ClaimRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    call_id: Label


class Claim(BaseModel):
    granted: bool


class Events(BaseModel):
    events: list[Event]
    # Null once the run has ended, no call is under way and all its events have been read.
    next_cursor: str | None


class RunList(BaseModel):
    runs: list[Run]
    next_cursor: str | None


@operation("POST", "/v1/runs", "agent")
def start_run(
    app: App, caller: Caller, body: RunRequest, idempotency_key: str | None = None
) -> Run:
    """Send a message. The reply is 200 if the run has ended or waits, and 202 if it goes on."""
    if idempotency_key:
        if body.idempotency_key not in (None, idempotency_key):
            raise Invalid("The header Idempotency-Key and the body's idempotency_key differ.")
        body = RunRequest(**dict(body) | {"idempotency_key": idempotency_key})
    return settle(app, caller, app.runs.start(caller, body), body.wait_seconds)


@operation("GET", "/v1/runs", "admin")
def list_runs(
    app: App, caller: Caller, status: Literal["waiting"] | None = None, cursor: str | None = None
) -> RunList:
    """List every caller's runs, newest first."""
    listed = app.journal.summaries.latest(status, cursor or None, _RUNS_A_PAGE + 1)
    runs, next_cursor = page(((key, summary.run) for key, summary in listed), _RUNS_A_PAGE)
    return RunList(runs=runs, next_cursor=next_cursor)


@operation("GET", "/v1/runs/{id}", "agent")
def get_run(app: App, caller: Caller, id: str) -> Run:
    """Read a run."""
    return app.runs.summary(caller, id, or_approver=True).run


@operation("GET", "/v1/runs/{id}/events", "agent")
def run_events(app: App, caller: Caller, id: str, cursor: str | None = None) -> Events:
    """Read a run's steps. To follow it, ask again with `next_cursor` until that is null."""
    summary = app.runs.summary(caller, id, or_approver=True)
    start, stop = max(position(cursor), summary.first_page), summary.last_page + 1

    def steps() -> Iterator[tuple[str, Events]]:
        for number, entries in app.journal.pages(summary.thread, start, stop):
            found = [event for entry in entries if entry.run == id for event in events_of(entry)]
            yield str(number + 1), Events(events=found, next_cursor=str(number + 1))

    parts, _ = page(steps(), stop)
    read_up_to = int(parts[-1].next_cursor or 0) if parts else start
    finished = summary.run.ended and read_up_to >= stop and summary.results_until <= app.clock()
    events = [event for part in parts for event in part.events]
    return Events(events=events, next_cursor=None if finished else str(read_up_to))


@operation("POST", "/v1/runs/{id}/approvals", "agent")
def approve(app: App, caller: Caller, id: str, body: Approval) -> Run:
    """Approve or decline pending calls, exactly as they are shown."""
    run = app.runs.decide(caller, id, body.call_ids or [str(body.call_id)], body)
    return settle(app, caller, run, body.wait_seconds)


@operation("POST", "/v1/runs/{id}/claims", "agent")
def claim_call(app: App, caller: Caller, id: str, body: ClaimRequest) -> Claim:
    """Ask before running a call that waits for its `tool_result`. Only the first is granted."""
    claims = Table(app.backend.store, f"claims/{id}", NoneType)
    for call in app.runs.summary(caller, id).run.pending:
        if (call.call_id, call.kind) == (body.call_id, "tool_result"):
            # Kept a day longer than the call, in case two clocks differ.
            expires_at = call.expires_at + 86_400
            with suppress(Conflict):
                claims.save(call.call_id, None, ABSENT, expires_at)
                return Claim(granted=call.expires_at > app.clock())
    return Claim(granted=False)


@operation("POST", "/v1/runs/{id}/tool-results", "agent")
def tool_result(app: App, caller: Caller, id: str, body: CallerResult) -> Run:
    """Give the result of a tool that the caller has run."""
    run = app.runs.give_result(caller, id, body.call_id, body.result())
    return settle(app, caller, run, body.wait_seconds)


@operation("POST", "/v1/runs/{id}/cancel", "agent")
def cancel(app: App, caller: Caller, id: str) -> Run:
    """End a run. A tool call that is under way finishes, and no other begins."""
    return app.runs.cancel(caller, id)


def settle(app: App, caller: Caller, run: Run, wait_s: float) -> Run:
    """Set the run going, and return it when it ends or waits, or when the time is up."""
    if run.settled:
        return run
    wait_s = left_of(wait_s)
    until = time.monotonic() + wait_s
    changed = app.journal.summaries.watch(run.id)
    # The run is safe under its alarm. An error now would only make the caller send it again.
    with suppress(Unavailable):
        app.resume(run.id)
        pause_s = 0.05
        while wait_s and not run.settled:
            # Another process may be at work, and that sets no event here.
            if changed.wait(max(min(pause_s, until - time.monotonic()), 0)):
                changed = app.journal.summaries.watch(run.id)
            run = app.runs.summary(caller, run.id, or_approver=True).run
            pause_s = min(pause_s * 1.5, 0.5)
            if time.monotonic() >= until:
                break
    return run


def _with_one_text(blocks: list[Json]) -> list[Json]:
    """A script would take a last block of JSON for the whole result, and never see the others."""
    return [text_block(text_of(blocks)), *(block for block in blocks if block["type"] != "text")]


def _block(value: Any) -> Json | None:
    match value:
        case {"type": "text", "text": str(text)}:
            return text_block(text)
        case {
            "type": "image" | "document" as kind,
            "source": {"type": "base64", "data": str(data)},
        }:
            try:
                return media_block(base64.b64decode(data), kind)
            except ValueError as exc:
                raise Invalid(f"The {kind}'s data is not base64: {exc}.") from exc
    return None
