"""One level of a schema, with its references followed and its `allOf` merged."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from toolcrib.catalog.schema.patterns import check_pattern, compile_pattern
from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid
from toolcrib.formats.openapi.prose import plain
from toolcrib.formats.openapi.references import References, is_reference, listed, mapping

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
    """Its children are still nodes of the document."""

    keywords: Json = field(default_factory=dict)
    description: str = ""
    properties: Json = field(default_factory=dict)
    # Those of them that are not read-only, once that has been worked out.
    fields: Json | None = None
    required: list[str] = field(default_factory=list)
    children: Json = field(default_factory=dict)
    # Lists of alternatives, each of which must hold.
    choices: list[list[Any]] = field(default_factory=list)
    nullable: bool = False
    read_only: bool = False
    binary: bool = False
    # Of the keywords, as JSON.
    size: int = 0

    def allows(self, kind: str) -> bool:
        kinds = self.keywords.get("type", kind)
        return kind in kinds if isinstance(kinds, list) else bool(kinds == kind)


class Shapes:
    """Works each node out once."""

    def __init__(self, references: References) -> None:
        self._references = references
        # Holding the node keeps its `id` from being used again.
        self._known: dict[int, tuple[Any, Shape]] = {}
        self.spend = references.spend

    def of(self, node: Any) -> Shape:
        if id(node) not in self._known:
            target = self._references.target(node) if is_reference(node) else None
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
        # `required: true` on a property is no JSON Schema, but it is common and means one thing.
        self.spend((len(fields) + len(shape.required)) // 3)
        marked = [name for name, node in fields.items() if mapping(node).get("required") is True]
        names = dict.fromkeys(shape.required + marked)
        # A misspelt name in a closed object would be both required and forbidden.
        closed = shape.children.get("additionalProperties") is False
        return [n for n in names if n in fields or not (closed or n in shape.properties)]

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
                    todo.append(self._references.target(part))
        if all(map(is_reference, parts.values())):
            self._references.follow(node)  # Raises if they only refer to each other.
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
            shape.nullable |= True in (part.get("nullable"), part.get("x-nullable"))
            shape.read_only |= part.get("readOnly") is True
            shape.required += map(str, listed(part.get("required")))
            for name, child in mapping(part.get("properties")).items():
                properties.setdefault(str(name), []).append(child)
            # Real `oneOf`s overlap, and cut ones always do, so both kinds mean "any of".
            for options in filter(None, (listed(part.get("oneOf")), listed(part.get("anyOf")))):
                self.spend(len(options))
                # A subtype includes its parent, which lists the subtypes: that choice is made.
                targets = map(self._references.target, filter(is_reference, options))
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
        _tidy(shape)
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


def _tidy(shape: Shape) -> None:
    keywords = shape.keywords
    kind, values = keywords.get("type"), listed(keywords.get("enum"))
    shape.binary = (
        kind == "file"
        or "binary" in (keywords.get("format"), keywords.get("contentEncoding"))
        or (
            "contentEncoding" not in keywords
            and str(keywords.get("contentMediaType")).startswith(("application/octet", "image/"))
        )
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
    # Generators write an empty `enum` where the values are listed some other way.
    keywords.pop("examples" if values else "enum", None)
    if shape.nullable:
        if "const" in keywords:
            values = [keywords.pop("const")]
        if values and None not in values and kind != "array":
            keywords["enum"] = [*values, None]
        if "type" in keywords and not shape.allows("null"):
            keywords["type"] = [*(kind if isinstance(kind, list) else [kind]), "null"]
