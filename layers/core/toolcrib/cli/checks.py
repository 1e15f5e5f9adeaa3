"""What `toolcrib doctor` checks."""

import threading
from collections.abc import Iterator
from contextlib import closing
from tempfile import TemporaryDirectory
from typing import Any

from toolcrib.access.caller import LOCAL
from toolcrib.bootstrap import LocalApp
from toolcrib.catalog.tool import Json
from toolcrib.claude import stream
from toolcrib.claude.client import new_client
from toolcrib.cli.common import connection
from toolcrib.client import Client
from toolcrib.client.connection import Connection, Local
from toolcrib.errors import Forbidden, ToolcribError, Unavailable
from toolcrib.operations.checks import Check, run_checks
from toolcrib.operations.keys import whoami
from toolcrib.operations.sources import SyncRequest, list_sources, sync_source
from toolcrib.operations.tools import Definitions, put_tools
from toolcrib.runs.conversation import request_for
from toolcrib.runs.models import Run
from toolcrib.settings import read_settings, unread_variables
from toolcrib.sources.source import Source

# This makes the live checks' prompt long enough for the current models to cache.
_PADDING = "This is a check of the API. Do as the user says, and answer in a few words. " * 60

# toolcrib sends each of this schema's unusual features to Claude as it is.
_UNUSUAL: Json = {
    "type": "object",
    "x-vendor": True,
    "properties": {"filter": {"$ref": "#/$defs/Filter"}},
    "$defs": {"Filter": {"type": "object", "properties": {"due<": {"type": "string"}}}},
}


def _tool(name: str, description: str, schema: Json | None = None) -> Json:
    schema = schema or {"type": "object"}
    return {"name": name, "description": description, "input_schema": schema, "read_only": True}


_TOOLS = [
    _tool("get_locker_code", "Get the code of the locker."),
    _tool("get_tide_time", "Get the time of the next high tide."),
    _tool("list_overdue_invoices", "List overdue invoices. " + "They are late. " * 300, _UNUSUAL),
    *(_tool(f"spare_{n}", "Does nothing.") for n in range(20)),
]


def all_checks(live: bool) -> Iterator[Check]:
    for variable, meant in unread_variables().items():
        if not meant:  # A near miss is an error, which is reported below.
            detail = f"{variable} has no effect: it is not a setting here."
            yield Check(name="settings", status="warning", detail=detail)
    try:
        settings = read_settings()
        with connection() as service:
            me = service.send(whoami)
            detail = f"Using {settings.url or settings.home} as {me.name} ({me.role})."
            of_the_server = settings.model_fields_set - {"url", "api_key", "home"}
            if settings.url and of_the_server:
                variables = ", ".join(f"TOOLCRIB_{name.upper()}" for name in sorted(of_the_server))
                detail += f" The server has its own {variables}."
            yield Check(name="settings", status="ok", detail=detail)
            if me.role == "admin":
                yield from service.send(run_checks).checks
                listed = service.read_all(list_sources)
                yield from (_source(service, source) for source in listed.sources)
            else:
                detail = "It was not checked, because that takes an admin's key."
                yield Check(name="server", status="warning", detail=detail)
    except (ToolcribError, OSError) as exc:
        yield Check(name="settings", status="failed", detail=str(exc))
        return
    if live:
        yield from _live_checks()


def _source(service: Connection, source: Source) -> Check:
    name, tools = f"source {source.name}", f"{source.tool_count:,} tools"
    if not (source.location or source.server):
        return Check(name=name, status="ok", detail=f"{tools}, uploaded. Import again to update.")
    try:
        report = service.send(sync_source, source.name, SyncRequest(dry_run=True))
    except Forbidden:
        detail = f"{tools}, not checked. Run this on the server, with no key or TOOLCRIB_URL."
        return Check(name=name, status="warning", detail=detail)
    except ToolcribError as exc:
        fix = " If it has moved, import it again." if isinstance(exc, Unavailable) else ""
        return Check(name=name, status="failed", detail=f"{str(exc).rstrip('.')}.{fix}")
    if differing := len(report.added) + len(report.changed) + len(report.removed):
        detail = f"{differing:,} tools have changed. Run `toolcrib sources sync {source.name}`."
        return Check(name=name, status="warning", detail=detail)
    return Check(name=name, status="ok", detail=f"{tools}, as the source lists them now.")


def _live_checks() -> Iterator[Check]:
    """Confirm with Claude's real API what toolcrib relies on and no document promises.

    The checks are real runs, on a scratch catalog whose tools are answered from here.
    """
    with TemporaryDirectory() as home:
        with closing(_client(home, prefetch=False)) as client:
            client.connection.send(put_tools, Definitions(tools=_TOOLS))
            first = _ask(client, "Search for get_locker_code, and call it.", "growing")
            second = _ask(client, "Search for get_tide_time, and call it.", "growing")
            problem = _problem(client, first, "found") or _problem(client, second, "found")
            yield _check("tools can be added to a thread whose thinking is replayed", problem)
            if not second.error:
                yield _cache(second)
                yield _changed_past(client)
            run = _ask(client, "Search for list_overdue_invoices, and call it.", "unusual")
            problem = _problem(client, run, "found")
            yield _check("$ref, x- keywords, any nested key and long descriptions pass", problem)
        with closing(_client(home, prefetch=True)) as client:
            run = _ask(client, "get_locker_code", "prefetch")
            yield _check("a prefetched search is accepted", _problem(client, run, "prefetch"))
    if read_settings().provider != "anthropic":
        yield from _cloud_features()


def _cloud_features() -> Iterator[Check]:
    """Try what the clouds' documents disagree on. Runs work with either answer."""
    from toolcrib.claude.clouds import Bedrock

    settings = read_settings()
    claude: Any = new_client(settings)
    message = {"role": "user", "content": "Say OK."}
    request = {"model": settings.model, "max_tokens": 256, "messages": [message]}
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    output = {"format": {"type": "json_schema", "schema": schema}}
    trials: dict[str, Json] = {"the API's own structured outputs": {"output_config": output}}
    if isinstance(claude, Bedrock):
        claude.betas = ()
        hot, deferred = ({"name": name, "input_schema": schema} for name in ("one", "two"))
        tools = [hot, deferred | {"defer_loading": True}]
        trials["deferred tools without Bedrock's beta"] = {"tools": tools}
    for feature, fields in trials.items():
        outcome = stream.ask(lambda: claude, request | fields, threading.Event())
        if isinstance(outcome, stream.Answer):
            yield _check(f"{feature}: accepted", None)
        elif outcome.kind == "rejected":
            yield _check(f"{feature}: refused, which runs do not mind. {outcome.cause}", None)
        else:
            yield _check(feature, outcome.cause)


def _client(home: str, prefetch: bool) -> Client:
    client = Client(home=home)
    settings = read_settings(home=home, prefetch=prefetch, run_max_model_calls=5, event_bus="")
    client.connection = Local(LocalApp(settings))
    return client


def _ask(client: Client, message: str, thread_id: str) -> Run:
    run = client.ask(message, thread_id, instructions=_PADDING)
    while run.pending:
        run = client.give_result(run.id, run.pending[0].call_id, "42")
    return run


def _problem(client: Client, run: Run, expected: str) -> str | None:
    events = {event.type: event for event in client.events(run.id)}
    if run.error:
        return run.error
    if "segment" in events:
        return f"The thread had to start afresh. {events.get('retry', events['segment']).text}"
    if not {expected, "call"} <= events.keys():
        return "The run did not search and call as asked, so this shows nothing. Try again."
    return None


def _cache(run: Run) -> Check:
    # Each request adds a little, so more written than read means that the prefix has moved.
    read, written = run.usage.cache_read_input_tokens, run.usage.cache_creation_input_tokens
    problem = None if read > written else f"{read:,} tokens were read and {written:,} written."
    return _check("the prompt cache holds while tools are added", problem)


def _changed_past(client: Client) -> Check:
    assert isinstance(client.connection, Local)
    app = client.connection.app
    thread = app.journal.find(LOCAL.name, "growing")
    assert thread
    request = request_for(thread.conversation, 256)
    request["system"] = "Another prompt."
    request["messages"].append({"role": "user", "content": "Say OK."})
    outcome = stream.ask(app.claude_client, request, threading.Event())
    problem = None
    if isinstance(outcome, stream.Failure) and outcome.kind != "outgrown":
        problem = outcome.cause
    return _check("a refusal of a changed past is recognised", problem)


def _check(claim: str, problem: str | None) -> Check:
    if problem:
        return Check(name=f"live, {claim}", status="failed", detail=problem)
    return Check(name="live", status="ok", detail=claim)
