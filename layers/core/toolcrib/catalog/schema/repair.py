"""From a schema as its author wrote it to one that Claude's API accepts.

The repaired schema only guides Claude, and may allow more. The original judges the call.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from toolcrib.catalog.names import argument_names, spelled
from toolcrib.catalog.schema.patterns import is_portable
from toolcrib.catalog.schema.upgrade import DEFS, upgrade
from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import brief, objects_in
from toolcrib.errors import Invalid

_COMBINATORS = ("$ref", "allOf", "anyOf", "oneOf")
# Keywords that depend on one another, and so are taken from one part.
_GROUPS = ({"additionalProperties", "patternProperties"}, {"if", "then", "else"})
# Each reference is followed wherever it stands, so a few lines can describe millions of parts.
_MAX_PARTS = 2000
# These speak of argument names in ways that cannot be rewritten. The original still enforces them.
_BOUND_TO_NAMES = (*_COMBINATORS, "propertyNames", "not", "if", "then", "else", "enum", "const")


def repair(given: Json) -> tuple[Json, dict[str, str]]:
    """Return the schema for Claude, and a map from its changed argument names to the given ones.

    A schema that needs no repair is returned itself.
    """
    schema = upgrade(given)
    loosened = _drop_foreign_patterns(schema.nodes)
    try:
        root = _flatten(schema.root)
    except RecursionError:
        raise Invalid("input_schema has too long a chain of references.") from None
    renamed = argument_names(root.get("properties", {}), root.get("required", ()))
    if schema.was_valid and not loosened and not renamed and root == schema.root:
        return given, {}
    if renamed:
        root = _flatten(
            schema.root, renamed
        )  # A choice is described in the names that Claude sees.
    if "$defs" in root:
        _drop_unused_definitions(root)
    # Where the new name lost part of the old one, the description gives the old one.
    garbled = [old for old, new in renamed.items() if not old.isascii() or new != spelled(old)]
    if garbled:
        properties = root["properties"]
        root["properties"] = properties | {old: _with_name(properties[old], old) for old in garbled}
    return rename(root, renamed), {new: old for old, new in renamed.items()}


def is_repair_of(schema: Json, given: Json) -> bool:
    """Whether `repair` makes this schema, however an earlier release worded the root's choices."""

    def without_choices(root: Json) -> Json:
        text = re.sub("Give (at least|exactly) one of: .*", "", str(root.get("description", "")))
        return {**root, "description": text}

    return without_choices(repair(given)[0]) == without_choices(schema)


def rename_keys(value: Any, names: Mapping[str, str]) -> Any:
    return {names.get(key, key): v for key, v in value.items()} if type(value) is dict else value


def rename(schema: Any, names: Mapping[str, str]) -> Any:
    """Rename arguments wherever the schema's root mentions them."""
    if not names or type(schema) is not dict:
        return schema
    schema = {key: value for key, value in schema.items() if key not in _BOUND_TO_NAMES}
    if schema.pop("patternProperties", None):
        schema.pop("additionalProperties", None)
    schema.pop("unevaluatedProperties", None)
    for key in schema.keys() & {"properties", "dependentRequired", "dependentSchemas", "default"}:
        schema[key] = rename_keys(schema[key], names)
    if "required" in schema:
        schema["required"] = [names.get(name, name) for name in schema["required"]]
    if "examples" in schema:
        schema["examples"] = [rename_keys(example, names) for example in schema["examples"]]
    for name, needs in schema.get("dependentRequired", {}).items():
        schema["dependentRequired"][name] = [names.get(need, need) for need in needs]
    for name, child in schema.get("dependentSchemas", {}).items():
        schema["dependentSchemas"][name] = rename(child, names)
    return schema


def _with_name(schema: Json | bool, name: str) -> Json | bool:
    if schema is False:
        return False
    own = schema if isinstance(schema, dict) else {}
    return own | _noted(own, f"Its own name is: {name}")


def _noted(node: Json, note: str) -> Json:
    return {"description": f"{node.get('description', '')}\n{note}".lstrip()}


def _drop_foreign_patterns(nodes: list[Json]) -> bool:
    """Move patterns that not every validator can read into descriptions."""
    dropped = False
    for node in nodes:
        if "pattern" in node and not is_portable(node["pattern"]):
            node |= _noted(node, f"Must match the pattern {node.pop('pattern')}")
            dropped = True
        if "patternProperties" in node and not all(map(is_portable, node["patternProperties"])):
            del node["patternProperties"]
            node.pop("additionalProperties", None)
            dropped = True
    for node in nodes if dropped else ():
        # Under these, a subschema that accepts more makes the whole accept less.
        for key in ("not", "if", "then", "else", "maxContains", "unevaluatedProperties"):
            node.pop(key, None)
        if "oneOf" in node:
            node.setdefault("anyOf", node.pop("oneOf"))
    return dropped


def _drop_unused_definitions(root: Json) -> None:
    """Merging leaves definitions that nothing refers to, and Claude would pay to read them."""
    used: set[str] = set()
    pending: list[Any] = [[value for key, value in root.items() if key != "$defs"]]
    while pending:
        for node in objects_in(pending.pop()):
            name = str(node.get("$ref", "")).removeprefix(DEFS)
            if name in root["$defs"] and name not in used:
                used.add(name)
                pending.append(root["$defs"][name])
    root["$defs"] = {name: child for name, child in root["$defs"].items() if name in used}
    if not used:
        del root["$defs"]


def _flatten(root: Json, names: Mapping[str, str] = {}) -> Json:
    """Merge the combinators at the root, where Claude's API takes only a plain object."""
    parts = 0

    def merge(node: Any) -> Json | None:
        """Return None for a schema that accepts no object."""
        nonlocal parts
        parts += 1
        if parts > _MAX_PARTS:
            raise Invalid(f"input_schema combines more than {_MAX_PARTS} schemas at its root.")
        if type(node) is bool:
            return {} if node else None
        if "object" not in node.get("type", "object"):
            return None
        if not any(key in node for key in _COMBINATORS):
            return dict(node)
        own = {k: v for k, v in node.items() if k not in (*_COMBINATORS, "discriminator")}
        needed = [own, *map(merge, node.get("allOf", ()))]
        if "$ref" in node:
            needed.append(merge(root["$defs"][node["$ref"].removeprefix(DEFS)]))
        for key, count in (("anyOf", "at least"), ("oneOf", "exactly")):
            if key in node:
                branches = [branch for branch in map(merge, node[key]) if branch is not None]
                needed.append(_either(branches, count, names))
        return None if None in needed else _all([part for part in needed if part is not None])

    flat = merge(root)
    if flat is None:
        kind = "allows none"
        if "object" not in root.get("type", "object"):
            kind = f"is {brief(root['type'])}"
        raise Invalid(f"input_schema must describe an object of arguments, but its type {kind}.")
    return {**flat, "type": "object"} if "type" in flat else {"type": "object", **flat}


def _all(parts: list[Json]) -> Json:
    """Merge parts that must all hold. Where two have a keyword, the first wins."""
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


def _either(branches: list[Json], count: str, names: Mapping[str, str]) -> Json | None:
    """Merge alternatives: offer every property, and require those that all of them require."""
    if len(branches) < 2:
        return branches[0] if branches else None
    shared = set.intersection(*(set(branch.get("required", ())) for branch in branches))
    merged: Json = {"properties": _properties(branches, "anyOf")}
    if shared:
        merged["required"] = [name for name in branches[0]["required"] if name in shared]
    forms = [_form(branch, shared, names) for branch in branches]
    if len(set(forms)) > 1:
        merged["description"] = f"Give {count} one of: {'; '.join(forms)}."
    return merged


def _form(branch: Json, shared: set[str], names: Mapping[str, str]) -> str:
    """Say in words what sets a branch apart."""
    required = (name for name in branch.get("required", ()) if name not in shared)
    needs = dict.fromkeys(names.get(name, name) for name in required)
    for name, child in rename_keys(branch.get("properties", {}), names).items():
        if type(child) is not dict:
            continue
        values = [child["const"]] if "const" in child else child.get("enum", [])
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
