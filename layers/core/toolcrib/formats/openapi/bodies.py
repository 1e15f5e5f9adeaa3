"""Chooses how an operation's body travels, and which arguments make it."""

from dataclasses import dataclass, field
from typing import Any

from toolcrib.catalog.tool import Json
from toolcrib.formats.openapi.operations import Operation, described
from toolcrib.formats.openapi.prose import plain
from toolcrib.formats.openapi.references import mapping
from toolcrib.formats.openapi.shapes import Shape, Shapes
from toolcrib.targets.http.encoding import BINARY, FORM, MULTIPART, essence, is_json, is_text

STYLES = ("form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject")
WHOLE = "body"


@dataclass
class BodyPlan:
    # The target's `body`.
    target: Json | None = None
    arguments: Json = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    # The schema of further fields.
    others: Any = False
    # The object whose fields became arguments.
    shape: Shape | None = None
    files: bool = False


def plan_body(shapes: Shapes, operation: Operation, whole: bool) -> BodyPlan:
    """`whole` makes one argument of a body whose fields could be arguments."""
    body = operation.body
    content = {str(k): mapping(v) for k, v in mapping(body.get("content")).items()}
    bodiless = operation.method in ("GET", "HEAD")
    if not content:
        return BodyPlan(None if bodiless else {})

    media_type, media = _choose(shapes, content)
    schema = media.get("schema")
    shape = shapes.of(schema)
    fields = shapes.fields(shape)
    kind, needed = essence(media_type), body.get("required") is True
    if bodiless and not (fields or shape.choices or needed):
        return BodyPlan()
    if "*" in kind:
        kind = media_type = BINARY if shape.binary else "application/json"
    target: Json = {"media_type": media_type}
    plan = BodyPlan(target, files=kind == MULTIPART)

    if kind in (FORM, MULTIPART) and shape.allows("object"):
        target["fields"] = _encodings(shapes, shape, mapping(media.get("encoding")), plan.files)
    elif not is_json(kind) or shape.binary:
        target["raw"] = form = "text" if is_text(kind) or _is_prose(shape) else "base64"
        outline = f" Its fields: {', '.join(fields)}." if fields else ""
        said = plain(body.get("description")) or shape.description
        description = f"The request's body, {kind}, as {form}.{outline} {said}"
        return _whole(plan, {"type": "string", "description": description}, needed)

    required = shapes.required(shape, fields)
    others = shape.children.get("additionalProperties", True)
    # Fields are arguments only where that says all that the body's own schema does.
    if (
        whole
        or not shape.allows("object")
        or shape.choices
        or "patternProperties" in shape.children
        or (not fields and others is not False)
        # Many documents forget `required: true`, so only an explicit false is believed.
        or (required and body.get("required") is False)
    ):
        return _whole(plan, described(schema, body), needed)
    target["required"] = needed or (is_json(kind) and "required" not in body and not bodiless)
    plan.arguments, plan.required, plan.others, plan.shape = fields, required, others, shape
    return plan


def encoding(spec: Json, styles: tuple[str, ...] = STYLES) -> Json:
    """Return the style of a parameter or a field, as a target has it."""
    how = {"style": spec["style"]} if spec.get("style") in styles else {}
    return how | ({"explode": spec["explode"]} if isinstance(spec.get("explode"), bool) else {})


def _whole(plan: BodyPlan, schema: Json, needed: bool) -> BodyPlan:
    plan.target = {**mapping(plan.target), "argument": WHOLE}
    plan.arguments, plan.required = {WHOLE: schema}, [WHOLE] * needed
    return plan


def _is_prose(shape: Shape) -> bool:
    return not shape.binary and shape.keywords.get("type") == "string"


def _choose(shapes: Shapes, content: dict[str, Json]) -> tuple[str, Json]:
    first = next(iter(content))
    shape = shapes.of(content[first].get("schema"))
    # A document that puts its upload first has the other types for calls without a file.
    if essence(first) == MULTIPART and any(_has_file(shapes, n) for n in shape.properties.values()):
        return first, content[first]

    def rank(media_type: str) -> list[bool]:
        kind = essence(media_type)
        return [
            kind == "application/json",
            # Kubernetes offers JSON Patch first, with a schema that only fits a merge patch.
            kind == "application/merge-patch+json",
            is_json(kind),
            kind == FORM,
            kind == MULTIPART,
            kind == "*/*",
            is_text(kind),
        ]

    return max(content.items(), key=lambda entry: rank(entry[0]))


def _encodings(shapes: Shapes, shape: Shape, given: Json, multipart: bool) -> Json:
    encodings = {}
    options = [shapes.of(option) for options in shape.choices for option in options]
    for name, node in (each for part in (shape, *options) for each in part.properties.items()):
        spec = mapping(given.get(name))
        how = encoding(spec)
        # A list of types, or a wildcard, leaves the choice to the file's name.
        if (kind := spec.get("contentType")) and not how and not {*"*,"} & {*str(kind)}:
            how["media_type"] = str(kind)
        if multipart and _has_file(shapes, node):
            how["file"] = True
        if how:
            encodings[name] = how
    return encodings


def _has_file(shapes: Shapes, node: Any, depth: int = 3) -> bool:
    shape = shapes.of(node)
    inner = [shape.children.get("items"), *(each for options in shape.choices for each in options)]
    shapes.spend(len(inner))
    return shape.binary or any(depth and n and _has_file(shapes, n, depth - 1) for n in inner)
