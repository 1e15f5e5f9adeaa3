"""Regex search: rule tools out by the plain strings in a pattern, then have a worker try it."""

import marshal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from toolcrib.errors import Invalid
from toolcrib.search.index import Index, Scope

# A search has to end within a second. Large catalogs get this much for each 10,000 tools, but no
# single batch gets more, so endless backtracking is stopped as soon in any catalog.
_SECONDS = 0.7
_BATCH_ROWS = 1000
_MAX_IDLE_WORKERS = 4

# The only letters outside ASCII that match an ASCII letter when case is ignored.
_LOOKALIKES = {"İ": b"i", "ı": b"i", "ſ": b"s", "\u212a": b"k"}


class RegexSearch:
    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._folded: tuple[object, list[bytes], list[bytes]] = (None, [], [])

    def find(self, index: Index, scope: Scope, pattern: str, most: int) -> list[tuple[str, float]]:
        """Return names and scores: 1 where the name matches, then 0.5 where another field does."""
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = _Worker()
        if not worker.is_alive():
            worker = _Worker()
        worker.seconds = _SECONDS * max(1, scope.count / 10_000)
        clues = worker.ask(pattern, None)
        if isinstance(clues, str):
            self._release(worker)
            raise Invalid(f"The regular expression is not valid: {clues}.")

        def matches(folded: list[bytes], read: Callable[[int], bytes]) -> Iterator[int]:
            for start in range(0, scope.count, _BATCH_ROWS):
                if rows := _narrow(scope.by_name[start : start + _BATCH_ROWS], folded, clues):
                    yield from (rows[at] for at in worker.ask(pattern, list(map(read, rows))))

        names, texts = self._fold(index)
        exact = index.rows.get(pattern)
        found = {exact: 1.0} if exact is not None and scope.mask[exact] else {}
        for score, rows in (
            (1.0, matches(names, lambda row: index.names[row].encode())),
            (0.5, matches(texts, index.columns.texts.__getitem__)),
        ):
            while len(found) < most and (row := next(rows, None)) is not None:
                found.setdefault(row, score)
        self._release(worker)
        return [(index.names[row], score) for row, score in found.items()]

    def _release(self, worker: "_Worker") -> None:
        if len(self._idle) < _MAX_IDLE_WORKERS:
            self._idle.append(worker)

    def _fold(self, index: Index) -> tuple[list[bytes], list[bytes]]:
        """Return each row's name and text in lowercase, folding only rows that are new."""
        lineage, names, texts = self._folded
        if lineage is not index.lineage:
            names, texts = [], []
        if len(names) < len(index.names):
            names = names + [_fold(name.encode()) for name in index.names[len(names) :]]
            texts = texts + [_fold(text) for text in index.columns.texts[len(texts) :]]
            self._folded = (index.lineage, names, texts)
        return names, texts


def _fold(text: bytes) -> bytes:
    if b"\xc4" in text or b"\xc5" in text or b"\xe2" in text:
        for letter, plain in _LOOKALIKES.items():
            text = text.replace(letter.encode(), plain)
    return text.lower()


def _narrow(rows: list[int], folded: list[bytes], clues: list[list[bytes]]) -> list[int]:
    """Keep the rows whose text has a string from every set of clues. No other can match."""
    for strings in clues:
        kept = {row for string in strings for row in rows if string in folded[row]}
        rows = list(filter(kept.__contains__, rows)) if kept else []
    return rows


class _Worker:
    """A child process, which ends when this object does."""

    def __init__(self) -> None:
        script = Path(__file__).with_name("regex_worker.py")
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._stop = weakref.finalize(self, _stop, self._process)
        self.seconds = _SECONDS
        self.ask("", None)  # Starting up is not the pattern's time.

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, pattern: str, texts: list[bytes] | None) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        allowed_s = min(max(self.seconds, 0.001), _SECONDS)
        request = marshal.dumps((pattern, texts, allowed_s))
        started = time.monotonic()
        with suppress(BrokenPipeError):
            requests.write(len(request).to_bytes(4) + request)
            requests.flush()
        reply = replies.read(int.from_bytes(replies.read(4)))
        self.seconds -= time.monotonic() - started
        out_of_time = texts and self.seconds <= 0
        if not reply or out_of_time:
            self._stop()
            raise Invalid(
                "The regular expression took too long and was stopped. Avoid a repeat inside a "
                "repeat, such as (a+)+, and give it a plain word to look for."
            )
        return marshal.loads(reply)


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
