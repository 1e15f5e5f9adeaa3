"""A lease is one worker's hold on a thread. It knows the worker's deadline and makes its writes."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

from toolcrib.errors import Conflict, Unavailable
from toolcrib.runs import entries as e
from toolcrib.runs.journal import LEASE_S, Journal
from toolcrib.runs.thread import Thread

T = TypeVar("T")
Spawn = Callable[[Callable[[], Any]], Future[Any]]

# How often a worker that waits for Claude or a tool looks for a cancel.
_LOOK_EVERY_S = 1


class Next(Enum):
    """What a worker does after a step."""

    CONTINUE = auto()
    # It is out of time. The queue brings the run to another worker.
    HAND_OVER = auto()


class Displaced(Exception):
    """This worker no longer knows that the thread is its own, and must stop."""


@dataclass
class Lease:
    journal: Journal
    thread: Thread
    deadline: float
    spawn: Spawn
    # The ids of calls that are to be held once the others have been made. They are judged last,
    # so that they are not judged again with every batch.
    put_off: set[str] = field(default_factory=set)
    _holds_lease: bool = False
    _has_worked: bool = False

    @property
    def left_s(self) -> float:
        return self.deadline - self.thread.clock()

    def has_time(self, needed_s: float) -> bool:
        """A worker takes its first step regardless, or a long one would be passed on for ever."""
        is_first_step = self.left_s > 0 and not self._has_worked
        return is_first_step or self.left_s >= needed_s

    def save(self, *, release: bool = False) -> None:
        """Save the new entries, and take, renew or release the lease.

        Callers may have written since, which makes `thread` a new object and may void entries.
        """
        while True:
            head = self.thread.head
            last_lease = head.lease
            head.lease = secrets.token_hex(8)
            self._holds_lease = not release
            head.leased_until = 0 if release else self.thread.clock() + LEASE_S
            try:
                return self.journal.save(self.thread)
            except Conflict:
                self._reload(last_lease)
            except Exception as exc:
                raise Displaced from exc  # The write may have landed, so it cannot be repeated.

    def pause(self, seconds: float) -> None:
        """Let go of the thread, and have it left alone for a while."""
        self.thread.head.paused_until = self.thread.clock() + seconds
        self.save(release=True)

    def release(self) -> None:
        if self.thread.unsaved or self._holds_lease:
            self.save(release=True)

    def completed(
        self, futures: Iterable[Future[T]], until: Callable[[], bool] = lambda: False
    ) -> Iterator[Future[T]]:
        """Yield futures as they finish, until the deadline, and keep the lease meanwhile."""
        self._has_worked = True
        pending = set(futures)
        while True:
            timeout_s = min(_LOOK_EVERY_S, max(self.left_s, 0))
            done, pending = wait(pending, timeout_s, FIRST_COMPLETED)
            yield from done
            if not pending or self.left_s <= 0:
                return
            lease_left_s = self.thread.head.leased_until - self.thread.clock()
            if self.thread.unsaved or lease_left_s < LEASE_S * 2 / 3:
                self.save()
            else:
                with suppress(Unavailable):  # A failed look must not cost the calls' outcomes.
                    if self.journal.has_changed(self.thread):
                        self._reload(self.thread.head.lease)
            if until():
                return

    def add(self, *entries: e.Entry) -> None:
        """Add those of the entries that a caller's cancel, approval or result has not overtaken."""
        for entry in entries:
            run = self.thread.runs.get(entry.run)
            if isinstance(entry, e.Result):
                # Even a cancelled run keeps a result, so that Claude learns what really happened.
                call = self.thread.conversation.calls.get(entry.call_id)
                stands = call is not None and call.result is None
            else:
                stands = run is not None and (not run.ended or isinstance(entry, e.Spent))
            if stands:
                self.thread.add(entry)

    def is_over(self, run_id: str) -> bool:
        return all(run.id != run_id for run in self.thread.queue)

    def _reload(self, last_lease: str) -> None:
        """Read what callers have written. Stop if another worker has, as it took these steps."""
        unsaved, fresh = self.thread.unsaved, self.journal.reload(self.thread.id)
        if fresh is None or fresh.head.lease != last_lease:
            raise Displaced
        self.thread = fresh
        self.add(*unsaved)
