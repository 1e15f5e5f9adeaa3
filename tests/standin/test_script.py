"""Scripts, streams and the server."""

import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from tests.standin import Reply, Standin, builtin_search, call, calls, cut_stream, fail, say
from tests.standin.samples import (
    BM25,
    MODEL,
    REGEX,
    assistant,
    deferred,
    reference,
    result,
    sdk,
    send,
    system,
    text,
    tool,
    use,
    user,
)

HELLO = {"model": MODEL, "max_tokens": 100, "messages": [user("Hello.")]}
CATALOG = [
    deferred("lend_drill", description="Lend a power drill."),
    deferred("return_drill", description="Take a drill back."),
    deferred("forecast", input_schema={"type": "object", "properties": {"cityName": {}}}),
]


@pytest.fixture
def claude():
    return Standin()


def stream(client, **fields):
    with client.messages.stream(**HELLO, **fields) as events:
        return events.get_final_message().to_dict(warnings=False)


def over_http(claude):
    return anthropic.Anthropic(api_key=claude.api_key, base_url=claude.url, max_retries=0)


def test_steps_come_first_then_the_policy(claude):
    claude.script(say("One."), lambda request: say(request.user_text))
    claude.policy = lambda request: say("Again.")

    answers = [send(claude)["content"][-1]["text"] for _ in range(4)]

    assert answers == ["One.", "Hello.", "Again.", "Again."]


def test_an_exhausted_script_and_a_failing_step_are_recorded(claude):
    claude.script(lambda request: request.results[0])
    for _ in range(2):
        with pytest.raises(anthropic.BadRequestError):
            send(claude)

    assert "IndexError" in claude.rejected[0]
    assert claude.rejected[1:] == ["script exhausted"]


@pytest.mark.parametrize(
    "reply",
    [
        say("Grüße, 世界.\n\nBye."),
        say(""),
        calls(("a", {"n": [1, 2.5]}), ("b", {})),
        builtin_search("drill", then=call("lend_drill")),
        Reply([{"type": "thinking", "thinking": "Hm."}, {"type": "novel", "n": 1}], "novel_reason"),
        Reply([], "refusal", {"type": "refusal", "category": "cyber", "explanation": None}),
    ],
)
def test_a_stream_over_http_gives_the_same_message_as_a_plain_request(claude, reply):
    claude.script(reply)
    with Standin() as served, over_http(served) as client:
        served.script(reply)
        streamed = stream(client, tools=[BM25, *CATALOG])

    assert streamed == send(claude, tools=[BM25, *CATALOG])
    assert streamed["usage"] == served.requests[0].usage
    assert (streamed["content"] == []) == (reply.content == [])


def test_an_unknown_block_is_accepted_only_as_it_was_sent(claude):
    claude.script(Reply([{"type": "novel", "n": 1}]), say("Yes."))
    blocks = send(claude)["content"]

    send(claude, messages=[user("Hello."), assistant(*blocks), user("More.")])
    blocks[-1]["n"] = 2
    with pytest.raises(anthropic.BadRequestError, match="Input tag 'novel'"):
        send(claude, messages=[user("Hello."), assistant(*blocks), user("More.")])


def test_only_a_paused_turn_can_be_sent_back_to_go_on(claude):
    claude.script(*[say("Working.", stop_reason="pause_turn")] * 2, say("Done."))
    messages = [user("Hello.")]
    for _ in range(3):
        messages.append(assistant(*send(claude, messages=messages)["content"]))

    with pytest.raises(anthropic.BadRequestError, match="prefill"):
        send(claude, messages=messages)


def test_a_scripted_failure_is_an_api_error_and_no_rejection(claude):
    claude.script(fail(429, retry_after=7, error_code="enforced_spend_limit_reached"))

    with pytest.raises(anthropic.RateLimitError) as caught:
        send(claude)

    assert caught.value.response.headers["retry-after"] == "7"
    assert caught.value.error_code == "enforced_spend_limit_reached"
    assert (len(claude.requests), claude.rejected) == (1, [])


def test_a_failure_can_arrive_inside_a_stream(claude):
    claude.script(fail(529, in_stream=True))

    with pytest.raises(anthropic.APIStatusError) as caught:
        stream(sdk(claude))

    assert (caught.value.status_code, caught.value.type) == (200, "overloaded_error")


def test_a_cut_stream_leaves_partial_content_and_no_stop_reason(claude):
    claude.script(cut_stream(say("12345678")))

    message = stream(sdk(claude))

    assert (message["content"][-1]["text"], message["stop_reason"]) == ("1234", None)


@pytest.mark.parametrize(
    ("search", "query", "found"),
    [
        (BM25, "take back the drill", ["return_drill", "lend_drill"]),
        (BM25, "city", ["forecast"]),
        (BM25, "unicorn", []),
        (REGEX, "^LEND_", ["lend_drill"]),
        (REGEX, "(", []),
    ],
)
def test_the_built_in_search_loads_what_it_finds(claude, search, query, found):
    claude.script(builtin_search(query, then=say("Found.")), say("Yes."))
    tools = [search, *CATALOG]
    blocks = send(claude, tools=tools)["content"]

    send(claude, tools=tools, messages=[user("Hello."), assistant(*blocks), user("More.")])

    assert [request.loaded[1:] for request in claude.requests] == [[], found]


def test_a_removed_tool_is_no_longer_loaded(claude):
    claude.script(say("Yes."))
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "old"}}

    send(
        claude,
        betas="mid-conversation-tool-changes-2026-07-01",
        tools=[tool(), tool("old")],
        messages=[user("Hello."), system(removal)],
    )

    assert claude.requests[0].loaded == ["find"]


def test_a_request_shows_the_last_results_and_the_users_text(claude):
    claude.script(say("Yes."))
    results = [
        result(content=[reference()]),
        result("b", content="One."),
        result("c", content=[text("Two.")]),
    ]

    send(
        claude,
        tools=[tool(), deferred(), deferred("spare")],
        messages=[user("A drill."), assistant(*map(use, "abc")), user(*results)],
    )

    (request,) = claude.requests
    assert (request.results, request.references) == (results, ["lend"])
    assert (request.result_text, request.user_text) == ("One.\nTwo.", "A drill.")
    assert request.loaded == ["find", "lend"]
    assert request.headers["Anthropic-Version"] == "2026-10-21"


def test_requests_are_served_side_by_side_until_the_server_stops():
    together = threading.Barrier(16, timeout=30)
    with Standin() as claude:
        claude.policy = lambda request: call("turn", {"n": together.wait()})
        client = over_http(claude)
        with ThreadPoolExecutor(16) as pool:
            messages = list(pool.map(lambda _: client.messages.create(**HELLO), range(16)))

    assert len({message.content[-1].id for message in messages}) == 16
    with client, pytest.raises(anthropic.APIConnectionError):
        client.messages.create(**HELLO)
