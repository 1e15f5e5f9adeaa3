"""What Claude is sent."""

import json

import pytest

from tests.standin import Reply, builtin_search, call, calls, say
from toolcrib.access.caller import Caller
from toolcrib.errors import Invalid

BM25 = "tool_search_tool_bm25_20251119"


def search(query, **arguments):
    return call("search_tools", {"query": query} | arguments)


def names(request):
    return [tool["name"] for tool in request.body["tools"]]


@pytest.fixture
def rate(crib, echo):
    tool = echo.tool("get_rate", "Get a currency's exchange rate.", read_only=True)
    echo.replies["/get_rate"] = lambda _: "1.0832"
    crib.add(tool)
    return tool


def test_a_tool_is_found_called_and_answered_from(crib, claude, rate):
    claude.script(search("exchange rate"), call("get_rate", {}), lambda r: say(r.result_text))

    run = crib.ask("What is a euro worth?")

    assert (run.status, run.text) == ("completed", "1.0832")
    first, second, _ = claude.requests
    assert "get_rate" not in names(first)
    assert second.references == ["get_rate"]
    assert second.body["tools"][-1]["defer_loading"] is True
    assert not any(name.startswith("other") for name in names(second))


def test_a_run_reports_the_tokens_of_all_its_model_calls(crib, claude, rate):
    claude.script(search("exchange rate"), say("Done."))

    usage = crib.ask().usage

    assert usage.model_calls == 2
    for field in ("input_tokens", "output_tokens", "cache_read_input_tokens"):
        assert getattr(usage, field) == sum(r.usage[field] for r in claude.requests)


def test_hot_tools_are_always_loaded_and_the_last_one_has_the_cache_marker(crib, claude, echo):
    crib.add(echo.tool("get_time", defer_loading=False), echo.tool("get_rate"))
    claude.script(search("get_rate"), say("Done."))

    crib.ask()

    assert "get_time" in claude.requests[0].loaded
    marked = [t["name"] for t in claude.requests[1].body["tools"] if "cache_control" in t]
    assert marked == ["get_time"]


@pytest.mark.parametrize(("count", "loaded"), [(0, 0), (20, 20), (21, 0)])
def test_a_small_catalog_is_loaded_beside_the_search_tool(crib, claude, count, loaded):
    crib.add(others=count)
    claude.script(say("Hi."))

    crib.ask()

    assert len(claude.requests[0].loaded) == 3 + loaded


def test_a_caller_with_globs_keeps_the_search_tool_and_sees_nothing_else(crib, claude, echo):
    crib.add(echo.tool("billing__refund"), echo.tool("hr__refund", defer_loading=False))
    claude.script(search("refund"), call("hr__refund", {}), say("No."))

    crib.ask(caller=Caller(name="bot", role="agent", tools=("billing__*",)))

    assert set(claude.requests[1].loaded) == {
        "search_tools",
        "run_script",
        "read_result",
        "billing__refund",
    }
    assert "from: billing." in claude.requests[0].body["system"][0]["text"]
    assert "no tool named" in claude.requests[2].result_text
    assert echo.received == []


def test_a_search_with_nothing_new_answers_in_text(crib, claude, rate):
    claude.script(search("zebra"), search("get_rate"), search("get_rate"), say("Done."))

    crib.ask()

    assert claude.requests[1].result_text and not claude.requests[1].references
    assert "already loaded: get_rate" in claude.requests[3].result_text


@pytest.mark.parametrize(
    "arguments", [{}, {"query": 1}, {"query": "x" * 501}, {"query": "(", "mode": "regex"}]
)
def test_a_bad_search_is_an_error_result(crib, claude, rate, arguments):
    claude.script(call("search_tools", arguments), say("Sorry."))

    assert crib.ask().status == "completed"
    assert claude.requests[1].results[0]["is_error"]


def test_a_huge_limit_is_cut_and_claude_is_told(crib, claude, echo):
    crib.add(*(echo.tool(f"report_{n}", "Make a report. " * 200) for n in range(300)))
    claude.script(search("report", limit=10_000), say("Done."))

    crib.ask()

    assert len(claude.requests[1].raw) < 80_000
    assert "was cut" in claude.requests[1].messages[-1]["content"][-1]["text"]


def test_each_request_of_five_turns_begins_with_the_one_before(crib, claude, echo):
    crib.add(*(echo.tool(f"step_{n}", read_only=True) for n in range(5)))
    for n in range(5):
        claude.script(search(f"step_{n}", limit=1), call(f"step_{n}", {}), say(f"Did {n}."))
        crib.deploy(instructions="Be kind. " * 200)
        crib.add(echo.tool(f"source{n}__hot", defer_loading=False))
        assert crib.ask(f"Do step {n}.", instructions=f"Be brief {n}.").status == "completed"

    for before, after in zip(claude.requests, claude.requests[1:], strict=False):
        assert after.body["system"] == before.body["system"]
        for part in ("tools", "messages"):
            sent = json.dumps(before.body[part], separators=(",", ":")).encode()
            assert sent in before.raw and sent[:-1] in after.raw
        cached = before.usage["cache_read_input_tokens"]
        written = before.usage["cache_creation_input_tokens"]
        assert after.usage["cache_read_input_tokens"] == cached + written > 0
    assert "Be brief 0." in claude.requests[-1].body["system"][0]["text"]


def test_threads_of_different_callers_are_apart_under_one_id(crib, claude):
    claude.script(say("Noted."), say("Hi."))

    crib.ask("The code is 4711.")
    crib.ask(caller=Caller(name="bot", role="agent"))

    assert b"4711" not in claude.requests[1].raw


def test_a_thread_goes_on_after_a_discovered_tool_is_deleted(crib, claude, echo, rate):
    claude.script(search("get_rate"), say("Found."), call("get_rate", {}), say("Gone."))
    crib.ask()
    crib.app.catalog.delete(["get_rate"])

    assert crib.ask("Use it.").text == "Gone."
    assert "get_rate" in names(claude.requests[-1])
    assert claude.requests[-1].results[0]["is_error"]
    assert echo.received == []


def test_blocks_go_back_unchanged_even_of_unknown_type(crib, claude, rate):
    novel = {"type": "hologram", "depth": 1.5, "z": None, "a": [1]}
    use = {"type": "tool_use", "id": "toolu_1", "name": "get_rate", "input": {"z": 1.0, "a": 2}}
    claude.script(Reply(content=[novel, use], stop_reason="tool_use"), say("Done."))

    crib.ask()

    thinking, sent_novel, sent_use = claude.requests[1].messages[2]["content"]
    assert thinking["type"] == "thinking"
    assert sent_novel == novel
    assert json.dumps(sent_use["input"]) == json.dumps(use["input"])


def test_two_searches_in_one_turn_define_a_tool_once(crib, claude, rate):
    twice = [("search_tools", {"query": "get_rate"})] * 2
    claude.script(calls(*twice), say("Done."))

    crib.ask()

    assert claude.requests[1].references == ["get_rate"]


@pytest.mark.parametrize(
    "model",
    ["claude-opus-4-1", "claude-opus-4-1-20250805", "claude-sonnet-4-20250514", "claude-3-haiku"],
)
def test_a_model_without_tool_search_is_refused(crib, model):
    crib.deploy(model=model)

    with pytest.raises(Invalid, match="does not support tool search"):
        crib.start()


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-opus-4-6", "claude-opus-5-6"])
def test_later_models_search_and_call(crib, claude, rate, model):
    crib.deploy(model=model)
    claude.script(search("get_rate"), call("get_rate", {}), say("Done."))

    assert crib.ask().status == "completed"


def test_anthropics_search_gets_the_whole_catalog_and_its_own_blocks_back(crib, claude, echo, rate):
    claude.script(builtin_search("exchange rate", then=call("get_rate", {})), say("Done."))
    run = crib.ask(tool_search=BM25)
    crib.add(echo.tool("added_later"))
    claude.script(say("Hi."))
    crib.ask(tool_search=BM25)

    first, second, third = claude.requests
    assert first.body["tools"][0]["type"] == BM25
    assert {"get_rate", "other_0"} < set(names(first)) and "search_tools" not in names(first)
    kinds = [block["type"] for block in second.messages[2]["content"]]
    assert kinds == ["thinking", "server_tool_use", "tool_search_tool_result", "tool_use"]
    assert [r["tool_use_id"][:6] for r in second.results] == ["toolu_"]
    assert names(third) == [*names(first), "added_later"]
    assert "get_rate" in crib.events(run, "found")[0].tools


def test_anthropics_search_is_refused_over_its_limit(crib):
    crib.add(others=10_001)

    with pytest.raises(Invalid, match="at most 10,000 tools"):
        crib.start(tool_search=BM25)


def test_a_runner_up_is_named_beside_the_result_and_loads_alone_by_its_name(crib, claude, echo):
    crib.add(*(echo.tool(f"rate_{n}", f"Get exchange rate {n}. It is daily.") for n in range(8)))
    claude.script(search("exchange rate"), search("rate_7"), say("Done."))

    assert crib.ask().status == "completed"

    result, remark = claude.requests[1].body["messages"][-1]["content"]
    assert [block["tool_name"] for block in result["content"]] == [f"rate_{n}" for n in range(5)]
    assert remark["text"].splitlines()[1:] == [
        f"rate_{n}: Get exchange rate {n}" for n in (5, 6, 7)
    ]
    (result,) = claude.requests[2].body["messages"][-1]["content"]
    assert result["content"] == [{"type": "tool_reference", "tool_name": "rate_7"}]


def test_a_definition_that_was_trimmed_does_not_count_as_changed(crib, claude, echo):
    schema = {"type": "object", "properties": {"a": {"description": "**A**", "x-note": 1}}}
    crib.add(echo.tool("get_rate", input_schema=schema))
    claude.script(search("get_rate"), say("Loaded."), say("Still here."))

    crib.ask(thread_id=crib.ask().thread_id)

    _, second, third = claude.requests
    assert second.body["tools"][-1]["input_schema"]["properties"] == {"a": {"description": "A"}}
    assert third.body["tools"] == second.body["tools"]
