"""Agents: who may use one, what it changes, and when a change reaches a thread."""

import json
import random
from fnmatch import fnmatchcase

import pytest

from tests.standin import call, calls, say
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.errors import Forbidden, Invalid, NotFound, RateLimited
from toolcrib.operations import agents, keys, runs
from toolcrib.runs.agents import Agent

AMOUNT = {"amount": {}, "note": {}}
SMALL = {"tool": "shop_refund", "if": {"properties": {"amount": {"maximum": 50}}}}


@pytest.fixture(autouse=True)
def tools(crib, echo):
    crib.add(
        echo.tool("shop_list", read_only=True, defer_loading=False),
        echo.tool("shop_refund", properties=AMOUNT),
        echo.tool("shop_wipe", destructive=True),
        echo.tool("hr_list", read_only=True),
        echo.tool("hr_pay", properties=AMOUNT),
    )


def save(crib, name="helper", /, **fields):
    return crib.do(agents.put_agent, name, Agent(**fields))


def key(crib, name="bot", tools=("*",)):
    return crib.app.keys.create(Caller(name=name, role="agent", tools=tools))[0].caller


def made(echo):
    return [(each.path.strip("/"), each.arguments) for each in echo.received]


def sent(claude, number=-1):
    return claude.requests[number].body


def names(claude):
    return {tool["name"] for tool in sent(claude)["tools"]}


def decide(crib, run, caller, approve=True, **fields):
    body = runs.Approval(call_id=run.pending[0].call_id, approve=approve, wait_seconds=0, **fields)
    return crib.finish(crib.do(runs.approve, run.id, body, caller=caller))


def test_an_agent_chooses_the_model_effort_instructions_and_first_tools(crib, claude):
    crib.deploy(instructions="Be kind.")
    fields = {"model": "claude-opus-5-6", "effort": "low", "instructions": "Pay people."}
    save(crib, hot=["hr_pay"], scripts=False, **fields)
    claude.script(say("Hello."))

    assert crib.ask(agent="helper").agent == "helper"

    body = sent(claude)
    assert (body["model"], body["output_config"]) == ("claude-opus-5-6", {"effort": "low"})
    assert body["system"][0]["text"].endswith("Be kind.\n\nPay people.")
    assert names(claude) & {"hr_pay", "shop_list", "run_script"} == {"hr_pay"}


def test_only_its_callers_may_use_an_agent(crib, claude):
    bot, other = key(crib), key(crib, "other")
    save(crib, callers=["bot"])
    claude.script(say("Hello."))

    assert crib.ask(agent="helper", caller=bot).status == "completed"
    for name, caller in (("helper", other), ("absent", bot)):
        with pytest.raises(NotFound, match=f"no agent named '{name}'"):
            crib.start(agent=name, caller=caller)
    assert [len(crib.app.agents.usable_by(each)) for each in (bot, other, LOCAL)] == [1, 0, 1]


def test_search_hot_tools_and_scripts_have_only_what_both_key_and_agent_have(crib, claude, echo):
    bot = key(crib, tools=("*", "!hr_*"))
    save(crib, callers=["bot"], tools=["*_list", "*_pay", "other_*"], hot=["hr_list"])
    script = call("run_script", {"code": "await call('shop_refund', {})"})
    search = call("search_tools", {"query": "hr_|shop_", "mode": "regex"})
    claude.script(search, script, say("Done."))

    run = crib.ask(agent="helper", caller=bot)

    assert (run.status, made(echo)) == ("completed", [])
    assert {name for name in names(claude) if name.startswith(("hr", "shop"))} == {"shop_list"}
    assert "no tool named 'shop_refund'" in json.dumps(sent(claude)["messages"][-1])


def test_a_change_waits_for_the_next_run_and_keeps_the_segment_if_it_can(crib, claude, echo):
    save(crib, hot=["hr_pay"])
    claude.script(call("hr_pay"), say("One."), call("hr_pay"), say("Two."), say("Three."))
    waiting = crib.ask(agent="helper")

    save(crib, hot=["hr_pay"], allow=["hr_pay"], tools=["!shop_wipe"])
    assert crib.finish(waiting).status == "waiting"
    crib.approve(waiting)
    before = sent(claude)["messages"]
    assert crib.ask(agent="helper").text == "Two."
    assert sent(claude)["messages"][: len(before)] == before

    save(crib, tools=["!hr_*"])
    assert crib.ask(agent="helper").text == "Three."
    assert "hr_pay" not in names(claude)


def test_a_tool_that_a_wider_run_found_is_gone_for_the_agents_next_run(crib, claude):
    save(crib, tools=["!hr_*"])
    claude.script(say("One."), call("search_tools", {"query": "hr_pay"}), say("Two."), say("End."))
    crib.ask(agent="helper")
    crib.ask()
    assert "hr_pay" in names(claude)

    crib.ask(agent="helper")

    assert "hr_pay" not in names(claude)


def test_a_keys_edited_globs_bind_its_waiting_run(crib, claude, echo):
    bot = key(crib)
    save(crib, callers=["bot"], hot=["hr_pay"])
    claude.script(call("hr_pay"), say("I could not."))
    run = crib.ask(agent="helper", caller=bot)

    crib.do(keys.edit_key, "bot", keys.KeyChange(tools=["!hr_*"]))

    assert (crib.approve(run).status, made(echo)) == ("completed", [])


def test_a_rule_lapses_when_its_tool_goes_elsewhere_until_it_is_saved_again(crib, claude, echo):
    fields = {"hot": ["shop_refund"], "allow": [SMALL]}
    save(crib, **fields)
    crib.add(echo.tool("shop_refund", properties=AMOUNT, destructive=True))
    claude.script(*[call("shop_refund", {"amount": 5}), say("Done.")] * 2)

    crib.ask(agent="helper", on_approval="decline")
    assert made(echo) == []
    assert "changed since the agent's rule" in json.dumps(sent(claude)["messages"][-1])
    assert crib.do(agents.get_agent, "helper").stale_rules == ["shop_refund"]

    assert save(crib, **fields) == Agent(name="helper", **fields)
    crib.ask(agent="helper", on_approval="decline")
    assert made(echo) == [("shop_refund", {"amount": 5})]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"allow": ["shop_*"]}, "no tool named"),
        ({"allow": ["hr_pay"], "tools": ["shop_*"]}, "not among"),
        ({"allow": [SMALL | {"if": {"required": ["amuont"]}}]}, "amuont"),
        ({"hot": ["absent"]}, "no tool named"),
        ({"output_schema": {"type": "text"}}, "output_schema.type"),
        ({"slack_channels": ["C1"]}, "'first' answers in C1"),
        ({"name": "other"}, "saved as"),
    ],
)
def test_a_faulty_agent_is_refused_when_it_is_saved(crib, fields, cause):
    save(crib, "first", slack_channels=["C1"])

    with pytest.raises(Invalid, match=cause):
        save(crib, **fields)

    assert [agent.name for agent in crib.do(agents.list_agents).agents] == ["first"]


def test_only_an_approver_who_did_not_ask_approves_a_destructive_call(crib, claude, echo):
    bot, boss, other = key(crib), key(crib, "boss"), key(crib, "other")
    save(crib, callers=["bot"], approvers=["bot", "boss"], hot=["shop_wipe", "hr_pay"])
    claude.script(call("shop_wipe"), call("hr_pay"), say("Done."))
    run = crib.ask(agent="helper", caller=bot)
    assert run.pending[0].approvers == ["boss"]

    for caller in (bot, LOCAL):
        with pytest.raises(Forbidden, match="must approve it: boss"):
            decide(crib, run, caller, user="boss", allow_tool="shop_wipe")
    with pytest.raises(NotFound):
        decide(crib, run, other)
    with pytest.raises(NotFound):
        crib.do(runs.cancel, run.id, caller=boss)
    assert made(echo) == []

    run = decide(crib, crib.do(runs.get_run, run.id, caller=boss), boss)
    with pytest.raises(Forbidden, match="for bot to decide"):
        decide(crib, run, boss)
    assert decide(crib, run, bot).text == "Done."
    assert [name for name, _ in made(echo)] == ["shop_wipe", "hr_pay"]


def test_a_budget_is_shared_by_an_agents_callers_and_counts_what_went_before(crib, claude):
    save(crib, callers=["bot"])
    claude.script(say("One."), say("Two."))
    crib.ask(agent="helper")

    save(crib, callers=["bot"], tokens_per_day=10)

    with pytest.raises(RateLimited, match="The agent helper has used today's 10 tokens"):
        crib.start(agent="helper", caller=key(crib))
    assert crib.ask().text == "Two."


def passes(globs, name):
    included = [glob for glob in globs if glob[0] != "!"] or ["*"]
    is_excluded = any(
        fnmatchcase(name.lower(), glob[1:].lower()) for glob in globs if glob[0] == "!"
    )
    return any(fnmatchcase(name, glob) for glob in included) and not is_excluded


def test_exactly_the_calls_that_key_agent_and_rule_all_allow_are_made(crib, claude, echo):
    rng = random.Random(1)
    reads, writes = ["shop_list", "hr_list"], ["shop_refund", "hr_pay"]
    globs = ["*", "*", "shop_*", "hr_*", "*_list", "??_pay", "!hr_*", "!*_refund", "!*list"]
    inputs = [{}, {"note": 1}, *({"amount": v} for v in (5, 50, 50.5, "5", None, True, [5]))]
    writes_made = 0

    for number in range(30):
        own, agents_own = (rng.sample(globs, rng.randint(1, 3)) for _ in range(2))
        kinds = {t: rng.choice(["none", "always", "if"]) for t in writes if passes(agents_own, t)}
        allow = [
            t if k == "always" else SMALL | {"tool": t} for t, k in kinds.items() if k != "none"
        ]
        caller = key(crib, f"bot{number}", tuple(own))
        save(crib, callers=[caller.name], tools=agents_own, allow=allow)
        tried = [(t, {}) for t in reads] + [(t, i) for t in writes for i in rng.sample(inputs, 4)]
        claude.script(calls(*tried), say("Done."))
        echo.received.clear()

        mode = rng.choice(["wait", "decline"])
        run = crib.start(agent="helper", caller=caller, on_approval=mode)
        crib.app.driver.advance(run.id, crib.clock() + 900)
        while (run := crib.do(runs.get_run, run.id)).pending:
            body = runs.Approval(call_id=run.pending[0].call_id, approve=False, wait_seconds=0)
            crib.do(runs.approve, run.id, body)
            crib.app.driver.advance(run.id, crib.clock() + 900)

        expected = []
        for tool, input in tried:
            is_small = type(input.get("amount")) in (int, float) and input["amount"] <= 50
            by_rule = kinds.get(tool) == "always" or (kinds.get(tool) == "if" and is_small)
            if passes(own, tool) and passes(agents_own, tool) and (tool in reads or by_rule):
                expected.append((tool, input))
        assert run.status == "completed"
        assert sorted(map(repr, made(echo))) == sorted(map(repr, expected)), (own, agents_own)
        writes_made += sum(tool in writes for tool, _ in expected)
    assert writes_made > 10
