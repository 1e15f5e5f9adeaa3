"""A run's output fits its schema, or the run fails with the cause."""

import json

import pytest
from pydantic import ValidationError

from tests.standin import call, say
from toolcrib.operations import agents
from toolcrib.runs.agents import Agent

# The API's own structured outputs refuse both recursion and bounds.
TREE = {
    "type": "object",
    "properties": {"size": {"maximum": 9}, "parts": {"items": {"$ref": "#"}}},
    "required": ["size"],
}


def last_message(claude):
    return json.dumps(claude.requests[-1].body["messages"][-1])


def test_claude_is_told_what_does_not_fit_after_its_tool_calls(crib, claude, echo):
    crib.add(echo.tool("measure", read_only=True), others=0)
    wrong, right = ({"size": 1, "parts": [{"size": size}]} for size in (10, 9))
    claude.script(
        call("measure"), say(json.dumps(wrong)), say(f"```json\n{json.dumps(right)}\n```")
    )

    run = crib.ask(output_schema=TREE)

    assert (run.status, run.output) == ("completed", right)
    assert json.loads(run.text) == right
    assert "['parts'][0]['size']: 10 is greater than the maximum of 9" in last_message(claude)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [("Sure!", "not JSON"), ("[]", "not of type"), ('{"size": NaN}', "NaN"), ("{}", "required")],
)
def test_three_answers_that_do_not_fit_fail_the_run_and_not_the_thread(crib, claude, answer, cause):
    claude.script(*[say(answer)] * 3, say("Plain words."))

    run = crib.ask(output_schema=TREE)

    assert (run.status, run.output, run.usage.model_calls) == ("failed", None, 3)
    assert cause in run.error
    assert crib.ask().text == "Plain words."


def test_another_schema_keeps_all_that_was_sent_and_overrides_the_agents(crib, claude):
    crib.do(agents.put_agent, "counter", Agent(output_schema={"type": "integer"}))
    claude.script(say("0"), say('["a"]'))

    assert crib.ask(agent="counter").output == 0
    assert crib.ask(agent="counter", output_schema={"type": "array"}).output == ["a"]

    first, second = (request.body for request in claude.requests)
    assert second | {"messages": second["messages"][: len(first["messages"])]} == first
    assert '{\\"type\\":\\"array\\"}' in json.dumps(second["messages"])


def test_a_faulty_schema_is_refused_before_any_model_call(crib):
    with pytest.raises(ValidationError, match="points outside the schema"):
        crib.start(output_schema={"$ref": "other.json"})


@pytest.mark.parametrize(
    "schema",
    [{"issue": "integer"}, {"title": "string"}, {"name": "tree", "schema": {"type": "object"}}],
)
def test_a_schema_that_would_test_nothing_is_refused(crib, schema):
    with pytest.raises(ValidationError, match="any answer would fit"):
        crib.start(output_schema=schema)
