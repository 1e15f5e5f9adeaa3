"""Each run's summary: a copy of its state, saved with the journal, so that polling is one read."""

import threading
from types import NoneType
from typing import Literal
from weakref import WeakValueDictionary

from pydantic import BaseModel, Field

from toolcrib.ports import ABSENT, Store, Write
from toolcrib.runs import entries as e
from toolcrib.runs.models import Run
from toolcrib.runs.thread import Progress, Searched, Thread
from toolcrib.tables import SpreadTable

# No call outlasts a Lambda function.
_LONGEST_CALL_S = 900


class RunSummary(BaseModel):
    run: Run
    # The id of the run's caller. 0.1.0 did not store it, and its callers' ids are their names.
    owner: str = Field(default_factory=lambda fields: fields["run"].caller)
    thread: str
    first_page: int
    last_page: int
    searches: list[Searched]
    called: list[str]
    # A run can be cancelled while a call is under way. Its result may follow until this time.
    results_until: float = 0
    # The agent's approvers, once a call has waited for them.
    approvers: list[str] | None = None


class Summaries:
    def __init__(self, store: Store) -> None:
        self._summaries = SpreadTable(store, "runs", RunSummary)
        # Two lists of keys alone, in the order of time: every run, and those that wait.
        self._all = SpreadTable(store, "runs/all", NoneType)
        self._waiting = SpreadTable(store, "runs/waiting", NoneType)
        self._watched: WeakValueDictionary[str, threading.Event] = WeakValueDictionary()

    def get(self, run_id: str) -> RunSummary | None:
        return self._summaries.get(run_id)

    def latest(
        self, status: Literal["waiting"] | None, before: str | None, limit: int
    ) -> list[tuple[str, RunSummary]]:
        """Return runs, newest first, each with the cursor that follows it."""
        cursors = (self._waiting if status else self._all).last_keys(before, limit)
        ids = {cursor: cursor.partition("-")[2] for cursor in cursors}
        rows = self._summaries.rows(ids.values())
        return [(cursor, rows[run_id].value) for cursor, run_id in ids.items() if run_id in rows]

    def watch(self, run_id: str) -> threading.Event:
        """Return an event that is set when this process sees the run end or wait."""
        return self._watched.setdefault(run_id, threading.Event())

    def announce(self, run: Run) -> None:
        if run.settled and (watched := self._watched.pop(run.id, None)):
            watched.set()

    def writes(self, thread: Thread, run: Progress, view: Run) -> list[Write]:
        """Return the writes that bring the run's summary up to the thread's unsaved entries."""
        summary = RunSummary(
            run=view,
            owner=run.caller.id,
            thread=thread.id,
            first_page=run.first_page,
            last_page=thread.head.length,
            searches=run.searches,
            called=run.called,
            approvers=run.approvers if run.has_asked_approvers else None,
            results_until=run.last_at + _LONGEST_CALL_S if thread.under_way(run) else 0,
        )
        key = _list_key(run.accepted)
        is_new = run.first_page == thread.head.length
        if is_new:
            return [self._summaries.put(run.id, summary, ABSENT), self._all.put(key, None)]
        writes: list[Write] = [self._summaries.put(run.id, summary)]
        if view.pending:
            writes.append(self._waiting.put(key, None))
        elif run.has_waited:
            writes.append(self._waiting.delete(key))
        return writes

    def erasures(self, accepted: e.Accepted) -> list[Write]:
        key = _list_key(accepted)
        return [
            self._summaries.delete(accepted.run),
            self._all.delete(key),
            self._waiting.delete(key),
        ]


def _list_key(accepted: e.Accepted) -> str:
    return f"{int(accepted.at * 1e6):017d}-{accepted.run}"
