"""One tool for each operation: its name, description, address and policy."""

import hashlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from toolcrib.catalog.policy import tightened
from toolcrib.catalog.prose import DEPRECATED
from toolcrib.catalog.target import Auth, origin_of
from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import shorten
from toolcrib.errors import Invalid
from toolcrib.formats.documents import read
from toolcrib.formats.openapi.arguments import Arguments
from toolcrib.formats.openapi.document import (
    MAX_DESCRIPTION_CHARS,
    Document,
    checked_base,
    find_server,
    is_reference,
    listed,
    mapping,
    plain,
)
from toolcrib.formats.openapi.operations import (
    FAULTS,
    ApiOperation,
    given_name,
    path_name,
    read_operations,
)
from toolcrib.formats.openapi.replies import reply_fields
from toolcrib.formats.refusal import Refusal
from toolcrib.formats.shape import Shapes
from toolcrib.targets.http.encoding import essence, is_json

_NO_SERVER = (
    "The document names no server that can be used. Give the API's address with --base-url, "
    "with the path that comes before each operation's own."
)


def convert(
    content: Json,
    location: str | None,
    base_url: str | None = None,
    *,
    auth: Auth | None = None,
    selects: Callable[[Json], bool] = lambda raw: True,
    read: Callable[[str], Any] = read,
) -> list[Json | Refusal]:
    """Return a raw tool, or a refusal, for each operation.

    `location` is the document's path or URL. Operations that `selects` leaves out are skipped.
    """
    document = Document(content, location, read)
    found = list(read_operations(document))
    operations = [each for each in found if isinstance(each, ApiOperation)]
    results: list[Json | Refusal] = [each for each in found if isinstance(each, Refusal)]

    base = checked_base(base_url) if base_url else None
    servers = [base or find_server(document, op.spec, op.item) for op in operations]
    if operations and not any(servers):
        raise Invalid(_NO_SERVER)
    origins = Counter(origin_of(server) for server in servers if server)
    # Credentials go to one origin only: the one that serves the most operations.
    home = max(origins, key=origins.__getitem__, default="")

    arguments = Arguments(document, operations, auth)
    shapes = Shapes(content)
    for operation, name, server in zip(operations, _names(operations), servers, strict=True):
        # Whether it does only read is decided once its arguments are known.
        may_read = operation.method in ("GET", "HEAD")
        raw: Json = {"name": name, "read_only": may_read, "tags": operation.tags}
        if not selects(raw):
            continue
        try:
            if not server:
                raise Invalid(_NO_SERVER)
            if auth and origin_of(server) != home:
                raise Invalid(
                    f"It is served from {origin_of(server)}, and the credentials are for {home}. "
                    "Import it as a source of its own, with --base-url."
                )
            schema, target = arguments.plan(operation)
        except FAULTS as exc:
            results.append(Refusal(name=name, reason=str(exc)))
            continue
        target |= {"type": "http", "method": operation.method, "url": server + target["url"]}
        if target["body"] and (stated := _stated_type(document, operation, "content-type")):
            # It may add a version or a charset, but the body is encoded for the declared type.
            declared = target["body"]["media_type"]
            if essence(stated) == essence(declared) or (is_json(stated) and is_json(declared)):
                target["body"]["media_type"] = stated
        accept = _stated_type(document, operation, "accept") or _json_reply(document, operation)
        if accept:
            target["headers"] = {"Accept": accept}
        raw |= {
            "description": _description(operation),
            "input_schema": schema,
            "target": target,
            "destructive": False,
            **reply_fields(operation.spec, shapes),
        }
        results.append(tightened(raw, name, from_openapi=True))
    return results


def _names(operations: list[ApiOperation]) -> list[str]:
    """All that share a name are renamed, so that no name depends on the document's order."""
    names = [given_name(each.method, each.path, each.spec) for each in operations]
    counts = Counter(names)
    for at, each in enumerate(operations):
        if counts[names[at]] > 1 and each.spec.get("operationId"):
            names[at] += "_" + path_name(each.method, each.path)
    counts = Counter(names)
    for at, each in enumerate(operations):
        if counts[names[at]] > 1:
            names[at] += "_" + hashlib.sha256(ascii(each.key).encode()).hexdigest()[:6]
    return names


def _description(operation: ApiOperation) -> str:
    summary, text = (plain(operation.spec.get(key)) for key in ("summary", "description"))
    parts = [text] if text.startswith(summary.rstrip(".")) else [summary, text]
    shared = plain(operation.item.get("summary") or operation.item.get("description"))
    text = "\n\n".join(filter(None, parts)) or f"{operation.method} {operation.path} {shared}"
    lead = DEPRECATED if operation.spec.get("deprecated") is True else ""
    return shorten(lead + text.strip(), MAX_DESCRIPTION_CHARS)


def _stated_type(document: Document, operation: ApiOperation, header: str) -> str | None:
    """Return the value that a parameter gives the `Accept` or the `Content-Type` header."""
    for parameter in operation.parameters:
        if (parameter["in"], parameter["name"].lower()) != ("header", header):
            continue
        schema = document.follow(parameter.get("schema"))
        values = [schema.get("default"), schema.get("const"), *listed(schema.get("enum"))]
        values += [parameter.get("example"), schema.get("example")]
        texts = [each for each in values if isinstance(each, str)]
        types = [each for each in texts if "/" in each and each.isascii() and each.isprintable()]
        # JSON is what Claude reads best, so another type is taken only if it has to be.
        fallback = types[0] if types and parameter.get("required") in (True, "true") else None
        return next(filter(is_json, types), fallback)
    return None


def _json_reply(document: Document, operation: ApiOperation) -> str | None:
    """Return the JSON type that the operation answers in. Some send XML unless asked for it."""
    offered = [*listed(operation.spec.get("produces") or document.content.get("produces"))]
    for status, reply in mapping(operation.spec.get("responses")).items():
        # A reply's type is not worth reading another file for.
        local = not is_reference(reply) or reply["$ref"].startswith("#")
        if str(status).startswith("2") and local:
            with suppress(*FAULTS):
                offered += mapping(document.follow(reply).get("content"))
    types = [each for each in map(str, offered) if is_json(each) and "*" not in each]
    return next((each for each in types if each.isascii() and each.isprintable()), None)
