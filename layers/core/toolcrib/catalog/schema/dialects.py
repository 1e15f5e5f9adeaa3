"""Rewrite one subschema of an older dialect as draft 2020-12, with the same meaning.

The dialects are drafts 3 to 2019-09, OpenAPI 3.0 and Gemini's. Children are left to the caller.
The OpenAPI reader merges a schema's parts itself, and takes its rules for dialects from here.
"""

from typing import Any

from toolcrib.catalog.tool import Json

# What describes a value and never rejects one.
ANNOTATIONS = frozenset(
    ("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly")
)
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_COMBINATORS = frozenset(("$ref", "allOf", "anyOf", "oneOf", "not", "if", "const"))
_NULLABLE = ("nullable", "x-nullable")
_DYNAMIC = ("$recursiveRef", "$dynamicRef")
_OLD_KEYWORDS = frozenset(
    ("dependencies", "additionalItems", "divisibleBy", "extends", *_BOUNDS, *_NULLABLE, *_DYNAMIC)
)


def modernize(node: Json, *, root: bool, ref_stands_alone: bool) -> Json:
    """Return a copy, or the node itself if it needs no change."""
    if ref_stands_alone and "$ref" in node:
        kept = ANNOTATIONS | {"$ref", "$defs", "definitions", "nullable"}
        node = {key: value for key, value in node.items() if key in kept}
    if type(node.get("properties")) is dict and (marked := marked_required(node["properties"])):
        required = node["required"] if type(node.get("required")) is list else []
        node = {**node, "required": required + marked}
    if _OLD_KEYWORDS.isdisjoint(node) and type(node.get("items")) is not list:
        return node

    node = dict(node)
    # In draft 4, `exclusiveMinimum` is a flag that changes the meaning of `minimum`.
    for exclusive, bound in _BOUNDS.items():
        if type(node.get(exclusive)) is bool:
            is_exclusive = node.pop(exclusive)
            if is_exclusive and bound in node:
                node[exclusive] = node.pop(bound)
    rest = node.pop("additionalItems", None)
    if type(node.get("items")) is list:
        if first := node.pop("items"):
            node["prefixItems"] = first
        if rest is not None:
            node["items"] = rest
    if type(node.get("dependencies")) is dict:
        for name, needs in node.pop("dependencies").items():
            needs = [needs] if type(needs) is str else needs
            key = "dependentRequired" if type(needs) is list else "dependentSchemas"
            if type(node.get(key, {})) is dict:
                node[key] = {**node.get(key, {}), name: needs}
    if "divisibleBy" in node:
        node["multipleOf"] = node.pop("divisibleBy")
    if type(node.get("extends")) in (dict, list):
        node["allOf"] = [*_as_list(node.get("allOf", [])), *_as_list(node.pop("extends"))]
    # A tool's schema is never extended by another, so a dynamic reference is a plain one.
    for key in _DYNAMIC:
        if key in node:
            node["allOf"] = [*_as_list(node.get("allOf", [])), {"$ref": node.pop(key)}]
    nullable = is_nullable(node)
    node = {key: value for key, value in node.items() if key not in _NULLABLE}
    if not nullable or root:
        return node
    if _COMBINATORS.isdisjoint(node):
        allow_null(node)
        return node
    annotations = {key: node.pop(key) for key in list(node) if key in ANNOTATIONS}
    return {**annotations, "anyOf": [node, {"type": "null"}]}


def marked_required(properties: Json) -> list[str]:
    """Return the properties that say `required: true` themselves, as in draft 3."""
    return [
        name
        for name, child in properties.items()
        if type(child) is dict and child.get("required") is True
    ]


def is_nullable(node: Json) -> bool:
    return True in map(node.get, _NULLABLE)


def allow_null(node: Json) -> None:
    """Add null to the node's `type` and `enum`, where it has them."""
    if node.get("type") is not None:
        types = _as_list(node["type"])
        node["type"] = types if "null" in types else [*types, "null"]
    if type(node.get("enum")) is list and None not in node["enum"]:
        node["enum"] = [*node["enum"], None]


def _as_list(value: Any) -> list[Any]:
    return value if type(value) is list else [value]
