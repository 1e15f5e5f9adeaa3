"""A reply is put together from its stream as the SDK would do it."""

import json
import re
import threading

import anthropic
import httpx2
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st

from toolcrib.claude.stream import Failure, ask

REQUEST = {"model": "m", "max_tokens": 1, "messages": []}


def client(*reply):
    http = httpx2.Client(transport=transport(*reply))
    return anthropic.Anthropic(api_key="dummy", http_client=http)


def transport(blocks, stop_reason="tool_use"):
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
    return httpx2.MockTransport(lambda request: httpx2.Response(200, text=body))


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


def test_a_character_that_is_split_between_two_events_arrives_whole():
    text = ({"type": "text", "text": ""}, "text_delta", "text", ["\ud83d", "\ude00 \ud83d"])

    answer = ask(lambda: client([text], "end_turn"), REQUEST, threading.Event())

    assert answer.content[0]["text"] == "\U0001f600 \ufffd"


def test_claude_platform_on_aws_gets_the_request_that_the_sdk_would_sign():
    sent = []
    http = httpx2.Client(
        transport=transport([tool_use("{}")]), event_hooks={"request": [sent.append]}
    )
    claude = anthropic.AnthropicAWS(workspace_id="wrkspc_1", http_client=http)

    assert ask(lambda: claude, REQUEST, threading.Event()).stop_reason == "tool_use"

    claude.messages.create(**REQUEST, stream=True).close()
    ours, sdks = sent
    assert (ours.url, json.loads(ours.content)) == (sdks.url, json.loads(sdks.content))
    for name in ("content-type", "anthropic-version", "anthropic-workspace-id"):
        assert ours.headers[name] == sdks.headers[name]
    signed, signature = re.search(
        r"SignedHeaders=(.*), Signature=(.*)", ours.headers["authorization"]
    ).groups()
    headers = {name: ours.headers[name] for name in signed.split(";")}
    received = AWSRequest("POST", str(ours.url), headers, ours.content)
    received.context["timestamp"] = ours.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("test", "test"), "aws-external-anthropic", "us-east-1")
    text = signer.string_to_sign(received, signer.canonical_request(received))
    assert signature == signer.signature(text, received)
