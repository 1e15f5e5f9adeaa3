"""From a schema as its author wrote it to one that Claude's API accepts."""

from collections.abc import Mapping
from typing import Any

from toolcrib.catalog.names import argument_names, spelled
from toolcrib.catalog.schema.flatten import COMBINATORS, flatten
from toolcrib.catalog.schema.patterns import is_portable
from toolcrib.catalog.schema.upgrade import DEFS, upgrade
from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid

# These speak of argument names in ways that cannot be rewritten. The original still enforces them.
_BOUND_TO_NAMES = (*COMBINATORS, "propertyNames", "not", "if", "then", "else", "enum", "const")


def repair(given: Json) -> tuple[Json, dict[str, str]]:
    """Return the schema for Claude, and a map from its changed argument names to the given ones.

    A schema that needs no repair is returned itself.
    """
    schema = upgrade(given)
    loosened = _drop_foreign_patterns(schema.nodes)
    try:
        root = flatten(schema.root)
    except RecursionError:
        raise Invalid("input_schema has too long a chain of references.") from None
    renamed = argument_names(root.get("properties", {}), root.get("required", ()))
    if schema.was_valid and not loosened and not renamed and root == schema.root:
        return given, {}
    if "$defs" in root:
        _drop_unused_definitions(root)
    # A name that cannot be read from its repair may be all that tells what the argument means.
    if lost := [old for old, new in renamed.items() if not old.isascii() or new != spelled(old)]:
        properties = root["properties"]
        root["properties"] = properties | {old: _with_name(properties[old], old) for old in lost}
    return rename(root, renamed), {new: old for old, new in renamed.items()}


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
    own = schema if isinstance(schema, dict) else {}
    return own | _noted(own, f"Its own name is: {name}") if schema is not False else schema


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
    pending = [value for key, value in root.items() if key != "$defs"]
    while pending:
        value = pending.pop()
        if type(value) is list:
            pending += value
        elif type(value) is dict:
            pending += value.values()
            name = str(value.get("$ref", "")).removeprefix(DEFS)
            if name in root["$defs"] and name not in used:
                used.add(name)
                pending.append(root["$defs"][name])
    root["$defs"] = {name: child for name, child in root["$defs"].items() if name in used}
    if not used:
        del root["$defs"]
