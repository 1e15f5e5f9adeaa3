"""What reaches a run's readers ahead of the journal: the draft of a reply, and word of a change.

Nothing depends on it. A reader that misses a draft gets the whole reply from the journal.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pydantic import BaseModel

from toolcrib.background import in_background
from toolcrib.errors import Unavailable
from toolcrib.ports import Store, Write
from toolcrib.tables import Table

# Its argument says whether the journal has changed. If not, a draft has.
Listener = Callable[[bool], object]

_SHARE_EVERY_S = 0.3
# A write is billed by its size, so a long draft is written less often.
_SHARED_CHARS_A_SECOND = 10_000
_KEEP_S = 3600
_KEY = "draft"

log = logging.getLogger(__name__)


class Draft(BaseModel):
    """The text so far of the reply that Claude is writing."""

    # The journal's page after the one that records the model call. Each attempt has its own.
    page: int
    text: str = ""


class Drafting(NamedTuple):
    write: Callable[[str], None]
    close: Callable[[], None]


class Feed:
    def __init__(self, store: Store, *, is_shared: bool) -> None:
        """`is_shared` says that readers are in other processes, and get drafts from the store."""
        self.is_shared = is_shared
        self._store = store
        self._drafts: dict[str, Draft] = {}
        self._listeners: dict[str, list[Listener]] = {}
        self._lock = threading.Lock()

    def own_draft(self, run_id: str) -> Draft | None:
        """Return the draft that this process is writing, without a read of the store."""
        return self._drafts.get(run_id)

    def shared_draft(self, run_id: str) -> Draft | None:
        return self._table(run_id).get(_KEY) if self.is_shared else None

    @contextmanager
    def listening(self, run_id: str, listener: Listener) -> Iterator[None]:
        """The listener is called in a worker's thread, and must not block."""
        with self._lock:
            self._listeners.setdefault(run_id, []).append(listener)
        try:
            yield
        finally:
            with self._lock:
                self._listeners[run_id].remove(listener)
                if not self._listeners[run_id]:
                    del self._listeners[run_id]

    def announce(self, run_id: str, *, in_journal: bool) -> None:
        with self._lock:
            for listener in self._listeners.get(run_id, ()):
                listener(in_journal)

    def begin(self, run_id: str, page: int) -> Drafting:
        """Begin a new draft, which its writer must close."""
        draft, done = Draft(page=page), threading.Event()

        def write(text: str) -> None:
            is_first = bool(text) and not draft.text
            draft.text += text
            self.announce(run_id, in_journal=False)
            if is_first and self.is_shared:
                in_background(lambda: self._share(run_id, draft, done))

        def close() -> None:
            done.set()
            self._drafts.pop(run_id, None)

        self._drafts[run_id] = draft
        return Drafting(write, close)

    def erasures(self, run_id: str) -> list[Write]:
        return [self._table(run_id).delete(_KEY)] if self.is_shared else []

    def _share(self, run_id: str, draft: Draft, done: threading.Event) -> None:
        shared_chars = 0
        while not done.is_set():
            chars = len(draft.text)
            if chars > shared_chars:
                try:
                    self._table(run_id).save(_KEY, draft, expires_at=time.time() + _KEEP_S)
                    shared_chars = chars
                except Unavailable:
                    log.warning("draft not shared", extra={"run_id": run_id})
            done.wait(max(_SHARE_EVERY_S, chars / _SHARED_CHARS_A_SECOND))

    def _table(self, run_id: str) -> Table[Draft]:
        return Table(self._store, f"drafts/{run_id}", Draft)
