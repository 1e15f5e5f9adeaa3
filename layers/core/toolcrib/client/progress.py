"""Following work on many tools: waiting for the indexer, and showing progress."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from toolcrib.client.connection import Connection
from toolcrib.operations.search import index_status
from toolcrib.search.status import IndexStatus

_TOOLS_A_LINE = 2000
# An indexer that has not moved for this long is stuck, and waiting on would hang the program.
_PATIENCE_S = 180


def follow_index(connection: Connection) -> Iterator[IndexStatus]:
    """Yield the index's status until it has caught up, or has stalled."""
    status, moved_at, pause_s = connection.send(index_status), time.monotonic(), 0.02
    yield status
    while (status.behind or status.rebuilding) and time.monotonic() - moved_at < _PATIENCE_S:
        pause_s = min(pause_s * 1.5, 1)
        time.sleep(pause_s)
        previous, status = status, connection.send(index_status)
        if status != previous:
            moved_at = time.monotonic()
        yield status


@contextmanager
def progress(doing: str, did: str, total: int, *, as_bar: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how many tools are done, and shows a bar or else some lines."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not as_bar) as bars:
        bar, before = bars.add_task(f"{doing} {total:,} tools", total=total or None), 0

        def reach(done: int) -> None:
            nonlocal before
            bars.update(bar, completed=done)
            if not as_bar and done // _TOOLS_A_LINE > before // _TOOLS_A_LINE:
                print(f"{did} {done:,} of {total:,} tools.", file=sys.stderr)
            before = done

        yield reach
