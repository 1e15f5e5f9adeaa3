import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcrib.catalog.admit import admit
from toolcrib.formats.definitions import from_any
from toolcrib.formats.shape import MAX_SHAPE_CHARS


def record(*names, **nested):
    return {"type": "object", "properties": {name: {} for name in names} | nested}


def returns(schema):
    return admit(from_any({"name": "t", "inputSchema": {}, "outputSchema": schema})).returns


@pytest.mark.parametrize(
    ("schema", "shape"),
    [
        (record("id", user=record("login"), tags={"items": {}}), "{id, user: {login}, tags: […]}"),
        (record(result={"items": record("id")}), "[{id}]"),
        (record(result={"type": "string"}), ""),
        ({"allOf": [record("a"), {"oneOf": [record("b"), record("c d")]}]}, '{a, b, "c d"}'),
        (record(owner={"anyOf": [{"type": "string"}, record("id")]}), "{owner}"),
        (record("id", pin={"writeOnly": True}), "{id}"),
        (record(up={"$ref": "#"}), "{up: {up: {up: {up: {…}}}}}"),
        (record(a={"$ref": "#/nowhere"}, b={"$ref": "other.json"}), "{a, b}"),
        ({"allOf": [{"$ref": "#"}, {"$ref": "#"}]}, ""),
    ],
)
def test_an_output_schema_becomes_a_shape(schema, shape):
    assert returns(schema) == shape


def test_every_top_level_field_is_named_before_any_nested_one():
    wide = record(*(f"field_{number}" for number in range(60)))
    shape = returns(record(first=wide, second=wide, last={}))

    assert shape.startswith("{first: {field_0, ") and shape.endswith(", …}, last}")


@pytest.mark.parametrize("extra", [{"returns": {"type": "string"}}, {"return": "text"}])
def test_another_formats_word_on_results_is_left_out(extra):
    assert admit(from_any({"name": "t", "parameters": {}, **extra})).returns == ""


def _around(children):
    fields = st.dictionaries(st.text(max_size=40), children, max_size=20)
    keywords = st.sampled_from(["items", "allOf", "anyOf", "$ref", "properties"])
    return (
        st.builds(lambda properties: {"properties": properties}, fields)
        | st.dictionaries(keywords, children)
        | st.lists(children, max_size=3)
    )


@given(st.recursive(st.sampled_from([None, 1, "#", {}, {"$ref": "#"}]), _around, max_leaves=60))
def test_any_schema_gives_a_short_line(schema):
    shape = returns(schema)

    assert len(shape) <= MAX_SHAPE_CHARS and "\n" not in shape
