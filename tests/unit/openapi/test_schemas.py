"""A tool's schema means what the document's does, at a bounded size."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcrib.errors import TooLarge
from toolcrib.formats.openapi import convert
from toolcrib.formats.openapi.schemas import MAX_SCHEMA_BYTES

from .documents import STRING, accepts, body, document, fields, only_tool, parameter, ref


def tool_for(schema, **schemas):
    return only_tool(document(requestBody=body(schema), schemas=schemas))


def levels(count, level):
    return {f"L{n}": level(ref(f"L{n + 1}")) for n in range(count)} | {f"L{count}": STRING}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {"type": "integer", "minimum": 1, "exclusiveMinimum": True, "nullable": True},
            [2, None],
            [1, "2"],
        ),
        ({"allOf": [ref("Size")], "nullable": True}, ["S", None], ["XL"]),
        ({**ref("Size"), "x-nullable": True}, ["S", None], [1]),
        ({"oneOf": [ref("Size")], "nullable": True}, ["S", None], [1]),
        ({"allOf": [ref("Size"), {"enum": ["M", "XL"]}]}, ["M"], ["S", "XL"]),
        ({"oneOf": [fields(a=STRING), fields(b=STRING)]}, [{"a": "x"}], [1]),
        ({"type": "array", "items": STRING, "enum": ["a", "b"]}, [["a", "b"]], [["c"], "a"]),
        (fields(a={}) | {"required": ["a", "b"], "additionalProperties": False}, [{"a": 1}], [{}]),
        ({"enum": [], "oneOf": [{"const": "a"}]}, ["a"], ["b"]),
        ({"type": "string", "enum": [1, 2]}, ["1"], ["3", 1]),
        ({"type": "integer", "enum": ["1", "2"]}, ["1"], ["3"]),
        (fields(a={**STRING, "required": True}), [{"a": "x"}], [{}]),
        (ref("a~1b%20c"), [1], ["1"]),
    ],
)
def test_a_schema_keeps_its_meaning(schema, good, bad):
    known = {"Size": {"type": "string", "enum": ["S", "M"]}, "a/b c": {"type": "integer"}}
    tool = tool_for(fields(x=schema), **known)

    assert [value for value in good + bad if accepts(tool, {"x": value})] == good


def test_all_of_becomes_one_set_of_arguments_without_read_only_fields():
    base = fields(id=ref("Id"), name=STRING) | {"required": ["id"], "additionalProperties": False}
    more = fields(name={"maxLength": 3}, age={"type": "integer"}) | {"required": ["age"]}
    tool = tool_for({"allOf": [ref("Base"), more]}, Base=base, Id={"readOnly": True})

    assert tool.input_schema == {
        **fields(name={**STRING, "maxLength": 3}, age={"type": "integer"}),
        "required": ["age"],
        "additionalProperties": False,
    }


def test_a_parameter_stays_though_its_schema_is_read_only():
    api = document(
        "GET /{id}", {"Id": {"readOnly": True}}, parameters=[parameter("id", "path", ref("Id"))]
    )

    assert only_tool(api).input_schema["required"] == ["id"]


def test_a_subtype_does_not_bring_in_its_siblings():
    pet = fields(kind=STRING) | {"oneOf": [ref("Cat"), ref("Dog")]}
    cat, dog = ({"allOf": [ref("Pet"), fields(**{name: STRING})]} for name in ("purr", "bark"))
    tool = tool_for(ref("Cat"), Pet=pet, Cat=cat, Dog=dog)

    assert list(tool.input_schema["properties"]) == ["kind", "purr"]


def test_only_the_cycle_is_cut():
    children = {"type": "array", "items": ref("Folder")}
    folder = fields(children=children, owner=ref("Person"), editor=ref("Person"))
    tool = tool_for(ref("Folder"), Folder=folder, Person=fields(name=STRING))

    arguments = tool.input_schema["properties"]
    assert arguments["owner"] == arguments["editor"] == fields(name=STRING)
    assert "children, owner, editor" in arguments["children"]["items"]["description"]
    assert accepts(tool, {"children": [{"children": [{"owner": {"name": "a"}}]}]})


def test_data_that_looks_like_a_schema_is_not_read_as_one():
    names = ["$ref", "type", "required", "properties", "x-id", "nullable", "allOf", "example"]
    inner = fields(**dict.fromkeys(names, STRING)) | {"default": {"$ref": "/etc/hosts"}}
    schema = fields(inner={**inner, "example": {"$ref": "gone"}, "x-note": {"$ref": "gone"}})

    assert tool_for(schema).input_schema["properties"]["inner"] == inner


def test_pasted_schemas_keep_their_own_definitions():
    schema = fields(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": STRING}}

    assert tool_for(schema).input_schema["properties"] == {"a": STRING}


@pytest.mark.parametrize(
    ("level", "wrap"),
    [
        (lambda below: fields(**dict.fromkeys("abcdefghi", below)), lambda value: {"a": value}),
        (lambda below: {"allOf": [dict(below) for _ in range(9)]}, lambda value: value),
        (lambda below: {"oneOf": [below] * 9}, lambda value: value),
        (lambda below: {"type": "array", "items": below}, lambda value: [value]),
    ],
)
def test_references_that_multiply_are_cut_and_stay_callable(level, wrap):
    tool = tool_for(fields(x=ref("L0")), **levels(30, level))
    value = "leaf"
    for _ in range(30):
        value = wrap(value)

    assert len(json.dumps(tool.input_schema)) <= MAX_SCHEMA_BYTES
    assert accepts(tool, {"x": value})


@pytest.mark.parametrize("count", [100, 5000])
def test_a_wide_body_fits_and_takes_every_field(count):
    wide = {f"field_{n}": {**STRING, "description": "word " * 100} for n in range(count)}
    tool = tool_for(fields(**wide) | {"additionalProperties": False})
    values = dict.fromkeys(wide, "x")

    assert len(json.dumps(tool.input_schema)) <= MAX_SCHEMA_BYTES
    assert accepts(tool, values if count == 100 else {"body": values})


def test_a_huge_enum_does_not_cost_the_other_arguments_their_depth():
    deep = fields(a=fields(b=STRING))
    tool = tool_for(fields(zone={**STRING, "enum": [f"zone {n}" for n in range(9000)]}, deep=deep))

    assert tool.input_schema["properties"]["deep"] == deep
    assert accepts(tool, {"zone": "zone 8999"})


@pytest.mark.parametrize(
    ("slip", "kept"),
    [
        ({"pattern": "/^[a-z-]+$/i"}, False),
        ({"pattern": "YYYY-MM", "example": "2018-10"}, False),
        ({"maximum": float("inf"), "description": "Cut short \ud83d"}, False),
        ({"pattern": "^[0-9]+$", "example": "12"}, True),
    ],
)
def test_a_slip_that_would_refuse_valid_calls_is_left_to_the_api(slip, kept):
    assert accepts(tool_for(fields(a=STRING | slip)), {"a": "a-b"}) != kept


def test_unquoted_members_of_a_string_enum_are_strings():
    quoted, unquoted = (fields(a=STRING | {"enum": e}) for e in (["200", "true"], [200, True]))

    assert tool_for(unquoted) == tool_for(quoted)


def test_a_nullable_array_with_an_enum_accepts_null():
    tool = tool_for(fields(a={"type": "array", "enum": [[1]], "nullable": True}))

    assert [accepts(tool, {"a": value}) for value in (None, [1], [2])] == [True, True, False]


def test_a_huge_argument_does_not_flatten_a_small_one():
    bomb = levels(30, lambda below: fields(**dict.fromkeys("abcdefghi", below)))
    deep = fields(a=fields(b=fields(c=fields(d=fields(e=STRING)))))
    tool = tool_for(fields(huge=ref("L0"), deep=deep) | {"required": ["deep"]}, **bomb)

    assert tool.input_schema["properties"]["deep"] == deep


def test_a_document_that_needs_too_much_work_is_refused_whole(monkeypatch):
    monkeypatch.setattr("toolcrib.formats.openapi.document.FREE_STEPS", 50_000)
    bomb = levels(30, lambda below: fields(**dict.fromkeys("abcdefghi", below)))
    api = document(requestBody=body(ref("L0")), schemas=bomb)
    api["paths"] = {f"/{n}": api["paths"]["/bins"] for n in range(100)}

    with pytest.raises(TooLarge, match="expand too far"):
        convert(api, None)
    assert len(convert(api, None, selects=lambda raw: raw["name"] == "post_7")) == 1


def test_a_large_document_is_allowed_work_in_step_with_its_size(monkeypatch):
    monkeypatch.setattr("toolcrib.formats.openapi.document.FREE_STEPS", 0)
    paths = {f"/{n}": {"put": {"requestBody": body(fields(a={**STRING}))}} for n in range(300)}

    assert len(convert(document() | {"paths": paths}, None)) == 300


KEYS = """$ref type enum const properties items required allOf oneOf anyOf nullable readOnly format
additionalProperties patternProperties description title example examples schema content name in
style explode encoding contentType application/json multipart/form-data parameters requestBody
servers url variables default responses 200 tags operationId consumes collectionFormat"""
KEYS = KEYS.split()
WORDS = ["#/components/schemas/A", "#", "array", "object", "file", "path", "body", "formData", "id"]
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)
OBJECTS = st.dictionaries(st.sampled_from(KEYS), JUNK, max_size=5)


@given(operation=OBJECTS, schema=OBJECTS, extra=OBJECTS, media=OBJECTS, old=st.booleans())
def test_any_operation_is_converted_or_refused_and_never_changed(
    operation, schema, extra, media, old
):
    own = {
        "parameters": [parameter("id", schema=ref("A")) | extra],
        "requestBody": body(fields(a=ref("A")), "multipart/form-data"),
    }
    own["requestBody"]["content"]["multipart/form-data"] |= media
    api = document("POST /{id}", {"A": schema}) | ({"swagger": "2.0"} if old else {})
    api["paths"]["/{id}"]["post"] = own | operation
    before = copy.deepcopy(api)

    assert len(list(convert(api, None, "https://api.test"))) == 1
    assert api == before
