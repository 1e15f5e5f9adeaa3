"""A document's operations, in OpenAPI 3's terms whatever its version."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from toolcrib.catalog.target import PLACEHOLDER
from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid, NotFound
from toolcrib.formats.openapi.document import Document, is_reference, listed, mapping
from toolcrib.formats.refusal import Refusal
from toolcrib.targets.http.encoding import FORM, MULTIPART, essence

METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
# What is wrong with one operation. Anything else, such as a host that is down, stops the import.
FAULTS = (Invalid, NotFound, ValueError, RecursionError)

_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


@dataclass
class ApiOperation:
    method: str
    path: str
    # The Operation Object, and the Path Item Object that holds it.
    spec: Json
    item: Json
    parameters: list[Json]
    body: Json
    # The placeholders whose values may hold slashes.
    spanning: set[str]
    # The method and the path as written, which are unique in the document.
    key: str

    @property
    def tags(self) -> list[str]:
        return [str(tag) for tag in listed(self.spec.get("tags"))]


def read_operations(document: Document) -> Iterator[ApiOperation | Refusal]:
    items = mapping(document.content.get("paths"))
    if is_reference(items):
        items = document.follow(items)
    for path, node in (items | mapping(document.content.get("x-ms-paths"))).items():
        if path.startswith("x-"):
            continue
        item: Json = {}
        try:
            item = document.follow(node)
        except FAULTS as exc:
            # Its operations' names are unknown, and a refusal without a name removes no tool.
            yield Refusal(name=None, reason=f"{path}: {exc}")
        # `query` and `additionalOperations` came with OpenAPI 3.2.
        specs = {key: spec for key, spec in item.items() if key.lower() in (*METHODS, "query")}
        for method, spec in (specs | mapping(item.get("additionalOperations"))).items():
            if not isinstance(spec, dict):
                continue
            try:
                spec = document.follow(spec)
                yield _read(document, method.upper(), path, spec, item)
            except FAULTS as exc:
                if is_reference(spec):
                    yield Refusal(name=None, reason=f"{method.upper()} {path}: {exc}")
                else:
                    yield Refusal(name=given_name(method, path, spec), reason=str(exc))


def given_name(method: str, path: str, spec: Json) -> str:
    return str(spec.get("operationId") or "").strip() or path_name(method, path)


def path_name(method: str, path: str) -> str:
    """Turn `GET /pets/{id}/toys` into `get_pets_by_id_toys`."""
    words = re.findall(r"[^\W_]+", PLACEHOLDER.sub(r"/by/\1/", path))
    return "_".join([method.lower(), *(words or ["root"])])


def _read(document: Document, method: str, path: str, spec: Json, item: Json) -> ApiOperation:
    if method.lower() not in METHODS:
        raise Invalid(f"toolcrib cannot send the method {method}.")
    # An operation's parameter replaces its path item's of the same name and place.
    found = {}
    for node in listed(item.get("parameters")) + listed(spec.get("parameters")):
        parameter = document.follow(node)
        place = str(parameter.get("in") or "query").lower()
        name = "body" if place == "body" else str(parameter.get("name") or "").strip()
        if name:
            identity = name.lower() if place == "header" else name
            found[place, identity] = {**parameter, "name": name, "in": place}
    parameters = [_as_openapi_3(each, document.is_swagger) for each in found.values()]

    body = document.follow(spec.get("requestBody"))
    # Swagger 2 gives the body, or the fields of a form, as parameters.
    form = [each for each in parameters if each["in"] == "formdata"]
    consumes = [
        str(each) for each in listed(spec.get("consumes") or document.content.get("consumes"))
    ]
    if whole := found.get(("body", "body")):
        media = {"schema": whole.get("schema")}
        body = {**whole, "content": dict.fromkeys(consumes or ["application/json"], media)}
    elif form and method not in ("GET", "HEAD"):
        body, form = _form_body(form, consumes), []
    parameters = [each for each in parameters if each["in"] not in ("body", "formdata")]
    parameters += [{**each, "in": "query"} for each in form]

    declared = {each["name"] for each in parameters if each["in"] == "path"}
    template, spanning = _template(path, declared)
    key = f"{method} {path}"
    return ApiOperation(method, template, spec, item, parameters, body, spanning, key)


def _template(path: str, declared: set[str]) -> tuple[str, set[str]]:
    """Return the path with plain `{name}` placeholders, and those that may hold slashes."""
    spanning = set()

    def simplified(match: re.Match[str]) -> str:
        if match[1] in declared:
            return match[0]
        # RFC 6570's {+name} and {?query}, API Gateway's {name+}, Google's {name=shelves/*}.
        if match[1].startswith(("?", "&")):
            return ""
        name, _, pattern = match[1].replace(":", "=").partition("=")
        bare = name.strip("+*")
        if bare != name or "/" in pattern or pattern in ("**", ".*", ".+", "path"):
            spanning.add(bare)
        return f"{{{bare}}}"

    path = re.sub(r"\{([^{}]+)\}", simplified, path.strip().partition("#")[0])
    # Express writes a placeholder as `:name`.
    path = re.sub(r"(?<=/):(\w+)", lambda m: f"{{{m[1]}}}" if m[1] in declared else m[0], path)
    if path and not path.startswith(("/", "?")):
        path = f"/{path}"
    return path, spanning


def _as_openapi_3(parameter: Json, swagger: bool) -> Json:
    """Swagger 2 has a schema's keywords on the parameter, and so do careless later documents."""
    if "schema" not in parameter and "content" not in parameter:
        schema = {k: v for k, v in parameter.items() if k not in ("required", "description")}
        parameter = {**parameter, "schema": schema}
    listing = parameter.get("collectionFormat")
    if listing or (swagger and parameter.get("type") == "array"):
        style = _STYLES.get(str(listing))
        return {**parameter, "style": style, "explode": listing == "multi"}
    return parameter


def _form_body(fields: list[Json], consumes: list[str]) -> Json:
    def is_file(schema: Any) -> bool:
        return "file" in (mapping(schema).get("type"), mapping(schema).get("format"))

    kinds = set(map(essence, consumes))
    files = any(is_file(field) or is_file(field.get("items")) for field in fields)
    multipart = files or (MULTIPART in kinds and FORM not in kinds)
    required = [field["name"] for field in fields if field.get("required") is True]
    properties = {field["name"]: described(field.get("schema"), field) for field in fields}
    media = {
        "schema": {"properties": properties, "required": required, "additionalProperties": False},
        "encoding": {field["name"]: field for field in fields},
    }
    return {"required": bool(required), "content": {MULTIPART if multipart else FORM: media}}


def described(schema: Any, owner: Json) -> Json:
    """Return a schema with what its parameter or body says about it."""
    said = {key: owner[key] for key in ("description", "deprecated", "example") if owner.get(key)}
    return {**said, "allOf": [schema]}
