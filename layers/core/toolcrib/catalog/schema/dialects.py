"""Rewrite one subschema of an older dialect as draft 2020-12, with the same meaning.

The dialects are drafts 3 to 2019-09, OpenAPI 3.0 and Gemini's. Children are left to the caller.
"""

from typing import Any

from toolcrib.catalog.tool import Json

# What describes a value and never rejects one.
ANNOTATIONS = frozenset(
    ("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly")
)
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_COMBINATORS = frozenset(("$ref", "allOf", "anyOf", "oneOf", "not", "if", "const"))
_SUSPECT = frozenset(
    ("nullable", "x-nullable", "dependencies", "additionalItems", "divisibleBy", "extends")
).union(_BOUNDS, ("$recursiveRef", "$dynamicRef"))


def modern(node: Json, *, root: bool, ref_stands_alone: bool) -> Json:
    """Return a copy, or the node itself if it needs no change."""
    if ref_stands_alone and "$ref" in node:
        kept = ANNOTATIONS | {"$ref", "$defs", "definitions", "nullable"}
        node = {key: value for key, value in node.items() if key in kept}
    if type(node.get("properties")) is dict:
        node = _gather_required(node)
    if _SUSPECT.isdisjoint(node) and type(node.get("items")) is not list:
        return node

    node = dict(node)
    for exclusive, bound in _BOUNDS.items():
        if type(node.get(exclusive)) is bool and node.pop(exclusive) and bound in node:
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
        node["allOf"] = [*_listed(node.get("allOf", [])), *_listed(node.pop("extends"))]
    # A tool's schema is never extended by another, so a dynamic reference is a plain one.
    for key in ("$recursiveRef", "$dynamicRef"):
        if key in node:
            node["allOf"] = [*_listed(node.get("allOf", [])), {"$ref": node.pop(key)}]
    nullable = [node.pop(key, None) for key in ("nullable", "x-nullable")]
    return _or_null(node) if True in nullable and not root else node


def _gather_required(node: Json) -> Json:
    """Draft 3 says `required: true` on the property itself."""
    names = [
        name
        for name, child in node["properties"].items()
        if type(child) is dict and child.get("required") is True
    ]
    if not names:
        return node
    listed = node.get("required")
    return {**node, "required": [*(listed if type(listed) is list else []), *names]}


def _or_null(node: Json) -> Json:
    if not _COMBINATORS.isdisjoint(node):
        outer = {key: node.pop(key) for key in list(node) if key in ANNOTATIONS}
        return {**outer, "anyOf": [node, {"type": "null"}]}
    if node.get("type") is not None:
        node["type"] = [*_listed(node["type"]), "null"]
    if type(node.get("enum")) is list and None not in node["enum"]:
        node["enum"] = [*node["enum"], None]
    return node


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value]
