"""The outbox. A delivery is written with the step that causes it, and stays until it is sent.

A delivery holds only ids, and its run is read when it is sent. So no copy of a run outlives its
thread, and a notice that a run waits is not sent once the wait is over.
"""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict

from toolcrib.access.caller import SLACK_CALLER, Caller
from toolcrib.alarms import move_alarm, set_alarm
from toolcrib.delivery.destinations import Destinations
from toolcrib.errors import Conflict, Invalid, NotFound, RateLimited, ToolcribError
from toolcrib.ports import Backend, Task, Write
from toolcrib.settings import Settings
from toolcrib.tables import Row, SpreadTable

if TYPE_CHECKING:
    from toolcrib.runs.models import Run

SLACK = SLACK_CALLER
EVENTS = "@events"

# The waits between attempts: about a day in all.
BACKOFF_S = (5, 30, 120, 600, 1800, 3600, 10_800, 21_600, 43_200)
# How long one attempt keeps others off.
LEASE_S = 120
# Alarms are kept in whole seconds, and machines' clocks differ a little.
_EARLY_S = 2
# SQS's longest delay. Longer waits are left to the sweep.
_MAX_DELAY_S = 900

log = logging.getLogger(__name__)


class Delivery(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    id: str
    """The same in every attempt."""
    destination: str
    run_id: str
    run_status: str
    call_ids: list[str]
    """The calls that the run was waiting for."""
    status: Literal["pending", "failed"] = "pending"
    attempts: int = 0
    next_attempt_at: float | None
    error: str | None = None


class Deliveries:
    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        clock: Callable[[], float],
        read_run: Callable[[str], Run],
    ) -> None:
        self.destinations = Destinations(backend.store)
        self._backend = backend
        self._table = SpreadTable(backend.store, "deliveries", Delivery)
        self._settings = settings
        self._clock = clock
        self._read_run = read_run

    def check(self, name: str, caller: Caller) -> None:
        """Raise Invalid unless the caller's runs may reply to this destination."""
        if name == SLACK and caller.name == SLACK:
            return
        try:
            self.destinations.get(name)
        except NotFound as exc:
            raise Invalid(f"reply_to: {exc}") from None

    def outbox(
        self, run: Run, reply_to: str | None, event_id: str
    ) -> tuple[list[Write], list[Task]]:
        """Return what to commit with the step that ends a run or makes it wait, and then send."""
        writes: list[Write] = []
        tasks = []
        destinations = [reply_to] if reply_to else []
        if self._settings.event_bus:
            destinations.append(EVENTS)
        now = self._clock()
        for destination in destinations:
            digest = hashlib.sha256(f"{run.id} {event_id} {destination}".encode()).hexdigest()
            delivery = Delivery(
                id=f"msg_{digest[:32]}",
                destination=destination,
                run_id=run.id,
                run_status=run.status,
                call_ids=[call.call_id for call in run.pending],
                next_attempt_at=now,
            )
            task = Task("delivery", delivery.id)
            tasks.append(task)
            writes += [self._table.put(delivery.id, delivery), set_alarm(task, now)]
        return writes, tasks

    def deliver(self, delivery_id: str) -> None:
        """Make one attempt, if one is due and nobody else is making it."""
        with suppress(NotFound, Conflict):
            row, now = self._row(delivery_id), self._clock()
            due_at = row.value.next_attempt_at
            if due_at is None or due_at > now + _EARLY_S:
                return
            row = self._update(row, attempts=row.value.attempts + 1, next_attempt_at=now + LEASE_S)
            try:
                self._send(row.value)
            except Exception as exc:  # noqa: BLE001  A bug too has to end as a visible failure.
                self._postpone(row, exc)
            else:
                self._delete(row)

    def page(self, after: str, limit: int) -> list[Delivery]:
        return self._table.page(after, limit)

    def retry(self, delivery_id: str) -> Delivery:
        """Begin the attempts again, now."""
        row = self._row(delivery_id)
        row = self._update(row, status="pending", attempts=0, next_attempt_at=self._clock())
        self._backend.queue.send(Task("delivery", delivery_id))
        return row.value

    def discard(self, delivery_id: str) -> Delivery:
        row = self._row(delivery_id)
        self._delete(row)
        return row.value

    def _send(self, delivery: Delivery) -> None:
        try:
            run = self._read_run(delivery.run_id)
        except NotFound:
            return  # Its thread has expired or was deleted.
        if delivery.destination == EVENTS:
            detail = {
                "delivery_id": delivery.id,
                "run_id": run.id,
                "thread_id": run.thread_id,
                "status": delivery.run_status,
            }
            kind = f"Run {delivery.run_status}"
            self._backend.cloud.put_event(self._settings.event_bus, kind, json.dumps(detail))
            return
        still_waits = any(call.call_id in delivery.call_ids for call in run.pending)
        if still_waits or not delivery.call_ids:
            self._reply(delivery, run)

    def _reply(self, delivery: Delivery, run: Run) -> None:
        if delivery.destination == SLACK:
            from toolcrib.delivery.slack import SlackReplies

            slack = SlackReplies(self._backend, self._settings, self._clock)
            slack.deliver(run.model_dump(mode="json"), delivery.id)
            return
        destination = self.destinations.get(delivery.destination)
        # In ASCII, because SQS refuses some characters.
        url, body = str(destination.url), json.dumps(run.model_dump(mode="json"))
        if destination.secret is None:
            self._backend.cloud.send_message(url, body, delivery.id, group=run.thread_id)
        else:
            from toolcrib.delivery.webhook import post

            keys = self._backend.secrets.get(destination.secret, fresh=delivery.attempts > 1)
            post(url, keys, delivery.id, body, self._clock())

    def _postpone(self, row: Row[Delivery], exc: Exception) -> None:
        delivery = row.value
        fields = {"delivery_id": delivery.id, "run_id": delivery.run_id}
        error = str(exc)[:1000]
        if not isinstance(exc, ToolcribError):
            log.error("delivery crashed", extra=fields, exc_info=exc)
            error = f"toolcrib failed with {type(exc).__name__}. See its log."
        if isinstance(exc, Invalid) or delivery.attempts > len(BACKOFF_S):
            log.error("delivery failed", extra=fields)
            self._update(row, status="failed", next_attempt_at=None, error=error)
            return
        wait_s = BACKOFF_S[delivery.attempts - 1]
        if isinstance(exc, RateLimited):
            wait_s = min(max(wait_s, exc.retry_after_s), BACKOFF_S[-1])
        self._update(row, next_attempt_at=self._clock() + wait_s, error=error)
        if wait_s <= _MAX_DELAY_S:
            self._backend.queue.send(Task("delivery", delivery.id), wait_s)

    def _row(self, delivery_id: str) -> Row[Delivery]:
        if row := self._table.row(delivery_id):
            return row
        raise NotFound(f"There is no unsent delivery {delivery_id!r}.")

    def _update(self, row: Row[Delivery], **changes: object) -> Row[Delivery]:
        old, new = row.value, row.value.model_copy(update=changes)
        expires_at = None
        if new.status == "failed":
            expires_at = self._clock() + self._settings.thread_s
        put = self._table.put(row.key, new, row.version, expires_at)
        alarms = move_alarm(Task("delivery", row.key), old.next_attempt_at, new.next_attempt_at)
        self._backend.store.write([put, *alarms])
        return Row(row.key, new, put.version)

    def _delete(self, row: Row[Delivery]) -> None:
        alarms = move_alarm(Task("delivery", row.key), row.value.next_attempt_at, None)
        self._backend.store.write([self._table.delete(row.key, row.version), *alarms])
