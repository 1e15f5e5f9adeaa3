"""Valid calls that published documents make hard to send."""

import json

import pytest

from toolcrib.catalog.admit import admit

from .documents import STRING, accepts, body, document, fields, only_tool, parameter, ref, tools


def boats(stub, **name):
    paths = {
        "/v1/{name}": {
            "get": {"operationId": "get", "parameters": [{"name": "name", "in": "path", **name}]}
        },
        "/v1/{parent}/boats": {"get": {"operationId": "list"}},
    }
    return tools(document() | {"paths": paths}, stub.url)["get"]


@pytest.mark.parametrize(
    "pattern", ["docks/[^/]+/boats/[^/]+", "^docks/[^/]+/boats/[^/]+$", r"^docks\/\d+\/boats\/\d+$"]
)
def test_a_pattern_with_slashes_spans_segments(send, stub, pattern):
    get = boats(stub, schema={"type": "string", "pattern": pattern})

    assert send(get, {"name": "docks/1/boats/2"}).path == "/v1/docks/1/boats/2"
    assert not accepts(get, {"name": "docks/1/boats"})
    assert not accepts(get, {"name": "docks/1/boats/2/sink"})


def test_a_spanning_value_may_pass_a_rivals_step_but_not_end_on_it(send, stub):
    get = boats(stub, allowReserved=True)

    assert send(get, {"name": "docks/1/boats/2"}).path == "/v1/docks/1/boats/2"
    assert "another operation" in str(send(get, {"name": "docks/1/boats"}))


@pytest.mark.parametrize("value", ["7/delete", "7%2Fdelete", "7\\delete", ["7", "8/delete"]])
def test_a_hand_written_path_takes_a_slash_only_if_it_says_so(send, stub, value):
    target = {"type": "http", "method": "GET", "url": stub.url + "/users/{id}"}
    raw = {"name": "t", "input_schema": {"type": "object"}, "target": target}

    assert "cannot hold a slash" in str(send(admit(raw), {"id": value}))
    assert stub.seen == []
    assert send(admit(raw | {"allow_slashes": True}), {"id": "a/b"}).path == "/users/a%2Fb"


ROW = fields(title=STRING, done={"type": "boolean"}) | {"required": ["title", "done"]}


@pytest.mark.parametrize(
    ("schema", "change"),
    [
        (ref("Row"), {"done": True}),
        (ROW, {"done": True}),
        ({"allOf": [ref("Row")]}, {"done": True}),
        (fields(data=ref("Row")), {"data": {"done": True}}),
        ({"oneOf": [ref("Row"), {"type": "array"}]}, {"body": {"done": True}}),
    ],
)
def test_a_patch_need_not_repeat_what_a_post_requires(schema, change):
    paths = {
        "/rows": {"post": {"operationId": "add", "requestBody": body(schema)}},
        "/rows/{id}": {"patch": {"operationId": "change", "requestBody": body(schema)}},
    }
    found = tools(document(schemas={"Row": ROW}) | {"paths": paths})

    assert accepts(found["change"], {"id": "1", **change})
    assert not accepts(found["add"], change)


def test_a_patch_keeps_what_it_alone_requires():
    assert not accepts(only_tool(document("PATCH /rows", requestBody=body(ROW))), {"done": True})


def test_a_field_with_a_default_is_not_required_but_a_parameter_is(send):
    row = fields(size={"default": 1}) | {"required": ["size"]}
    schema = fields(size={"default": 1}, part=row) | {"required": ["size"]}
    version = parameter("v", schema={"default": "2"}, required=True)
    given = document(requestBody=body(schema), parameters=[version])

    assert json.loads(send(given, {"v": "2", "part": {}}).body) == {"part": {}}
    assert not accepts(only_tool(given), {})


YARD = "application/vnd.yard+json;version=2"


@pytest.mark.parametrize("header", ["Accept", "Content-Type"])
@pytest.mark.parametrize("schema", [{"default": YARD}, {"enum": ["text/xml", YARD]}])
def test_a_media_type_that_a_parameter_states_is_sent(send, header, schema):
    stated = parameter(header, "header", schema, required=True)
    given = document(parameters=[stated], requestBody=body(fields(a=STRING)))

    assert send(given, {"a": "b"}).headers[header.lower()] == YARD
