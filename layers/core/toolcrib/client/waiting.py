"""Waits for a run, and gives it the approvals and results that it asks for."""

import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from toolcrib.client.connection import Connection
from toolcrib.client.functions import Runnable, run_function
from toolcrib.client.threads import call_back, in_parallel, stop_if_cancelled
from toolcrib.errors import Conflict, Invalid, NotFound
from toolcrib.operations import runs, tools
from toolcrib.runs.events import Event
from toolcrib.runs.models import Pending, Run
from toolcrib.runs.results import for_caller
from toolcrib.targets.result import ToolResult

OnEvent = Callable[[Event], object]
Approver = Callable[[Pending], bool | Awaitable[bool]]

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.5


def ask_approver(approve: Approver, call: Pending) -> bool:
    """Return the callback's decision. An answer such as "no" is truthy, so only a bool counts."""
    answer: object = call_back(approve, call)
    if not isinstance(answer, bool):
        raise Invalid(
            f"`approve` must return True or False, not {type(answer).__name__}. "
            f"The call of {call.tool} was not made, and still waits."
        )
    return answer


def tell_events(
    connection: Connection, run_id: str, on_event: OnEvent, cursor: str | None = None
) -> str | None:
    """Pass on the events so far. Return where the next will be, or None after the last."""
    while True:
        page = connection.send(runs.run_events, run_id, cursor)
        for event in page.events:
            call_back(on_event, event)
        cursor = page.next_cursor
        if not (page.events and cursor):
            return cursor


@dataclass
class Waiter:
    """One wait for one run."""

    connection: Connection
    run_id: str
    approve: Approver | None
    functions: Mapping[str, Runnable]
    # The results of functions that have run, by run and call, until the run has taken them. The
    # client keeps these from one wait to the next, so that a failed delivery can be repeated.
    undelivered: dict[tuple[str, str], ToolResult]

    def wait(self, on_event: OnEvent | None, *, stream: bool) -> Run:
        # An answer that came too late leaves its call pending until a worker notices.
        answered: set[tuple[str, str]] = set()
        cursor, pause_s, resumed = None, _FIRST_PAUSE_S, False
        while True:
            stop_if_cancelled()
            if on_event and stream:
                cursor, status = self._stream(on_event, cursor)
            run = self.connection.send(runs.get_run, self.run_id)
            if on_event and stream:
                if run.status != status:  # Someone else has answered it meanwhile.
                    continue
            elif on_event:
                cursor = tell_events(self.connection, self.run_id, on_event, cursor)
                if not cursor:
                    on_event = None
            left = [call for call in run.pending if (call.call_id, call.kind) not in answered]
            if calls := self._answer_some(left):
                answered.update((call.call_id, call.kind) for call in calls)
                pause_s = _FIRST_PAUSE_S
                continue
            if run.settled:
                return run
            if pause_s == _LONGEST_PAUSE_S and not resumed:
                self.connection.resume(self.run_id)
                resumed = True
            else:
                time.sleep(pause_s)
            pause_s = min(pause_s * 1.3, _LONGEST_PAUSE_S)

    def _stream(self, on_event: OnEvent, cursor: str | None) -> tuple[str, str | None]:
        """Pass on events until the run ends or waits. Return the cursor and the run's status."""
        began_at, resumed = time.monotonic(), False
        with closing(self.connection.follow(self.run_id, cursor)) as batches:
            for batch in batches:
                stop_if_cancelled()
                for event in batch:
                    if event.type == "settled":
                        return event.cursor, event.text
                    call_back(on_event, event)
                if not resumed and time.monotonic() > began_at + _LONGEST_PAUSE_S:
                    self.connection.resume(self.run_id)
                    resumed = True
        raise AssertionError("A stream ends with `settled`.")

    def _answer_some(self, pending: list[Pending]) -> list[Pending]:
        """Run all the calls of our functions, or else decide the approvals. Return those calls."""
        if ours := [c for c in pending if c.kind == "tool_result" and c.tool in self.functions]:
            in_parallel(partial(self._give_result, call) for call in ours)
            return ours
        if not self.approve:
            return []
        calls = [call for call in pending if call.kind == "approval"]
        # All the answers go in two writes, since a script may have a thousand calls waiting.
        ids: dict[bool, list[str]] = {False: [], True: []}
        try:
            for call in calls:
                stop_if_cancelled()
                ids[ask_approver(self.approve, call)].append(call.call_id)
        finally:  # If the callback fails, its earlier answers stand.
            for approved, call_ids in ids.items():
                if call_ids:
                    self._decide(call_ids, approved)
        return calls

    def _decide(self, call_ids: list[str], approved: bool) -> None:
        decision = runs.Approval(call_ids=call_ids, approve=approved, wait_seconds=0)
        try:
            self.connection.send(runs.approve, self.run_id, decision)
        except (Conflict, NotFound):  # A call has expired, or someone else has answered it.
            run = self.connection.send(runs.get_run, self.run_id)
            waiting = {call.call_id for call in run.pending if call.kind == "approval"}
            left = [id for id in call_ids if id in waiting]
            if left and left != call_ids:
                self._decide(left, approved)

    def _give_result(self, call: Pending) -> None:
        key = (self.run_id, call.call_id)
        if (result := self.undelivered.get(key)) is None:
            from toolcrib.catalog.arguments import checked_arguments

            input = call.input
            with suppress(Invalid, NotFound):  # Claude may know an argument by a repaired name.
                input = checked_arguments(self.connection.send(tools.get_tool, call.tool), input)
            claim = runs.ClaimRequest(call_id=call.call_id)
            if not self.connection.send(runs.claim_call, self.run_id, claim).granted:
                return
            result = for_caller(run_function(self.functions[call.tool], input))
            self.undelivered[key] = result
        answer = runs.CallerResult(call_id=call.call_id, wait_seconds=0, **result.model_dump())
        with suppress(Conflict, NotFound):  # It has expired, or the run has moved on.
            self.connection.send(runs.tool_result, self.run_id, answer)
        self.undelivered.pop(key, None)
