"""Work in daemon threads, so that what nobody awaits any longer cannot hold up an exit.

Threads are used again, because starting them took a fifth of a run's step. A ThreadPoolExecutor
would do that too, but the interpreter waits for its threads.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

_MAX_IDLE = 32
_idle: list[tuple[threading.Thread, _Inbox]] = []


def in_background(work: Callable[[], T]) -> Future[T]:
    """Begin the work at once, however much else is under way."""
    future: Future[T] = Future()
    _inbox().put((work, future))
    return future


def _inbox() -> _Inbox:
    with suppress(IndexError):
        thread, inbox = _idle.pop()
        if thread.is_alive():  # It is not, after a fork.
            return inbox
    inbox = SimpleQueue()
    threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    return inbox


def _serve(inbox: _Inbox) -> None:
    while True:
        _do(*inbox.get())
        if len(_idle) >= _MAX_IDLE:
            return
        _idle.append((threading.current_thread(), inbox))


def _do(work: Callable[[], T], future: Future[T]) -> None:
    try:
        future.set_result(Context().run(work))
    except Exception as exc:  # noqa: BLE001 - raised again by whoever reads the future
        future.set_exception(exc)
