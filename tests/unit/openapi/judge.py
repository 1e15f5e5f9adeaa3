"""Has openapi-core judge a recorded request against the document that it was made from."""

import copy
import re

from jsonschema_path import SchemaPath
from openapi_core import V30RequestValidator, V31RequestValidator
from openapi_core.contrib.werkzeug import WerkzeugOpenAPIRequest
from werkzeug.test import EnvironBuilder

from toolcrib.catalog.arguments import find_faults

# Tried in turn where a string has a pattern or a format.
FORMATS = {
    "date": "2026-01-02",
    "date-time": "2026-01-02T03:04:05Z",
    "uri": "https://example.com/a?b=c&d",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "byte": "AAE=",
    "email": "ann@example.com",
}


def example(schema, full):
    """Return a value for a tool's schema: all top-level arguments if `full`, else the required."""
    for key in ("const", "default"):
        if schema.get(key) is not None and not find_faults(fields_of(schema), {"x": schema[key]}):
            return schema[key]
    if schema.get("enum"):
        return schema["enum"][0]
    options = [each for each in schema.get("anyOf", []) if each.get("type") != "null"]
    if options:
        return example({k: v for k, v in schema.items() if k != "anyOf"} | options[0], full)
    kinds = schema.get("type", "object" if "properties" in schema else "string")
    kind = kinds if isinstance(kinds, str) else kinds[0]
    if kind == "object":
        properties = schema.get("properties", {})
        if "base64" in properties:
            return {"filename": "a.txt", "text": "hello"}
        names = list(properties) if full else schema.get("required") or list(properties)[:1]
        return {name: example(properties.get(name, {}), name == "body" and full) for name in names}
    if kind == "array":
        count = min(max(2, schema.get("minItems", 0)), schema.get("maxItems", 99))
        return [example(schema.get("items", {}), False)] * (1 if "uniqueItems" in schema else count)
    if kind in ("integer", "number"):
        return min(max(1, schema.get("minimum", 1)), schema.get("maximum", 10**9))
    return _text(schema) if kind == "string" else {"boolean": True, "null": None}[kind]


def fields_of(schema):
    return {"properties": {"x": schema}}


def _text(schema):
    if pattern := schema.get("pattern"):
        sid = re.match(r"\^\(?([A-Z]{2})", pattern)
        tries = ["1", "abc", "en-US", *schema.get("examples", []), f"{sid and sid[1]}{'a' * 32}"]
        return next((text for text in tries if re.search(pattern, text)), "")
    if "as base64" in schema.get("description", ""):
        return FORMATS["byte"]
    text = FORMATS.get(schema.get("format"), "a b&c=é")
    return text.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]


def unreadable(operation):
    """Return the arguments that openapi-core cannot read, or None if it cannot read the body."""
    content = operation.get("requestBody", {}).get("content", {})
    if next(iter(content), "") == "multipart/form-data":
        return None  # Under 3.1 it takes a part's bytes for no string, and casts no number.
    # It reads no deepObject that is a list, nested or one of several types.
    styles = [(each.get("name"), each) for each in operation.get("parameters", [])]
    styles += [each for media in content.values() for each in media.get("encoding", {}).items()]
    return {name for name, how in styles if how.get("style") == "deepObject"}


def _without(operation, names):
    """It fails on such a declaration even where the request has no value for it."""
    operation = copy.deepcopy(operation)
    operation["parameters"] = [p for p in operation.get("parameters", []) if p["name"] not in names]
    for media in operation.get("requestBody", {}).get("content", {}).values():
        for name in names:
            media["schema"]["properties"].pop(name, None)
    return operation


def faults(document, base_url, path, method, seen):
    """Return what is wrong with the request, as a call of this one operation."""
    item = document["paths"][path]
    operation = {"responses": {}, **item[method], "security": [], "servers": [{"url": base_url}]}
    if names := unreadable(operation):
        operation = _without(operation, names)
    if "swagger" in document:
        operation = _restated(operation)
    item = {"parameters": item.get("parameters", []), method: operation}
    spec = {**document, "paths": {path.partition("?")[0]: item}}
    modern = document.get("openapi", "").startswith("3.1")
    validator = (V31RequestValidator if modern else V30RequestValidator)(SchemaPath.from_dict(spec))
    request = EnvironBuilder(
        seen.path,
        base_url,
        seen.query,
        seen.method,
        headers=list(seen.headers.items()),
        data=seen.body,
    ).get_request()
    errors = validator.iter_errors(WerkzeugOpenAPIRequest(request))
    return [f"{error}: {error.__cause__}" for error in errors]


def _restated(operation):
    """openapi-core reads no Swagger 2, so the same demands are put in OpenAPI 3's words."""
    parameters, form, body = [], {"type": "object", "properties": {}, "required": []}, None
    for old in operation.get("parameters", []):
        schema = {key: old[key] for key in ("type", "items", "enum", "format") if key in old}
        if old["name"] == "token":
            continue  # It is the credential.
        if old["in"] == "body":
            body = {"application/json": {"schema": old["schema"]}}
        elif old["in"] == "formData":
            form["properties"][old["name"]] = schema
            form["required"] += [old["name"]] * old.get("required", False)
            body = {"application/x-www-form-urlencoded": {"schema": form}}
        else:
            explode = old.get("collectionFormat") == "multi"
            parameters.append({**old, "schema": schema, "explode": explode})
    request_body = {"requestBody": {"content": body}} if body else {}
    return {**operation, "parameters": parameters, **request_body}
