"""Each argument goes where the document says."""

import io
import json
from urllib.parse import parse_qsl, unquote

import pytest
from werkzeug.formparser import parse_form_data

from .documents import STRING, body, document, fields, only_tool, parameter, swagger, tools

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
COLOURS, RGB = ["blue", "black"], {"R": 1, "G": 2}


def parts(seen):
    environ = {"CONTENT_TYPE": seen.headers["Content-Type"], "CONTENT_LENGTH": str(len(seen.body))}
    _, form, files = parse_form_data(environ | {"wsgi.input": io.BytesIO(seen.body)}, silent=False)
    files = [(name, f.filename, f.mimetype, f.read()) for name, f in files.items(multi=True)]
    return list(form.items(multi=True)), files


@pytest.mark.parametrize(
    ("place", "style", "explode", "text", "array", "mapping"),
    [
        ("path", None, None, "blue", "blue,black", "R,1,G,2"),
        ("path", "simple", True, "blue", "blue,black", "R=1,G=2"),
        ("path", "label", False, ".blue", ".blue,black", ".R,1,G,2"),
        ("path", "label", True, ".blue", ".blue.black", ".R=1.G=2"),
        ("path", "matrix", False, ";c=blue", ";c=blue,black", ";c=R,1,G,2"),
        ("path", "matrix", True, ";c=blue", ";c=blue;c=black", ";R=1;G=2"),
        ("query", None, None, "c=blue", "c=blue&c=black", "R=1&G=2"),
        ("query", "form", False, "c=blue", "c=blue,black", "c=R,1,G,2"),
        ("query", "spaceDelimited", None, "c=blue", "c=blue black", "c=R 1 G 2"),
        ("query", "pipeDelimited", None, "c=blue", "c=blue|black", "c=R|1|G|2"),
        ("query", "deepObject", True, "c=blue", "c[0]=blue&c[1]=black", "c[R]=1&c[G]=2"),
        ("header", None, None, "blue", "blue,black", "R,1,G,2"),
        ("header", "simple", True, "blue", "blue,black", "R=1,G=2"),
        ("cookie", "form", False, "c=blue", "c=blue,black", "c=R,1,G,2"),
    ],
)
def test_every_style_is_written_as_specified(send, place, style, explode, text, array, mapping):
    path = "/{c}" if place == "path" else "/"
    api = document(f"GET {path}", parameters=[parameter("c", place, style=style, explode=explode)])

    for value, expected in (("blue", text), (COLOURS, array), (RGB, mapping)):
        seen = send(api, {"c": value})
        found = {"path": seen.path[1:], "query": seen.query, "header": seen.headers["c"]}
        assert unquote(found.get(place, seen.headers["Cookie"])) == expected


def test_a_comma_in_a_value_differs_from_the_one_between_values(send):
    api = document("GET /", parameters=[parameter("ids", explode=False)])

    assert send(api, {"ids": ["4,5", "6"]}).query == "ids=4%2C5,6"


@pytest.mark.parametrize(
    ("listing", "query"),
    [
        (None, "n=4,5"),
        ("ssv", "n=4 5"),
        ("tsv", "n=4\t5"),
        ("pipes", "n=4|5"),
        ("multi", "n=4&n=5"),
    ],
)
def test_swagger_lists_follow_their_collection_format(send, listing, query):
    numbers = {"name": "n", "type": "array", "collectionFormat": listing}

    seen = send(swagger("GET /", parameters=[{**numbers, "in": "query"}]), {"n": [4, 5]})
    assert unquote(seen.query) == query
    seen = send(swagger(parameters=[{**numbers, "in": "formData"}]), {"n": [4, 5]})
    assert unquote(seen.body) == query


def test_names_that_claude_refuses_are_restored_in_the_request(send, stub):
    names = ["due<", "due>", "tags[]"]
    tool = only_tool(document("GET /", parameters=[*map(parameter, names)]), stub.url)
    seen = send(tool, dict(zip(tool.input_schema["properties"], "abc", strict=True)))

    assert parse_qsl(seen.query) == [*zip(names, "abc", strict=True)]


def test_one_name_in_several_places_takes_a_value_for_each(send):
    api = document(
        "PUT /bins/{code}",
        parameters=[parameter("code", "path"), parameter("code"), parameter("code_path", "header")],
        requestBody=body(fields(code=STRING)),
    )
    seen = send(api, {"code_path_path": "a", "code_query": "b", "code_path": "c", "code": "d"})

    assert (seen.target, seen.headers["code_path"]) == ("/bins/a?code=b", "c")
    assert json.loads(seen.body) == {"code": "d"}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "array"}, [1, 2]),
        (STRING, "X"),
        ({"type": "object"}, {"any": 1}),
        ({"oneOf": [fields(a=STRING), fields(b=STRING)]}, {"b": "x"}),
    ],
)
def test_a_body_without_plain_fields_is_one_argument(send, schema, value):
    assert json.loads(send(document(requestBody=body(schema)), {"body": value}).body) == value


def test_an_optional_body_can_be_left_out_but_not_half_given(send):
    api = document(requestBody=body({**fields(a=STRING), "required": ["a"]}) | {"required": False})

    assert send(api, {}).body == b""
    assert only_tool(api).input_schema["properties"]["body"]["required"] == ["a"]


def test_an_operation_without_a_body_sends_none(send):
    seen = send(document(), {})

    assert seen.body == b"" and "Content-Type" not in seen.headers


@pytest.mark.parametrize(
    ("declared", "sent"), [("application/vnd.api+json",) * 2, ("*/*", "application/json")]
)
def test_any_json_type_carries_json(send, declared, sent):
    seen = send(document(requestBody=body(fields(a={}), declared)), {"a": None})

    assert (seen.headers["Content-Type"], seen.body) == (sent, b'{"a":null}')


def test_a_form_follows_its_encoding(send):
    schema = fields(to=STRING, items={}, tags={}, meta={})
    encoding = {"items": {"style": "deepObject", "explode": True}}
    arguments = {"to": "+1 &", "items": [{"p": {"n": 2}}], "tags": ["a", "b"], "meta": {"k": True}}
    seen = send(document(requestBody=body(schema, FORM, encoding=encoding)), arguments)

    assert seen.headers["Content-Type"] == FORM
    assert seen.form == [
        *[("to", "+1 &"), ("items[0][p][n]", "2")],
        *[("tags", "a"), ("tags", "b"), ("meta", '{"k":true}')],
    ]


def test_multipart_carries_fields_and_files(send):
    files = {"type": "array", "items": {"type": "string", "format": "binary"}}
    api = document(requestBody=body(fields(note=STRING, meta={}, files=files), MULTIPART))
    given = [{"filename": "a.png", "base64": "AAE="}, {"filename": "b\r\n.txt", "text": "é"}]

    assert parts(send(api, {"note": "n", "meta": {"a": 1}, "files": given})) == (
        [("note", "n"), ("meta", '{"a":1}')],
        [
            ("files", "a.png", "image/png", b"\0\1"),
            ("files", "b%0D%0A.txt", "text/plain", "é".encode()),
        ],
    )
    assert "either" in send(api, {"files": [{"filename": "a"}]})


def test_a_swagger_file_makes_the_form_multipart(send):
    api = swagger(parameters=[{"name": "file", "in": "formData", "type": "file"}])

    assert parts(send(api, {"file": "hi"}))[1] == [
        ("file", "file", "application/octet-stream", b"hi")
    ]


@pytest.mark.parametrize(
    ("media_type", "schema", "given", "sent"),
    [
        ("application/xml", fields(a=STRING), "<a>é</a>", "<a>é</a>".encode()),
        ("image/png", {"type": "string", "format": "binary"}, "AAE=", b"\0\1"),
    ],
)
def test_any_other_body_is_text_or_base64(send, media_type, schema, given, sent):
    seen = send(document(requestBody=body(schema, media_type)), {"body": given})

    assert (seen.headers["Content-Type"], seen.body) == (media_type, sent)


def test_a_content_parameter_travels_as_json(send):
    where = {"name": "where", "in": "query", "content": {"application/json": {"schema": {}}}}
    seen = send(document("GET /", parameters=[where]), {"where": {"a": [1]}})

    assert parse_qsl(seen.query) == [("where", '{"a":[1]}')]


def test_headers_and_cookies_cannot_add_others(send):
    api = document(parameters=[parameter("X-Note", "header"), parameter("a", "cookie")])

    assert "line breaks" in send(api, {"X-Note": "a\r\nX-Admin: 1"})
    assert send(api, {"a": "1; admin=1"}).headers["Cookie"] == "a=1%3B%20admin=1"


@pytest.mark.parametrize(
    ("path", "declared", "sent"),
    [
        ("/bins/{id}", [], "/bins/a%2Fb"),
        ("bins/:id", [parameter("id", "path"), parameter("gone", "path")], "/bins/a%2Fb"),
        ("/bins/{id}?beta=true", [parameter("beta", required=True)], "/bins/a%2Fb?beta=true"),
        ("/bins/{id}#Action=List", [], "/bins/a%2Fb"),
        ("/v1/{id=bins/*}:move", [], "/v1/a/b:move"),
        ("/v1/{+id}{?page}", [], "/v1/a/b"),
        ("/{id}", [parameter("id", "path", **{"x-multi-segment": True})], "/a/b"),
    ],
)
def test_paths_as_people_write_them_are_filled(send, path, declared, sent):
    api = document(f"GET {path}", parameters=declared)

    assert send(api, {"id": "a/b"}).target == sent
    assert "leave the path" in send(api, {"id": "a/../../b"})


def test_a_value_cannot_reach_another_operation(send, stub):
    api = document("GET /user/{name}", operationId="user")
    api["paths"] |= {"/user/logout": {"get": {}}, "/user/{name}/keys": {"get": {}}}
    tool = tools(api, stub.url)["user"]

    for name in ("logout", "LOGOUT/", "7/keys", "7%2Fkeys"):
        assert "another operation" in send(tool, {"name": name})
    for name in ("keys", "team/ann"):
        assert unquote(send(tool, {"name": name}).path) == f"/user/{name}"


def test_parameters_too_many_to_list_can_still_be_given(send):
    api = document(parameters=[parameter(f"filter_{n}", schema=STRING) for n in range(2000)])

    assert send(api, {"filter_1999": "x"}).query == "filter_1999=x"


def test_json_is_asked_for_where_it_is_offered(send):
    api = swagger("GET /", produces=["application/xml", "application/json"])

    assert send(api, {}).headers["Accept"] == "application/json"
