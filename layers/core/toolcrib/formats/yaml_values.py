"""Decide what YAML's unquoted scalars mean, which depends on where they stand.

`007` is a number as a `maximum`, and text as a header or as the `default` of a string. `yes` is
true as `required`, and text anywhere else. The loader keeps each spelling so that this can tell.
"""

from dataclasses import dataclass
from typing import Any

from toolcrib.catalog.tool import Json

# YAML 1.1 reads these as booleans, and many documents are written for it.
OLD_BOOLEANS = {
    spelling: value
    for value, words in ((True, ("yes", "on")), (False, ("no", "off")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}

_FLAGS = frozenset(
    "required nullable x-nullable deprecated readOnly writeOnly explode allowReserved uniqueItems "  # noqa: SIM905
    "additionalProperties exclusiveMinimum exclusiveMaximum enabled disabled read_only idempotent "
    "destructive requires_approval defer_loading slashes readOnlyHint destructiveHint "
    "idempotentHint".split()
)
_TEXTS = frozenset(
    "name title summary description operationId pattern basePath host tags hints secret "  # noqa: SIM905
    "username client_id prefix tool".split()
)
# In a server or a target, all that these hold is text.
_SETTINGS = frozenset(("command", "args", "env", "environment", "headers", "http_headers", "cwd"))
# These hold values that a schema describes, and no keywords.
_INSTANCES = frozenset(("default", "const", "example"))
_LISTS_OF_INSTANCES = frozenset(("enum", "examples", "input_examples"))
# The keys of these are names that the author chose, so `default` is no keyword there.
_NAMED = frozenset(("properties", "$defs", "definitions", "schemas", "responses", "mcpServers"))
_TEXT: Json = {"type": "string"}


@dataclass(frozen=True, slots=True)
class Unquoted:
    """A scalar as it was written, and what YAML 1.2 makes of it."""

    text: str
    value: Any


def resolved(node: Any) -> Any:
    """Return the document with JSON's values in place of each `Unquoted`."""
    if type(node) is dict:
        return {key: _member(key, value, node) for key, value in node.items()}
    if type(node) is list:
        return [resolved(each) for each in node]
    return node.value if type(node) is Unquoted else node


def _member(key: str, value: Any, owner: Json) -> Any:
    if type(value) is str:
        return value
    if key in _FLAGS and type(value) is Unquoted:
        return OLD_BOOLEANS.get(value.text, value.value)
    if key in _INSTANCES:
        return _instance(value, _schema_of(owner))
    if key in _LISTS_OF_INSTANCES and type(value) is list:
        return [_instance(each, _schema_of(owner)) for each in value]
    if type(value) is dict and key in _NAMED:
        return {name: resolved(each) for name, each in value.items()}
    if key in _TEXTS or key == "required":
        return _as_text(value) if type(value) is not dict else resolved(value)
    if key in _SETTINGS or key == "variables":
        places = (owner.get(each) for each in ("url", "serverUrl", "httpUrl", "command"))
        if any(type(place) in (str, list) for place in places):
            return _all_as_text(value)
    return resolved(value)


def _schema_of(owner: Json) -> Any:
    """A parameter or a tool has its schema beside its examples."""
    return next((owner[key] for key in ("schema", "input_schema") if key in owner), owner)


def _instance(value: Any, schema: Any) -> Any:
    schema = schema if type(schema) is dict else {}
    if type(value) is list:
        return [_instance(each, schema.get("items")) for each in value]
    if type(value) is dict:
        fields = schema["properties"] if type(schema.get("properties")) is dict else {}
        others = schema.get("additionalProperties")
        return {key: _instance(each, fields.get(key, others)) for key, each in value.items()}
    if type(value) is not Unquoted:
        return value
    types = schema["type"] if type(schema.get("type")) is list else [schema.get("type")]
    if "boolean" in types and "string" not in types:
        return OLD_BOOLEANS.get(value.text, value.value)
    if any(kind in types for kind in ("integer", "number", "boolean")):
        return value.value
    # Where the type is behind a reference, zeros in front still show that no number is meant.
    is_padded = value.text[0] == "0" and value.text[1:].isdecimal()
    return value.text if "string" in types or is_padded else value.value


def _as_text(value: Any) -> Any:
    if type(value) is list:
        return [_as_text(each) for each in value]
    return value.text if type(value) is Unquoted else resolved(value)


def _all_as_text(value: Any) -> Any:
    if type(value) is dict:
        return {key: _all_as_text(each) for key, each in value.items()}
    return _as_text(value)
