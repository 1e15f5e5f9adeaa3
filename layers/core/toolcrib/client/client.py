"""The client. Each method is one operation, or a loop over one."""

import re
import secrets
import time
import warnings
from collections.abc import Callable, Iterable
from datetime import date
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from toolcrib.audit.trail import Kind, Record
from toolcrib.catalog.tool import Json, Tool
from toolcrib.client.connection import connect, settings_for
from toolcrib.client.functions import Function, by_name, definition_of
from toolcrib.client.output import instance_of
from toolcrib.client.progress import follow_index
from toolcrib.client.waiting import Approver, OnEvent, Waiter, tell_events
from toolcrib.errors import Invalid, NotFound, RateLimited, TooLarge, Unavailable, explain
from toolcrib.operations import MAX_BODY_BYTES, R, connections, direct_call, files, runs, search
from toolcrib.operations import tools as catalog
from toolcrib.operations.audit import list_audit
from toolcrib.operations.usage import get_usage
from toolcrib.runs.events import Event
from toolcrib.runs.files import File
from toolcrib.runs.ledger import Label, Total, grouped
from toolcrib.runs.models import Run, RunRequest
from toolcrib.search.limits import Mode
from toolcrib.sources.report import Report
from toolcrib.sources.source import SourceSettings, check_name
from toolcrib.targets.result import ToolResult

if TYPE_CHECKING:
    from toolcrib.client.applying import Applied
    from toolcrib.client.loop import Loop

# The pauses before a request that starts a run is sent again.
_RESEND_AFTER_S = (0.2, 1)


class Client:
    """Arguments that are left out come from TOOLCRIB_URL, TOOLCRIB_API_KEY and TOOLCRIB_HOME."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, home: Path | str | None = None
    ) -> None:
        self.connection = connect(settings_for(url, api_key, home))
        self._undelivered: dict[tuple[str, str], ToolResult] = {}

    def search(self, query: str, mode: Mode = "hybrid", limit: int = 5) -> list[search.Hit]:
        request = _checked(search.SearchRequest, query=query, mode=mode, limit=limit)
        reply = search.search_all(self.connection.send, request)
        if reply.words_only and reply.note:
            warnings.warn(reply.note, stacklevel=2)
        return reply.tools

    def call(
        self,
        name: str,
        input: Json | None = None,
        *,
        user: str | None = None,
        idempotency_key: str | None = None,
        approve: Approver | None = None,
    ) -> direct_call.CallReply:
        """Call one tool. If it is left to wait for approval, the reply is an error result."""
        _check_callbacks(None, approve)
        if idempotency_key and not re.fullmatch("[!-~]{1,256}", idempotency_key):
            raise Invalid("An idempotency key has at most 256 ASCII characters, and no spaces.")
        request = _checked(direct_call.CallRequest, input={} if input is None else input, user=user)
        send = partial(self.connection.send, direct_call.call_tool, name, request)
        reply = _send_with_key(send, idempotency_key)
        if reply.run_id and reply.is_error:  # Its run may not have ended yet.
            run = self.wait(reply.run_id, approve=approve)
            if run.ended:
                return direct_call.reply_of(run)
        return reply

    def confirm_sign_in(self, code: str, user: str) -> connections.ConnectionInfo:
        """Hand in the code that a user got by signing in. The runs that wait for it go on."""
        body = _checked(connections.Confirmation, code=code, user=user)
        return self.connection.send(connections.confirm_connection, body)

    def sign_in_link(self, source: str, user: str) -> str:
        """Return a link at which a user signs in to a source, before any run needs it."""
        body = _checked(connections.LinkRequest, user=user)
        return self.connection.send(connections.new_link, source, body).url

    def store_token(self, source: str, user: str, token: str) -> connections.ConnectionInfo:
        """Keep a user's token for a source with `user_token`."""
        body = _checked(connections.TokenRequest, user=user, token=token)
        return self.connection.send(connections.put_token, source, body)

    def disconnect(self, source: str, user: str) -> connections.ConnectionInfo:
        return self.connection.send(connections.delete_connection, source, user)

    def loop(
        self,
        tools: Iterable[Function | Json] = (),
        *,
        approve: Approver | None = None,
        user: str | None = None,
        entries: bool = True,
        saved: str | None = None,
    ) -> "Loop":
        """Begin a conversation that you have with Claude yourself, or go on with a saved one.

        `tools` are your own. `entries` says whether Anthropic's entries in the catalog join them.
        """
        from toolcrib.client.loop import Loop, begin, resume

        tools = list(tools)
        state = begin(self.connection, tools, entries) if saved is None else resume(saved)
        return Loop(self.connection, partial(self.call, user=user), state, tools, approve)

    @overload
    def ask(
        self,
        /,
        message: str,
        thread_id: str | None = None,
        *,
        output_schema: type[R],
        **fields: Any,
    ) -> R: ...

    @overload
    def ask(self, /, message: str, thread_id: str | None = None, **fields: Any) -> Run: ...

    def ask(
        self,
        /,
        message: str,
        thread_id: str | None = None,
        *,
        on_event: OnEvent | None = None,
        stream: bool = False,
        approve: Approver | None = None,
        functions: Iterable[Function] = (),
        **fields: Any,
    ) -> BaseModel:
        """Send a message, and return its run once that has ended or waits.

        `fields` are those of `POST /v1/runs`, and `attachments` may also hold paths. The others
        are as for `wait`. If `output_schema` is a pydantic model, this returns an instance of it,
        or raises NoOutput.
        """
        model = fields.get("output_schema")
        if isinstance(model, type) and issubclass(model, BaseModel):
            fields["output_schema"] = model.model_json_schema()
            run = self.ask(
                message,
                thread_id,
                on_event=on_event,
                stream=stream,
                approve=approve,
                functions=functions,
                **fields,
            )
            return instance_of(model, run)
        _check_callbacks(on_event, approve, stream=stream)
        runnable = by_name(functions)
        for name in runnable:
            try:
                self.get(name)
            except NotFound:
                raise NotFound(f"{name} is not in the catalog. `Client.add` it first.") from None
        if on_event:
            fields["wait_seconds"] = 0
        request = _run_request(message=message, thread_id=thread_id, **fields)
        run = self._start(request)
        if run.ended and not on_event:
            return run
        return self.wait(
            run.id, on_event=on_event, stream=stream, approve=approve, functions=runnable.values()
        )

    def start(self, /, message: str, thread_id: str | None = None, **fields: Any) -> Run:
        """Send a message, and return its run at once."""
        request = _run_request(message=message, thread_id=thread_id, wait_seconds=0, **fields)
        return self._start(request)

    def wait(
        self,
        run_id: str,
        *,
        on_event: OnEvent | None = None,
        stream: bool = False,
        approve: Approver | None = None,
        functions: Iterable[Function] = (),
    ) -> Run:
        """Return the run once it has ended, or waits for something that the arguments can't give.

        `on_event` hears of each step, `approve` decides on calls that wait for approval, and
        `functions` answer the calls of the catalog's tools that have their names and no target.
        With `stream`, `on_event` also hears `text_delta` and `text_discard` as Claude writes.
        """
        _check_callbacks(on_event, approve, stream=stream)
        waiter = Waiter(self.connection, run_id, approve, by_name(functions), self._undelivered)
        try:
            return waiter.wait(on_event, stream=stream)
        except (Unavailable, RateLimited) as exc:
            # Whoever called `ask` has no other way to learn the id, and would ask again.
            exc.args = (f"{str(exc).rstrip('.')}. The run {run_id} goes on: wait for it again.",)
            raise

    def run(self, run_id: str) -> Run:
        return self.connection.send(runs.get_run, run_id)

    def events(self, run_id: str) -> list[Event]:
        """Return the run's steps so far."""
        events: list[Event] = []
        tell_events(self.connection, run_id, events.append)
        return events

    def file(self, run_id: str, file_id: str) -> bytes:
        """Return a file that the run's events name in `files`."""
        return self.connection.send(files.get_file, run_id, file_id).content

    def approve(
        self,
        run_id: str,
        call_id: str | Iterable[str],
        approve: bool = True,
        *,
        user: str | None = None,
        reason: str | None = None,
        allow_tool: str | None = None,
    ) -> Run:
        """Decide one pending call or several, and return the run once it has ended or waits.

        `allow_tool` names the tool of an approved call, and allows it for the rest of the run.
        """
        decision = _checked(
            runs.Approval,
            call_ids=[call_id] if isinstance(call_id, str) else call_id,
            approve=approve,
            user=user,
            reason=reason,
            allow_tool=allow_tool,
        )
        return self._settled(self.connection.send(runs.approve, run_id, decision))

    def give_result(
        self, run_id: str, call_id: str, content: Any, *, is_error: bool = False
    ) -> Run:
        """Answer a call that the caller runs, and return the run once it has ended or waits."""
        result = _checked(runs.CallerResult, call_id=call_id, content=content, is_error=is_error)
        return self._settled(self.connection.send(runs.tool_result, run_id, result))

    def cancel(self, run_id: str) -> Run:
        return self.connection.send(runs.cancel, run_id)

    def add(self, /, *tools: Function | Json, **fields: Any) -> Report:
        """Add or update tools, each with `fields` such as `read_only`, and wait for the index."""
        from toolcrib.client.importing import BATCH_TOOLS, batches

        definitions, report = [definition_of(tool) | fields for tool in tools], Report()
        for batch in batches(definitions, BATCH_TOOLS):
            body = catalog.Definitions(tools=batch)
            report.add(self.connection.send(catalog.put_tools, body))
        if report.refused:
            causes = " ".join(f"{each.name}: {each.reason}" for each in report.refused[:10])
            raise Invalid(f"{len(report.stored)} stored, {len(report.refused)} refused. {causes}")
        list(follow_index(self.connection))
        return report

    def import_file(
        self,
        /,
        location: Path | str,
        source: str | None = None,
        *,
        dry_run: bool = False,
        loosen: bool = False,
        **settings: Any,
    ) -> Report:
        """Do what `toolcrib import` does with a file or URL. `settings` are those of a source."""
        from toolcrib.client.importing import Import

        _checked(SourceSettings, **settings)
        name = None if source is None else check_name(source)
        report = Import(self.connection, name, settings, dry_run, loosen).run(str(location))
        list(follow_index(self.connection))
        return report

    def apply(
        self, file: Path | str, *, dry_run: bool = False, prune: bool = False, loosen: bool = False
    ) -> "Applied":
        """Do what `toolcrib apply` does. The result's `drift` says whether anything differed."""
        from toolcrib.client.applying import Apply

        applied = Apply(self.connection, Path(file), prune=prune, loosen=loosen).run(dry_run)
        if not dry_run:
            list(follow_index(self.connection))
        return applied

    def tools(self, source: str | None = None) -> list[Tool]:
        return self.connection.read_all(catalog.list_tools, source=source).tools

    def get(self, name: str) -> Tool:
        return self.connection.send(catalog.get_tool, name)

    def delete(self, name: str) -> Tool:
        return self.connection.send(catalog.delete_tool, name)

    def audit(
        self,
        *,
        user: str | None = None,
        caller: str | None = None,
        tool: str | None = None,
        kind: Kind | None = None,
        writes: bool = False,
        since: date | float | str | None = None,
        until: date | float | str | None = None,
        limit: int | None = None,
    ) -> list[Record]:
        """Return the audit records that match, newest first."""
        filters = {"user": user, "caller": caller, "tool": tool, "kind": kind, "writes": writes}
        pages = self.connection.pages(list_audit, **filters, **_period(since, until))
        return list(islice((record for page in pages for record in page.records), limit))

    def usage(
        self, *by: Label, since: date | str | None = None, until: date | str | None = None
    ) -> list[Total]:
        """Add up runs and tokens by these labels or by day, and by default for 30 days."""
        labels = by or ("day",)
        reply = self.connection.read_all(get_usage, by=",".join(labels), **_period(since, until))
        return grouped(reply.totals, labels)

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _start(self, request: RunRequest) -> Run:
        def send(key: str) -> Run:
            keyed = request.model_copy(update={"idempotency_key": key})
            return self.connection.send(runs.start_run, keyed)

        return _send_with_key(send, request.idempotency_key)

    def _settled(self, run: Run) -> Run:
        return run if run.settled else self.wait(run.id)


def _check_callbacks(
    on_event: OnEvent | None, approve: Approver | None, *, stream: bool = False
) -> None:
    for name, callback in {"on_event": on_event, "approve": approve}.items():
        if callback is not None and not callable(callback):
            raise Invalid(f"`{name}` must be a function of one argument, not {callback!r}.")
    if stream and not on_event:
        raise Invalid("`stream` needs `on_event`, which hears the text.")


def _period(since: object, until: object) -> dict[str, str]:
    bounds = {"since": since, "until": until}
    return {name: str(time) for name, time in bounds.items() if time is not None}


def _send_with_key(send: Callable[[str], R], idempotency_key: str | None) -> R:
    """A request that got no reply may have started its run. Its key makes a repeat harmless."""
    key = idempotency_key or secrets.token_hex(16)
    for pause_s in _RESEND_AFTER_S:
        try:
            return send(key)
        except Unavailable:
            time.sleep(pause_s)
    try:
        return send(key)
    except Unavailable as exc:
        exc.args = (f"{exc} To repeat the request safely, give it idempotency_key={key!r}.",)
        raise


def _run_request(**fields: Any) -> RunRequest:
    if isinstance(given := fields.get("attachments"), list | tuple):
        fields["attachments"] = [_read(f) if isinstance(f, str | Path) else f for f in given]
    request = _checked(RunRequest, **fields)
    # This is checked here so that local data and a server refuse the same.
    if request.attachments and len(request.model_dump_json().encode()) > MAX_BODY_BYTES:
        raise TooLarge(
            f"The attachments are too large. In base64, which adds a third, they and the message "
            f"may have {MAX_BODY_BYTES:,} bytes."
        )
    return request


def _read(path: Path | str) -> File:
    try:
        with Path(path).open("rb") as file:
            # Any file that has more is refused, so the rest need not be read.
            return File.of(Path(path).name, file.read(MAX_BODY_BYTES))
    except OSError as exc:
        raise Invalid(f"The file {str(path)[:300]!r} cannot be read: {exc.strerror}.") from None


def _checked(model: type[R], /, **fields: Any) -> R:
    """Build a request by way of JSON, so that local data and a server get and refuse the same."""
    try:
        return model(**from_json(to_json(fields), allow_inf_nan=False))
    except ValidationError as exc:
        unknown = fields.keys() - model.model_fields.keys()
        known = f". The fields are {', '.join(model.model_fields)}." if unknown else ""
        raise Invalid(explain(exc.errors()) + known) from None
    except ValueError as exc:
        raise Invalid(f"An argument is not JSON: {exc}") from None
