"""One call to the Messages API, with each way that it can fail given a name."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from toolcrib.agent.run import Usage
from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid, NotFound

if TYPE_CHECKING:
    import anthropic

_NO_TOOL_SEARCH = re.compile(r"claude-(instant|[123]|(opus|sonnet)-4($|-[01]\b|-\d{8}))")
_PASSING_STATUS = (408, 409, 429)
_PASSING_TYPES = ("rate_limit_error", "api_error", "timeout_error", "overloaded_error")
# The API gives these two no code. A new segment cures both.
_OUTGROWN = re.compile(r"prompt is too long|`signature` in `thinking`")
# The API pings while it thinks, so a stream that is silent for this long is dead.
_SILENCE_S = 120


@dataclass(frozen=True)
class Answer:
    content: list[Json]
    stop_reason: str
    stop_details: Json
    usage: Usage


@dataclass(frozen=True)
class Failure:
    cause: str
    # Passing: try again. Outgrown: try a new segment. Rejected: the request itself is at fault.
    kind: Literal["passing", "outgrown", "rejected", "permanent"]
    retry_after_s: float = 0
    usage: Usage = field(default_factory=Usage)


def check_model(model: str) -> None:
    if _NO_TOOL_SEARCH.search(model):
        raise Invalid(
            f"The model {model} does not support tool search. "
            "Set TOOLCRIB_MODEL to one of version 4.5 or later, such as claude-sonnet-5-6."
        )


def ask(
    connect: Callable[[], anthropic.Anthropic], request: Json, abandoned: threading.Event
) -> Answer | Failure:
    import anthropic  # Takes seconds, which only a model call should pay.
    import httpx2

    # As `extra_body`, the history skips the SDK's walk over every block, which takes far longer
    # than sending it.
    rest = {name: value for name, value in request.items() if name not in ("model", "max_tokens")}
    usage = Usage()
    try:
        with connect().messages.stream(
            model=request["model"],
            max_tokens=request["max_tokens"],
            messages=[],
            extra_body=rest,
            timeout=httpx2.Timeout(_SILENCE_S, connect=5),
        ) as stream:
            whole = False
            for event in stream:
                if abandoned.is_set():
                    break
                if event.type in ("message_start", "message_delta"):
                    usage = _usage(stream.current_message_snapshot.usage)
                whole = event.type == "message_stop"
            if not whole:
                return Failure("Claude's reply broke off.", "passing", usage=usage)
            message = stream.get_final_message()
    except anthropic.APIStatusError as exc:
        return _failure(exc, usage)
    except (anthropic.APIConnectionError, httpx2.HTTPError) as exc:
        return Failure(f"No answer from Claude's API: {exc}", "passing", usage=usage)
    except NotFound as exc:
        return Failure(str(exc), "permanent")
    except (anthropic.CredentialsError, TypeError) as exc:
        if isinstance(exc, TypeError) and "authentication" not in str(exc):
            raise
        return Failure("There is no key for Claude. Set ANTHROPIC_API_KEY.", "permanent")

    # The API refuses a blank text block, even one of its own.
    blocks = [block.to_dict(warnings=False) for block in message.content]
    content = [b for b in blocks if b["type"] != "text" or str(b["text"]).strip()]
    details = message.stop_details.to_dict() if message.stop_details else {}
    return Answer(content, str(message.stop_reason), details, usage)


def _usage(usage: anthropic.types.Usage) -> Usage:
    return Usage(
        input_tokens=usage.input_tokens or 0,
        cache_creation_input_tokens=usage.cache_creation_input_tokens or 0,
        cache_read_input_tokens=usage.cache_read_input_tokens or 0,
        output_tokens=usage.output_tokens or 0,
    )


def _failure(exc: anthropic.APIStatusError, usage: Usage) -> Failure:
    error = exc.body.get("error") if isinstance(exc.body, dict) else None
    text = str(error.get("message") if isinstance(error, dict) else exc.message)[:1000]
    cause = f"Claude's API answered {exc.type or exc.status_code}: {text}"
    # An error inside a stream arrives with status 200, so its type counts too.
    passing = exc.status_code >= 500 or exc.status_code in _PASSING_STATUS
    if (passing or exc.type in _PASSING_TYPES) and exc.error_code != "enforced_spend_limit_reached":
        retry_after = exc.response.headers.get("retry-after", "")
        seconds = float(retry_after) if re.fullmatch(r"\d+(\.\d+)?", retry_after) else 0
        return Failure(cause, "passing", seconds, usage)
    if exc.status_code == 413 or _OUTGROWN.search(text):
        return Failure(cause, "outgrown")
    return Failure(cause, "rejected" if exc.status_code == 400 else "permanent")
