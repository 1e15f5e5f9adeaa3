import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator, Draft202012Validator

from tests.standin import check_tool
from tests.unit.catalog.samples import taking, tool
from tests.unit.catalog.test_admit import accepts
from toolcrib.catalog.admit import FIELDS, admit
from toolcrib.catalog.schema.repair import rename_keys
from toolcrib.catalog.schema.upgrade import upgrade
from toolcrib.errors import Invalid, ToolcribError
from toolcrib.formats.definitions import from_any
from toolcrib.formats.documents import parse

KEYWORDS = """type enum const items prefixItems additionalItems contains properties required
    patternProperties additionalProperties dependencies dependentRequired dependentSchemas allOf
    anyOf oneOf not if then $ref $defs definitions $id $anchor $schema $dynamicRef $recursiveRef
    $recursiveAnchor $vocabulary $comment minimum exclusiveMinimum multipleOf minLength pattern
    uniqueItems title examples default format nullable extends deprecated contentSchema""".split()  # noqa: SIM905
WORDS = ["object", "string", "null", "#", "#/properties/a", "#/$defs/type", "a", "a b", "("]
ATOMS = st.sampled_from([None, True, False, 0, 1, -1, 1.5, [], {}, *WORDS])


def junk(keys):
    return st.recursive(
        ATOMS,
        lambda inner: (
            st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(keys), inner, max_size=3)
        ),
        max_leaves=6,
    )


def check_admission(raw):
    """Return whether it is admitted. Only the first admission may refuse it."""
    try:
        result = admit(raw)
    except Invalid:
        return False
    check_tool(result.entry or result.definition())
    assert admit(result.model_dump(mode="json")) == result
    return True


@pytest.mark.parametrize("keyword", KEYWORDS)
def test_no_value_of_a_keyword_gets_an_invalid_schema_in(keyword):
    admitted = 0
    for atom in [None, True, 0, -1, 1.5, {}, [], *WORDS]:
        for value in (atom, [atom], [atom, atom], {"a": atom}, {"a": [atom, atom]}):
            admitted += check_admission(taking(a={keyword: value}))
            admitted += check_admission(tool("t", input_schema={keyword: value}))

    assert admitted


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(KEYWORDS), junk([*KEYWORDS, "a", "a b"]), max_size=4))
def test_any_schema_is_refused_or_accepted_by_claude(schema):
    check_admission(tool("t", input_schema=schema))
    check_admission(taking(a=schema))
    try:
        forgiven = upgrade(taking(a=schema)["input_schema"], forgiving=True).root
    except Invalid:
        assert not check_admission(taking(a=schema))
    else:
        check_admission(tool("t", input_schema=forgiven))
    # As a value it is no schema, so nothing in it is a reason to refuse the tool.
    assert check_admission(taking(a={"default": schema}))


KEYS = [
    *sorted(FIELDS),
    "type",
    "function",
    "parameters",
    "inputSchema",
    "annotations",
    "arguments",
]


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(KEYS), junk(KEYS), max_size=2))
def test_any_definition_is_refused_or_accepted_by_claude(fields):
    check_admission(from_any({**tool("t"), **fields}))
    assert check_admission(from_any({**tool("t"), "x-note": fields}))


NAMES = st.sampled_from(["a", "c[]", "b<", "名"])
VALUES = st.recursive(
    st.sampled_from([None, 0, 1, 2.5, "", "ab"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=3,
)
LEAVES = st.sampled_from(
    [
        {},
        {"type": "string"},
        {"type": ["integer", "null"]},
        {"minimum": 1},
        {"pattern": "^a"},
        {"$ref": "#/definitions/n", "minimum": 5},
    ]
)


def objects(inner):
    optional = {
        "properties": st.dictionaries(NAMES, inner, max_size=3),
        "required": st.lists(NAMES, max_size=1),
        "additionalProperties": st.booleans(),
        "dependencies": st.dictionaries(NAMES, st.lists(NAMES, max_size=1), max_size=1),
    }
    return st.fixed_dictionaries({}, optional=optional)


SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: (
        objects(inner)
        | st.fixed_dictionaries(
            {"items": st.lists(inner, min_size=1, max_size=2), "additionalItems": inner}
        )
        | st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf"]),
            st.lists(inner, min_size=1, max_size=2),
            max_size=1,
        )
    ),
    max_leaves=4,
)
# In a union, an argument is shown with the types of the branches that declare it. That is exact
# when the others forbid it.
CLOSED = objects(SCHEMAS).map(lambda schema: {**schema, "additionalProperties": False})
ROOTS = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"allOf": st.lists(objects(SCHEMAS), min_size=1, max_size=2)}),
    st.dictionaries(
        st.sampled_from(["anyOf", "oneOf"]), st.lists(CLOSED, min_size=1, max_size=3), max_size=1
    ),
)


@settings(max_examples=120)
@given(
    objects(SCHEMAS),
    ROOTS,
    st.lists(st.dictionaries(NAMES, VALUES, max_size=2), min_size=4, max_size=4),
)
def test_a_repaired_schema_accepts_what_the_original_does(own, root, inputs):
    draft = {
        "$schema": Draft7Validator.META_SCHEMA["$id"],
        "definitions": {"n": {"type": "number"}},
    }
    schema = {**draft, **own, **root}
    result = admit(tool("t", input_schema=schema))
    check_tool(result.definition())
    shown = {old: new for new, old in result.original.arguments.items()}

    for arguments in inputs:
        call, valid = rename_keys(arguments, shown), Draft7Validator(schema).is_valid(arguments)
        assert accepts(result, call) == valid
        assert not valid or Draft202012Validator(result.input_schema).is_valid(call)


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text("ab \n\"'/,]:#-é"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab1 "), inner, max_size=3),
    max_leaves=8,
)


@given(JSON)
def test_json_and_yaml_read_back_what_was_written(value):
    document = {"tools": value}
    assert parse(json.dumps(document).encode()) == document
    assert parse(f"// note\n{json.dumps(document)[:-1]},}}".encode()) == document
    assert parse(yaml.safe_dump(document).encode()) == document


@settings(max_examples=300)
@given(st.binary(max_size=20) | st.text('{}[]",:&*<!-? \na1/\\', max_size=20).map(str.encode))
def test_any_bytes_are_read_or_refused(data):
    with suppress(ToolcribError):
        assert json.dumps(parse(data))
