"""Writes a tool's schema out without references, and cuts it down to size.

Whatever is cut allows more than before, never less, so every valid call can still be made.
"""

import heapq
import json
from contextlib import suppress
from itertools import islice
from typing import Any

from toolcrib.catalog.tool import Json
from toolcrib.formats.openapi.prose import MAX_DESCRIPTION_CHARS, shorten
from toolcrib.formats.openapi.references import listed, mapping
from toolcrib.formats.openapi.shapes import Shape, Shapes

# About 6,000 tokens, so that a page of search results leaves room to work.
MAX_SCHEMA_BYTES = 24_000
# Each level takes two of JSON's, and the catalog limits those.
MAX_DEPTH = 12
BRIEF_CHARS = 120
# When a schema is cut, a required argument is this many levels ahead of an optional one.
HEAD_START = 4
# Characters of description on an argument and below it, depth, and the share of the size to use.
# Words give way first, until the arguments themselves leave some room for what is in them.
_TIERS = (
    (MAX_DESCRIPTION_CHARS, MAX_DESCRIPTION_CHARS, MAX_DEPTH, 1),
    (MAX_DESCRIPTION_CHARS, BRIEF_CHARS, 1, 0.6),
    (BRIEF_CHARS, 0, 1, 0.9),
    (0, 0, 1, 1),
)
# A schema, its size, and whether anything was left out of it for its depth.
_Written = tuple[Json, int, bool]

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


class Schemas:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        # Operations share bodies, and the large ones are costly to fit.
        self._writers: dict[tuple[Shape | None, bool, int, int], _Writer] = {}

    def write(self, root: Json, body: Shape | None, files: bool) -> Json:
        """Return the fullest form of `root` that fits. `body` is where its fields came from."""
        for outer, inner, depth, share in _TIERS:
            fresh = _Writer(self._shapes, body, files, outer, inner)
            writer = self._writers.setdefault((body, files, outer, inner), fresh)
            with suppress(TooBig):
                schema, size, _ = writer.attempt(root, 0, depth, int(MAX_SCHEMA_BYTES * share))
                if depth == 1:
                    size = _deepen(writer, root, schema, size)
                # What is shared here is copied when it is checked and stored.
                self._shapes.spend(size // 8)
                return schema
        raise TooBig


def _deepen(writer: "_Writer", root: Json, schema: Json, size: int) -> int:
    """Give the arguments a level each in turn, so that a huge one does not flatten the others."""
    arguments, required = schema["properties"], set(schema.get("required", ()))
    turns = sorted((-HEAD_START * (name in required), 2, name) for name in arguments)
    while turns:
        turn, depth, name = heapq.heappop(turns)
        before = len(json.dumps(arguments[name]))
        with suppress(TooBig):
            node, room = root["properties"][name], MAX_SCHEMA_BYTES - size + before
            arguments[name], after, cut = writer.argument(name, node, depth, room)
            size += after - before
            if cut and depth < MAX_DEPTH:
                heapq.heappush(turns, (turn + 1, depth + 1, name))
    return size


class _Writer:
    """Descriptions get `outer` characters on an argument and `inner` below it."""

    def __init__(
        self, shapes: Shapes, body: Shape | None, files: bool, outer: int, inner: int
    ) -> None:
        self._shapes = shapes
        self._body = body
        self._files = files
        self._outer = outer
        self._inner = inner
        self._depth = self._left = 0
        self._cut = False
        self._written: dict[tuple[str, Shape, int], _Written] = {}
        self._too_small: dict[tuple[str, Shape, int], int] = {}

    def argument(self, name: str, node: Any, depth: int, room: int) -> _Written:
        key = name, self._shapes.of(node), depth
        if key not in self._written and room > self._too_small.get(key, 0):
            self._too_small[key] = room
            self._written[key] = self.attempt(node, 1, depth, room, name)
        if key not in self._written or self._written[key][1] > room:
            raise TooBig
        return self._written[key]

    def attempt(self, node: Any, level: int, depth: int, room: int, name: str = "") -> _Written:
        """Write the node's schema down to a depth, or raise TooBig."""
        self._depth, self._left, self._cut = depth, room + len(name), False
        schema = self._write(node, level, (self._body,), name)
        size = len(json.dumps(schema))
        self._shapes.spend(size // 50)
        if size > room:
            raise TooBig
        return schema, size, self._cut

    def _write(
        self, node: Any, level: int, above: tuple[Shape | None, ...], name: str = ""
    ) -> Json:
        self._shapes.spend(4)
        shape = self._shapes.of(node)
        chars = self._outer if level <= 1 else self._inner
        schema, size, note = dict(shape.keywords), shape.size, ""
        # Generators make a title of each property's name.
        if "title" in schema and (name or shape.description or not chars):
            size -= len(json.dumps({"title": schema.pop("title")}))
        nested = shape.properties or shape.choices or any(shape.children.values())

        if shape.binary and self._files:
            schema, size, note = dict(FILE), 0, _FILE_NOTE
        elif nested and shape in above:
            schema, size, note = _bare(shape), 0, f"Recursive. {self._outline(shape)}"
        elif nested and level >= self._depth:
            schema, size, note = _bare(shape), 0, self._outline(shape)
            self._cut = True
        # One list of every time zone should not cost the other arguments their depth.
        elif size > (MAX_SCHEMA_BYTES // 3 if chars else BRIEF_CHARS) and not nested:
            values = ", ".join(map(str, listed(schema.get("enum"))[:10]))
            schema, size, note = _bare(shape), 0, f"Such as: {values}." if values else ""
        else:
            schema |= self._below(shape, level + 1, (*above, shape))

        note = shorten(note, min(chars, BRIEF_CHARS))
        if description := f"{shorten(shape.description, chars)} {note}".strip():
            schema["description"] = description
        # Too low a count, whose only job is to end a hopeless attempt early.
        self._left -= max(size, 2) + len(name) + len(description)
        if self._left < 0:
            raise TooBig
        return schema

    def _below(self, shape: Shape, level: int, above: tuple[Shape | None, ...]) -> Json:
        schema: Json = {}
        fields = self._shapes.fields(shape)
        if fields or level == 1:
            schema["properties"] = {k: self._write(v, level, above, k) for k, v in fields.items()}
        if required := self._shapes.required(shape, fields):
            schema["required"] = required
        for key, child in shape.children.items():
            if isinstance(child, bool):
                schema[key] = child
            elif key == "patternProperties":
                schema[key] = {k: self._write(v, level, above) for k, v in mapping(child).items()}
            elif isinstance(child, list):
                schema[key] = [self._write(each, level, above) for each in child]
            else:
                schema[key] = self._write(child, level, above)
        null = [{"type": "null"}] if shape.nullable else []
        choices = [
            {"anyOf": [self._write(each, level, above) for each in options] + null}
            for options in shape.choices
        ]
        return schema | ({"allOf": choices} if len(choices) > 1 else dict(*choices))

    def _outline(self, shape: Shape) -> str:
        """Say what was cut, as far as a line can."""
        if isinstance(items := shape.children.get("items"), dict):
            shape = self._shapes.of(items)
        if names := list(islice(self._shapes.fields(shape), 30)):
            return f"Fields: {', '.join(names)}."
        return "Details left out."


def _bare(shape: Shape) -> Json:
    return {"type": shape.keywords["type"]} if "type" in shape.keywords else {}
