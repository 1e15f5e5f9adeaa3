"""Writes a tool's schema out without references, and cuts it down to size.

Whatever is cut allows more than before, never less, so every valid call can still be made.
"""

import json
from bisect import bisect_left
from contextlib import suppress
from typing import Any

from toolcrib.catalog.tool import Json
from toolcrib.sources.openapi.prose import shorten
from toolcrib.sources.openapi.references import mapping
from toolcrib.sources.openapi.shapes import Shape, Shapes

# About 6,000 tokens, so that a page of search results leaves room to work.
MAX_SCHEMA_BYTES = 24_000
# Each level takes two of JSON's, and the catalog limits those.
MAX_DEPTH = 12
BRIEF_CHARS = 160
_FULL = 10**6

FILE = {
    "type": ["object", "string"],
    "properties": {
        "filename": {"type": "string"},
        "text": {"type": "string"},
        "base64": {"type": "string"},
    },
    "required": ["filename"],
    "additionalProperties": False,
}
_FILE_NOTE = "A file: its filename, and its content as text or base64."


class TooBig(Exception):
    """Not even the names and types of the arguments fit."""


def write_schema(shapes: Shapes, root: Json, body: Shape | None, files: bool) -> Json:
    """Return the fullest form of `root` that fits. `body` is the shape that gave it its fields."""

    def attempt(depth: int, outer: int, inner: int) -> Json | None:
        writer = _Writer(shapes, depth, outer, inner, files)
        with suppress(TooBig):
            schema = writer.write(root, 0, (body,))
            text = json.dumps(schema)
            shapes.spend(len(text) // 50)
            if len(text) <= MAX_SCHEMA_BYTES:
                return schema
        return None

    def deepest(outer: int, inner: int) -> Json | None:
        tried: dict[int, Json | None] = {}

        def too_big(depth: int) -> bool:
            return tried.setdefault(depth, attempt(depth, outer, inner)) is None

        return tried.get(bisect_left(range(1, MAX_DEPTH + 1), True, key=too_big))

    schema = (
        attempt(MAX_DEPTH, _FULL, _FULL)
        or deepest(_FULL, BRIEF_CHARS)
        or deepest(BRIEF_CHARS, 0)
        or attempt(1, 0, 0)
    )
    if schema is None:
        raise TooBig
    return schema


class _Writer:
    """One attempt. Descriptions get `outer` characters on an argument and `inner` below it."""

    def __init__(self, shapes: Shapes, depth: int, outer: int, inner: int, files: bool) -> None:
        self._shapes = shapes
        self._depth = depth
        self._outer = outer
        self._inner = inner
        self._files = files
        self._left = MAX_SCHEMA_BYTES

    def write(self, node: Any, level: int, above: tuple[Shape | None, ...], name: str = "") -> Json:
        self._shapes.spend(1)
        shape = self._shapes.of(node)
        chars = self._outer if level <= 1 else self._inner
        schema, size, note = dict(shape.keywords), shape.size, ""
        # Generators make a title of each property's name.
        if name or shape.description or not chars:
            size -= len(str(schema.pop("title", "")))
        nested = shape.properties or shape.choices or any(shape.children.values())

        if shape.binary and self._files:
            schema, size, note = dict(FILE), 0, _FILE_NOTE
        elif nested and shape in above:
            schema, size, note = _bare(shape), 0, f"Recursive. {self._outline(shape)}"
        elif nested and level >= self._depth:
            schema, size, note = _bare(shape), 0, self._outline(shape)
        # One list of every time zone should not cost the other arguments their depth.
        elif size > (MAX_SCHEMA_BYTES // 3 if chars else BRIEF_CHARS) and not nested:
            values = ", ".join(map(str, mapping(schema).get("enum", [])[:10]))
            schema, size, note = _bare(shape), 0, f"Such as: {values}." if values else ""
        else:
            schema |= self._below(shape, level + 1, (*above, shape))

        note = shorten(note, min(chars, BRIEF_CHARS))
        if description := f"{shorten(shape.description, chars)} {note}".strip():
            schema["description"] = description
        self._left -= max(size - 12, 0) + len(name) + len(description) + 2
        if self._left < 0:
            raise TooBig
        return schema

    def _below(self, shape: Shape, level: int, above: tuple[Shape | None, ...]) -> Json:
        schema: Json = {}
        fields = self._shapes.fields(shape)
        if fields or level == 1:
            schema["properties"] = {k: self.write(v, level, above, k) for k, v in fields.items()}
        if required := self._shapes.required(shape, fields):
            schema["required"] = required
        for key, child in shape.children.items():
            if isinstance(child, bool):
                schema[key] = child
            elif key == "patternProperties":
                schema[key] = {k: self.write(v, level, above) for k, v in mapping(child).items()}
            elif isinstance(child, list):
                schema[key] = [self.write(each, level, above) for each in child]
            else:
                schema[key] = self.write(child, level, above)
        null = [{"type": "null"}] if shape.nullable else []
        choices = [
            {"anyOf": [self.write(each, level, above) for each in options] + null}
            for options in shape.choices
        ]
        return schema | ({"allOf": choices} if len(choices) > 1 else dict(*choices))

    def _outline(self, shape: Shape) -> str:
        """Say what was cut, as far as a line can."""
        if isinstance(items := shape.children.get("items"), dict):
            shape = self._shapes.of(items)
        if names := list(self._shapes.fields(shape))[:40]:
            return f"Fields: {', '.join(names)}."
        return "Details left out."


def _bare(shape: Shape) -> Json:
    return {"type": shape.keywords["type"]} if "type" in shape.keywords else {}
