"""Check a schema and bring it to draft 2020-12, in one walk."""

import re
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote, urljoin

from toolcrib.catalog.schema.dialects import modern
from toolcrib.catalog.schema.keywords import (
    IDENTIFIERS,
    NOTES,
    RULES,
    SAY_NOTHING,
    TYPES,
    checked_types,
    is_identifier,
)
from toolcrib.catalog.schema.patterns import check_pattern
from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import brief
from toolcrib.errors import Invalid

DEFS = "#/$defs/"
# Targets that lie inside one another are each copied, which must not multiply without bound.
_MAX_NODES = 200_000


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
        self._ref_stands_alone = "draft-0" in draft
        self._id_key = "id" if "draft-03" in draft or "draft-04" in draft else "$id"
        self._nodes: list[Json] = []
        self._refs: list[tuple[Json, str]] = []
        self._places: dict[str, Any] = {"": schema}
        self._identified: list[Json] = []

    def finish(self) -> Schema:
        root = self._visit(self._given, "input_schema", "")
        was_valid = root == self._given and "definitions" not in root
        defs: Json = {}
        names: dict[int, str] = {}
        for key in ("$defs", "definitions"):
            for name, child in root.get(key, {}).items():
                name = _free_name(given := name, defs)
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
            for key in IDENTIFIERS:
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
        root = path == "input_schema"
        node: Json = {}
        for key, value in modern(given, root=root, ref_stands_alone=self._ref_stands_alone).items():
            if key in NOTES:
                if type(value) is not NOTES[key]:
                    continue
            elif key == "type" and value in TYPES:
                pass
            elif key in RULES:
                if value is None or (key, value) in SAY_NOTHING:
                    continue
                try:
                    value = self._checked(key, value, path, base)
                except Invalid:
                    if self._forgiving:
                        continue
                    raise
            elif key in IDENTIFIERS:
                self._identified.append(node)
                if key in ("$anchor", "$dynamicAnchor"):
                    self._places[f"{base}#{value}"] = given
                if not is_identifier(key, value):
                    continue
            node[key] = value
        if "$ref" in node:
            self._refs.append((node, base))
        self._nodes.append(node)
        return node

    def _checked(self, key: str, value: Any, path: str, base: str) -> Any:
        if key == "type":
            return checked_types(value, path)
        kind, test = RULES[key]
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
            target = self._places[address]
            for part in fragment.split("/")[1:]:
                part = part.replace("~1", "/").replace("~0", "~")
                target = target[int(part) if type(target) is list and part.isdecimal() else part]
        except (LookupError, TypeError, ValueError):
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
