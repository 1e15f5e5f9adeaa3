"""Request bodies: JSON, forms, multipart, and anything else as text or bytes."""

import base64
import mimetypes
import secrets
from collections.abc import Iterator
from typing import Any

import httpx2

from toolcrib.catalog.target import Body, Encoding
from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid
from toolcrib.targets import styles

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
BINARY = "application/octet-stream"

_PLAIN, _JSON = Encoding(), Encoding(media_type="application/json")
_Part = tuple[str, tuple[str | None, bytes, str | None]]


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

    kind = styles.essence(body.media_type)
    if body.raw == "base64":
        return body.media_type, _decode(body.argument, value)
    if styles.is_json(kind) and not body.raw:
        return body.media_type, styles.to_json(value).encode()
    if kind not in (FORM, MULTIPART) or not isinstance(value, dict):
        return body.media_type, styles.to_text(value).encode()
    given = [(k, v, body.fields.get(k, _PLAIN)) for k, v in value.items() if v is not None]
    if kind == FORM:
        # An object for which no style is given travels as JSON (OpenAPI's Encoding Object).
        given = [(k, v, _JSON if isinstance(v, dict) and e == _PLAIN else e) for k, v, e in given]
        pairs = ("=".join(pair) for field in given for pair in styles.pairs(*field))
        return body.media_type, "&".join(pairs).encode()
    return _multipart([part for field in given for part in _parts(*field)])


def _multipart(parts: list[_Part]) -> tuple[str, bytes]:
    boundary = secrets.token_hex(16)
    media_type = f"{MULTIPART}; boundary={boundary}"
    content = httpx2.Request("POST", "/", files=parts, headers={"Content-Type": media_type}).read()
    return media_type, content or f"--{boundary}--\r\n".encode()


def _parts(name: str, value: Any, how: Encoding) -> Iterator[_Part]:
    if (how.style or how.explode is not None) and not how.file:
        for key, text in styles.pairs(name, value, how, str):
            yield key, (None, text.encode(), None)
    elif how.media_type and styles.is_json(how.media_type) and not how.file:
        yield name, (None, styles.to_json(value).encode(), how.media_type)
    else:
        for each in value if isinstance(value, list) else [value]:
            if how.file and isinstance(each, str):
                yield name, _file(name, {"filename": name, "text": each}, how)
            elif how.file and isinstance(each, dict) and "filename" in each:
                yield name, _file(name, each, how)
            else:
                default = "application/json" if isinstance(each, dict | list) else None
                media_type = default if how.file else how.media_type or default
                yield name, (None, styles.to_text(each).encode(), media_type)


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
