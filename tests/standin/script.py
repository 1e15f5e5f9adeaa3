"""The steps that a script is made of."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Failure:
    status: int
    retry_after: float | None
    error_code: str | None
    in_stream: bool
    message: str
    should_retry: bool | None


@dataclass(frozen=True)
class Reply:
    """What the model answers. The stand-in adds thinking, signatures, ids and usage."""

    content: list = field(default_factory=list)
    stop_reason: str | None = "end_turn"
    stop_details: dict | None = None
    failure: Failure | None = None
    cut: bool = False
    searches: tuple = ()
    # How long the stream holds nothing but pings before the reply.
    thinking_s: float = 0
    # The output tokens that the reply needs. With a lower `max_tokens` it is cut.
    tokens: int = 0
    # The stream stops after this many deltas of text, until the event is set.
    hold: tuple | None = None


def say(text, stop_reason="end_turn"):
    """Answer in text. An empty text gives empty content, without even a thinking block."""
    return Reply([{"type": "text", "text": text}] if text else [], stop_reason)


def call(name, arguments=None, stop_reason="tool_use", text=None):
    return calls((name, arguments or {}), stop_reason=stop_reason, text=text)


def calls(*pairs, stop_reason="tool_use", text=None):
    """Call several tools at once, each given as (name, arguments), after the text if any."""
    said = [{"type": "text", "text": text}] if text else []
    uses = [{"type": "tool_use", "name": name, "input": arguments} for name, arguments in pairs]
    return Reply(said + uses, stop_reason)


def fail(
    status,
    retry_after=None,
    error_code=None,
    in_stream=False,
    message="Scripted failure.",
    should_retry=None,
):
    """An API error. With `in_stream`, a streaming request gets a 200 and then an error event."""
    return Reply(failure=Failure(status, retry_after, error_code, in_stream, message, should_retry))


def spend_limit():
    """The error at a spend limit that the account has set for itself."""
    message = "You have reached your specified API usage limits. You will regain access tomorrow."
    return fail(400, message=message)


def after_thinking(seconds, reply):
    return replace(reply, thinking_s=seconds)


def held(go_on, reply, deltas=1):
    """Stop the stream until `go_on` is set. A block of text comes as two deltas."""
    return replace(reply, hold=(deltas, go_on))


def of_length(tokens, reply):
    return replace(reply, tokens=tokens)


def cut_stream(reply):
    """End the stream cleanly inside its last block. A plain request gets a null stop reason."""
    return replace(reply, cut=True, stop_reason=None, stop_details=None)


def builtin_search(query, then):
    """Search the deferred tools with the request's built-in search tool, then go on as `then`."""
    return replace(then, searches=(query, *then.searches))
