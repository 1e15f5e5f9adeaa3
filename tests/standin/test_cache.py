"""Token counts and prompt-cache accounts."""

import anthropic
import pytest

from tests.standin import Standin, fail, say
from tests.standin.samples import (
    MARK,
    MARK_1H,
    MODEL,
    assistant,
    deferred,
    reference,
    result,
    sdk,
    send,
    text,
    tool,
    use,
    user,
)

LONG = "word" * 1000
# A breakpoint after each of the prompt's three parts, which hold about 1,000 tokens each.
REQUEST = {
    "tools": [tool(description=LONG, **MARK)],
    "system": [text(LONG, **MARK)],
    "messages": [user(LONG)],
    **MARK,
}


@pytest.fixture
def now():
    return [0]


@pytest.fixture
def claude(now):
    claude = Standin(clock=lambda: now[0])
    claude.policy = lambda request: say("Yes.")
    return claude


def thousands(claude, **fields):
    """Tokens read, written and uncached, in thousands."""
    usage = send(claude, **{**REQUEST, **fields})["usage"]
    keys = ("cache_read_input_tokens", "cache_creation_input_tokens", "input_tokens")
    return tuple(usage[key] // 1000 for key in keys)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, (3, 0, 0)),
        ({"messages": [user(LONG), assistant("Yes."), user(LONG)]}, (3, 1, 0)),
        ({"tools": [*REQUEST["tools"], deferred(description=LONG)]}, (3, 0, 0)),
        ({"tool_choice": {"type": "auto"}}, (3, 0, 0)),
        ({"cache_control": None}, (2, 0, 1)),
        ({"tool_choice": {"type": "none"}}, (2, 1, 0)),
        ({"output_config": {"effort": "low"}}, (2, 1, 0)),
        ({"system": [text(LONG + "!", **MARK)]}, (1, 2, 0)),
        ({"speed": "fast"}, (1, 2, 0)),
        ({"tools": [tool("other", description=LONG, **MARK)]}, (0, 3, 0)),
        ({"model": "claude-opus-5-6"}, (0, 3, 0)),
    ],
)
def test_a_change_loses_the_cache_from_there_on(claude, change, expected):
    assert thousands(claude) == (0, 3, 0)
    assert thousands(claude, **change) == expected


def test_a_prefix_below_the_models_minimum_is_not_cached(claude):
    assert [thousands(claude, model="claude-haiku-4-5") for _ in range(2)] == [(0, 0, 3)] * 2


def test_a_discovered_tool_is_billed_after_the_cached_prefix(claude):
    thousands(claude)

    assert thousands(
        claude,
        tools=[*REQUEST["tools"], deferred(description=LONG)],
        messages=[user(LONG), assistant(use()), user(result(content=[reference()]))],
    ) == (3, 1, 0)
    assert claude.requests[-1].loaded == ["find", "lend"]


def test_the_key_order_of_a_calls_input_matters(claude):
    def history(arguments):
        return [user(LONG), assistant({**use(), "input": arguments}), user(result())]

    thousands(claude, messages=history({"a": 1, "b": 2}))

    assert thousands(claude, messages=history({"b": 2, "a": 1})) == (2, 1, 0)


@pytest.mark.parametrize(
    ("added", "read"),
    [
        ([user(*"x" * 19)], 3),
        ([user(*"x" * 20)], 2),
        ([assistant(*map(use, "abcdefghijklmno")), user(*map(result, "abcdefghijklmno"))], 3),
    ],
)
def test_a_read_looks_back_20_positions_and_a_run_of_calls_is_one(claude, added, read):
    thousands(claude)

    assert thousands(claude, messages=[user(LONG), *added])[0] == read


def test_an_entry_lives_for_its_ttl_from_its_last_use(claude, now):
    request = {**REQUEST, "tools": [tool(description=LONG, **MARK_1H)]}
    written = send(claude, **request)["usage"]["cache_creation"]
    assert written["ephemeral_1h_input_tokens"] // 1000 == 1
    assert written["ephemeral_5m_input_tokens"] // 1000 == 2

    for wait_s, read in ((299, 3), (299, 3), (301, 1), (3601, 0)):
        now[0] += wait_s
        assert thousands(claude, **request)[0] == read


def test_a_failed_request_writes_nothing(claude):
    claude.script(fail(529))
    with pytest.raises(anthropic.OverloadedError):
        thousands(claude)

    assert thousands(claude) == (0, 3, 0)


def test_a_token_count_matches_usage_and_leaves_out_unreferenced_tools(claude):
    request = {"model": MODEL, "messages": [user(LONG)], "tools": [tool()]}
    used = send(claude, **request)["usage"]["input_tokens"]
    request["tools"].append(deferred(description=LONG))

    assert sdk(claude).messages.count_tokens(**request).input_tokens == used
    assert len(claude.requests) == 1
