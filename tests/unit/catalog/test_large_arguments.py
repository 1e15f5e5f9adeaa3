"""A check of large arguments ends with its verdict, where a quadratic one would run out of time."""

import pytest

from toolcrib.catalog.arguments import find_faults

ROWS = [{"id": number, "tags": ["a"]} for number in range(5000)]
KEYS = {f"k{number}": number for number in range(10_000)}


def faults(schema, value):
    return find_faults({"type": "object", "properties": {"a": schema}}, {"a": value})


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"uniqueItems": True}, ROWS, [*ROWS, {"tags": ["a"], "id": 7.0}]),
        ({"uniqueItems": True}, [1, True, "1", [1], {"1": 1}, None, "None"], [[1], [1.0]]),
        ({"unevaluatedItems": {"type": "object"}}, ROWS, [*ROWS, 1]),
        ({"unevaluatedProperties": {"type": "integer"}}, KEYS, {**KEYS, "z": "1"}),
        ({"patternProperties": {"^k": {}}, "additionalProperties": False}, KEYS, {**KEYS, "z": 1}),
        ({"patternProperties": {"^k": {"type": "integer"}}}, KEYS, {**KEYS, "k": "1"}),
    ],
)
def test_a_long_value_is_judged(schema, good, bad):
    assert faults(schema, good) == ""
    assert faults(schema, bad).startswith("at ['a']")


def test_any_keyword_keeps_to_the_time_limit(monkeypatch):
    monkeypatch.setattr("toolcrib.catalog.arguments.MAX_CHECK_S", 0.02)
    schema = {"items": {"enum": list(range(2000))}}

    assert "took over" in faults(schema, [1999] * 2000)
