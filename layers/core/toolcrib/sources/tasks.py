"""Work on a source that may outlast a request. The worker does it, and a caller follows."""

import secrets
from contextlib import suppress
from typing import Literal, assert_never

from pydantic import BaseModel, ConfigDict

from toolcrib.access.caller import LOCAL, Caller
from toolcrib.alarms import move_alarm
from toolcrib.errors import Conflict, NotFound, ToolcribError
from toolcrib.ports import ABSENT, Backend, Task
from toolcrib.sources.report import Report
from toolcrib.sources.source import Source
from toolcrib.sources.store import Sources
from toolcrib.sources.sync import Imports
from toolcrib.tables import Table

# About forty of DynamoDB's transactions, which fit in API Gateway's 29 s.
MAX_TOOLS_IN_A_REQUEST = 2000
# When the sweep sends a task again: one whose message was lost, and one whose worker has died.
_RESEND_S = 60
_LEASE_S = 960
_MAX_ATTEMPTS = 5
_KEPT_S = 86_400


class SourceTask(BaseModel):
    """It has ended once it has a `report` or an `error`."""

    model_config = ConfigDict(frozen=True)

    source: str
    kind: Literal["sync", "removal", "change"]
    dry_run: bool = False
    loosen: bool = False
    report: Report | None = None
    error: str | None = None


class _Queued(BaseModel):
    task: SourceTask
    caller: Caller
    # The time of its alarm, until it has ended.
    alarm_at: float | None
    attempts: int = 0


def is_too_large(source: Source, caller: Caller) -> bool:
    """Whether work on all of a source's tools could outlast this caller's request."""
    return caller != LOCAL and source.tool_count > MAX_TOOLS_IN_A_REQUEST


class SourceTasks:
    def __init__(self, sources: Sources, imports: Imports, backend: Backend) -> None:
        self._sources = sources
        self._imports = imports
        self._backend = backend
        self._tasks = Table(backend.store, "source-tasks", _Queued)

    def start(self, caller: Caller, task: SourceTask) -> Report:
        task_id = secrets.token_hex(12)
        queued = _Queued(task=task, caller=caller, alarm_at=self._sources.clock() + _RESEND_S)
        self._save(task_id, None, queued, ABSENT)
        self._backend.queue.send(Task("source", task_id))
        note = f"The {task.kind} is queued. GET /v1/source-tasks/{task_id} shows how it ends."
        return Report(task_id=task_id, notes=[note], dry_run=task.dry_run)

    def get(self, task_id: str) -> SourceTask:
        if task_id.isalnum() and len(task_id) <= 64 and (queued := self._tasks.get(task_id)):
            return queued.task
        raise NotFound(f"There is no task {task_id[:64]!r}.")

    def work(self, task_id: str) -> None:
        """Do the task, unless it has ended or another worker is at it."""
        row, now = self._tasks.row(task_id), self._sources.clock()
        if row is None or row.value.alarm_at is None:
            return
        queued = row.value
        if queued.attempts and now < int(row.value.alarm_at):
            return
        taken = queued.model_copy(
            update={"alarm_at": now + _LEASE_S, "attempts": queued.attempts + 1}
        )
        with suppress(Conflict):  # Another worker has taken it.
            version = self._save(task_id, queued, taken, row.version)
            ended = taken.model_copy(update={"task": self._ended(taken), "alarm_at": None})
            self._save(task_id, taken, ended, version)

    def _ended(self, queued: _Queued) -> SourceTask:
        task = queued.task
        if queued.attempts > _MAX_ATTEMPTS:
            return task.model_copy(update={"error": f"It broke off {_MAX_ATTEMPTS} times."})
        try:
            return task.model_copy(update={"report": self._do(task, queued.caller)})
        except ToolcribError as exc:
            return task.model_copy(update={"error": str(exc)})

    def _do(self, task: SourceTask, caller: Caller) -> Report:
        match task.kind:
            case "sync":
                name = task.source
                return self._imports.sync(caller, name, dry_run=task.dry_run, loosen=task.loosen)
            case "removal":
                return self._sources.remove(task.source)
            case "change":
                return self._sources.finish_change(task.source)
            case _:
                assert_never(task.kind)

    def _save(self, task_id: str, old: _Queued | None, new: _Queued, version: str) -> str:
        """Store a task with its alarm, and return the row's new version."""
        expires_at = None if new.alarm_at else self._sources.clock() + _KEPT_S
        put = self._tasks.put(task_id, new, version, expires_at)
        alarm = move_alarm(Task("source", task_id), old.alarm_at if old else None, new.alarm_at)
        self._backend.store.write([put, *alarm])
        return put.version
