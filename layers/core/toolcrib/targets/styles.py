"""Writes values in OpenAPI's parameter styles. What comes out is percent-encoded."""

import json
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from toolcrib.catalog.target import Encoding

Escape = Callable[[str], str]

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
    """Write a value for a path or a header."""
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
    if how.style == "deepObject":
        found = list(_bracketed(name, value))
    elif not (how.style in (None, "form") if how.explode is None else how.explode):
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
    return _items([x for pair in value.items() for x in pair] if isinstance(value, dict) else value)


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
