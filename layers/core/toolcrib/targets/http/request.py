"""Puts each argument where the target says, and nowhere else."""

import re
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

import httpx2

from toolcrib.catalog.target import PLACEHOLDER, Body, HttpTarget, Parameter
from toolcrib.catalog.tool import Json, Tool
from toolcrib.errors import Invalid
from toolcrib.targets.http import encoding
from toolcrib.targets.result import USER_HEADER, CallContext

# These route or frame a request, or say who makes it, so no argument may set them.
RESERVED_HEADERS = frozenset(
    {
        *("host", "content-length", "content-type", "transfer-encoding", "connection", "upgrade"),
        *("te", "trailer", "expect", "authorization", "proxy-authorization", "cookie"),
        *("accept-encoding", "idempotency-key", USER_HEADER.lower()),
        *("x-http-method", "x-http-method-override", "x-method-override"),
        *("x-original-url", "x-rewrite-url", "x-forwarded-host"),
    }
)
_QUERY_METHODS = ("GET", "HEAD", "DELETE")
_IN_PATH, _IN_QUERY = Parameter(place="path"), Parameter(place="query")


def build_request(
    client: httpx2.Client, tool: Tool, arguments: Json, context: CallContext
) -> httpx2.Request:
    """Raises Invalid for an argument that cannot be sent."""
    assert isinstance(tool.target, HttpTarget)
    # Rails, Laravel and Express read the field `_method` of a POST as the request's method.
    objects = [arguments, *(value for value in arguments.values() if isinstance(value, dict))]
    overrides_method = any("_method" in each for each in objects)
    if overrides_method and "'_method'" not in str(tool.input_schema):
        raise Invalid("'_method' is no argument of this tool.")
    try:
        if not tool.allow_slashes:
            _refuse_slashes(tool.target, arguments)
        return _build(client, tool.target, arguments, context)
    except (ValueError, httpx2.InvalidURL) as exc:
        raise Invalid(f"These arguments cannot be sent: {exc}") from None


def _refuse_slashes(target: HttpTarget, arguments: Json) -> None:
    """Many servers decode `%2F` before they route, so `7/delete` would reach another operation."""
    for name in PLACEHOLDER.findall(target.url.partition("?")[0]):
        how = target.parameters.get(name, _IN_PATH)
        if not how.slashes and len(_steps(encoding.single(name, arguments.get(name), how))) > 1:
            raise Invalid(
                f"{name!r} cannot hold a slash: that could be the path of another operation. "
                "An admin can set the tool's allow_slashes."
            )


def _build(
    client: httpx2.Client, target: HttpTarget, arguments: Json, context: CallContext
) -> httpx2.Request:
    path, _, query = target.url.partition("#")[0].partition("?")
    fixed = {key for key, _ in parse_qsl(query, keep_blank_values=True)}
    in_url = set(PLACEHOLDER.findall(f"{path}?{query}"))
    path = "/".join(_fill_segment(segment, target, arguments) for segment in path.split("/"))
    queries = [_fill_query(pair, arguments) for pair in query.split("&")]

    body = target.body or (None if target.method in _QUERY_METHODS else Body(required=True))
    headers = httpx2.Headers(target.headers, encoding="utf-8")
    cookies: list[str] = []
    fields: Json = {}
    for argument, value in arguments.items():
        how = target.parameters.get(argument, None if body else _IN_QUERY)
        if argument in in_url or (how and value is None):
            continue
        if how is None:
            fields[argument] = value
            continue
        if how is _IN_QUERY and isinstance(value, dict):
            value = encoding.to_json(value)
        name = how.name or argument
        if how.place == "header":
            headers[name] = _header(name, value, how)
        elif how.place == "cookie":
            cookies += map("=".join, encoding.pairs(name, value, how, _escape_cookie))
        else:
            for key, text in encoding.pairs(name, value, how):
                if any(_clash(unquote(key), other) for other in fixed):
                    raise Invalid(f"{unquote(key)!r} is fixed by the tool and cannot be given.")
                queries.append(f"{key}={text}")

    if cookies:
        headers["Cookie"] = "; ".join(cookies)
    content = None
    if body and (encoded := encoding.encode_body(body, fields)):
        headers["Content-Type"], content = encoded
    headers.update(context.headers())
    query = "&".join(filter(None, queries))
    url = f"{path}?{query}" if query else path
    return client.build_request(target.method, url, headers=headers, content=content)


def _clash(key: str, other: str) -> bool:
    """ASP.NET ignores a name's case, and PHP lets `a[b]` and `a` replace each other."""
    shorter, longer = sorted((key.lower(), other.lower()), key=len)
    return f"{longer}[".startswith(f"{shorter}[")


def _fill_segment(segment: str, target: HttpTarget, arguments: Json) -> str:
    def fill(match: re.Match[str]) -> str:
        argument = match[1]
        how, value = target.parameters.get(argument, _IN_PATH), arguments.get(argument)
        text = encoding.single(how.name or argument, value, how)
        steps = _steps(text)
        if value in (None, "", [], {}) or not "".join(steps).strip():
            raise Invalid(f"{argument!r} is part of the URL's path and cannot be empty or missing.")
        if _reaches_another_route(steps, how):
            raise Invalid(f"This {argument!r} is the path of another operation. Use its own tool.")
        return text.replace("%2F", "/").strip("/") if how.slashes else text

    filled, count = PLACEHOLDER.subn(fill, segment)
    if count and any(re.fullmatch(r"\.\.?(;.*)?", step.strip()) for step in _steps(filled)):
        names = " and ".join(map(repr, PLACEHOLDER.findall(segment)))
        raise Invalid(f"{names} cannot hold '.' or '..' as a step: that would leave the path.")
    return filled


def _reaches_another_route(steps: list[str], how: Parameter) -> bool:
    first, *rest = (step.lower() for step in steps if step)
    reached = {"/*", f"/{rest[-1]}$", *(f"/{step}" for step in rest)} if rest else {first}
    return not reached.isdisjoint(how.routes)


def _steps(text: str) -> list[str]:
    """Split a path as a server would after it and two proxies have each percent-decoded it."""
    return re.split(r"[/\\]", unquote(unquote(unquote(text))))


def _fill_query(pair: str, arguments: Json) -> str:
    """A pair whose argument is not given is left out."""
    if any(arguments.get(name) is None for name in PLACEHOLDER.findall(pair)):
        return ""
    return PLACEHOLDER.sub(lambda match: encoding.single("", arguments[match[1]], _IN_PATH), pair)


def _header(name: str, value: Any, how: Parameter) -> str:
    if name.lower() in RESERVED_HEADERS:
        raise Invalid(f"An argument cannot set the {name} header.")
    text = encoding.single(name, value, how, str)
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
        raise Invalid(f"{name!r} is a header and cannot hold line breaks or control characters.")
    return text.strip(" \t")


def _escape_cookie(text: str) -> str:
    # Few servers decode cookies, so whatever RFC 6265 allows stays as it is.
    return quote(text, safe="!#$%&'()*+/:<=>?@[]^`{|}")
