"""Cut a large import into requests that a deployed API takes in time."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeVar

from pydantic_core import to_json

from toolcrib.catalog.names import possible_names
from toolcrib.client.progress import progress
from toolcrib.operations import MAX_BODY_BYTES
from toolcrib.operations.sources import PruneRequest

T = TypeVar("T")

BATCH_BYTES = MAX_BODY_BYTES // 4
# A tool may have either of two names, so such a range holds half as many tools.
PRUNE_NAMES = 10_000


def batches(items: Sequence[T], most: int) -> Iterator[list[T]]:
    """Yield at least one batch."""
    batch: list[T] = []
    size = 0
    for item in items:
        item_size = len(to_json(item))
        if batch and (len(batch) == most or size + item_size > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item_size
    yield batch


def with_progress(tools: Sequence[T], most: int) -> Iterator[list[T]]:
    """Yield batches, and show how many tools have been sent."""
    as_bar, done = sys.stderr.isatty() and len(tools) > most, 0
    with progress("Storing", "Sent", len(tools), as_bar=as_bar) as reach:
        for batch in batches(tools, most):
            yield batch
            reach(done := done + len(batch))


def prune_requests(source: str, keep: list[str] | None, **fields: Any) -> Iterator[PruneRequest]:
    """Cover all of the source's names with ranges, each with the tools that may lie in it."""
    if keep is None:
        yield PruneRequest(keep=None, **fields)
        return
    claims = defaultdict(list)
    for given in keep:
        for name in possible_names(given, source):
            claims[name].append(given)
    parts = list(batches(sorted(claims.items()), PRUNE_NAMES))
    ends = [None, *(part[-1][0] for part in parts[:-1]), None]
    for part, (after, through) in zip(parts, pairwise(ends), strict=True):
        kept = sorted({given for _, claimants in part for given in claimants})
        yield PruneRequest(keep=kept, after=after or "", through=through, **fields)
