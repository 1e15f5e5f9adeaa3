"""What goes into a tool call and what comes out."""

from dataclasses import dataclass
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict

from toolcrib.catalog.tool import Json, Tool

USER_HEADER = "X-Toolcrib-User"
OUTCOME_UNKNOWN = "Its outcome is unknown: it may have taken effect. Check before you repeat it."


def doubt(tool: Tool) -> str:
    """Return what to add to the error of a call that may have reached its tool."""
    return "" if tool.read_only else f" {OUTCOME_UNKNOWN}"


@dataclass(frozen=True)
class CallContext:
    # The same for every attempt at one call.
    idempotency_key: str
    # The person behind the message, as the caller named them.
    user: str | None = None

    def fields(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value}

    def headers(self) -> dict[str, str]:
        """Return the context as HTTP headers. Percent-encoding keeps any text inside its header."""
        values = {"Idempotency-Key": self.idempotency_key, USER_HEADER: self.user}
        return {
            name: quote(value, safe="@:/+=,|", errors="replace")
            for name, value in values.items()
            if value
        }


class ToolResult(BaseModel):
    model_config = ConfigDict(frozen=True)

    # Text, or Claude's `text`, `image` and `document` blocks.
    content: str | list[Json]
    is_error: bool = False

    @classmethod
    def error(cls, message: str) -> "ToolResult":
        return cls(content=message, is_error=True)
