"""A rule matches only arguments that its condition has really tested."""

import pytest
from pydantic import ValidationError

from toolcrib.catalog.admit import admit
from toolcrib.errors import Invalid
from toolcrib.targets import gate
from toolcrib.targets.rules import Rule

ARGUMENTS = {"a": {}, "b": {}, "$top": {}, "body": {"properties": {"state": {}}}}
TOOL = admit({"name": "pay", "input_schema": {"type": "object", "properties": ARGUMENTS}})
SMALL = {"maximum": 50}


def about(**properties):
    return {"properties": properties}


def is_allowed(condition, input, tool=TOOL):
    rules = [Rule(**{"tool": "pay", "if": condition})]
    verdict = gate.decide(tool, input, rules=rules, rules_route=gate.route_of(tool))
    return verdict.kind == "tool_result"


@pytest.mark.parametrize(
    ("condition", "good", "bad"),
    [
        (about(a=SMALL), {"a": 50}, [{}, {"a": 51}, {"a": "9"}, {"a": None}, {"a": True}]),
        (about(a={"pattern": "^x"}), {"a": "xy"}, [{"a": ["y"]}, {"a": 1}]),
        (about(a=SMALL, b=False), {"a": 1}, [{"a": 1, "b": 1}]),
        (about(a={"items": SMALL}), {"a": [1]}, [{"a": []}, {"a": ["99"]}, {"a": 99}]),
        (
            about(body=about(state={"const": "open"})),
            {"body": {"state": "open"}},
            [{"body": {}}, {"body": "state=closed"}],
        ),
        ({"anyOf": [about(a=SMALL), about(b=SMALL)]}, {"b": 1}, [{}, {"a": 99}]),
        ({"not": about(a={"const": "prod"}) | {"required": ["a"]}}, {"a": "test"}, [{}]),
        (about(a={"not": {"type": "number", "minimum": 50}}), {"a": 1}, [{"a": "99"}]),
        ({"if": about(a={"const": 1}), "then": about(b=SMALL)}, {"a": 1, "b": 1}, [{"a": 1}]),
        (about(a={"$ref": "#/$defs/s"}) | {"$defs": {"s": SMALL}}, {"a": 1}, [{"a": "99"}]),
    ],
)
def test_a_condition_never_passes_for_want_of_something_to_test(condition, good, bad):
    assert is_allowed(condition, good)
    assert [input for input in bad if is_allowed(condition, input)] == []


def test_a_condition_speaks_of_arguments_as_the_tool_gets_them():
    (shown,) = TOOL.original.arguments

    assert is_allowed({"properties": {"$top": SMALL}}, {shown: 1})
    assert not is_allowed({"properties": {"$top": SMALL}}, {shown: 99})


def test_a_rule_does_not_match_once_its_argument_has_left_the_tool():
    changed = admit({"name": "pay", "input_schema": {"type": "object"} | about(cents={})})

    assert not is_allowed(about(a=SMALL), {"a": 1, "cents": 99_999}, changed)


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        (about(c=SMALL), "names 'c'"),
        (about(body=about(stat={"const": 1})), "names 'stat'"),
        (about(a={"maximun": 5}), "keyword 'maximun'"),
        (about(a={"format": "email"}), "keyword 'format'"),
        ({"a": SMALL}, "keyword 'a'"),
        ({"type": "object"}, "names no argument"),
        (about(a={"maximum": "5"}), "must be a number"),
    ],
)
def test_a_condition_that_would_test_nothing_is_refused(condition, cause):
    with pytest.raises(Invalid, match=cause):
        Rule(**{"tool": "pay", "if": condition}).check(TOOL)


@pytest.mark.parametrize("condition", [None, {}])
def test_an_empty_condition_does_not_mean_always(condition):
    with pytest.raises(ValidationError):
        Rule(**{"tool": "pay", "if": condition})
