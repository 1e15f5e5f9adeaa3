"""Follows a run to its end, and gives it what it waits for."""

import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from toolcrib.client.connection import Connection
from toolcrib.client.functions import Runnable, run_function
from toolcrib.client.threads import call_back, in_parallel, stop_if_cancelled
from toolcrib.errors import Conflict, Invalid, NotFound
from toolcrib.operations import claims, runs, tools
from toolcrib.runs.events import Event
from toolcrib.runs.models import Pending, Run
from toolcrib.runs.results import MAX_DIRECT_BYTES, fit
from toolcrib.targets.result import ToolResult

OnEvent = Callable[[Event], object]
Approver = Callable[[Pending], bool | Awaitable[bool]]

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.5


class Follower:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Results of functions that have run, until the run has taken them.
        self._undelivered: dict[tuple[str, str], ToolResult] = {}

    def tell_events(self, run_id: str, on_event: OnEvent, cursor: str | None = None) -> str | None:
        """Pass on the events so far. Return where the next will be, or None after the last."""
        while True:
            page = self._connection.send(runs.run_events, run_id, cursor)
            for event in page.events:
                call_back(on_event, event)
            cursor = page.next_cursor
            if not (page.events and cursor):
                return cursor

    def follow(
        self,
        run_id: str,
        on_event: OnEvent | None,
        approve: Approver | None,
        functions: Mapping[str, Runnable],
    ) -> Run:
        # An answer that came too late leaves its call pending until a worker notices.
        answered: set[tuple[str, str]] = set()
        cursor, pause_s, resumed = None, _FIRST_PAUSE_S, False
        while True:
            stop_if_cancelled()
            run = self._connection.send(runs.get_run, run_id)
            if on_event and not (cursor := self.tell_events(run_id, on_event, cursor)):
                on_event = None
            left = [call for call in run.pending if (call.call_id, call.kind) not in answered]
            if ours := [c for c in left if c.kind == "tool_result" and c.tool in functions]:
                in_parallel(partial(self._answer, run_id, c, functions[c.tool]) for c in ours)
            elif approve and (ours := [c for c in left if c.kind == "approval"][:1]):
                self._decide(run_id, ours[0], approve)
            elif run.settled:
                return run
            elif pause_s == _LONGEST_PAUSE_S and not resumed:
                self._connection.resume(run_id)
                resumed = True
            else:
                time.sleep(pause_s)
            answered.update((call.call_id, call.kind) for call in ours)
            pause_s = _FIRST_PAUSE_S if ours else min(pause_s * 1.3, _LONGEST_PAUSE_S)

    def _decide(self, run_id: str, call: Pending, approve: Approver) -> None:
        approved = bool(call_back(approve, call))
        decision = runs.Approval(call_id=call.call_id, approve=approved, wait_seconds=0)
        with suppress(Conflict, NotFound):  # It has expired, or someone else has answered.
            self._connection.send(runs.approve, run_id, decision)

    def _answer(self, run_id: str, call: Pending, function: Runnable) -> None:
        key, claim = (run_id, call.call_id), claims.ClaimRequest(call_id=call.call_id)
        if (result := self._undelivered.get(key)) is None:
            from toolcrib.catalog.arguments import checked_arguments

            input = call.input
            with suppress(Invalid, NotFound):  # Claude may know an argument by a repaired name.
                input = checked_arguments(self._connection.send(tools.get_tool, call.tool), input)
            if not self._connection.send(claims.claim_call, run_id, claim).granted:
                return
            result = fit(run_function(function, input), MAX_DIRECT_BYTES)
            self._undelivered[key] = result
        answer = runs.CallerResult(call_id=call.call_id, wait_seconds=0, **dict(result))
        with suppress(Conflict, NotFound):  # It has expired, or the run has moved on.
            self._connection.send(runs.tool_result, run_id, answer)
        self._undelivered.pop(key, None)
