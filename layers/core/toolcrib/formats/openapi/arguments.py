"""Makes one set of arguments of an operation's parameters and body, and says where each goes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, get_args
from urllib.parse import parse_qsl

from toolcrib.catalog.target import (
    PLACEHOLDER,
    Auth,
    FormStyle,
    HeaderAuth,
    QueryAuth,
    UserHeaderAuth,
    UserTokenAuth,
    credentials_in,
)
from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid
from toolcrib.formats.openapi.document import (
    Document,
    is_reference,
    mapping,
    plain,
    security_schemes,
)
from toolcrib.formats.openapi.operations import FAULTS, ApiOperation, described
from toolcrib.formats.openapi.schemas import MAX_SCHEMA_BYTES, Schemas, Shape, Shapes, TooBig
from toolcrib.targets.http.encoding import BINARY, FORM, MULTIPART, essence, is_json, is_text
from toolcrib.targets.http.request import RESERVED_HEADERS

# That many of the longest names that Claude takes, with their types, fit in a schema.
MAX_LISTED_PARAMETERS = 200

_PLACES = ("path", "query", "header", "cookie")
_TOKENS = {"token", "access_token", "oauth_token"}
_FORM_STYLES = get_args(FormStyle)
# The name of the argument that is a whole body.
_WHOLE = "body"
# These mark a path parameter whose value may hold slashes.
_SPANNING = ("x-multi-segment", "x-ms-skip-url-encoding", "allowReserved")


@dataclass
class _BodyPlan:
    """How a body is sent, and which arguments make it."""

    # The target's `body`.
    target: Json | None = None
    arguments: Json = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    # The schema of further fields.
    others: Any = False
    # The object whose fields became arguments.
    shape: Shape | None = None
    files: bool = False


class Arguments:
    def __init__(
        self, document: Document, operations: list[ApiOperation], auth: Auth | None
    ) -> None:
        self._shapes = Shapes(document)
        self._schemas = Schemas(self._shapes)
        self._routes = _Routes(operations, document.spend)
        # The operations that send a whole resource, by their paths and their bodies' references.
        self._writers: dict[str, list[ApiOperation]] = defaultdict(list)
        for each in operations:
            for key in _body_keys(each) if each.method in ("POST", "PUT") else ():
                self._writers[key].append(each)
        self._filled = _filled_elsewhere(document, operations, auth)

    def plan(self, operation: ApiOperation) -> tuple[Json, Json]:
        """Return the input schema, and the parts of the target. Its `url` is still only a path."""
        # Where even the names don't fit, the body becomes one argument, and then some optional
        # parameters go unlisted. They can still be given.
        for whole, shown in ((False, None), (True, None), (True, MAX_LISTED_PARAMETERS)):
            with suppress(TooBig):
                body = _plan_body(self._shapes, operation, whole, self._whole_bodies(operation))
                return self._plan(operation, body, shown)
        raise Invalid(f"The names of its parameters alone take over {MAX_SCHEMA_BYTES:,} bytes.")

    def _whole_bodies(self, operation: ApiOperation) -> list[Any]:
        """For a PATCH, return the schemas with which the same resource is created or replaced.

        Documents use one schema for both, and what it requires holds only for those.
        """
        if operation.method != "PATCH":
            return []
        collection = "/".join(_segments(operation.path)[:-1])
        keys = [*_body_keys(operation), collection]
        writers = {each.key: each for key in keys for each in self._writers.get(key, ())}
        schemas = []
        for schema in chain.from_iterable(map(_body_schemas, writers.values())):
            with suppress(*FAULTS):  # Another operation's fault is not this one's.
                self._shapes.of(schema)
                schemas.append(schema)
        return schemas

    def _plan(
        self, operation: ApiOperation, body: _BodyPlan, shown: int | None
    ) -> tuple[Json, Json]:
        fields = {k: v for k, v in body.arguments.items() if ("body", k) not in self._filled}
        needed = [name for name in body.required if ("body", name) not in self._filled]
        parameters = self._parameters(operation)
        self._shapes.spend(len(body.arguments))
        taken = Counter([*(each["name"] for each in parameters), *{*fields, *needed}])

        path, properties, required, places = operation.path, {}, [], {}
        for parameter in parameters:
            name, place = parameter["name"], parameter["in"]
            argument = name
            # A name that is used more than once gets its place added, as in `id_query`.
            if taken[name] > 1:
                while argument in taken:
                    argument += f"_{place}"
                taken[argument] = 1
            how, schema = self._place(operation, parameter)
            if argument != name:
                how["name"] = name
                if place == "path":
                    path = path.replace(f"{{{name}}}", f"{{{argument}}}")
            if how != {"place": "path"}:
                places[argument] = how
            properties[argument] = described(schema, parameter)
            # A parameter is sent even if its schema, shared with a reply, is marked read-only.
            self._shapes.of(properties[argument]).read_only = False
            if parameter.get("required") in (True, "true"):
                required.append(argument)
        if body.shape is None:
            for node in fields.values():
                self._shapes.of(node).read_only = False

        optional = [name for name in properties if name not in required]
        unlisted = set(optional[shown:]) if shown else set()
        properties = {name: node for name, node in properties.items() if name not in unlisted}
        root = {"type": "object", "properties": properties | fields, "required": required + needed}
        if body.others is not True and not unlisted:
            root["additionalProperties"] = body.others
        input_schema = self._schemas.write(root, body.shape, body.files)
        return input_schema, {"url": path, "parameters": places, "body": body.target}

    def _parameters(self, operation: ApiOperation) -> list[Json]:
        path, _, query = operation.path.partition("?")
        fixed = {name for name, _ in parse_qsl(query, keep_blank_values=True)}
        declared = {(each["in"], each["name"]): each for each in operation.parameters}
        # The path says which placeholders there are, whatever is declared.
        parameters = []
        for name in dict.fromkeys(PLACEHOLDER.findall(operation.path)):
            parameter = declared.get(("path", name)) or {"schema": {"type": "string"}}
            if f"{{{name}}}" in path:
                parameter = {**parameter, "required": True}
            else:
                parameter = declared.get(("query", name), parameter)
            parameters.append({**parameter, "name": name, "in": "path"})
        for (place, name), parameter in declared.items():
            if place not in _PLACES:
                raise Invalid(f"Its parameter {name!r} is in {place!r}, which is no known place.")
            settled = (place, name.lower()) in self._filled or (place == "query" and name in fixed)
            if place != "path" and not settled:
                parameters.append(parameter)
        return parameters

    def _place(self, operation: ApiOperation, parameter: Json) -> tuple[Json, Json | None]:
        name, place = parameter["name"], parameter["in"]
        how = {"place": place, **_style(parameter, (*_FORM_STYLES, "label", "matrix"))}
        if place in ("query", "cookie") and parameter.get("style") == "simple":
            how.setdefault("explode", False)
        schema = parameter.get("schema")
        if content := mapping(parameter.get("content")):
            media_type, media = next(iter(content.items()))
            how["media_type"], schema = str(media_type), mapping(media).get("schema")
        if place == "path":
            pattern = str(self._shapes.of(schema).keywords.get("pattern", ""))
            # A slash outside a character class, as in `docks/[^/]+`, is part of every value.
            steps = re.sub(r"\[[^]]*\]", "_", pattern).replace("\\/", "/").strip("^$").split("/")
            is_marked = any(parameter.get(key) is True for key in _SPANNING)
            spans = name in operation.spanning or is_marked or len(steps) > 1
            routes = self._routes.rivals(operation, name, spans)
            if spans:
                how["slashes"] = True
            if len(steps) > 1:
                # The pattern tells this operation from its rivals, if all of a value must fit it.
                if "|" in pattern or not (pattern.startswith("^") and pattern.endswith("$")):
                    schema = {"pattern": f"^(?:{pattern})$", "allOf": [schema]}
                own = {f"/{step.lower()}" for step in steps}
                routes = [route for route in routes if route not in own]
            if routes and self._shapes.of(schema).allows("string"):
                how["routes"] = routes
                self._shapes.spend(len(routes))
        return how, schema


def _filled_elsewhere(
    document: Document, operations: list[ApiOperation], auth: Auth | None
) -> set[tuple[str, str]]:
    """Return the places and lower-case names that toolcrib or a credential fills, not Claude."""
    filled = {("header", name) for name in (*RESERVED_HEADERS, "accept")}
    for credential in credentials_in(auth):
        if isinstance(credential, HeaderAuth | QueryAuth):
            filled.add((credential.type, credential.name.lower()))
        elif isinstance(credential, UserHeaderAuth | UserTokenAuth):
            filled |= {(place, credential.name.lower()) for place in ("header", "query")}
    schemes = security_schemes(document.content)
    for node in schemes.values():
        with suppress(*FAULTS):
            scheme = document.follow(node)
            if scheme.get("type") == "apiKey":
                filled.add((str(scheme.get("in")), str(scheme.get("name")).lower()))
    # A `token` that nearly every operation takes is the credential, as with Slack.
    counts = Counter(name for each in operations for name in _names(each) & _TOKENS)
    for name, count in counts.items():
        if (schemes or auth) and count > max(2, len(operations) * 0.75):
            filled |= {(place, name) for place in ("query", "header", "body")}
    return filled


def _names(operation: ApiOperation) -> set[str]:
    names = {each["name"] for each in operation.parameters if each["in"] != "path"}
    for media in mapping(operation.body.get("content")).values():
        names |= mapping(mapping(mapping(media).get("schema")).get("properties")).keys()
    return names


def _body_schemas(operation: ApiOperation) -> list[Any]:
    content = mapping(operation.body.get("content"))
    return [mapping(media).get("schema") for media in content.values()]


def _body_keys(operation: ApiOperation) -> list[str]:
    """Return an operation's path, and the references that are its body's schemas."""
    references = [each["$ref"] for each in _body_schemas(operation) if is_reference(each)]
    return ["/".join(_segments(operation.path)), *references]


def _plan_body(
    shapes: Shapes, operation: ApiOperation, whole: bool, whole_bodies: list[Any]
) -> _BodyPlan:
    """`whole` makes one argument of a body whose fields could be arguments."""
    body = operation.body
    content = {str(k): mapping(v) for k, v in mapping(body.get("content")).items()}
    bodiless = operation.method in ("GET", "HEAD")
    if not content:
        return _BodyPlan(None if bodiless else {})

    media_type, media = _choose_media(shapes, content)
    schema = media.get("schema")
    if essence(media_type) == "application/merge-patch+json":
        whole_bodies = [schema]  # By RFC 7396, any field may be left out.
    shape = shapes.of(shapes.partial(schema, whole_bodies))
    fields = shapes.fields(shape)
    kind, needed = essence(media_type), body.get("required") is True
    if bodiless and not (fields or shape.choices or needed):
        return _BodyPlan()
    if "*" in kind:
        kind = media_type = BINARY if shape.binary else "application/json"
    target: Json = {"media_type": media_type}
    plan = _BodyPlan(target, files=kind == MULTIPART)

    if kind in (FORM, MULTIPART) and shape.allows("object"):
        target["fields"] = _encodings(shapes, shape, mapping(media.get("encoding")), plan.files)
    elif not is_json(kind) or shape.binary:
        is_string = shape.keywords.get("type") == "string" and not shape.binary
        target["raw"] = form = "text" if is_text(kind) or is_string else "base64"
        outline = f" Its fields: {', '.join(fields)}." if fields else ""
        said = plain(body.get("description")) or shape.description
        description = f"The request's body, {kind}, as {form}.{outline} {said}"
        return _whole(plan, {"type": "string", "description": description}, needed)

    required = shapes.needed(shape, fields)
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
        return _whole(plan, shapes.partial(described(schema, body), whole_bodies), needed)
    target["required"] = needed or (is_json(kind) and "required" not in body and not bodiless)
    plan.arguments, plan.required, plan.others, plan.shape = fields, required, others, shape
    return plan


def _style(spec: Json, styles: tuple[str, ...]) -> Json:
    """Return the style of a parameter or a field, as a target has it."""
    how = {"style": spec["style"]} if spec.get("style") in styles else {}
    if isinstance(spec.get("explode"), bool):
        how["explode"] = spec["explode"]
    return how


def _whole(plan: _BodyPlan, schema: Json, needed: bool) -> _BodyPlan:
    plan.target = {**mapping(plan.target), "argument": _WHOLE}
    plan.arguments, plan.required = {_WHOLE: schema}, [_WHOLE] if needed else []
    return plan


def _choose_media(shapes: Shapes, content: dict[str, Json]) -> tuple[str, Json]:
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
    for name, node in chain.from_iterable(part.properties.items() for part in (shape, *options)):
        spec = mapping(given.get(name))
        how = _style(spec, _FORM_STYLES)
        kind = str(spec.get("contentType") or "")
        # A list of types, or a wildcard, leaves the choice to the file's name.
        if kind and not how and "," not in kind and "*" not in kind:
            how["media_type"] = kind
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


class _Routes:
    """Finds the values that would turn one operation's path into another's.

    `GET /user/{name}` must not reach `/user/logout`, nor, on the many servers that decode `%2F`
    before they route, `/user/7/keys`.
    """

    def __init__(self, operations: list[ApiOperation], spend: Callable[[int], None]) -> None:
        self._spend = spend
        # Under a method and the first segments of a path, and then under its last segment: the
        # segments after those first ones.
        self._rests: dict[tuple[str, ...], dict[str, list[list[str]]]] = defaultdict(dict)
        for operation in operations:
            segments = _segments(operation.path)
            spend(len(segments) ** 2 // 20)
            for at in range(len(segments)):
                by_last = self._rests[operation.method, *segments[:at]]
                by_last.setdefault(segments[-1], []).append(segments[at:])

    def rivals(self, operation: ApiOperation, name: str, spans: bool) -> list[str]:
        """Return the values that a placeholder must not take, as `Parameter.routes` has them."""
        written = operation.path.partition("?")[0].rstrip("/").split("/")
        if f"{{{name}}}" not in written:
            return []
        at = written.index(f"{{{name}}}")
        segments = _segments(operation.path)
        by_last = self._rests[operation.method, *segments[:at]]
        ends = by_last if segments[-1] == "*" else (segments[-1], "*")
        others = [rest for end in ends for rest in by_last.get(end, ())]
        self._spend(len(others))
        own_rest, found = segments[at + 1 :], set()
        for first, *rest in others:
            extra = len(rest) - len(own_rest)
            if extra >= 0 and all(map(_alike, own_rest, rest[extra:])):
                # A value that spans segments may pass through `/keys`, if it does not end there.
                end = "$" if spans and extra == 1 else ""
                found.add(f"/{rest[0]}{end}" if extra else first)
        return sorted(found - ({"*", "/*", "/*$"} if spans else {"*"}))


def _alike(one: str, other: str) -> bool:
    return one == other or "*" in (one, other)


def _segments(path: str) -> list[str]:
    """Split a path, with `*` for each placeholder."""
    return PLACEHOLDER.sub("*", path.partition("?")[0]).lower().rstrip("/").split("/")
