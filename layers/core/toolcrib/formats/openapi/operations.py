"""A document's operations, in OpenAPI 3's terms whatever its version."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid, NotFound
from toolcrib.formats.openapi import paths
from toolcrib.formats.openapi.references import References, is_reference, listed, mapping
from toolcrib.formats.refusal import Refusal
from toolcrib.targets.http.encoding import FORM, MULTIPART, essence

METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
# What is wrong with one operation. Anything else, such as a host that is down, stops the import.
FAULTS = (Invalid, NotFound, ValueError, RecursionError)

_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


@dataclass
class Operation:
    method: str
    path: str
    # The Operation Object, and the Path Item Object that holds it.
    spec: Json
    item: Json
    parameters: list[Json]
    body: Json
    # The placeholders whose values may hold slashes.
    spanning: set[str]
    # Tells it from every other operation of the document.
    key: str

    @property
    def tags(self) -> list[str]:
        return [str(tag) for tag in listed(self.spec.get("tags"))]


def read_operations(document: Json, references: References) -> Iterator[Operation | Refusal]:
    items = mapping(document.get("paths"))
    if is_reference(items):
        items = references.follow(items)
    for path, node in (items | mapping(document.get("x-ms-paths"))).items():
        if path.startswith("x-"):
            continue
        item: Json = {}
        try:
            item = references.follow(node)
        except FAULTS as exc:
            # Its operations' names are unknown, and a refusal without a name removes no tool.
            yield Refusal(name=None, reason=f"{path}: {exc}")
        # The last two are of OpenAPI 3.2.
        specs = {key: spec for key, spec in item.items() if key.lower() in (*METHODS, "query")}
        for method, spec in (specs | mapping(item.get("additionalOperations"))).items():
            if not isinstance(spec, dict):
                continue
            try:
                spec = references.follow(spec)
                yield _read(document, references, method.upper(), path, spec, item)
            except FAULTS as exc:
                if is_reference(spec):
                    yield Refusal(name=None, reason=f"{method.upper()} {path}: {exc}")
                else:
                    yield Refusal(name=given_name(method, path, spec), reason=str(exc))


def given_name(method: str, path: str, spec: Json) -> str:
    return str(spec.get("operationId") or "").strip() or path_name(method, path)


def path_name(method: str, path: str) -> str:
    return f"{method.lower()}_{paths.words(path) or 'root'}"


def _read(
    document: Json, references: References, method: str, path: str, spec: Json, item: Json
) -> Operation:
    if method.lower() not in METHODS:
        raise Invalid(f"toolcrib cannot send the method {method}.")
    # An operation's parameter replaces its path item's of the same name and place.
    found = {}
    for node in listed(item.get("parameters")) + listed(spec.get("parameters")):
        parameter = references.follow(node)
        place = str(parameter.get("in") or "query").lower()
        name = "body" if place == "body" else str(parameter.get("name") or "").strip()
        if name:
            key = place, name.lower() if place == "header" else name
            found[key] = {**parameter, "name": name, "in": place}
    parameters = [_modern(each, "swagger" in document) for each in found.values()]

    body = references.follow(spec.get("requestBody"))
    form = [each for each in parameters if each["in"] == "formdata"]
    consumes = [str(each) for each in listed(spec.get("consumes") or document.get("consumes"))]
    if whole := found.get(("body", "body")):
        media = {"schema": whole.get("schema")}
        body = {**whole, "content": dict.fromkeys(consumes or ["application/json"], media)}
    elif form and method not in ("GET", "HEAD"):
        body, form = _form_body(form, consumes), []
    parameters = [each for each in parameters if each["in"] not in ("body", "formdata")]
    parameters += [{**each, "in": "query"} for each in form]

    template, spanning = paths.normalize(path, (p["name"] for p in parameters if p["in"] == "path"))
    return Operation(method, template, spec, item, parameters, body, spanning, f"{method} {path}")


def _modern(parameter: Json, swagger: bool) -> Json:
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
