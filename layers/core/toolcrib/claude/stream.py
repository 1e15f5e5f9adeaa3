"""One call to the Messages API, with each way that it can fail given a name."""

from __future__ import annotations

import re
import socket
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from pydantic_core import from_json, to_json

from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import check_value, whole_text
from toolcrib.claude.cloud_errors import Kind, read_cloud_error
from toolcrib.claude.usage import Usage
from toolcrib.errors import Invalid, NotFound

if TYPE_CHECKING:
    import anthropic
    import httpx2

_NO_TOOL_SEARCH = re.compile(r"claude-(instant|[123]|(opus|sonnet)-4($|-[01]\b|[-@]\d{8}))")
_PASSING_STATUS = (408, 409, 429)
_PASSING_TYPES = ("rate_limit_error", "api_error", "timeout_error", "overloaded_error")
# The API gives these two no code. A new segment cures both.
_OUTGROWN = re.compile(r"prompt is too long|`signature` in `thinking`")
_ACCOUNT_STATUS = (401, 402, 403)
_ACCOUNT_TYPES = ("authentication_error", "billing_error", "permission_error")
# The API reports these as faults of the request, with no code. A real fault of a request begins
# with the path of its field, and may quote any text.
_ABOUT_THE_ACCOUNT = re.compile(
    r"(?!messages\.|tools[.:]|system[.:]).*"
    r"\b(usage limit|spend(ing)? limit|credit balance|billing|organization|workspace|API key)",
    re.IGNORECASE,
)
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
# For a reply that ends before the API has counted it.
_CHARS_PER_TOKEN = 4


@dataclass(frozen=True)
class Answer:
    content: list[Json]
    stop_reason: str
    stop_details: Json
    usage: Usage


@dataclass(frozen=True)
class Failure:
    cause: str
    kind: Kind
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
    """Pass a `reply` to know the tokens of a call that fails, or to hang up on one under way."""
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
            reply.response = events.response
            if abandoned.is_set():
                return reply.outcome()
            for event in events:
                if abandoned.is_set():
                    break
                reply.add(cast(Json, event))
    except anthropic.APIStatusError as exc:
        return failure_of(exc)
    except (anthropic.APIConnectionError, httpx2.HTTPError) as exc:
        return Failure(f"No answer from Claude's API: {exc}", "passing")
    except NotFound as exc:
        return Failure(str(exc), "account")
    except Invalid as exc:  # The provider lacks what the request needs.
        return Failure(str(exc), "permanent")
    except (anthropic.CredentialsError, TypeError) as exc:
        if isinstance(exc, TypeError) and "authentication" not in str(exc):
            raise
        return Failure("There is no key for Claude. Set ANTHROPIC_API_KEY.", "account")
    return reply.outcome()


class Reply:
    """A message, put together from its stream."""

    def __init__(self) -> None:
        self.response: httpx2.Response | None = None
        self._reported = Usage()
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._stop: Json = {}
        self._whole = False

    @property
    def usage(self) -> Usage:
        """The API counts output only at a reply's end, so until then it is estimated."""
        if self._stop:
            return self._reported
        chars = sum(len(piece) for pieces in list(self._pieces.values()) for piece in pieces)
        return self._reported + Usage(output_tokens=chars // _CHARS_PER_TOKEN)

    def hang_up(self) -> None:
        """End the stream from another thread, so that the API stops writing and billing.

        The reader cannot do that: while Claude thinks only pings arrive, and the SDK hides them.
        """
        response = self.response
        if response and not response.is_closed and "network_stream" in response.extensions:
            connection = response.extensions["network_stream"].get_extra_info("socket")
            with suppress(OSError):  # The other side has just closed it.
                connection.shutdown(socket.SHUT_RDWR)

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
        self._reported = Usage(**{name: usage.get(name) or n for name, n in self._reported})


def failure_of(exc: anthropic.APIStatusError) -> Failure:
    if from_cloud := read_cloud_error(exc):
        cause, kind = from_cloud
        return Failure(cause, "outgrown" if _OUTGROWN.search(cause) else kind)
    error = exc.body.get("error") if isinstance(exc.body, dict) else None
    text = str(error.get("message") if isinstance(error, dict) else exc.message)[:1000]
    cause = f"Claude's API answered {exc.type or exc.status_code}: {text}"
    # An error inside a stream arrives with status 200, so its type counts too.
    passing = exc.status_code >= 500 or exc.status_code in _PASSING_STATUS
    passing = passing or exc.type in _PASSING_TYPES
    should_retry = {"true": True, "false": False}.get(
        exc.response.headers.get("x-should-retry", ""), passing
    )
    if should_retry and exc.error_code != "enforced_spend_limit_reached":
        retry_after = exc.response.headers.get("retry-after", "")
        seconds = float(retry_after) if re.fullmatch(r"\d+(\.\d+)?", retry_after) else 0
        return Failure(cause, "passing", seconds)
    if exc.status_code == 413 or _OUTGROWN.search(text):
        return Failure(cause, "outgrown")
    if "workspace" in text.lower():
        cause += " (Check TOOLCRIB_ANTHROPIC_WORKSPACE_ID.)"
    else:
        cause += _ADVICE.get(exc.status_code, "")
    is_refused = exc.status_code in _ACCOUNT_STATUS or exc.type in _ACCOUNT_TYPES
    # A rate limit that is not worth another try is a spend limit.
    if is_refused or exc.type == "rate_limit_error" or _ABOUT_THE_ACCOUNT.match(text):
        return Failure(cause, "account")
    return Failure(cause, "rejected" if exc.status_code == 400 else "permanent")
