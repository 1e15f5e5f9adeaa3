"""What each keyword of JSON Schema 2020-12 may hold.

Validating against the metaschema takes 2.5 ms for a small tool, too slow for a large import. These
tables hold the same rules, and a property test keeps the two in step.
"""

import re
from collections.abc import Callable
from typing import Any

from toolcrib.catalog.values import brief
from toolcrib.errors import Invalid

_DRAFT = "https://json-schema.org/draft/2020-12/schema"
TYPES = ("string", "object", "array", "integer", "number", "boolean", "null")
_ANCHOR = re.compile(r"[A-Za-z_][-A-Za-z0-9._]*")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_names(value: Any) -> bool:
    return type(value) is list and all(type(name) is str for name in value)


# What each kind of value must be, and the keywords of that kind.
_KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "a schema": (
        lambda v: True,
        "items contains additionalProperties propertyNames if then else not unevaluatedItems "
        "unevaluatedProperties contentSchema",
    ),
    "a list of schemas": (lambda v: type(v) is list and bool(v), "allOf anyOf oneOf prefixItems"),
    "an object of schemas": (
        lambda v: type(v) is dict,
        "properties patternProperties dependentSchemas $defs definitions dependencies",
    ),
    "a number": (_is_number, "minimum maximum exclusiveMinimum exclusiveMaximum"),
    "a number above 0": (lambda v: _is_number(v) and v > 0, "multipleOf"),
    "a whole number from 0": (
        lambda v: _is_number(v) and v >= 0 and v == int(v),
        "minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties",
    ),
    "true or false": (lambda v: type(v) is bool, "uniqueItems"),
    "a list": (lambda v: type(v) is list, "enum"),
    "a list of names": (_is_names, "required"),
    "an object of lists of names": (
        lambda v: type(v) is dict and all(map(_is_names, v.values())),
        "dependentRequired",
    ),
    "text": (lambda v: type(v) is str, "pattern $ref"),
    "a type": (lambda v: True, "type"),
}
RULES = {key: (kind, test) for kind, (test, keys) in _KINDS.items() for key in keys.split()}
# From draft 3. The parent has taken note of a `required` that is true.
SAY_NOTHING = (("type", "any"), ("required", True), ("required", False))
# These reject no value, so a malformed one is dropped and nothing is lost.
NOTES: dict[str, type] = {
    **dict.fromkeys(("title", "description", "format", "$comment"), str),
    **dict.fromkeys(("contentEncoding", "contentMediaType"), str),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
    "examples": list,
}
IDENTIFIERS = ("$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$schema")


def checked_types(value: Any, path: str) -> Any:
    names = [
        str(name).lower() if name is not None else "null"
        for name in (value if type(value) is list else [value])
    ]
    if not names or not set(names) <= set(TYPES):
        raise Invalid(f"{path}.type is {brief(value)}, and must be one of {', '.join(TYPES)}.")
    return list(dict.fromkeys(names)) if type(value) is list else names[0]


def is_identifier(key: str, value: Any) -> bool:
    if type(value) is not str or key == "$vocabulary":
        return False
    if key == "$schema":
        return value.removesuffix("#") == _DRAFT
    return "#" not in value[:-1] if key == "$id" else _ANCHOR.fullmatch(value) is not None
