"""Encodes arguments as OpenAPI describes: parameter styles, and request bodies by media type."""

import base64
import json
import mimetypes
import secrets
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any
from urllib.parse import quote

import httpx2

from toolcrib.catalog.target import Body, Encoding
from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid

Escape = Callable[[str], str]

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
BINARY = "application/octet-stream"

_PLAIN, _JSON = Encoding(), Encoding(media_type="application/json")
_Part = tuple[str, tuple[str | None, bytes, str | None]]

_TEXT_TYPES = ("json", "jsonl", "xml", "yaml", "javascript", "urlencoded", "graphql", "sql")
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}


def escape(text: str) -> str:
    return quote(text, safe="")


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def is_text(media_type: str) -> bool:
    # Only the end counts: Office files are zip archives with "xml" in the middle of their type.
    kind = essence(media_type)
    return kind.startswith("text/") or kind.endswith(_TEXT_TYPES)


def essence(media_type: str) -> str:
    """Return a media type without its parameters."""
    return media_type.partition(";")[0].strip().lower()


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def to_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    # JSON Schema takes 5.0 for an integer, and a server that parses "5.0" does not.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else to_json(value)


def single(name: str, value: Any, how: Encoding, escape: Escape = escape) -> str:
    """Write a value for a path or a header. By default it is percent-encoded."""
    value = _as_media(value, how)
    lead = {"label": ".", "matrix": ";"}.get(how.style or "", "")
    named = f"{escape(name)}=" if how.style == "matrix" else ""
    if how.explode and isinstance(value, dict):
        items = [f"{escape(key)}={escape(to_text(each))}" for key, each in value.items()]
    elif how.explode:
        items = [named + escape(each) for each in _flat(value)]
    else:
        return lead + named + _joined(value, how, escape)
    return lead + (lead or ",").join(items)


def pairs(name: str, value: Any, how: Encoding, escape: Escape = escape) -> list[tuple[str, str]]:
    """Write a value for a query, a form or cookies."""
    value = _as_media(value, how)
    explode = how.style in (None, "form") if how.explode is None else how.explode
    if how.style == "deepObject":
        found = list(_bracketed(name, value))
    elif not explode:
        return [(escape(name), _joined(value, how, escape))] if value not in ([], {}) else []
    elif isinstance(value, dict):
        found = [(k, text) for k, v in value.items() if v is not None for text in _items(v)]
    else:
        found = [(name, text) for text in _items(value)]
    return [(escape(key), escape(text)) for key, text in found]


def _as_media(value: Any, how: Encoding) -> Any:
    if how.media_type is None:
        return value
    return to_json(value) if is_json(how.media_type) else to_text(value)


def _items(value: Any) -> list[str]:
    return [to_text(each) for each in (value if isinstance(value, list) else [value])]


def _flat(value: Any) -> list[str]:
    """Return a list's items, or an object's keys and values in turn."""
    return _items(list(chain(*value.items())) if isinstance(value, dict) else value)


def _joined(value: Any, how: Encoding, escape: Escape) -> str:
    delimiter = escape(_DELIMITERS[how.style]) if how.style in _DELIMITERS else ","
    return delimiter.join(map(escape, _flat(value)))


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """OpenAPI defines one level. Deeper ones are written as Stripe, Rails and PHP read them."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", each)
    else:
        yield name, to_text(value)


def encode_body(body: Body, fields: Json) -> tuple[str, bytes] | None:
    """Return the content type and the content, or None if there is nothing to send."""
    value: Any = fields
    if body.argument is not None:
        if unknown := fields.keys() - {body.argument}:
            raise Invalid(f"{min(unknown)!r} is no argument. The body goes in {body.argument!r}.")
        if body.argument not in fields:
            return None
        value = fields[body.argument]
    elif not fields and not body.required:
        return None

    kind = essence(body.media_type)
    if body.raw == "base64":
        return body.media_type, _decode(body.argument, value)
    if is_json(kind) and not body.raw:
        return body.media_type, to_json(value).encode()
    if kind not in (FORM, MULTIPART) or not isinstance(value, dict):
        return body.media_type, to_text(value).encode()
    given = [(k, v, body.fields.get(k, _PLAIN)) for k, v in value.items() if v is not None]
    if kind == FORM:
        form = "&".join(pair for field in given for pair in _form_pairs(*field))
        return body.media_type, form.encode()
    return _multipart([part for field in given for part in _parts(*field)])


def _form_pairs(name: str, value: Any, how: Encoding) -> list[str]:
    # An object for which no style is given travels as JSON (OpenAPI's Encoding Object).
    if isinstance(value, dict) and how == _PLAIN:
        how = _JSON
    return [f"{key}={text}" for key, text in pairs(name, value, how)]


def _multipart(parts: list[_Part]) -> tuple[str, bytes]:
    boundary = secrets.token_hex(16)
    media_type = f"{MULTIPART}; boundary={boundary}"
    content = httpx2.Request("POST", "/", files=parts, headers={"Content-Type": media_type}).read()
    return media_type, content or f"--{boundary}--\r\n".encode()


def _parts(name: str, value: Any, how: Encoding) -> Iterator[_Part]:
    if (how.style or how.explode is not None) and not how.file:
        for key, text in pairs(name, value, how, str):
            yield key, (None, text.encode(), None)
    elif how.media_type and is_json(how.media_type) and not how.file:
        yield name, (None, to_json(value).encode(), how.media_type)
    else:
        for each in value if isinstance(value, list) else [value]:
            if how.file and isinstance(each, str):
                yield name, _file(name, {"filename": name, "text": each}, how)
            elif how.file and isinstance(each, dict) and "filename" in each:
                yield name, _file(name, each, how)
            else:
                default = "application/json" if isinstance(each, dict | list) else None
                media_type = default if how.file else how.media_type or default
                yield name, (None, to_text(each).encode(), media_type)


def _file(name: str, file: Json, how: Encoding) -> tuple[str, bytes, str]:
    if ("text" in file) == ("base64" in file):
        raise Invalid(f"Give the content of {name!r} as either `text` or `base64`.")
    content = file["text"].encode() if "text" in file else _decode(name, file["base64"])
    filename = file["filename"]
    return filename, content, how.media_type or mimetypes.guess_type(filename)[0] or BINARY


def _decode(name: str | None, text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise Invalid(f"{name!r} must be base64.") from None
