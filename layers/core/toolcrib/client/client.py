"""The client. Each method is one operation, or a loop over one."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from toolcrib.agent.events import Event
from toolcrib.agent.results import MAX_DIRECT_BYTES, fit
from toolcrib.agent.run import Pending, Run, RunRequest
from toolcrib.catalog.tool import Json, Tool
from toolcrib.client.connection import connect
from toolcrib.client.functions import Function, Runnable, by_name, definition_of, run_function
from toolcrib.client.indexing import follow_index
from toolcrib.client.requests import checked, pages
from toolcrib.client.threads import call_back, in_parallel, stop_if_cancelled
from toolcrib.errors import Conflict, Invalid, NotFound
from toolcrib.operations import calls, claims, runs, search
from toolcrib.operations import tools as catalog
from toolcrib.search.limits import Mode
from toolcrib.settings import read_settings
from toolcrib.sources.report import Report
from toolcrib.sources.source import SourceSettings, check_name
from toolcrib.targets.call import ToolResult

if TYPE_CHECKING:
    from toolcrib.client.loop import Loop

OnEvent = Callable[[Event], object]
Approver = Callable[[Pending], bool | Awaitable[bool]]

_LONGEST_PAUSE_S = 0.5


class Client:
    """Arguments that are left out come from TOOLCRIB_URL, TOOLCRIB_API_KEY and TOOLCRIB_HOME."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, home: Path | str | None = None
    ) -> None:
        given = {"url": url or ("" if home else None), "api_key": api_key, "home": home}
        self.connection = connect(
            read_settings(**{k: v for k, v in given.items() if v is not None})
        )
        # Results of functions that have run, until the run has taken them.
        self._undelivered: dict[tuple[str, str], ToolResult] = {}

    def search(self, query: str, mode: Mode = "hybrid", limit: int = 5) -> list[search.Hit]:
        request = checked(search.SearchRequest, query=query, mode=mode, limit=limit)
        return search.search_all(self.connection.send, request).tools

    def call(
        self,
        name: str,
        input: Json | None = None,
        *,
        user: str | None = None,
        idempotency_key: str | None = None,
        approve: Approver | None = None,
    ) -> calls.CallReply:
        """Call one tool. If it is left to wait for approval, the reply is an error result."""
        if idempotency_key and not re.fullmatch("[!-~]{1,256}", idempotency_key):
            raise Invalid("An idempotency key has at most 256 ASCII characters, and no spaces.")
        request = checked(calls.CallRequest, input={} if input is None else input, user=user)
        reply = self.connection.send(calls.call_tool, name, request, idempotency_key)
        if reply.run_id and reply.is_error:  # Its run may not have ended yet.
            run = self.wait(reply.run_id, approve=approve)
            if run.ended:
                result = run.result or ToolResult.error(f"The run {run.id} ended. {run.error}")
                return calls.CallReply(**dict(result), run_id=run.id)
        return reply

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
        return Loop(self, state, tools, approve, user)

    def ask(
        self,
        /,
        message: str,
        thread_id: str | None = None,
        *,
        on_event: OnEvent | None = None,
        approve: Approver | None = None,
        functions: Iterable[Function] = (),
        **fields: Any,
    ) -> Run:
        """Send a message, and return its run once that has ended or waits.

        `fields` are those of `POST /v1/runs`. The others are as for `wait`.
        """
        runnable = by_name(functions)
        for name in runnable:
            try:
                self.get(name)
            except NotFound:
                raise NotFound(f"{name} is not in the catalog. `Client.add` it first.") from None
        if on_event:
            fields["wait_seconds"] = 0
        request = checked(RunRequest, message=message, thread_id=thread_id, **fields)
        run = self.connection.send(runs.start_run, request)
        if run.ended and not on_event:
            return run
        return self.wait(run.id, on_event=on_event, approve=approve, functions=runnable.values())

    def start(self, /, message: str, thread_id: str | None = None, **fields: Any) -> Run:
        """Send a message, and return its run at once."""
        request = checked(
            RunRequest, message=message, thread_id=thread_id, wait_seconds=0, **fields
        )
        return self.connection.send(runs.start_run, request)

    def wait(
        self,
        run_id: str,
        *,
        on_event: OnEvent | None = None,
        approve: Approver | None = None,
        functions: Iterable[Function] = (),
    ) -> Run:
        """Return the run once it has ended, or waits for something that the arguments can't give.

        `on_event` hears of each step, `approve` decides on calls that wait for approval, and
        `functions` answer the calls of the catalog's tools that have their names and no target.
        """
        runnable, tried = by_name(functions), set[str]()
        cursor, pause_s = None, 0.01
        while True:
            stop_if_cancelled()
            run = self.run(run_id)
            while on_event:
                page = self.connection.send(runs.run_events, run_id, cursor)
                for event in page.events:
                    call_back(on_event, event)
                cursor = page.next_cursor or cursor
                if not page.events or not page.next_cursor:
                    on_event = on_event if page.next_cursor else None
                    break
            asked = [pending for pending in run.pending if pending.kind == "approval"]
            ours = [
                call
                for call in run.pending
                if call.kind == "tool_result"
                and call.tool in runnable
                and call.call_id not in tried
            ]
            if ours:
                tried.update(call.call_id for call in ours)
                in_parallel(partial(self._answer, run_id, c, runnable[c.tool]) for c in ours)
                pause_s = 0.01
            elif approve and asked:
                decision = runs.Approval(
                    call_id=asked[0].call_id,
                    approve=bool(call_back(approve, asked[0])),
                    wait_seconds=0,
                )
                with suppress(Conflict):  # It has expired, or someone else has answered.
                    self.connection.send(runs.approve, run_id, decision)
                pause_s = 0.01
            elif run.settled:
                return run
            else:
                time.sleep(pause_s)
                pause_s = min(pause_s * 1.3, _LONGEST_PAUSE_S)

    def run(self, run_id: str) -> Run:
        return self.connection.send(runs.get_run, run_id)

    def events(self, run_id: str) -> list[Event]:
        """Return the run's steps so far."""
        page = self.connection.send(runs.run_events, run_id)
        events = list(page.events)
        while page.events and page.next_cursor:
            page = self.connection.send(runs.run_events, run_id, page.next_cursor)
            events += page.events
        return events

    def approve(
        self, run_id: str, call_id: str, approve: bool = True, *, user: str | None = None
    ) -> Run:
        """Approve or decline a pending call, and return the run once it has ended or waits."""
        decision = checked(runs.Approval, call_id=call_id, approve=approve, user=user)
        return self._settled(self.connection.send(runs.approve, run_id, decision))

    def give_result(
        self, run_id: str, call_id: str, content: Any, *, is_error: bool = False
    ) -> Run:
        """Answer a call that the caller runs, and return the run once it has ended or waits."""
        result = checked(runs.CallerResult, call_id=call_id, content=content, is_error=is_error)
        return self._settled(self.connection.send(runs.tool_result, run_id, result))

    def cancel(self, run_id: str) -> Run:
        return self.connection.send(runs.cancel, run_id)

    def add(self, /, *tools: Function | Json, **fields: Any) -> Report:
        """Add or update tools, each with `fields` such as `read_only`, and wait for the index."""
        from toolcrib.client.importing import BATCH_TOOLS

        definitions, report = [definition_of(tool) | fields for tool in tools], Report()
        for start in range(0, len(definitions), BATCH_TOOLS):
            body = catalog.Definitions(tools=definitions[start : start + BATCH_TOOLS])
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
        **settings: Any,
    ) -> Report:
        """Do what `toolcrib import` does with a file or URL. `settings` are those of a source."""
        from toolcrib.client.importing import Import

        checked(SourceSettings, **settings)
        name = None if source is None else check_name(source)
        report = Import(self.connection, name, settings, dry_run, loosen=False).run(str(location))
        list(follow_index(self.connection))
        return report

    def tools(self, source: str | None = None) -> list[Tool]:
        listed = pages(self.connection, catalog.list_tools, source=source)
        return [tool for page in listed for tool in page.tools]

    def get(self, name: str) -> Tool:
        return self.connection.send(catalog.get_tool, name)

    def delete(self, name: str) -> Tool:
        return self.connection.send(catalog.delete_tool, name)

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _settled(self, run: Run) -> Run:
        return run if run.settled else self.wait(run.id)

    def _answer(self, run_id: str, call: Pending, function: Runnable) -> None:
        key, claim = (run_id, call.call_id), claims.ClaimRequest(call_id=call.call_id)
        if (result := self._undelivered.get(key)) is None:
            from toolcrib.catalog.arguments import checked_arguments

            input = call.input
            with suppress(Invalid, NotFound):  # Claude may know an argument by a repaired name.
                input = checked_arguments(self.get(call.tool), input)
            if not self.connection.send(claims.claim_call, run_id, claim).granted:
                return
            result = fit(run_function(function, input), MAX_DIRECT_BYTES)
            self._undelivered[key] = result
        answer = runs.CallerResult(call_id=call.call_id, wait_seconds=0, **dict(result))
        with suppress(Conflict, NotFound):  # It has expired, or the run has moved on.
            self.connection.send(runs.tool_result, run_id, answer)
        self._undelivered.pop(key, None)
