"""Claude's API takes only a plain object at a schema's root, so combinators there are merged.

The merged schema guides Claude. The original judges the call.
"""

import json
from typing import Any

from toolcrib.catalog.schema.upgrade import DEFS
from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import brief
from toolcrib.errors import Invalid

COMBINATORS = ("$ref", "allOf", "anyOf", "oneOf")
# Keywords that depend on one another, and so are taken from one part.
_GROUPS = ({"additionalProperties", "patternProperties"}, {"if", "then", "else"})
# Each reference is followed wherever it stands, so a few lines can describe millions of parts.
_MAX_PARTS = 2000


def flatten(root: Json) -> Json:
    parts = 0

    def merge(node: Any) -> Json | None:
        """Return None for a schema that accepts no object."""
        nonlocal parts
        if (parts := parts + 1) > _MAX_PARTS:
            raise Invalid(f"input_schema combines more than {_MAX_PARTS} schemas at its root.")
        if type(node) is bool:
            return {} if node else None
        if "object" not in node.get("type", "object"):
            return None
        if not any(key in node for key in COMBINATORS):
            return dict(node)
        own = {k: v for k, v in node.items() if k not in (*COMBINATORS, "discriminator")}
        needed = [own, *map(merge, node.get("allOf", ()))]
        if "$ref" in node:
            needed.append(merge(root["$defs"][node["$ref"].removeprefix(DEFS)]))
        for key, count in (("anyOf", "at least"), ("oneOf", "exactly")):
            if key in node:
                needed.append(_either([b for b in map(merge, node[key]) if b is not None], count))
        return None if None in needed else _all([part for part in needed if part is not None])

    flat = merge(root)
    if flat is None:
        kind = (
            f"is {brief(root['type'])}"
            if "object" not in root.get("type", "object")
            else "allows none"
        )
        raise Invalid(f"input_schema must describe an object of arguments, but its type {kind}.")
    return {**flat, "type": "object"} if "type" in flat else {"type": "object", **flat}


def _all(parts: list[Json]) -> Json:
    merged: Json = {}
    for part in parts:
        held = {key for group in _GROUPS if not group.isdisjoint(merged) for key in group}
        merged |= {k: v for k, v in part.items() if k not in merged and k not in held}
    merged.pop("unevaluatedProperties", None)  # It relied on the parts that are merged away.
    if properties := _properties(parts, "allOf"):
        merged["properties"] = properties
    if required := [name for part in parts for name in part.get("required", ())]:
        merged["required"] = list(dict.fromkeys(required))
    if notes := [part["description"] for part in parts if part.get("description")]:
        merged["description"] = "\n".join(dict.fromkeys(notes))
    return merged


def _either(branches: list[Json], count: str) -> Json | None:
    if len(branches) < 2:
        return branches[0] if branches else None
    shared = set.intersection(*(set(branch.get("required", ())) for branch in branches))
    merged: Json = {"properties": _properties(branches, "anyOf")}
    if shared:
        merged["required"] = [name for name in branches[0]["required"] if name in shared]
    forms = [_form(branch, shared) for branch in branches]
    if len(set(forms)) > 1:
        merged["description"] = f"Give {count} one of: {'; '.join(forms)}."
    return merged


def _form(branch: Json, shared: set[str]) -> str:
    """Say in words what sets a branch apart."""
    needs = dict.fromkeys(name for name in branch.get("required", ()) if name not in shared)
    for name, child in branch.get("properties", {}).items():
        values = [child["const"]] if type(child) is dict and "const" in child else []
        values = values or (child.get("enum", []) if type(child) is dict else [])
        if len(values) == 1:
            needs.pop(name, None)
            needs[f"{name}={brief(values[0])}"] = None
    return " and ".join(needs) or "nothing more"


def _properties(parts: list[Json], combinator: str) -> Json:
    variants: dict[str, dict[str, Any]] = {}
    for part in parts:
        for name, child in part.get("properties", {}).items():
            variants.setdefault(name, {})[json.dumps(child, sort_keys=True)] = child
    return {
        name: {combinator: list(each.values())} if len(each) > 1 else next(iter(each.values()))
        for name, each in variants.items()
    }
