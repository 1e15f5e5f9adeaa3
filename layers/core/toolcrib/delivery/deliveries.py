"""The outbox. A delivery is written with the step that causes it, and stays until it is sent.

It holds ids only. The run is read when it is sent, so no copy outlives its thread, and news of a
wait is dropped once the wait is over.
"""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict

from toolcrib.access.caller import Caller
from toolcrib.alarms import clear_alarm, set_alarm
from toolcrib.delivery.destinations import Destinations
from toolcrib.errors import Conflict, Invalid, NotFound, RateLimited, ToolcribError
from toolcrib.ports import Backend, Delete, Put, Task, Write
from toolcrib.settings import Settings

if TYPE_CHECKING:
    from toolcrib.runs.models import Run

SLACK = "@slack"
EVENTS = "@events"

# The waits between attempts: about a day in all.
BACKOFF_S = (5, 30, 120, 600, 1800, 3600, 10_800, 21_600, 43_200)
# How long one attempt keeps others off.
LEASE_S = 120
# Alarms are kept in whole seconds, and machines' clocks differ a little.
_EARLY_S = 2
# SQS's longest delay. Longer waits are left to the sweep.
_MAX_DELAY_S = 900
_PARTITION = "deliveries"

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
        self._store = backend.store
        self._settings = settings
        self._clock = clock
        self._read_run = read_run

    def check(self, name: str, caller: Caller) -> None:
        """Raise Invalid unless the caller's runs may reply to this destination."""
        if not name == caller.name == SLACK:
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
        for destination in filter(None, [reply_to, self._settings.event_bus and EVENTS]):
            digest = hashlib.sha256(f"{run.id} {event_id} {destination}".encode()).hexdigest()
            delivery = Delivery(
                id=f"msg_{digest[:32]}",
                destination=destination,
                run_id=run.id,
                run_status=run.status,
                call_ids=[call.call_id for call in run.pending],
                next_attempt_at=(now := self._clock()),
            )
            tasks.append(Task("delivery", delivery.id))
            record = Put(_PARTITION, delivery.id, delivery.model_dump_json().encode())
            writes += [record, set_alarm(tasks[-1], now)]
        return writes, tasks

    def deliver(self, delivery_id: str) -> None:
        """Make one attempt, if one is due and nobody else is making it."""
        with suppress(NotFound, Conflict):
            delivery, version = self._read(delivery_id)
            now = self._clock()
            if delivery.next_attempt_at is None or delivery.next_attempt_at > now + _EARLY_S:
                return
            delivery, version = self._update(
                delivery, version, attempts=delivery.attempts + 1, next_attempt_at=now + LEASE_S
            )
            try:
                self._send(delivery)
            except Exception as exc:  # noqa: BLE001  A bug too has to end as a visible failure.
                self._postpone(delivery, version, exc)
            else:
                self._delete(delivery, version)

    def page(self, after: str, limit: int) -> list[Delivery]:
        items = self._store.scan(_PARTITION, after=after, limit=limit)
        return [Delivery.model_validate_json(item.value) for item in items]

    def retry(self, delivery_id: str) -> Delivery:
        """Begin the attempts again, now."""
        delivery, _ = self._update(
            *self._read(delivery_id), status="pending", attempts=0, next_attempt_at=self._clock()
        )
        self._backend.queue.send(Task("delivery", delivery.id))
        return delivery

    def discard(self, delivery_id: str) -> Delivery:
        delivery, version = self._read(delivery_id)
        self._delete(delivery, version)
        return delivery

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
        elif not delivery.call_ids or any(c.call_id in delivery.call_ids for c in run.pending):
            self._reply(delivery, run)

    def _reply(self, delivery: Delivery, run: Run) -> None:
        if delivery.destination == SLACK:
            from toolcrib.delivery.slack.replies import SlackReplies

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

    def _postpone(self, delivery: Delivery, version: str, exc: Exception) -> None:
        fields = {"delivery_id": delivery.id, "run_id": delivery.run_id}
        error = str(exc)[:1000]
        if not isinstance(exc, ToolcribError):
            log.error("delivery crashed", extra=fields, exc_info=exc)
            error = f"toolcrib failed with {type(exc).__name__}. See its log."
        if isinstance(exc, Invalid) or delivery.attempts > len(BACKOFF_S):
            log.error("delivery failed", extra=fields)
            self._update(delivery, version, status="failed", next_attempt_at=None, error=error)
            return
        wait_s = BACKOFF_S[delivery.attempts - 1]
        if isinstance(exc, RateLimited):
            wait_s = min(max(wait_s, exc.retry_after_s), BACKOFF_S[-1])
        self._update(delivery, version, next_attempt_at=self._clock() + wait_s, error=error)
        if wait_s <= _MAX_DELAY_S:
            self._backend.queue.send(Task("delivery", delivery.id), wait_s)

    def _read(self, delivery_id: str) -> tuple[Delivery, str]:
        if item := self._store.get(_PARTITION, delivery_id):
            return Delivery.model_validate_json(item.value), item.version
        raise NotFound(f"There is no unsent delivery {delivery_id!r}.")

    def _update(self, old: Delivery, version: str, **changes: object) -> tuple[Delivery, str]:
        new, task = old.model_copy(update=changes), Task("delivery", old.id)
        alarms: list[Write] = []
        expires_at = None
        if old.next_attempt_at is not None:
            alarms.append(clear_alarm(task, old.next_attempt_at))
        if new.next_attempt_at is not None:
            alarms.append(set_alarm(task, new.next_attempt_at))
        else:
            expires_at = self._clock() + self._settings.thread_days * 86_400
        record = Put(_PARTITION, new.id, new.model_dump_json().encode(), version, expires_at)
        # Within one second the two alarms are one item, and setting it wins.
        self._store.write([record, *{alarm.key: alarm for alarm in alarms}.values()])
        return new, record.version

    def _delete(self, delivery: Delivery, version: str) -> None:
        writes = [Delete(_PARTITION, delivery.id, version)]
        if delivery.next_attempt_at is not None:
            writes.append(clear_alarm(Task("delivery", delivery.id), delivery.next_attempt_at))
        self._store.write(writes)
