"""A request's waits count from its arrival, which a cold start may put seconds before its work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_arrived_at: ContextVar[float] = ContextVar("arrived_at")


@contextmanager
def arrived(at: float) -> Iterator[None]:
    """Say when the request that is handled inside arrived."""
    token = _arrived_at.set(at)
    try:
        yield
    finally:
        _arrived_at.reset(token)


def left_of(wait_s: float) -> float:
    """Return what is left of a wait that began when the request arrived."""
    now = time.time()
    spent_s = max(now - _arrived_at.get(now), 0)
    return max(wait_s - spent_s, 0)
