"""Writes a tool's schema out without references, and cuts it down to size.

Whatever is cut allows more than before, never less, so every valid call can still be made.
"""

import heapq
import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from toolcrib.catalog.schema.dialects import allow_null, is_nullable, marked_required
from toolcrib.catalog.schema.patterns import check_pattern, compile_pattern
from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import shorten
from toolcrib.errors import Invalid
from toolcrib.formats.openapi.document import (
    MAX_DESCRIPTION_CHARS,
    Document,
    is_reference,
    listed,
    mapping,
    plain,
)

# About 6,000 tokens, so that a page of search results leaves room to work.
MAX_SCHEMA_BYTES = 24_000
# Each level takes two of JSON's, and the catalog limits those.
MAX_DEPTH = 12
BRIEF_CHARS = 120
# When a schema is cut, a required argument is this many levels ahead of an optional one.
HEAD_START = 4
MAX_EXAMPLE_CHARS = 80
_MATCH_S = 0.05

# Keywords that hold no schema and are kept. `not` and `if` are left to the API: what is cut
# inside them would refuse valid calls.
_KEPT = (
    *("type", "title", "format", "enum", "const", "default", "deprecated", "pattern"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength"),
    *("maxLength", "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
    *("dependentRequired", "contentEncoding", "contentMediaType"),
)
_CHILDREN = ("items", "prefixItems", "additionalProperties", "patternProperties")


@dataclass(eq=False)
class Shape:
    """One level of a schema, with references followed and `allOf` merged.

    Its properties, children and choices are still nodes of the document.
    """

    keywords: Json = field(default_factory=dict)
    description: str = ""
    properties: Json = field(default_factory=dict)
    # The properties that are not read-only. `Shapes.fields` fills it in.
    fields: Json | None = None
    required: list[str] = field(default_factory=list)
    children: Json = field(default_factory=dict)
    # Lists of alternatives, each of which must hold.
    choices: list[list[Any]] = field(default_factory=list)
    nullable: bool = False
    read_only: bool = False
    binary: bool = False
    # The length of `keywords` as JSON.
    size: int = 0

    def allows(self, kind: str) -> bool:
        kinds = self.keywords.get("type", kind)
        return kind in kinds if isinstance(kinds, list) else bool(kinds == kind)


class Shapes:
    """Finds the shape of each node of a document, once."""

    def __init__(self, document: Document) -> None:
        self._document = document
        # Holding the node keeps its `id` from being used again.
        self._known: dict[int, tuple[Any, Shape]] = {}
        self.spend = document.spend

    def of(self, node: Any) -> Shape:
        if id(node) not in self._known:
            target = self._document.target(node) if is_reference(node) else None
            # Plain references to one schema share its shape, which is how a cycle is noticed.
            same = isinstance(target, dict) and len(node) == 1 and "$ref" not in target
            self._known[id(node)] = node, self.of(target) if same else self._merge(node)
        return self._known[id(node)][1]

    def fields(self, shape: Shape) -> Json:
        """Return the properties that a request may have."""
        if shape.fields is None:
            shape.fields = {k: v for k, v in shape.properties.items() if not self.of(v).read_only}
        return shape.fields

    def required(self, shape: Shape, fields: Json) -> list[str]:
        self.spend((len(fields) + len(shape.required)) // 3)
        names = dict.fromkeys(shape.required + marked_required(fields))
        # A misspelt name in a closed object would be both required and forbidden.
        if shape.children.get("additionalProperties") is False:
            return [name for name in names if name in fields]
        return [name for name in names if name in fields or name not in shape.properties]

    def needed(self, shape: Shape, fields: Json) -> list[str]:
        """Return the required fields of a body, but for those that the API fills in."""

        def has_default(name: str) -> bool:
            keywords = self.of(fields[name]).keywords if name in fields else {}
            # A field with one possible value tells which of several forms is meant.
            is_tag = "const" in keywords or len(listed(keywords.get("enum"))) == 1
            return keywords.get("default") is not None and not is_tag

        return [name for name in self.required(shape, fields) if not has_default(name)]

    def partial(self, node: Any, whole: list[Any], depth: int = 4) -> Any:
        """Return a node like this one, which does not require what the `whole` nodes require."""
        shape, others = self.of(node), [self.of(each) for each in whole]
        if not depth or not others or not (shape.properties or shape.choices):
            return node
        self.spend(len(shape.properties) * len(others))
        dropped = {name for other in others for name in other.required}
        properties = {}
        for name, child in shape.properties.items():
            inner = [other.properties[name] for other in others if name in other.properties]
            properties[name] = self.partial(child, inner, depth - 1)
        forms = [form for other in others for options in other.choices for form in options]
        choices = [
            [self.partial(o, forms, depth - 1) for o in options] for options in shape.choices
        ]
        required = [name for name in shape.required if name not in dropped]
        if (required, properties, choices) == (shape.required, shape.properties, shape.choices):
            return node
        stand_in = {"partial": node}
        changed = replace(
            shape, required=required, properties=properties, choices=choices, fields=None
        )
        self._known[id(stand_in)] = stand_in, changed
        return stand_in

    def _parts(self, node: Any) -> dict[int, Json]:
        """Return the node and all that it includes, outermost first."""
        parts: dict[int, Json] = {}
        todo = [node]
        while todo:
            part = todo.pop()
            self.spend(5)
            if isinstance(part, dict) and id(part) not in parts:
                parts[id(part)] = part
                todo.extend(reversed(listed(part.get("allOf"))))
                if is_reference(part):
                    todo.append(self._document.target(part))
        if all(map(is_reference, parts.values())):
            self._document.follow(node)  # Raises if they only refer to each other.
        return parts

    def _merge(self, node: Any) -> Shape:
        shape = Shape()
        parts = self._parts(node)
        properties: dict[str, list[Any]] = {}
        for part in parts.values():
            own = {key: part[key] for key in _KEPT if key in part and _is_finite(part[key])}
            if listed(own.get("enum")) and (outer := listed(shape.keywords.get("enum"))):
                self.spend(len(outer) * len(own["enum"]) // 100)
                shape.keywords["enum"] = [each for each in outer if each in own["enum"]] or outer
            shape.keywords = own | _example(part) | shape.keywords
            shape.children = {key: part[key] for key in _CHILDREN if key in part} | shape.children
            shape.description = shape.description or plain(part.get("description"))
            shape.nullable |= is_nullable(part)
            shape.read_only |= part.get("readOnly") is True
            shape.required += map(str, listed(part.get("required")))
            for name, child in mapping(part.get("properties")).items():
                properties.setdefault(str(name), []).append(child)
            # Real `oneOf`s overlap, and cut ones always do, so both kinds mean "any of".
            for options in filter(None, (listed(part.get("oneOf")), listed(part.get("anyOf")))):
                self.spend(len(options))
                # A subtype includes its parent, which lists the subtypes: that choice is made.
                targets = map(self._document.target, filter(is_reference, options))
                if not any(id(each) in parts and each is not part for each in targets):
                    shape.choices.append(options)
        self.spend(len(properties) + len(shape.required))
        shape.properties = {
            name: nodes[0] if len(nodes) == 1 else {"allOf": nodes[::-1]}
            for name, nodes in properties.items()
        }
        if shape.choices and shape.children.get("additionalProperties") is False:
            del shape.children["additionalProperties"]  # It would forbid the choices' properties.
        if isinstance(shape.keywords.get("pattern"), str) and self._is_miswritten(shape.keywords):
            del shape.keywords["pattern"]
        _mend(shape)
        shape.size = len(json.dumps(shape.keywords))
        self.spend((shape.size + len(shape.description)) // 100)
        return shape

    def _is_miswritten(self, keywords: Json) -> bool:
        """Whether the pattern would refuse valid calls: it has slashes, or fails its example."""
        pattern = keywords["pattern"]
        if re.fullmatch(r"/.+/[gimsux]*", pattern):
            return True
        try:
            for example in keywords.get("examples", ()):
                self.spend(100 + 10 * len(pattern))
                check_pattern(pattern)
                return not compile_pattern(pattern).search(example, timeout=_MATCH_S)
        except TimeoutError:
            self.spend(int(_MATCH_S * 1e6))
        except Invalid:
            pass  # The catalog reports it.
        return False


def _is_finite(value: Any) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def _example(part: Json) -> Json:
    """One short example shows Claude a format. More are not worth their tokens."""
    example = part.get("example", next(iter(listed(part.get("examples"))), None))
    short = isinstance(example, str) and 0 < len(example) <= MAX_EXAMPLE_CHARS
    return {"examples": [example]} if short else {}


def _mend(shape: Shape) -> None:
    """Turn OpenAPI's own keywords into JSON Schema's, and correct common mistakes."""
    keywords = shape.keywords
    kind, values = keywords.get("type"), listed(keywords.get("enum"))
    is_media = str(keywords.get("contentMediaType")).startswith(("application/octet", "image/"))
    shape.binary = (
        kind == "file"
        or "binary" in (keywords.get("format"), keywords.get("contentEncoding"))
        or (is_media and "contentEncoding" not in keywords)
    )
    if kind == "file":
        keywords["type"] = kind = "string"
    # Two common slips would leave no valid value: an array's `enum` that means its items', and
    # an `enum` that is not of the stated type.
    if kind == "array" and values and not any(isinstance(each, list) for each in values):
        items = {"enum": keywords.pop("enum"), "allOf": [shape.children.get("items")]}
        shape.children["items"] = items
    elif kind == "string" and values:
        values = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
        keywords["enum"] = list(dict.fromkeys(values))
    elif kind in ("integer", "number", "boolean") and any(isinstance(v, str) for v in values):
        del keywords["type"]
    if values:
        keywords.pop("examples", None)
    else:
        # Generators write an empty `enum` where the values are listed some other way.
        keywords.pop("enum", None)
    if shape.nullable:
        if (const := keywords.pop("const", None)) is not None:
            keywords["enum"] = [const]
        allow_null(keywords)
        if kind == "null":
            keywords["type"] = kind  # It needs no list.


class _Tier(NamedTuple):
    """How much of a schema to try to write."""

    # Characters of description on an argument, and on anything below it.
    outer_chars: int
    inner_chars: int
    depth: int
    share_of_size: float


# The first that fits is used. Descriptions shrink until the arguments leave room to go deeper.
_TIERS = (
    _Tier(MAX_DESCRIPTION_CHARS, MAX_DESCRIPTION_CHARS, MAX_DEPTH, 1),
    _Tier(MAX_DESCRIPTION_CHARS, BRIEF_CHARS, 1, 0.6),
    _Tier(BRIEF_CHARS, 0, 1, 0.9),
    _Tier(0, 0, 1, 1),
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
        self._writers: dict[tuple[Shape | None, bool, _Tier], _Writer] = {}

    def write(self, root: Json, body: Shape | None, files: bool) -> Json:
        """Return the fullest form of `root` that fits. `body` is where its fields came from."""
        for tier in _TIERS:
            fresh = _Writer(self._shapes, body, files, tier)
            writer = self._writers.setdefault((body, files, tier), fresh)
            room = int(MAX_SCHEMA_BYTES * tier.share_of_size)
            with suppress(TooBig):
                schema, size, _ = writer.attempt(root, 0, tier.depth, room)
                if tier.depth == 1:
                    size = _deepen(writer, root, schema, size)
                # What is shared here is copied when it is checked and stored.
                self._shapes.spend(size // 8)
                return schema
        raise TooBig


def _deepen(writer: "_Writer", root: Json, schema: Json, size: int) -> int:
    """Give the arguments a level each in turn, so that a huge one does not flatten the others."""
    arguments, required = schema["properties"], set(schema.get("required", ()))
    # A heap of each argument's turn, the depth to try next, and its name.
    turns = sorted((-HEAD_START if name in required else 0, 2, name) for name in arguments)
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
    def __init__(self, shapes: Shapes, body: Shape | None, files: bool, tier: _Tier) -> None:
        self._shapes = shapes
        self._body = body
        self._files = files
        self._tier = tier
        self._depth = self._left = 0
        self._cut = False
        # By name, shape and depth: what was written, and the most room that was not enough.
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
        chars = self._tier.outer_chars if level <= 1 else self._tier.inner_chars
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
        # This underestimates the size. It only serves to end a hopeless attempt early.
        self._left -= max(size, 2) + len(name) + len(description)
        if self._left < 0:
            raise TooBig
        return schema

    def _below(self, shape: Shape, level: int, above: tuple[Shape | None, ...]) -> Json:
        schema: Json = {}
        fields = self._shapes.fields(shape)
        if fields or level == 1:
            schema["properties"] = {k: self._write(v, level, above, k) for k, v in fields.items()}
        # A parameter is sent only if it is given, so at the root a default excuses none.
        find_required = self._shapes.required if level == 1 else self._shapes.needed
        if required := find_required(shape, fields):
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
        if choices:
            schema |= choices[0] if len(choices) == 1 else {"allOf": choices}
        return schema

    def _outline(self, shape: Shape) -> str:
        """Say what was cut, as far as a line can."""
        if isinstance(items := shape.children.get("items"), dict):
            shape = self._shapes.of(items)
        if names := list(islice(self._shapes.fields(shape), 30)):
            return f"Fields: {', '.join(names)}."
        return "Details left out."


def _bare(shape: Shape) -> Json:
    return {"type": shape.keywords["type"]} if "type" in shape.keywords else {}
