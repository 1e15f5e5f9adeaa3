"""What the indexer function does when the catalog's stream wakes it."""

import logging
from typing import Any

from toolcrib.bootstrap import AwsApp
from toolcrib.errors import Unavailable
from toolcrib.lambdas.telemetry import metrics

# Between slices, OpenSearch hears of the changes that came in during a long round of embedding.
_SLICE_S = 15
# For the step that is under way when the time is up, and for a snapshot.
_MARGIN_S = 60

log = logging.getLogger(__name__)


def index(app: AwsApp, context: Any) -> None:
    """Follow the catalog's log. No record is read, so neither order nor repeats can matter."""
    deadline = app.clock() + context.get_remaining_time_in_millis() / 1000 - _MARGIN_S
    try:
        while not app.indexer.catch_up(min(deadline, app.clock() + _SLICE_S)):
            if app.clock() >= deadline:
                app.request_indexing()
                break
    except Unavailable as exc:
        log.warning("indexing put off until the next sweep", extra={"cause": str(exc)})
    metrics.add_metric("IndexLag", "Count", app.indexer.status().behind)
