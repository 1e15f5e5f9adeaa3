"""Makes one set of arguments of an operation's parameters and body."""

from collections import Counter
from contextlib import suppress
from urllib.parse import parse_qsl

from toolcrib.catalog.target import PLACEHOLDER, Auth, HeaderAuth, QueryAuth
from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid
from toolcrib.formats.openapi.bodies import STYLES, BodyPlan, encoding, plan_body
from toolcrib.formats.openapi.operations import FAULTS, Operation, described
from toolcrib.formats.openapi.paths import Routes
from toolcrib.formats.openapi.references import References, mapping
from toolcrib.formats.openapi.schemas import MAX_SCHEMA_BYTES, Schemas, TooBig
from toolcrib.formats.openapi.security import security_schemes
from toolcrib.formats.openapi.shapes import Shapes
from toolcrib.targets.http.request import RESERVED_HEADERS

# That many of the longest names that Claude takes, with their types, fit in a schema.
MAX_LISTED_PARAMETERS = 200

_PLACES = ("path", "query", "header", "cookie")
_TOKENS = ("token", "access_token", "oauth_token")
_SPANNING = ("x-multi-segment", "x-ms-skip-url-encoding", "allowReserved")


class Arguments:
    def __init__(
        self, document: Json, references: References, operations: list[Operation], auth: Auth | None
    ) -> None:
        self._shapes = Shapes(references)
        self._schemas = Schemas(self._shapes)
        self._routes = Routes(((each.method, each.path) for each in operations), self._shapes.spend)
        # The places and names, in lower case, that toolcrib or a credential fills.
        self._filled = {("header", name) for name in (*RESERVED_HEADERS, "accept")}
        if isinstance(auth, HeaderAuth | QueryAuth):
            self._filled.add((auth.type, auth.name.lower()))
        schemes = security_schemes(document)
        for node in schemes.values():
            try:
                scheme = references.follow(node)
            except FAULTS:
                continue
            if scheme.get("type") == "apiKey":
                self._filled.add((str(scheme.get("in")), str(scheme.get("name")).lower()))
        # A `token` that nearly every operation takes is the caller's own, as with Slack.
        counts = Counter(name for each in operations for name in _names(each) & {*_TOKENS})
        for name, count in counts.items():
            if (schemes or auth) and count > max(2, len(operations) * 0.75):
                self._filled |= {(place, name) for place in ("query", "header", "body")}

    def plan(self, operation: Operation) -> tuple[Json, Json]:
        """Return the input schema, and the parts of the target. Its `url` is still only a path."""
        # Where even the names don't fit, the body becomes one argument, and then some optional
        # parameters go unlisted. They can still be given.
        for whole, shown in ((False, None), (True, None), (True, MAX_LISTED_PARAMETERS)):
            with suppress(TooBig):
                return self._plan(operation, plan_body(self._shapes, operation, whole), shown)
        raise Invalid(f"The names of its parameters alone take over {MAX_SCHEMA_BYTES:,} bytes.")

    def _plan(self, operation: Operation, body: BodyPlan, shown: int | None) -> tuple[Json, Json]:
        fields = {k: v for k, v in body.arguments.items() if ("body", k) not in self._filled}
        needed = [name for name in body.required if ("body", name) not in self._filled]
        parameters = self._parameters(operation)
        self._shapes.spend(len(body.arguments))
        taken = Counter([*(each["name"] for each in parameters), *{*fields, *needed}])

        path, properties, required, places = operation.path, {}, [], {}
        for parameter in parameters:
            name, place = parameter["name"], parameter["in"]
            argument = name
            while taken[argument] > (argument == name):
                argument += f"_{place}"
            taken[argument] += argument != name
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

        unlisted = {*[name for name in properties if name not in required][shown:]} if shown else ()
        properties = {name: node for name, node in properties.items() if name not in unlisted}
        root = {
            "type": "object",
            "properties": properties | fields,
            "required": required + needed,
        }
        if body.others is not True and not unlisted:
            root["additionalProperties"] = body.others
        input_schema = self._schemas.write(root, body.shape, body.files)
        return input_schema, {"url": path, "parameters": places, "body": body.target}

    def _parameters(self, operation: Operation) -> list[Json]:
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

    def _place(self, operation: Operation, parameter: Json) -> tuple[Json, Json | None]:
        name, place = parameter["name"], parameter["in"]
        how = {"place": place, **encoding(parameter, (*STYLES, "label", "matrix"))}
        if place in ("query", "cookie") and parameter.get("style") == "simple":
            how.setdefault("explode", False)
        schema = parameter.get("schema")
        for media_type, media in list(mapping(parameter.get("content")).items())[:1]:
            how["media_type"], schema = str(media_type), mapping(media).get("schema")
        if place == "path":
            routes = self._routes.rivals(operation.method, operation.path, name)
            if name in operation.spanning or any(parameter.get(key) is True for key in _SPANNING):
                how["slashes"] = True
                routes = [route for route in routes if route != "/*"]
            if routes and self._shapes.of(schema).allows("string"):
                how["routes"] = routes
                self._shapes.spend(len(routes))
        return how, schema


def _names(operation: Operation) -> set[str]:
    names = {each["name"] for each in operation.parameters if each["in"] != "path"}
    for media in mapping(operation.body.get("content")).values():
        names |= mapping(mapping(mapping(media).get("schema")).get("properties")).keys()
    return names
