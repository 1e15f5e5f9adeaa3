"""What an import keeps of a document or a server, for the calls that follow."""

import json

import pytest

from tests.e2e.test_examples import shell
from tests.unit.mcp.test_calls import scripted
from toolcrib import Client
from toolcrib.operations import sources
from toolcrib.sources.source import SourceSettings

BOAT = {"properties": {"id": {}, "owner": {"properties": {"login": {}}}}}
BOATS = {"type": "array", "items": {"$ref": "#/components/schemas/Boat"}}


def yard(url, description="Boats and docks.", **operation):
    reply = {"headers": {"X-Tide": {}}, "content": {"application/json": {"schema": BOATS}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Yard", "description": description},
        "servers": [{"url": url}],
        "components": {"schemas": {"Boat": BOAT}},
        "paths": {
            "/boats": {"get": {"operationId": "listBoats", "responses": {"200": reply}}},
            "/docks": {"get": {"operationId": "listDocks", **operation}},
        },
    }


@pytest.fixture
def client(words_only):
    with Client() as client:
        yield client


@pytest.fixture
def saved(tmp_path):
    def saved(document):
        (path := tmp_path / "yard.json").write_text(json.dumps(document))
        return str(path)

    return saved


def source(client):
    return client.connection.send(sources.get_source, "yard")


def sync(client):
    client.connection.send(sources.sync_source, "yard", sources.SyncRequest())
    return source(client)


def test_a_documents_shape_and_headers_reach_its_tool(client, saved, stub):
    client.import_file(saved(yard(stub.url)), "yard")
    stub.reply(200, "[]", {"X-Tide": "low", "X-Other": "1"})

    assert client.get("yard__listBoats").returns == "[{id, owner: {login}}]"
    assert client.call("yard__listBoats").headers == {"x-tide": "low"}


def test_each_credential_option_is_sent(client, saved, stub, tmp_path, monkeypatch):
    for name in "ABC":
        monkeypatch.setenv(f"TOOLCRIB_SECRET_{name}", name.lower())
    key = {"name": "X-Key", "in": "header", "required": True}
    file = saved(yard(stub.url, parameters=[key]))
    options = "--header-key X-Id=A --header-key X-Key=B --bearer C"
    shell(f"toolcrib import {file} --source yard {options}", tmp_path)

    assert not client.call("yard__listDocks").is_error
    sent = [stub.seen[0].headers[name] for name in ("X-Id", "X-Key", "Authorization")]
    assert sent == ["a", "b", "Bearer c"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("https://yard.test", "https://YARD.test:443"),
        ("http://yard.test:80/v1", "http://yard.test"),
    ],
)
def test_a_default_port_is_the_same_origin(client, saved, one, other):
    auth = {"type": "bearer", "secret": "yard"}
    report = client.import_file(saved(yard(one, servers=[{"url": other}])), "yard", auth=auth)

    assert report.refused == []
    assert [tool.auth.secret for tool in client.tools()] == ["yard", "yard"]


def test_a_description_follows_the_document_unless_an_admin_gave_one(client, saved):
    def describe(text):
        settings = SourceSettings(description=text)
        return client.connection.send(sources.set_source, "yard", settings).description

    url = "https://yard.test"
    client.import_file(saved(yard(url, "# Yard\n\nBoats and\ndocks.\n\nLog in first.")), "yard")
    assert source(client).description == "Boats and docks."
    saved(yard(url, ""))
    assert sync(client).description == "Yard"

    describe("Our marina.")
    saved(yard(url, "Boats."))
    assert sync(client).description == "Our marina."
    assert describe(None) == "Boats."


@pytest.mark.parametrize("modern", [False, True])
def test_a_servers_instructions_are_kept_and_exported(client, saved, tmp_path, modern):
    info = {"name": "yard", "version": "1", "description": "Boats."}
    handshake = {"serverInfo": info, "instructions": "List before you book. " * 1000}
    pages = {"first": {"tools": [{"name": "list", "inputSchema": {"type": "object"}}]}}
    server = scripted(modern=modern, handshake=handshake, pages=pages)
    client.import_file(saved({"mcpServers": {"yard": server}}))
    file = tmp_path / "export.json"
    shell(f"toolcrib export {file}", tmp_path)

    with Client(home=tmp_path / "restored") as restored:
        restored.import_file(str(file))
        kept = source(restored)
    assert kept.description == "Boats." and kept.instructions.startswith("List before you book.")
    assert len(kept.instructions) <= 2000
