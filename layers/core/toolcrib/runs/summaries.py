"""Each run's record: a copy of its state, written with the journal, so that polling is one read."""

import threading
from typing import Literal
from weakref import WeakValueDictionary

from pydantic import BaseModel

from toolcrib.ports import ABSENT, Delete, Put, Store, Write
from toolcrib.runs import entries as e
from toolcrib.runs.models import Run
from toolcrib.runs.thread import Progress, Searched, Thread

_RECORDS = "runs"
# Two lists in the order of time: every run, and those that wait.
_LISTS = {None: "runs/all", "waiting": "runs/waiting"}


class RunSummary(BaseModel):
    run: Run
    thread: str
    first_page: int
    last_page: int
    searches: list[Searched]
    called: list[str]


class Summaries:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watched: WeakValueDictionary[str, threading.Event] = WeakValueDictionary()

    def get(self, run_id: str) -> RunSummary | None:
        item = self._store.get(_RECORDS, run_id)
        return RunSummary.model_validate_json(item.value) if item else None

    def latest(
        self, status: Literal["waiting"] | None, before: str | None, limit: int
    ) -> list[tuple[str, RunSummary]]:
        """Return runs, newest first, each with the cursor that follows it."""
        listed = self._store.scan(_LISTS[status], before=before, limit=limit, reverse=True)
        ids = {item.key: item.key.partition("-")[2] for item in listed}
        items = self._store.get_many(_RECORDS, list(ids.values()))
        return [
            (cursor, RunSummary.model_validate_json(items[run_id].value))
            for cursor, run_id in ids.items()
            if run_id in items
        ]

    def watch(self, run_id: str) -> threading.Event:
        """Return an event that is set when this process sees the run end or wait."""
        return self._watched.setdefault(run_id, threading.Event())

    def announce(self, run: Run) -> None:
        if run.settled and (watched := self._watched.pop(run.id, None)):
            watched.set()

    def writes(self, thread: Thread, run: Progress, view: Run) -> list[Write]:
        """Return the writes that bring the run's record up to the thread's unsaved entries."""
        record = RunSummary(
            run=view,
            thread=thread.id,
            first_page=run.first_page,
            last_page=thread.head.length,
            searches=run.searches,
            called=run.called,
        )
        value, key = record.model_dump_json().encode(), _list_key(run.accepted)
        if run.first_page == thread.head.length:
            return [Put(_RECORDS, run.id, value, ABSENT), Put(_LISTS[None], key, b"")]
        writes: list[Write] = [Put(_RECORDS, run.id, value)]
        if view.pending:
            writes.append(Put(_LISTS["waiting"], key, b""))
        elif run.has_waited:
            writes.append(Delete(_LISTS["waiting"], key))
        return writes

    def erasures(self, accepted: e.Accepted) -> list[Write]:
        lists = [Delete(partition, _list_key(accepted)) for partition in _LISTS.values()]
        return [Delete(_RECORDS, accepted.run), *lists]


def _list_key(accepted: e.Accepted) -> str:
    return f"{int(accepted.at * 1e6):017d}-{accepted.run}"
