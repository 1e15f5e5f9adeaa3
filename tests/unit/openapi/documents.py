"""Small documents for tests."""

from tests.standin import check_tool
from toolcrib.catalog.admit import admit
from toolcrib.catalog.arguments import find_faults
from toolcrib.formats.openapi import convert
from toolcrib.formats.refusal import Refusal

STRING = {"type": "string"}


def document(request="POST /bins", schemas=None, **operation):
    method, path = request.split(" ")
    return {
        "openapi": "3.0.3",
        "servers": [{"url": "https://api.test"}],
        "paths": {path: {method.lower(): operation}},
        "components": {"schemas": schemas or {}},
    }


def swagger(request="POST /bins", **operation):
    return {"swagger": "2.0", "host": "api.test", "paths": document(request, **operation)["paths"]}


def body(schema, media_type="application/json", **media):
    return {"required": True, "content": {media_type: {"schema": schema, **media}}}


def parameter(name, place="query", schema=None, **rest):
    return {"name": name, "in": place, "schema": schema or {}, **rest}


def fields(**properties):
    return {"type": "object", "properties": properties}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def tools(document, base_url=None, location=None, **options):
    """Return the tools by name. None may be refused, by toolcrib or by the stand-in."""
    results = list(convert(document, location, base_url, **options))
    assert [each for each in results if isinstance(each, Refusal)] == []
    admitted = [admit(raw) for raw in results]
    for tool in admitted:
        check_tool(tool.definition())
    assert len({tool.name for tool in admitted}) == len(admitted)
    return {tool.name: tool for tool in admitted}


def only_tool(*args, **options):
    (tool,) = tools(*args, **options).values()
    return tool


def accepts(tool, arguments):
    return not find_faults((tool.original or tool).input_schema, arguments)
