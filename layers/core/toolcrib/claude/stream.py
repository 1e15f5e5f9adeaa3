"""One call to the Messages API, with each way that it can fail given a name."""

from __future__ import annotations

import re
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, cast

from pydantic_core import from_json, to_json

from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import check_value, whole_text
from toolcrib.claude.usage import Usage
from toolcrib.errors import Invalid, NotFound

if TYPE_CHECKING:
    import anthropic

_NO_TOOL_SEARCH = re.compile(r"claude-(instant|[123]|(opus|sonnet)-4($|-[01]\b|-\d{8}))")
_PASSING_STATUS = (408, 409, 429)
_PASSING_TYPES = ("rate_limit_error", "api_error", "timeout_error", "overloaded_error")
# The API gives these two no code. A new segment cures both.
_OUTGROWN = re.compile(r"prompt is too long|`signature` in `thinking`")
_ADVICE = {
    401: " (This is about Claude's credentials, such as ANTHROPIC_API_KEY, not toolcrib's key.)",
    404: " (Check TOOLCRIB_MODEL.)",
}
# The API pings while it thinks, so a stream that is silent for this long is dead.
_SILENCE_S = 120
# The fields of a block that arrive in pieces.
_STREAMED = {"text", "thinking", "signature", "partial_json"}
# More than any reply has room for.
_MAX_CALL_BYTES = 4_000_000
# These may end a reply inside a call. Such a reply is never used.
_CUT_SHORT = ("max_tokens", "model_context_window_exceeded", "refusal")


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


def check_model(model: str) -> None:
    if _NO_TOOL_SEARCH.search(model):
        raise Invalid(
            f"The model {model} does not support tool search. "
            "Set TOOLCRIB_MODEL to one of version 4.5 or later, such as claude-sonnet-5-6."
        )


def ask(
    connect: Callable[[], anthropic.Anthropic],
    request: Json,
    abandoned: threading.Event,
    reply: Reply | None = None,
) -> Answer | Failure:
    """Pass a `reply` to know the tokens of a call that fails, or that is still under way."""
    import anthropic  # Takes seconds, which only a model call should pay.
    import httpx2

    reply = reply or Reply()
    try:
        client, body = connect(), request | {"stream": True}
        # Bytes go in and plain events come out. The SDK's walk over the history and its model for
        # each event take longer than all the rest of a step. Only a cloud's client needs the
        # request as a dictionary, because it rewrites parts of it.
        is_plain = type(client) is anthropic.Anthropic
        with client.post(
            "/v1/messages",
            content=to_json(body) if is_plain else None,
            body=None if is_plain else body,
            options={"timeout": httpx2.Timeout(_SILENCE_S, connect=5)},
            cast_to=object,
            stream=True,
            stream_cls=anthropic.Stream[object],
        ) as events:
            for event in events:
                if abandoned.is_set():
                    break
                reply.add(cast(Json, event))
    except anthropic.APIStatusError as exc:
        return _failure(exc)
    except (anthropic.APIConnectionError, httpx2.HTTPError) as exc:
        return Failure(f"No answer from Claude's API: {exc}", "passing")
    except NotFound as exc:
        return Failure(str(exc), "permanent")
    except (anthropic.CredentialsError, TypeError) as exc:
        if isinstance(exc, TypeError) and "authentication" not in str(exc):
            raise
        return Failure("There is no key for Claude. Set ANTHROPIC_API_KEY.", "permanent")
    return reply.outcome()


class Reply:
    """A message, put together from its stream."""

    def __init__(self) -> None:
        self.usage = Usage()
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._stop: Json = {}
        self._whole = False

    def add(self, event: Json) -> None:
        match event:
            case {"type": "message_start", "message": {"usage": usage}}:
                self._count(usage)
            case {"type": "content_block_start", "index": index, "content_block": block}:
                self._blocks[index] = block
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for name in _STREAMED & delta.keys():
                    self._pieces[index, name].append(delta[name])
                if "citation" in delta:
                    block = self._blocks[index]
                    block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            case {"type": "message_delta", "delta": delta, "usage": usage}:
                self._stop = delta
                self._count(usage)
            case {"type": "message_stop"}:
                self._whole = True

    def outcome(self) -> Answer | Failure:
        if not self._whole:
            return Failure("Claude's reply broke off.", "passing")
        reason = str(self._stop.get("stop_reason"))
        for (index, name), pieces in self._pieces.items():
            block, text = self._blocks[index], whole_text("".join(pieces))
            if name != "partial_json":
                block[name] = (block.get(name) or "") + text
            elif text:
                try:
                    block["input"] = from_json(text, allow_inf_nan=False)
                    check_value(block["input"], "it", _MAX_CALL_BYTES)
                except (ValueError, Invalid) as exc:
                    if reason not in _CUT_SHORT:
                        return Failure(f"Claude's call cannot be read: {exc}", "passing")
        # The API refuses a blank text block, even one of its own.
        content = [b for b in self._blocks.values() if b["type"] != "text" or b["text"].strip()]
        return Answer(content, reason, self._stop.get("stop_details") or {}, self.usage)

    def _count(self, usage: Json) -> None:
        """Each count is the total so far. One that is missing or null has not changed."""
        self.usage = Usage(**{name: usage.get(name) or count for name, count in self.usage})


def _failure(exc: anthropic.APIStatusError) -> Failure:
    error = exc.body.get("error") if isinstance(exc.body, dict) else None
    text = str(error.get("message") if isinstance(error, dict) else exc.message)[:1000]
    cause = f"Claude's API answered {exc.type or exc.status_code}: {text}"
    # An error inside a stream arrives with status 200, so its type counts too.
    passing = exc.status_code >= 500 or exc.status_code in _PASSING_STATUS
    if (passing or exc.type in _PASSING_TYPES) and exc.error_code != "enforced_spend_limit_reached":
        retry_after = exc.response.headers.get("retry-after", "")
        seconds = float(retry_after) if re.fullmatch(r"\d+(\.\d+)?", retry_after) else 0
        return Failure(cause, "passing", seconds)
    if exc.status_code == 413 or _OUTGROWN.search(text):
        return Failure(cause, "outgrown")
    if exc.status_code == 400:
        return Failure(cause, "rejected")
    return Failure(cause + _ADVICE.get(exc.status_code, ""), "permanent")
