"""Check a schema and bring it to draft 2020-12, in one walk.

Validating against the metaschema takes 2.5 ms for a small tool, too slow for a large import. The
tables here hold the same rules, and a property test keeps the two in step.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote, urljoin

from toolcrib.catalog.schema.dialects import modernize
from toolcrib.catalog.schema.patterns import check_pattern
from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import at_pointer, brief
from toolcrib.errors import Invalid

DEFS = "#/$defs/"
# Each reference's target is copied, even one inside another target, so the copies need a limit.
_MAX_NODES = 200_000
_DRAFT = "https://json-schema.org/draft/2020-12/schema"
_TYPES = ("string", "object", "array", "integer", "number", "boolean", "null")
_ANCHOR = re.compile(r"[A-Za-z_][-A-Za-z0-9._]*")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_names(value: Any) -> bool:
    return type(value) is list and all(type(name) is str for name in value)


# What each kind of value must be, and the keywords of that kind.
_KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "a schema": (
        lambda v: True,
        "items contains additionalProperties propertyNames if then else not unevaluatedItems "
        "unevaluatedProperties contentSchema",
    ),
    "a list of schemas": (lambda v: type(v) is list and bool(v), "allOf anyOf oneOf prefixItems"),
    "an object of schemas": (
        lambda v: type(v) is dict,
        "properties patternProperties dependentSchemas $defs definitions dependencies",
    ),
    "a number": (_is_number, "minimum maximum exclusiveMinimum exclusiveMaximum"),
    "a number above 0": (lambda v: _is_number(v) and v > 0, "multipleOf"),
    "a whole number from 0": (
        lambda v: _is_number(v) and v >= 0 and v == int(v),
        "minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties",
    ),
    "true or false": (lambda v: type(v) is bool, "uniqueItems"),
    "a list": (lambda v: type(v) is list, "enum"),
    "a list of names": (_is_names, "required"),
    "an object of lists of names": (
        lambda v: type(v) is dict and all(map(_is_names, v.values())),
        "dependentRequired",
    ),
    "text": (lambda v: type(v) is str, "pattern $ref"),
    "a type": (lambda v: True, "type"),
}
_RULES = {key: (kind, test) for kind, (test, keys) in _KINDS.items() for key in keys.split()}
# These are from draft 3 and are dropped. `required: true` has moved to the parent by then.
_SAY_NOTHING = (("type", "any"), ("required", True), ("required", False))
# These reject no value, so a malformed one is dropped and nothing is lost.
_NOTES: dict[str, type] = {
    **dict.fromkeys(("title", "description", "format", "$comment"), str),
    **dict.fromkeys(("contentEncoding", "contentMediaType"), str),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
    "examples": list,
}
_IDENTIFIERS = ("$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$schema")


@dataclass(frozen=True)
class Schema:
    """A private copy, in which every `$ref` is `#/$defs/NAME` and nothing has an id."""

    root: Json
    # Every subschema that is an object, the root included.
    nodes: list[Json]
    # Whether the schema as given was valid draft 2020-12 already.
    was_valid: bool


def upgrade(schema: Json, *, forgiving: bool = False) -> Schema:
    """`forgiving` leaves out senseless keywords, for a target that checks its input itself."""
    try:
        return _Walk(schema, forgiving).finish()
    except RecursionError:
        raise Invalid("input_schema is nested too deeply.") from None


class _Walk:
    def __init__(self, schema: Json, forgiving: bool) -> None:
        self._forgiving = forgiving
        self._given = schema
        draft = str(schema.get("$schema"))
        # Up to draft 7, keywords beside a `$ref` are ignored.
        self._ref_stands_alone = "draft-0" in draft
        self._id_key = "id" if "draft-03" in draft or "draft-04" in draft else "$id"
        self._nodes: list[Json] = []
        # Each copied node that has a `$ref`, with the base URI against which it is resolved.
        self._refs: list[tuple[Json, str]] = []
        # The given nodes that have an id or an anchor, by URI.
        self._places: dict[str, Any] = {"": schema}
        self._identified: list[Json] = []

    def finish(self) -> Schema:
        root = self._visit(self._given, "input_schema", "")
        was_valid = root == self._given and "definitions" not in root
        defs: Json = {}
        names: dict[int, str] = {}  # From a given node's `id` to its name in `defs`.
        for key in ("$defs", "definitions"):
            for given, child in root.get(key, {}).items():
                name = _free_name(given, defs)
                defs[name] = child
                names.setdefault(id(self._given[key][given]), name)
        for node, base in self._refs:  # The list grows as targets are visited.
            ref = node["$ref"]
            target, base = self._resolve(ref, base)
            if id(target) not in names:
                name = names[id(target)] = _free_name(ref.rpartition("/")[2], defs)
                defs[name] = self._visit(target, ref, base)
                was_valid = was_valid and defs[name] == target
            node["$ref"] = DEFS + names[id(target)]
        for node in self._identified:
            for key in _IDENTIFIERS:
                node.pop(key, None)
        root.pop("definitions", None)
        if defs:
            for child in defs.values():  # A copy of the root needs no `$defs` of its own.
                if type(child) is dict:
                    child.pop("$defs", None)
                    child.pop("definitions", None)
            root["$defs"] = defs
            _refuse_loops(defs)
        return Schema(root, self._nodes, was_valid)

    def _visit(self, given: Any, path: str, base: str) -> Any:
        if type(given) is not dict:
            if type(given) is bool:
                return given
            if self._forgiving:
                return {}
            raise Invalid(f"{path} must be a schema (an object), not {brief(given)}.")
        if type(given.get(self._id_key)) is str:
            base = self._register(given, given[self._id_key], base)
        is_root = path == "input_schema"
        modern = modernize(given, root=is_root, ref_stands_alone=self._ref_stands_alone)
        node: Json = {}
        for key, value in modern.items():
            if key in _NOTES:
                if type(value) is not _NOTES[key]:
                    continue
            elif key == "type" and value in _TYPES:
                pass  # The most common keyword needs no further check.
            elif key in _RULES:
                if value is None or (key, value) in _SAY_NOTHING:
                    continue
                try:
                    value = self._checked(key, value, path, base)
                except Invalid:
                    if self._forgiving:
                        continue
                    raise
            elif key in _IDENTIFIERS:
                self._identified.append(node)
                if key in ("$anchor", "$dynamicAnchor"):
                    self._places[f"{base}#{value}"] = given
                if not _is_identifier(key, value):
                    continue
            node[key] = value
        if "$ref" in node:
            self._refs.append((node, base))
        self._nodes.append(node)
        return node

    def _checked(self, key: str, value: Any, path: str, base: str) -> Any:
        if key == "type":
            return _checked_types(value, path)
        kind, test = _RULES[key]
        path = f"{path}.{key}"
        if kind == "an object of schemas" and value == []:
            value = {}  # PHP writes an empty object so.
        if not test(value):
            raise Invalid(f"{path} must be {kind}, not {brief(value)}.")
        if key in ("pattern", "patternProperties"):
            try:
                for pattern in [value] if key == "pattern" else value:
                    check_pattern(pattern)
            except Invalid as exc:
                raise Invalid(f"{path}: {exc}.") from None
        if kind == "an object of schemas":
            return {name: self._visit(v, f"{path}.{name}", base) for name, v in value.items()}
        if kind == "a schema":
            return self._visit(value, path, base)
        if kind == "a list of schemas":
            return [self._visit(v, f"{path}.{place}", base) for place, v in enumerate(value)]
        if key == "dependentRequired":
            return {name: list(dict.fromkeys(names)) for name, names in value.items()}
        return list(dict.fromkeys(value)) if key == "required" else value

    def _register(self, node: Json, identifier: str, base: str) -> str:
        address, anchor = _locate(identifier, base)
        self._places.setdefault(f"{address}#{anchor}" if anchor else address, node)
        return base if anchor else address

    def _resolve(self, ref: str, base: str) -> tuple[Any, str]:
        address, fragment = _locate(ref, base)
        if address not in self._places:
            raise Invalid(f"$ref {brief(ref)} points outside the schema. Put its target in $defs.")
        try:
            if fragment and not fragment.startswith("/"):
                return self._places[f"{address}#{fragment}"], address
            target = at_pointer(self._places[address], fragment)
        except LookupError:
            raise Invalid(f"$ref {brief(ref)} points to nothing in the schema.") from None
        if len(self._nodes) > _MAX_NODES:
            raise Invalid(f"input_schema expands to more than {_MAX_NODES:,} subschemas.")
        return target, address


def _locate(reference: str, base: str) -> tuple[str, str]:
    address, _, fragment = reference.partition("#")
    try:
        return urljoin(base, address) if address else base, unquote(fragment)
    except ValueError:
        raise Invalid(f"{brief(reference)} in input_schema is not a URI.") from None


def _free_name(name: str, defs: Json) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", name.lstrip("#")) or "root"
    while name in defs:
        name = f"{name}_{len(defs)}"
    return name


def _refuse_loops(defs: Json) -> None:
    """A reference may lead back to itself only through a property or an item."""

    def applied(node: Any) -> list[str]:
        if type(node) is not dict:
            return []
        children = [node.get(key) for key in ("not", "if", "then", "else")]
        children += [child for key in ("allOf", "anyOf", "oneOf") for child in node.get(key, ())]
        children += node.get("dependentSchemas", {}).values()
        own = [node["$ref"].removeprefix(DEFS)] if "$ref" in node else []
        return own + [name for child in children for name in applied(child)]

    try:
        TopologicalSorter({name: applied(node) for name, node in defs.items()}).prepare()
    except CycleError as exc:
        raise Invalid(f"$ref goes round in a loop: {' -> '.join(exc.args[1][:8])}.") from None


def _checked_types(value: Any, path: str) -> Any:
    given = value if type(value) is list else [value]
    names = ["null" if name is None else str(name).lower() for name in given]
    if not names or not set(names) <= set(_TYPES):
        raise Invalid(f"{path}.type is {brief(value)}, and must be one of {', '.join(_TYPES)}.")
    return list(dict.fromkeys(names)) if type(value) is list else names[0]


def _is_identifier(key: str, value: Any) -> bool:
    if type(value) is not str or key == "$vocabulary":
        return False
    if key == "$schema":
        return value.removesuffix("#") == _DRAFT
    return "#" not in value[:-1] if key == "$id" else _ANCHOR.fullmatch(value) is not None
