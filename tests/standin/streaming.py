"""A message as server-sent events."""

import json
import time

_PING_EVERY_S = 0.05
_LONGEST_HOLD_S = 60


def message_stream(message, cut=False):
    events = [_start(message), {"type": "ping"}]
    for index, block in enumerate(message["content"]):
        opening, deltas = _split(block)
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    if cut:
        return _encode(events[: max(len(events) - 2, 1)])
    ending = {key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details")}
    events.append({"type": "message_delta", "delta": ending, "usage": message["usage"]})
    return _encode([*events, {"type": "message_stop"}])


def with_pings(stream, seconds, request):
    """Yield the stream in pieces, with nothing but pings for a while after its first event."""
    start, gap, rest = stream.partition(b"\n\n")
    until = time.monotonic() + seconds
    try:
        yield start + gap
        while time.monotonic() < until:
            time.sleep(_PING_EVERY_S)
            yield _encode([{"type": "ping"}])
    except GeneratorExit:
        request.hung_up = True
        raise
    yield rest


def with_hold(stream, deltas, go_on):
    end = stream.index(b"\n\n") + 2
    for _ in range(deltas):
        end = stream.index(b"\n\n", stream.index(b'"text_delta"', end)) + 2
    yield stream[:end]
    if go_on.wait(_LONGEST_HOLD_S) and stream[end:]:
        yield stream[end:]


def error_stream(message, error):
    return _encode([_start(message), error])


def _start(message):
    usage = {**message["usage"], "output_tokens": 1}
    empty = {"content": [], "stop_reason": None, "stop_details": None, "usage": usage}
    return {"type": "message_start", "message": {**message, **empty}}


def _split(block):
    """Return the block as it starts, and the deltas that complete it."""
    if block["type"] == "text":
        return {**block, "text": ""}, _halves("text_delta", "text", block["text"])
    if block["type"] == "thinking":
        deltas = _halves("thinking_delta", "thinking", block["thinking"])
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {**block, "thinking": "", "signature": ""}, deltas
    if block["type"] in ("tool_use", "server_tool_use"):
        arguments = json.dumps(block["input"])
        return {**block, "input": {}}, _halves("input_json_delta", "partial_json", arguments)
    return block, []


def _halves(kind, field, text):
    middle = len(text) // 2
    return [{"type": kind, field: half} for half in (text[:middle], text[middle:]) if half]


def _encode(events):
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()
