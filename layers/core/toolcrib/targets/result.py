"""What goes into a tool call and what comes out."""

import time
from dataclasses import dataclass, field
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from toolcrib import tracing
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Unavailable

USER_HEADER = "X-Toolcrib-User"
OUTCOME_UNKNOWN = "Its outcome is unknown: it may have taken effect. Check before you repeat it."
# A proxy answers with these after it has passed a request on and then stopped waiting.
_GAVE_UP = (408, 499)


def turned_away(status: int) -> bool:
    """Whether an HTTP status says that the request had no effect."""
    return 400 <= status < 500 and status not in _GAVE_UP


def doubt(tool: Tool) -> str:
    """Return what to add to the error of a call that may have reached its tool."""
    return "" if tool.read_only else f" {OUTCOME_UNKNOWN}"


@dataclass(frozen=True)
class CallContext:
    # The same for every attempt at one call.
    idempotency_key: str
    # The person behind the message, as the caller named them.
    user: str | None = None
    # The caller's id. It keeps MCP sessions apart, and is not sent.
    caller: str = ""
    call_id: str | None = None
    # The span that the call is made under. `Targets` puts the call's own in its place.
    trace: tracing.Parent | None = field(default_factory=tracing.current)

    def trace_fields(self) -> dict[str, str]:
        """Return W3C's trace context, which has one name in HTTP's headers and MCP's `_meta`."""
        traceparent = self.trace.traceparent if self.trace else None
        return {"traceparent": traceparent} if traceparent else {}

    def fields(self) -> dict[str, str]:
        values = {"idempotency_key": self.idempotency_key, "user": self.user}
        return {name: value for name, value in values.items() if value}

    def headers(self) -> dict[str, str]:
        """Return the context as HTTP headers. Percent-encoding keeps any text inside its header."""
        values = {
            "Idempotency-Key": self.idempotency_key,
            USER_HEADER: self.user,
        } | self.trace_fields()
        return {
            name: quote(value, safe="@:/+=,|", errors="replace")
            for name, value in values.items()
            if value
        }


@dataclass(frozen=True)
class RawFile:
    media_type: str
    content: bytes = field(repr=False)


class ToolResult(BaseModel):
    model_config = ConfigDict(frozen=True)

    # Text, or Claude's `text`, `image` and `document` blocks.
    content: str | list[Json]
    is_error: bool = False
    # The headers of an HTTP reply that say something about its body, by their lower-case names.
    headers: dict[str, str] = Field({}, exclude_if=lambda headers: not headers)
    # The files that became no image or document, such as a spreadsheet. A run keeps them.
    other_files: SkipJsonSchema[list[RawFile]] = Field([], exclude=True)

    @classmethod
    def error(cls, message: str) -> "ToolResult":
        return cls(content=message, is_error=True)


def left_s(deadline: float) -> float:
    """Nothing may start once the caller has been told that the time is up."""
    if (left := deadline - time.monotonic()) <= 0:
        raise Unavailable("The call timed out before it could start. Nothing was sent.")
    return left


def timed_out(tool: Tool) -> ToolResult:
    return ToolResult.error(f"The call timed out after {tool.timeout_seconds:g} s.{doubt(tool)}")
