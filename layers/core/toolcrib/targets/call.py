"""What goes into a tool call and what comes out."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict

from toolcrib.catalog.tool import Json


@dataclass(frozen=True)
class CallContext:
    # The same for every attempt at one call.
    idempotency_key: str
    # The person behind the message, as the caller named them.
    user: str | None = None


class ToolResult(BaseModel):
    model_config = ConfigDict(frozen=True)

    # Text, or Claude's `text`, `image` and `document` blocks.
    content: str | list[Json]
    is_error: bool = False

    @classmethod
    def error(cls, message: str) -> "ToolResult":
        return cls(content=message, is_error=True)
