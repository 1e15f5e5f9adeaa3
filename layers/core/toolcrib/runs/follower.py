"""Follows a run live: its events from the journal, and between them the text being written.

    for event in app.follow(caller, run_id):
        ...

The `text_delta` events of a reply add up to its whole text, whether or not its draft was seen.
If the reply is not used, `text_discard` takes them back. The last event is `settled`.
"""

import asyncio
import re
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from functools import partial

from anyio import to_thread

from toolcrib.errors import Invalid
from toolcrib.runs import entries as e
from toolcrib.runs.conversation import text_of
from toolcrib.runs.events import Event, LiveEvent, events_of
from toolcrib.runs.feed import Draft
from toolcrib.runs.journal import Journal
from toolcrib.runs.summaries import RunSummary

# How often the store is read for what other processes do. On one machine they seldom do anything.
_SHARED_LOOK_S, _LOCAL_LOOK_S = 0.25, 2
# Text that arrives within this time of the last is sent together, which spares a busy server.
_GATHER_S = 0.03
_PAGES_A_READ = 50
# A page of the journal, the characters read of the reply that it may hold, and the events read of
# that page. The page alone is what `next_cursor` gives.
_CURSOR = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})-([0-9]{1,10}))?")


class Follower:
    """One reader's place in one run. Iterate over it once, in any of three ways."""

    def __init__(
        self, journal: Journal, summary: Callable[[], RunSummary], cursor: str | None = None
    ) -> None:
        found = _CURSOR.fullmatch(cursor or "0")
        if not found:
            raise Invalid("The cursor is not one that this route gave out.")
        self._page, self._chars, self._told = map(int, found.groups("0"))
        self._journal, self._feed, self._summary = journal, journal.feed, summary
        # The run as it stood at the last read.
        self.run = summary().run
        self._is_behind = True
        self._is_done = False
        self._looked_at = 0.0
        self._look_s = _SHARED_LOOK_S if self._feed.is_shared else _LOCAL_LOOK_S

    def __iter__(self) -> Iterator[LiveEvent]:
        for batch in self.batches():
            yield from batch

    def batches(self) -> Generator[list[LiveEvent]]:
        """Yield the events as they come, and an empty list now and then if none do."""
        woken = threading.Event()
        with self._feed.listening(self.run.id, partial(self._hear, woken.set)):
            while True:
                woken.clear()
                yield self._read_store() if self._must_look() else self._read_memory()
                if self._is_done:
                    return
                if not self._is_behind:
                    woken.wait(self._look_s)

    async def async_batches(self) -> AsyncGenerator[list[LiveEvent]]:
        """Like `batches`, but it holds a thread only while it reads the store."""
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            if not woken.is_set():
                loop.call_soon_threadsafe(woken.set)

        with self._feed.listening(self.run.id, partial(self._hear, wake)):
            while True:
                woken.clear()
                if self._must_look():
                    batch = await to_thread.run_sync(self._read_store)
                else:
                    batch = self._read_memory()
                yield batch
                if self._is_done:
                    return
                if batch and batch[-1].type == "text_delta":
                    await asyncio.sleep(_GATHER_S)
                if not self._is_behind:
                    timer = loop.call_later(self._look_s, woken.set)
                    await woken.wait()
                    timer.cancel()

    def _hear(self, wake: Callable[[], None], in_journal: bool) -> None:
        if in_journal:
            self._is_behind = True
        wake()

    def _must_look(self) -> bool:
        is_due = time.monotonic() >= self._looked_at + self._look_s
        return self._is_behind or (is_due and not self._feed.own_draft(self.run.id))

    def _read_memory(self) -> list[LiveEvent]:
        return self._read_draft(self._feed.own_draft(self.run.id))

    def _read_store(self) -> list[LiveEvent]:
        self._is_behind, self._looked_at = False, time.monotonic()
        summary = self._summary()
        self.run = summary.run
        self._page = max(self._page, summary.first_page)
        end = summary.last_page + 1
        stop = min(end, self._page + _PAGES_A_READ)
        events: list[LiveEvent] = []
        for number, entries in self._journal.pages(summary.thread, self._page, stop):
            if number != self._page:
                break
            events += self._read_page([entry for entry in entries if entry.run == self.run.id])
        if self._page < end:
            # If a page was missing, the read overlapped a write. The next look finds it.
            if self._page == stop:
                self._is_behind = True
            return events
        if self.run.settled:
            self._is_done = True
            settled = Event(type="settled", at=time.time(), text=self.run.status)
            return [*events, self._placed(settled)]
        draft = self._feed.own_draft(self.run.id) or self._feed.shared_draft(self.run.id)
        return events + self._read_draft(draft)

    def _read_page(self, entries: list[e.Entry]) -> list[LiveEvent]:
        steps = list(_steps(entries, self._chars))
        events = []
        for step in steps[self._told :]:
            self._told += 1
            events.append(self._placed(step))
        # A page of another run, such as a new message in the thread, does not end the reply.
        self._page, self._chars, self._told = self._page + 1, 0 if entries else self._chars, 0
        return events

    def _read_draft(self, draft: Draft | None) -> list[LiveEvent]:
        is_current = draft and draft.page == self._page and not self._told
        if not (draft and is_current and (text := draft.text[self._chars :])):
            return []
        self._chars += len(text)
        return [self._placed(Event(type="text_delta", at=time.time(), text=text))]

    def _placed(self, event: Event) -> LiveEvent:
        return LiveEvent(**dict(event), cursor=f"{self._page}-{self._chars}-{self._told}")


def _steps(entries: list[e.Entry], chars_read: int) -> Iterator[Event]:
    """Yield a page's events. A run's first page after a model call has that call's outcome."""
    replies = [each for each in entries if isinstance(each, e.Replied) and each.tokens is not None]
    if any(isinstance(each, e.Retry) and each.remedy == "output" for each in entries):
        replies = []  # Claude has to answer again, as when its answer does not fit the schema.
    if replies and (rest := text_of(replies[0].content)[chars_read:]):
        yield Event(type="text_delta", at=replies[0].at, text=rest)
    elif entries and chars_read and not replies:
        yield Event(type="text_discard", at=entries[0].at)
    for entry in entries:
        yield from events_of(entry)
