"""Where threads are kept. A thread is a head and numbered pages of entries, one page a write."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from toolcrib.alarms import clear_alarm, set_alarm
from toolcrib.audit.trail import Trail
from toolcrib.errors import Conflict, Unavailable
from toolcrib.ports import ABSENT, Backend, Task, Write
from toolcrib.runs import entries as e
from toolcrib.runs.auditing import audit_writes
from toolcrib.runs.feed import Feed
from toolcrib.runs.ledger import Ledger
from toolcrib.runs.models import Run
from toolcrib.runs.owners import Owners
from toolcrib.runs.run_settings import RunSettings
from toolcrib.runs.spans import end_run_spans
from toolcrib.runs.summaries import Summaries
from toolcrib.runs.thread import Head, Thread
from toolcrib.runs.thread_names import ThreadName, ThreadNames
from toolcrib.tables import Row, Table

LEASE_S = 60
# The threads that stay in memory, and their size as JSON. As objects they take several times that.
_KEPT_THREADS = 32
_KEPT_BYTES = 16_000_000
_HEAD = "head"

_Page = list[e.Entry]

log = logging.getLogger(__name__)


class Outbox(Protocol):
    def outbox(
        self, run: Run, reply_to: str | None, event_id: str
    ) -> tuple[list[Write], list[Task]]:
        """Return the writes and tasks that tell the outside that a run has ended or waits."""


class Journal:
    def __init__(
        self,
        backend: Backend,
        owners: Owners,
        outbox: Outbox,
        trail: Trail,
        ledger: Ledger,
        feed: Feed,
        settings: RunSettings,
        clock: Callable[[], float],
    ) -> None:
        self.summaries = Summaries(backend.store)
        self.owners = owners
        self.feed = feed
        self._backend = backend
        self._store = backend.store
        self._outbox = outbox
        self._trail = trail
        self._ledger = ledger
        self._settings = settings
        self._clock = clock
        self._kept: dict[str, Thread] = {}
        self._keeping = threading.Lock()

    def new(self, owner: str, thread_id: str) -> Thread:
        return self._empty(secrets.token_hex(12), Head(owner=owner, thread_id=thread_id), ABSENT)

    def find(self, owner: str, thread_id: str) -> Thread | None:
        name = self.names(owner).get(thread_id)
        return self.load(name.id) if name else None

    def names(self, owner: str) -> ThreadNames:
        return ThreadNames(self._store, owner)

    def load(self, id: str, *, even_deleted: bool = False, tries: int = 10) -> Thread | None:
        with self._keeping:
            kept = self._kept.pop(id, None)
        row = self._head(id).row(_HEAD)
        if row is None:
            return None
        head = row.value
        if head.deleted:
            return self._empty(id, head, row.version) if even_deleted else None
        # Pages never change, so a thread that was kept lacks only the later ones.
        if kept and kept.head.start == head.start and kept.head.length <= head.length:
            thread, start = replace(kept, head=head, version=row.version), kept.head.length
        else:
            thread, start = self._empty(id, head, row.version), head.start
        pages = list(self._page_rows(id, start, head.length))
        if len(pages) < head.length - start:
            # The read overlapped a write, and saw its head but not yet its page.
            if tries == 1:
                raise Unavailable(f"A part of the journal {id} is missing.")
            time.sleep(0.05)
            return self.load(id, even_deleted=even_deleted, tries=tries - 1)
        for page in pages:
            thread.size_bytes += page.size_bytes
            for entry in page.value:
                thread.apply(entry, int(page.key))
        return thread

    def reload(self, id: str) -> Thread | None:
        """Load a thread again. If it is gone, so must be any result stored since it was erased."""
        if (thread := self.load(id)) is None:
            self._backend.blobs.delete(f"results/{id}")
        return thread

    def keep(self, thread: Thread) -> None:
        """Take back a saved thread that its user is done with, to spare the next load the work."""
        start = thread.head.start
        thread.runs = {id: run for id, run in thread.runs.items() if run.first_page >= start}
        with self._keeping:
            self._kept[thread.id] = thread
            kept = self._kept.values()
            while len(kept) > _KEPT_THREADS or sum(t.size_bytes for t in kept) > _KEPT_BYTES:
                del self._kept[next(iter(self._kept))]

    def pages(self, id: str, start: int, stop: int) -> Iterator[tuple[int, list[e.Entry]]]:
        for page in self._page_rows(id, start, stop):
            yield int(page.key), page.value

    def messages(self, id: str, start: int, stop: int) -> Iterator[tuple[int, e.Accepted]]:
        for page, entries in self.pages(id, start, stop):
            yield from ((page, entry) for entry in entries if isinstance(entry, e.Accepted))

    def has_changed(self, thread: Thread) -> bool:
        row = self._head(thread.id).row(_HEAD)
        return row is None or row.version != thread.version

    def save(self, thread: Thread) -> None:
        """Write the head and the unsaved entries at once, or raise Conflict and write nothing."""
        head = thread.head
        writes = self._move_alarm(thread) + self._ledger.writes(thread)
        if thread.version == ABSENT:
            name = ThreadName.of(thread)
            writes += self.names(head.owner).additions(name)
        if head.deleted:
            writes += self.names(head.owner).erasures(head.thread_id)

        views, tasks = [], []
        settling = {entry.run for entry in thread.unsaved if isinstance(entry, e.Held | e.Ended)}
        for run_id in dict.fromkeys(entry.run for entry in thread.unsaved):
            if run := thread.runs.get(run_id):
                views.append(view := thread.view(run))
                writes += self.summaries.writes(thread, run, view)
                writes += audit_writes(self._trail, thread, run)
                # A wait may be over before it is saved, and is then no news.
                if run_id in settling and (view.ended or view.pending):
                    # A run's id can come again once its thread is deleted, but a thread's cannot.
                    reply_to, event_id = run.request.reply_to, f"{thread.id}-{head.length}"
                    more_writes, more_tasks = self._outbox.outbox(view, reply_to, event_id)
                    writes += more_writes
                    tasks += [(task, run.accepted.process) for task in more_tasks]
        if thread.unsaved:
            page = self._pages(thread.id).put(_key(head.length), thread.unsaved)
            writes.append(page)
            thread.size_bytes += len(page.value)
            head.length += 1
        # Later loads skip the pages that no run needs. While a worker holds the thread they skip
        # no more, since it may still add a result or tokens to a run that was cancelled.
        if not head.leased_until:
            needed = min([thread.segment_page, *(run.first_page for run in thread.queue)])
            head.start = max(head.start, needed)

        put_head = self._head(thread.id).put(_HEAD, head, thread.version)
        self._store.write([put_head, *writes])
        _log_endings(thread)
        end_run_spans(thread)
        thread.version, thread.unsaved = put_head.version, []
        for view in views:
            self.summaries.announce(view)
            self.feed.announce(view.id, in_journal=True)
        for task, owner in tasks:
            with suppress(Unavailable):  # The write stands, and the task has its alarm.
                if not self.owners.pass_on(task, owner):
                    self._backend.queue.send(task)

    def wake(self, thread: Thread) -> None:
        """Have a worker take the thread's next step, if it has one that needs no person."""
        if thread.queue:
            run, now = thread.queue[0], self._clock()
            if thread.status(run) != "waiting" or thread.due_at(run) <= now:
                self._backend.queue.send(Task("run", run.id), max(thread.due_at(run) - now, 0))

    def erase(self, thread: Thread) -> None:
        """Remove what a deleted thread stored. The head goes last, so its alarm repeats this."""
        self._backend.blobs.delete(f"results/{thread.id}")
        for page in self._page_rows(thread.id, 0, thread.head.length):
            # The delete is conditional because a second eraser may be slower. By then the run's
            # idempotency key may have begun a new run with the same id, whose summary must stay.
            writes: list[Write] = [self._pages(thread.id).delete(page.key, page.version)]
            for entry in page.value:
                if isinstance(entry, e.Accepted):
                    writes += self.summaries.erasures(entry) + self.feed.erasures(entry.run)
            with suppress(Conflict):
                self._store.write(writes)
        alarms = [clear_alarm(*thread.head.alarm)] if thread.head.alarm else []
        self._store.write([self._head(thread.id).delete(_HEAD), *alarms])

    def _empty(self, id: str, head: Head, version: str) -> Thread:
        return Thread(id, head, self._clock, self._settings, version)

    def _head(self, id: str) -> Table[Head]:
        return Table(self._store, f"journal/{id}", Head)

    def _pages(self, id: str) -> Table[_Page]:
        """The pages share the head's partition, where their keys sort before its key."""
        return Table(self._store, f"journal/{id}", _Page)

    def _page_rows(self, id: str, start: int, stop: int) -> Iterator[Row[_Page]]:
        after = _key(start - 1) if start else ""
        return self._pages(id).scan(after, _key(stop), limit=max(stop - start, 0))

    def _move_alarm(self, thread: Thread) -> list[Write]:
        """A thread always has one alarm: for its next step, or else for its expiry."""
        now = self._clock()
        if thread.queue:
            task = Task("run", thread.queue[0].id)
            due_at = thread.due_at(thread.queue[0])
            at = int(due_at if due_at > now else now + LEASE_S)
        else:
            task = Task("thread", thread.id)
            keep_s = thread.settings.thread_days * 86_400
            at = int(now + (LEASE_S if thread.head.deleted else keep_s))
        old = thread.head.alarm
        # An alarm that is only a little early may stay, which saves most steps two writes.
        if old and old[0] == task and 0 <= at - old[1] < LEASE_S / 2:
            return []
        thread.head.alarm = (task, at)
        return [set_alarm(task, at), *([clear_alarm(*old)] if old else [])]


def _log_endings(thread: Thread) -> None:
    """Every ending is saved once, whoever causes it, so these lines make the metrics."""
    for run, entry, usage in thread.uncounted_usage():
        fields = {"run_id": run.id, "thread_id": thread.head.thread_id} | usage.model_dump()
        if isinstance(entry, e.Ended):
            log.info("run ended", extra=fields | {"status": entry.status})
        else:
            log.info("tokens spent after the end", extra=fields)


def _key(page: int) -> str:
    return f"{page:010d}"
