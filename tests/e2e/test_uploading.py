"""Importing a whole document in one request."""

import base64
import json

import pytest

pytestmark = pytest.mark.usefixtures("words_only")


def upload(server, document, dry_run=False, **settings):
    text = document if isinstance(document, str) else json.dumps(document)
    body = {"document": base64.b64encode(text.encode()).decode(), "dry_run": dry_run}
    return server.admin.put("/v1/sources/shop", json=body | {"settings": settings})


def test_an_upload_replaces_the_tools_and_the_address_of_a_source(server, echo):
    echo.replies["/tools.json"] = lambda _: [echo.tool("old")]
    settings = {"location": f"{echo.url}/tools.json"}
    server.admin.put("/v1/sources/shop", json={"settings": settings}).raise_for_status()

    assert upload(server, [echo.tool("new")], dry_run=True).json()["removed"] == ["shop__old"]
    report = upload(server, [echo.tool("new")]).json()

    assert (report["added"], report["removed"]) == (["shop__new"], ["shop__old"])
    assert server.admin.get("/v1/sources/shop").json()["location"] is None


def test_a_document_that_is_no_source_is_refused_with_its_cause(server, echo):
    causes = {
        "": "empty",
        "<html>": "HTML",
        '{"mcpServers": {"a": {"command": "true"}}}': "sources of its own",
    }
    for document, cause in causes.items():
        assert cause in upload(server, document).json()["detail"]
    assert "Give one of" in upload(server, [], location=echo.url).json()["detail"]
    assert server.admin.get("/v1/sources").json()["sources"] == []


def test_an_upload_reads_no_other_document_and_registers_no_command(server, echo, tmp_path):
    other = tmp_path / "other.json"
    other.write_text('{"name": "id", "in": "query", "schema": {"type": "string"}}')
    for reference in (str(other), f"{echo.url}/other.json"):
        paths = {"/a": {"get": {"operationId": "getA", "parameters": [{"$ref": reference}]}}}
        reply = upload(server, {"openapi": "3.0.0", "paths": paths}, base_url=echo.url)
        assert reply.json()["refused"] and not reply.json()["stored"]
    command = echo.tool("run", target={"type": "stdio", "command": "true", "tool": "run"})

    assert "local CLI" in upload(server, [command]).json()["refused"][0]["reason"]
    assert echo.received == []
