"""A result's schema in one short line, such as `[{id, title, user: {login, …}, …}]`."""

import json
import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import at_pointer, whole_text

MAX_SHAPE_CHARS = 350
_MAX_DEPTH = 4
# References and `allOf` can go round or multiply, so only this many parts of a schema are read.
_MAX_PARTS = 30
# What the least of a nested object takes: `: [{…}]`.
_MARK_CHARS = 7
# An object with less room than this could name hardly a field.
_USEFUL_CHARS = 16

# The schemas of an object's fields by their labels, and the schema of an array's items.
_Outline = tuple[Json, Json | None]


class Shapes:
    """The shapes of one document's schemas. References to other files are not followed."""

    def __init__(self, document: Json) -> None:
        self._document = document
        # Keyed by a reference, or by the `id` of a schema, which the document keeps alive.
        self._outlines: dict[object, _Outline] = {}
        self._shapes: dict[tuple[object, int, int], str] = {}

    def of(self, schema: Any) -> str:
        """Return the shape, or nothing if the schema names no field."""
        shape = self._shape(schema, MAX_SHAPE_CHARS, _MAX_DEPTH)
        return shape if shape.strip("[]{}…") else ""

    def resolved(self, node: Any) -> Json:
        """Return the object that a node is or refers to, or else an empty one."""
        for _ in range(_MAX_PARTS):
            match node:
                case {"$ref": str(reference)}:
                    node = self._target(reference)
                case dict():
                    return node
        return {}

    def _target(self, reference: str) -> Any:
        if not reference.startswith("#"):
            return None
        try:
            return at_pointer(self._document, unquote(reference[1:]))
        except (LookupError, ValueError):
            return None

    def _shape(self, schema: Any, room: int, depth: int) -> str:
        key = _identity(schema), room, depth
        if key not in self._shapes:
            fields, items = self._outline(schema)
            if items is not None:
                inner = self._shape(items, room - 2, depth - 1) if depth else ""
                self._shapes[key] = f"[{inner or '…'}]"
            else:
                self._shapes[key] = self._object(fields, room, depth) if fields else ""
        return self._shapes[key]

    def _object(self, fields: Json, room: int, depth: int) -> str:
        """Name every field that fits. The room that is left goes to the nested ones."""
        if not depth or room < _USEFUL_CHARS:
            return "{…}"
        spare = room - sum(map(len, fields)) - 2 * len(fields)
        if spare < 0:
            return _some_of(list(fields), room)
        nested = [label for label, schema in fields.items() if self._is_nested(schema)]
        shown = {label: label for label in fields}
        for done, label in enumerate(nested):
            share = max(spare // (len(nested) - done), _MARK_CHARS)
            text = f"{label}: {self._shape(fields[label], share - 2, depth - 1)}"
            if (added := len(text) - len(label)) <= spare:
                shown[label] = text
                spare -= added
        return "{" + ", ".join(shown.values()) + "}"

    def _is_nested(self, schema: Any) -> bool:
        fields, items = self._outline(schema)
        return bool(fields) or items is not None

    def _outline(self, schema: Any) -> _Outline:
        """Merge a schema's parts. Of alternatives, every one's fields may come."""
        key = _identity(schema)
        if key in self._outlines:
            return self._outlines[key]
        fields: Json = {}
        items, parts = None, [schema]
        for part in parts:
            if not isinstance(part, dict):
                continue
            if isinstance(part.get("properties"), dict):
                for name, child in part["properties"].items():
                    if not (isinstance(child, dict) and child.get("writeOnly") is True):
                        fields.setdefault(_label(str(name)), child)
            if items is None and isinstance(part.get("items"), dict):
                items = part["items"]
            more = [self._target(part["$ref"])] if isinstance(part.get("$ref"), str) else []
            for keyword in ("allOf", "anyOf", "oneOf"):
                if isinstance(part.get(keyword), list):
                    more += part[keyword]
            parts += more[: _MAX_PARTS - len(parts)]
        # A field that is an id unless it is expanded, as in Stripe's API, must not look nested.
        if any(isinstance(part, dict) and part.get("type") == "string" for part in parts):
            fields, items = {}, None
        self._outlines[key] = fields, items
        return fields, items


def mcp_shape(schema: Any) -> str:
    """Return the shape of an `outputSchema`, without the `result` that wraps a list or a value."""
    match schema:
        case {"properties": {"result": wrapped} as fields} if len(fields) == 1:
            return Shapes(schema).of(wrapped)
        case {"properties": {"content": _} as fields} if len(fields) == 1:
            return ""  # It repeats the reply's own blocks.
        case dict():
            return Shapes(schema).of(schema)
    return ""


def _identity(schema: Any) -> object:
    if isinstance(schema, dict) and len(schema) == 1 and isinstance(schema.get("$ref"), str):
        return schema["$ref"]
    return id(schema)


def _some_of(labels: list[str], room: int) -> str:
    """Keep the shortest names, which are the most, and tend to be the main ones: `id`, `title`."""
    kept, room = set(), room - len("{…}")
    for label in sorted(labels, key=len):
        room -= len(label) + 2
        if room < 0:
            break
        kept.add(label)
    return "{" + ", ".join([*(label for label in labels if label in kept), "…"]) + "}"


@lru_cache(maxsize=4096)
def _label(name: str) -> str:
    if re.fullmatch(r"[\w@$.-]+", name):
        return name
    return json.dumps(whole_text(name), ensure_ascii=False)
