"""A reply is put together from its stream as the SDK would do it."""

import json
import threading

import anthropic
import httpx2
from hypothesis import given
from hypothesis import strategies as st

from toolcrib.agent.claude import Failure, ask

REQUEST = {"model": "m", "max_tokens": 1, "messages": []}


def client(blocks, stop_reason="tool_use"):
    """Each block is its start, the type of its deltas, their field and their pieces."""
    usage = {"input_tokens": 7, "cache_read_input_tokens": 5, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"content": [], "usage": usage}}]
    for index, (start, kind, field, pieces) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        deltas = ({"type": kind, field: piece} for piece in pieces)
        events += ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        events.append({"type": "content_block_stop", "index": index})
    delta, usage = {"stop_reason": stop_reason}, {"input_tokens": None, "output_tokens": 9}
    events += [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, text=body))
    return anthropic.Anthropic(api_key="dummy", http_client=httpx2.Client(transport=transport))


def tool_use(text, size=3):
    start = {"type": "tool_use", "id": "toolu_1", "name": "save", "input": {}}
    pieces = ["", *(text[at : at + size] for at in range(0, len(text), size))]
    return start, "input_json_delta", "partial_json", pieces


@given(st.lists(st.text()), st.dictionaries(st.text(), st.text() | st.integers(-9, 9)))
def test_blocks_and_usage_are_those_of_the_sdk(pieces, arguments):
    thinking = {"type": "thinking", "thinking": "", "signature": ""}
    claude = client(
        [
            (thinking, "thinking_delta", "thinking", pieces),
            (thinking, "signature_delta", "signature", ["abc"]),
            ({"type": "text", "text": ""}, "text_delta", "text", ["Hi", *pieces]),
            tool_use(json.dumps(arguments, ensure_ascii=False)),
            tool_use(""),
        ]
    )

    answer = ask(lambda: claude, REQUEST, threading.Event())

    with claude.messages.stream(**REQUEST) as stream:
        message = stream.get_final_message().to_dict()
    assert answer.content == message["content"]
    assert answer.usage.model_dump(exclude_defaults=True) == message["usage"]


def test_half_a_call_is_never_taken_for_a_whole_one():
    half = [tool_use('{"title": "a", "body": "The fi')]

    assert isinstance(ask(lambda: client(half), REQUEST, threading.Event()), Failure)
    cut = ask(lambda: client(half, "max_tokens"), REQUEST, threading.Event())
    assert cut.stop_reason == "max_tokens"
