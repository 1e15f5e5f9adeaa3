"""OpenTelemetry spans, named as in release 0.1.0 of the GenAI conventions.

Spans hold names, ids and counts, never content. They have a provider of their own, because the
global one would also export libraries' spans, which quote URLs and errors. With no endpoint set,
nothing is imported and every function here does nothing.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from toolcrib.settings import wants_traces

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.sdk.trace import SpanProcessor, Tracer
    from opentelemetry.trace import Span as OtelSpan

Attributes = Mapping[str, str | int | None]

# A function waits for its spans to be sent, so a collector that is down must not hold it for long.
_EXPORT_TIMEOUT_S = 2


@dataclass(frozen=True)
class Parent:
    """A span as W3C's `traceparent`, with the attributes that the spans under it share."""

    traceparent: str | None = None
    attributes: Attributes = field(default_factory=dict)


@dataclass
class Span:
    # What to send to a service that this span calls. None if tracing is off.
    traceparent: str | None = None
    attributes: dict[str, str | int | None] = field(default_factory=dict)
    # A kind of failure, never its message.
    error: str | None = None


_parent: ContextVar[Parent | None] = ContextVar("parent", default=None)


def current() -> Parent | None:
    """Return the parent of this thread's spans, to take it to another thread."""
    return _parent.get()


@contextmanager
def under(parent: Parent | None) -> Iterator[None]:
    token = _parent.set(parent)
    try:
        yield
    finally:
        _parent.reset(token)


@contextmanager
def span(name: str, attributes: Attributes, *, is_client: bool = False) -> Iterator[Span]:
    if (exporting := _exporting()) is None:
        yield Span()
        return
    from opentelemetry.trace import SpanKind, StatusCode

    parent, kind = current() or Parent(), SpanKind.CLIENT if is_client else SpanKind.INTERNAL
    started = exporting[0].start_span(name, _context(parent.traceparent), kind)
    own = Span(_traceparent(started), {**parent.attributes, **attributes})
    try:
        yield own
    except Exception as exc:
        own.error = type(exc).__name__
        raise
    finally:
        started.set_attributes(_given(own.attributes | {"error.type": own.error}))
        started.set_status(StatusCode.ERROR if own.error else StatusCode.UNSET)
        started.end()


def new_root() -> str | None:
    """Choose the ids of a span that `end_root` will send, perhaps from another process."""
    exporting = _exporting()
    return _traceparent(exporting[0].start_span("", _context(None))) if exporting else None


def end_root(root: Parent, name: str, elapsed_s: float, error: str | None) -> None:
    if not root.traceparent or (exporting := _exporting()) is None:
        return
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import Status, StatusCode, get_current_span

    tracer, processor = exporting
    now_ns = time.time_ns()
    ended = ReadableSpan(
        name,
        get_current_span(_context(root.traceparent)).get_span_context(),
        resource=tracer.resource,
        attributes=_given({**root.attributes, "error.type": error}),
        status=Status(StatusCode.ERROR if error else StatusCode.UNSET),
        start_time=now_ns - int(elapsed_s * 1e9),
        end_time=now_ns,
        instrumentation_scope=InstrumentationScope("toolcrib"),
    )
    processor.on_end(ended)


def flush() -> None:
    """Send the spans that have ended. A process that exits does so by itself."""
    if exporting := _exporting():
        exporting[1].force_flush()


@cache
def _exporting() -> tuple[Tracer, SpanProcessor] | None:
    if not wants_traces():
        return None
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import Tracer, TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "toolcrib"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    processor = BatchSpanProcessor(OTLPSpanExporter(timeout=_EXPORT_TIMEOUT_S))
    provider.add_span_processor(processor)
    tracer = provider.get_tracer("toolcrib")
    return (tracer, processor) if isinstance(tracer, Tracer) else None  # See OTEL_SDK_DISABLED.


def _context(traceparent: str | None) -> Context:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})


def _traceparent(span: OtelSpan) -> str:
    ids = span.get_span_context()
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"


def _given(attributes: Attributes) -> dict[str, str | int]:
    return {name: value for name, value in attributes.items() if value is not None}
