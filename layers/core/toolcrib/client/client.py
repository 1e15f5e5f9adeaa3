"""The client. Each method is one operation, or a loop over one."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from toolcrib.agent.events import Event
from toolcrib.agent.run import Pending, Run, RunRequest
from toolcrib.catalog.tool import Json
from toolcrib.client.connection import connect
from toolcrib.errors import Conflict
from toolcrib.operations import calls, runs, search
from toolcrib.search.limits import Mode
from toolcrib.settings import read_settings

OnEvent = Callable[[Event], object]
Approver = Callable[[Pending], bool]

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

    def search(self, query: str, mode: Mode = "hybrid", limit: int = 5) -> list[search.Hit]:
        request = search.SearchRequest(query=query, mode=mode, limit=limit)
        return search.search_all(self.connection, request).tools

    def call(
        self,
        name: str,
        input: Json | None = None,
        *,
        user: str | None = None,
        idempotency_key: str | None = None,
    ) -> calls.CallReply:
        """Call one tool. If it needs approval, the reply is an error result with its `run_id`."""
        request = calls.CallRequest(input={} if input is None else input, user=user)
        return self.connection.send(calls.call_tool, name, request, idempotency_key)

    def ask(
        self,
        message: str,
        thread_id: str | None = None,
        *,
        on_event: OnEvent | None = None,
        approve: Approver | None = None,
        **fields: Any,
    ) -> Run:
        """Send a message, and return its run once that has ended or waits.

        `fields` are those of `POST /v1/runs`. `on_event` and `approve` are as for `wait`.
        """
        if on_event:
            fields["wait_seconds"] = 0
        request = RunRequest(message=message, thread_id=thread_id, **fields)
        run = self.connection.send(runs.start_run, request)
        if run.ended and not on_event:
            return run
        return self.wait(run.id, on_event=on_event, approve=approve)

    def start(self, message: str, thread_id: str | None = None, **fields: Any) -> Run:
        """Send a message, and return its run at once."""
        request = RunRequest(message=message, thread_id=thread_id, wait_seconds=0, **fields)
        return self.connection.send(runs.start_run, request)

    def wait(
        self, run_id: str, *, on_event: OnEvent | None = None, approve: Approver | None = None
    ) -> Run:
        """Return the run once it has ended, or waits for something that `approve` can't give."""
        cursor, pause_s = None, 0.01
        while True:
            run = self.run(run_id)
            while on_event:
                page = self.connection.send(runs.run_events, run_id, cursor)
                for event in page.events:
                    on_event(event)
                cursor = page.next_cursor or cursor
                if not page.events or not page.next_cursor:
                    on_event = on_event if page.next_cursor else None
                    break
            asked = [pending for pending in run.pending if pending.kind == "approval"]
            if approve and asked:
                decision = runs.Approval(
                    call_id=asked[0].call_id, approve=bool(approve(asked[0])), wait_seconds=0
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

    def events(self, run_id: str) -> Iterator[Event]:
        """Yield the run's steps so far."""
        page = self.connection.send(runs.run_events, run_id)
        yield from page.events
        while page.events and page.next_cursor:
            page = self.connection.send(runs.run_events, run_id, page.next_cursor)
            yield from page.events

    def approve(
        self, run_id: str, call_id: str, approve: bool = True, *, user: str | None = None
    ) -> Run:
        """Approve or decline a pending call, and return the run once it has ended or waits."""
        decision = runs.Approval(call_id=call_id, approve=approve, user=user)
        return self._settled(self.connection.send(runs.approve, run_id, decision))

    def give_result(
        self, run_id: str, call_id: str, content: Any, *, is_error: bool = False
    ) -> Run:
        """Answer a call that the caller runs, and return the run once it has ended or waits."""
        result = runs.CallerResult(call_id=call_id, content=content, is_error=is_error)
        return self._settled(self.connection.send(runs.tool_result, run_id, result))

    def cancel(self, run_id: str) -> Run:
        return self.connection.send(runs.cancel, run_id)

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _settled(self, run: Run) -> Run:
        return run if run.settled else self.wait(run.id)
