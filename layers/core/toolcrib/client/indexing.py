"""Waiting for the indexer."""

import time
from collections.abc import Iterator

from toolcrib.client.connection import Connection
from toolcrib.operations.search import index_status
from toolcrib.search.status import IndexStatus

# An indexer that has not moved for this long is stuck, and waiting on would hang the program.
_PATIENCE_S = 180


def follow_index(connection: Connection) -> Iterator[IndexStatus]:
    """Yield the index's status until it has caught up, or has stalled."""
    status, moved_at, pause_s = connection.send(index_status), time.monotonic(), 0.02
    yield status
    while (status.behind or status.rebuilding) and time.monotonic() - moved_at < _PATIENCE_S:
        time.sleep(pause_s := min(pause_s * 1.5, 1))
        if status != (status := connection.send(index_status)):
            moved_at = time.monotonic()
        yield status
