"""Runs the blocking client in threads, and an async caller's callbacks in its own event loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# As many calls at once as a hosted run makes.
_PARALLEL = 16
# Threads start on demand. asyncio's default pool is so small that waiting runs would fill it.
_POOL = ThreadPoolExecutor(1024, "toolcrib-client")


@dataclass
class _Awaiter:
    loop: asyncio.AbstractEventLoop
    gone: threading.Event = field(default_factory=threading.Event)


_awaiter: ContextVar[_Awaiter | None] = ContextVar("awaiter", default=None)


async def in_thread(work: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    awaiter, context = _Awaiter(asyncio.get_running_loop()), copy_context()
    context.run(_awaiter.set, awaiter)
    try:
        return await asyncio.wrap_future(_POOL.submit(context.run, partial(work, *args, **kwargs)))
    finally:
        awaiter.gone.set()


def in_parallel(jobs: Iterable[Callable[[], object]]) -> None:
    """Let every job end, then raise the first error."""
    pool = ThreadPoolExecutor(_PARALLEL)
    try:
        futures = [pool.submit(copy_context().run, call_back, job) for job in jobs]
        errors = [future.exception() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
    if error := next(filter(None, errors), None):
        raise error


def stop_if_cancelled() -> None:
    if (awaiter := _awaiter.get()) and awaiter.gone.is_set():
        raise asyncio.CancelledError


def call_back(function: Callable[..., Any], *args: Any) -> Any:
    """Call the user's code. A coroutine runs in the event loop that awaits us, if there is one."""
    stop_if_cancelled()
    value = function(*args)
    if not inspect.iscoroutine(value):
        return value
    if awaiter := _awaiter.get():
        return asyncio.run_coroutine_threadsafe(value, awaiter.loop).result()
    return asyncio.run(value)
