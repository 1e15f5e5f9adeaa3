"""Logs, metrics and traces through Powertools.

The rest of toolcrib only logs. Its loggers are children of the one made here, and the records that
stand for something countable become metrics.
"""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from aws_lambda_powertools import Logger, Metrics, Tracer

from toolcrib import tracing
from toolcrib.text import log_line

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

Handler = Callable[[Any, Any], Any]

logger = Logger(service="toolcrib", json_serializer=log_line)
# Its `service` dimension is the stack's name, from POWERTOOLS_SERVICE_NAME.
metrics = Metrics(namespace="toolcrib")
# Not the HTTP clients: a trace would hold tools' URLs, with their arguments and keys.
tracer = Tracer(patch_modules=["botocore"])

# Its warnings quote whole requests.
logging.getLogger("opensearch").setLevel(logging.CRITICAL)


class _Counter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        counts = {"Errors": int(record.levelno >= logging.ERROR)}
        if "metric" in fields:
            counts[fields["metric"]] = 1
        if record.msg == "run ended":
            counts[f"Runs{fields['status'].title()}"] = 1
        if record.msg in ("run ended", "tokens spent after the end"):
            counts |= {
                # The API counts what went into the cache or came from it apart from the rest.
                "InputTokens": sum(
                    n for name, n in fields.items() if name.endswith("input_tokens")
                ),
                "CachedTokens": fields.get("cache_read_input_tokens", 0),
                "OutputTokens": fields.get("output_tokens", 0),
            }
        for name, count in counts.items():
            if count:
                metrics.add_metric(name, "Count", count)


logger.addHandler(_Counter())
# This is where a crash in the HTTP API is reported.
logging.getLogger("mangum").parent = logging.getLogger(logger.name)
logging.getLogger("mangum").setLevel(logging.WARNING)


def observed(handler: Handler) -> Handler:
    """Wrap a function's handler. Events and replies hold messages and keys, so neither is kept."""

    def flushing(event: Any, context: Any) -> Any:
        try:
            return handler(event, context)
        finally:
            _flush()

    traced = tracer.capture_lambda_handler(flushing, capture_response=False, capture_error=False)
    wrapped: Handler = logger.inject_lambda_context(traced, log_event=False, clear_state=True)
    return wrapped


def observed_server(api: "ASGIApp") -> "ASGIApp":
    """Like `observed`, for a function that is a web server and so has no handler."""

    async def flushing(scope: "Scope", receive: "Receive", send: "Send") -> None:
        try:
            await api(scope, receive, send)
        finally:
            _flush()

    return flushing


def _flush() -> None:
    """Lambda freezes the process as soon as it has answered."""
    tracing.flush()
    if metrics.metric_set:
        metrics.flush_metrics()
