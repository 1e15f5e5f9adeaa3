"""Names, servers, policy, credentials and references to other files."""

import json

import pytest

from toolcrib.catalog.target import BearerAuth, QueryAuth
from toolcrib.errors import Invalid
from toolcrib.formats.openapi import convert
from toolcrib.formats.refusal import Refusal
from toolcrib.sources.listing import kind_of

from .documents import STRING, body, document, fields, only_tool, parameter, ref, swagger, tools

HOME = "http://docs.test:8000/api/openapi.json?key=1"


def refusals(*args, **options):
    return {r.name: r.reason for r in convert(*args, **options) if isinstance(r, Refusal)}


def test_only_known_versions_are_taken():
    assert kind_of({"swagger": 2.0}) == "openapi"
    assert kind_of([]) == kind_of({"openapi": {}}) == "definitions"
    with pytest.raises(Invalid, match=r"Version 1\.2"):
        convert({"swagger": "1.2"}, None)


def test_names_are_readable_distinct_and_independent_of_order():
    paths = {
        "/pets/{id}/toys": {"get": {}},
        "/a": {"get": {"operationId": "list"}},
        "/b": {"get": {"operationId": "list"}},
        "/c-d": {"get": {}},
        "/c/d": {"get": {}},
    }
    found = tools(document() | {"paths": paths | {"x-note": {"get": {}}}})

    assert list(found)[:3] == ["get_pets_by_id_toys", "list_get_a", "list_get_b"]
    assert found == tools(document() | {"paths": dict(reversed(paths.items()))})


@pytest.mark.parametrize(
    ("operation", "description"),
    [
        ({}, "POST /bins"),
        ({"summary": "Add", "description": "Adds a List<Bin>."}, "Adds a List<Bin>."),
        ({"summary": "New", "description": "<p>A <b>bin</b> &amp; lid</p>"}, "New\n\nA bin & lid"),
        ({"summary": "Old", "deprecated": True}, "Deprecated. Old"),
    ],
)
def test_descriptions_are_plain_text(operation, description):
    assert only_tool(document(**operation)).description == description


@pytest.mark.parametrize(
    ("request_line", "name", "read_only", "destructive"),
    [
        ("GET /bins/{delete}", None, True, False),
        ("HEAD /bins", None, True, False),
        ("GET /ConnectApps.json", "ListConnectApp", True, False),
        ("POST /search", "search", False, False),
        ("DELETE /bins", None, False, True),
        ("GET /auth/revoke", None, False, True),
        ("GET /auth/revoke", "GetAuthRevoke", False, True),
        ("GET /user/log-out", "getSession", False, False),
        ("GET /session/create/{name}", "get_session", False, False),
        ("GET /cmd.php?action=delete", None, False, False),
        ("GET /cmd.php?action=list", None, True, False),
        ("GET /PayRuns/{id}", "getPayRun", True, False),
        ("GET /jobs/{id}:cancel", "jobs7", False, False),
        ("GET /doc/share", "doc_share_doc_share_get", False, False),
    ],
)
def test_policy_follows_the_method_and_the_name(request_line, name, read_only, destructive):
    tool = only_tool(document(request_line, operationId=name))

    assert (tool.read_only, tool.destructive) == (read_only, destructive)
    assert tool.requires_approval != read_only


@pytest.mark.parametrize(
    ("top", "location", "url"),
    [
        ({"servers": []}, HOME, "http://docs.test:8000"),
        ({"servers": [{"url": "/v1/"}]}, HOME, "http://docs.test:8000/v1"),
        ({"servers": [{"url": "v1.2"}]}, HOME, "http://docs.test:8000/api/v1.2"),
        ({"servers": [{"url": "/v1"}, {"url": "a.test/v1"}]}, "api.yaml", "https://a.test/v1"),
        (
            {"servers": [{"url": "https://{r}.test", "variables": {"r": {"default": "eu"}}}]},
            None,
            "https://eu.test",
        ),
        ({"swagger": "2.0", "basePath": "/v2"}, HOME, "http://docs.test:8000/v2"),
        (
            {"swagger": "2.0", "host": "a.test", "schemes": ["http", "https"]},
            HOME,
            "https://a.test",
        ),
    ],
)
def test_the_server_comes_from_the_document(top, location, url):
    api = {
        "paths": document()["paths"],
        **({} if "swagger" in top else {"openapi": "3.1.0"}),
        **top,
    }

    assert only_tool(api, location=location).target.url == f"{url}/bins"
    assert only_tool(api, "https://mine.test/x/", location).target.url == "https://mine.test/x/bins"


@pytest.mark.parametrize("servers", [[], [{"url": "/v1"}], [{"url": "https://{tenant}.test"}]])
def test_without_a_usable_server_the_import_asks_for_one(servers):
    with pytest.raises(Invalid, match="--base-url"):
        convert(document() | {"servers": servers}, "api.yaml")


def test_credentials_do_not_go_to_an_operation_on_another_origin():
    api = document()
    api["paths"]["/files"] = {"servers": [{"url": "https://files.test"}], "post": {}}

    assert tools(api)["post_files"].target.url == "https://files.test/files"
    assert list(refusals(api, None, auth=BearerAuth(type="bearer", secret="k"))) == ["post_files"]


def test_an_operation_overrides_its_path_items_parameters():
    api = document("GET /", parameters=[parameter("n", schema={"type": "integer"})])
    api["paths"]["/"]["parameters"] = [parameter("n", schema=STRING), {"$ref": "#/x-shared"}]
    api["x-shared"] = {"name": "page", "in": "query", "type": "integer"}

    assert only_tool(api).input_schema["properties"] == {
        "n": {"type": "integer"},
        "page": {"type": "integer"},
    }


def test_what_a_credential_or_toolcrib_fills_is_no_argument():
    headers = ["Authorization", "x-api-key", "Host", "Idempotency-Key", "X-Toolcrib-User"]
    parameters = [parameter(name, "header", required=True) for name in headers]
    api = swagger(parameters=[*parameters, parameter("key"), parameter("token")])
    api["securityDefinitions"] = {"k": {"type": "apiKey", "in": "header", "name": "X-API-Key"}}
    tool = only_tool(api, auth=QueryAuth(type="query", name="key", secret="k"))

    assert list(tool.input_schema["properties"]) == ["token"]


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        ({"requestBody": body(ref("Gone"))}, "leads nowhere"),
        ({"requestBody": body(ref("Loop"))}, "without end"),
        ({"parameters": [ref("Loop")]}, "without end"),
        ({"parameters": [parameter("a", "pocket")]}, "no known place"),
    ],
)
def test_a_broken_operation_is_refused_by_name_and_the_others_load(broken, reason):
    api = document(operationId="broken", schemas={"Loop": ref("Loop")}, **broken)
    api["paths"]["/fine"] = {"get": {"responses": {"200": ref("Gone")}}}

    assert len(list(convert(api, None))) == 2
    assert list(refusals(api, None)) == ["broken"] and reason in refusals(api, None)["broken"]


def test_references_are_relative_to_the_file_that_holds_them(tmp_path):
    (tmp_path / "a b").mkdir()
    pet = {"Pet": fields(name={"$ref": "#/Name"}, age={"$ref": "../age.yaml"}), "Name": STRING}
    (tmp_path / "a b/pet.json").write_text(json.dumps(pet))
    (tmp_path / "age.yaml").write_text("type: integer")
    api = document(requestBody=body({"$ref": "a%20b/pet.json#/Pet"}))
    tool = only_tool(api, location=str(tmp_path / "api.yaml"))

    assert tool.input_schema["properties"] == {"name": STRING, "age": {"type": "integer"}}


def test_whole_sections_may_stand_in_other_files(tmp_path):
    files = {
        "paths.json": {"/bins": {"post": {"requestBody": body(ref("Bin"))}}},
        "schemas.json": {"Bin": {"$ref": "bin.json"}, "Code": STRING},
        "bin.json": fields(code=ref("Code")),
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    api = document(schemas={"$ref": "schemas.json"}) | {"paths": {"$ref": "paths.json"}}

    tool = only_tool(api, location=str(tmp_path / "api.json"))
    assert tool.input_schema["properties"] == {"code": STRING}


def test_a_section_that_refers_to_itself_is_refused():
    api = document(requestBody=body(ref("A")), schemas=ref("B"))

    assert "leads nowhere" in refusals(api, None)["post_bins"]


def test_a_method_that_cannot_be_sent_is_refused_by_name():
    item = {"query": {"operationId": "a"}, "additionalOperations": {"COPY": {"operationId": "b"}}}
    api = document() | {"openapi": "3.2.0", "paths": {"/": item}}

    assert list(refusals(api, None)) == ["a", "b"]


@pytest.mark.parametrize(
    "address", ["../out.json", "%2e%2e/out.json", "link.json", "{out}", "file://{out}", "{url}/x"]
)
def test_a_reference_never_leaves_the_folder(tmp_path, stub, address):
    out = tmp_path / "out.json"
    out.write_text("{}")
    (tmp_path / "api").mkdir()
    (tmp_path / "api/link.json").symlink_to(out)
    api = document(requestBody=body({"$ref": address.format(out=out, url=stub.url)}))

    assert "outside" in refusals(api, str(tmp_path / "api/api.json"))["post_bins"]
    assert stub.seen == []


def test_a_reference_never_leaves_the_origin(stub, other, tmp_path):
    stub.reply(200, json.dumps(STRING))
    addresses = ["../a.json", "/a.json", other.url, other.url[5:], tmp_path.as_uri()]
    paths = {f"/{n}": {"put": {"requestBody": body({"$ref": a})}} for n, a in enumerate(addresses)}
    refused = refusals(document() | {"paths": paths}, f"{stub.url}/v1/api.json")

    assert list(refused) == ["put_2", "put_3", "put_4"]
    assert [seen.path for seen in stub.seen] == ["/a.json"] and other.seen == []
