"""A schema without what tells Claude nothing. It accepts the same values as the full one."""

from typing import Any

from toolcrib.catalog.prose import without_markup
from toolcrib.catalog.values import objects_in

# Draft 2020-12's keywords, by what they hold. `$schema` and `$comment` are left out on purpose.
_SCHEMAS_BY_NAME = frozenset(
    ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
)
_SCHEMAS = frozenset(
    """allOf anyOf oneOf not if then else items prefixItems contains additionalProperties
    propertyNames unevaluatedItems unevaluatedProperties contentSchema""".split()  # noqa: SIM905
)
_VALUES = frozenset(
    """type enum const format pattern required dependentRequired default examples title deprecated
    readOnly writeOnly minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength
    maxLength minItems maxItems uniqueItems minContains maxContains minProperties maxProperties
    contentEncoding contentMediaType $ref $id $anchor $dynamicRef
    $dynamicAnchor""".split()  # noqa: SIM905
)
# What these keywords mean when they are absent.
_DEFAULTS: dict[str, Any] = {
    "description": "",
    "required": [],
    "deprecated": False,
    "readOnly": False,
    "writeOnly": False,
    "uniqueItems": False,
    "minLength": 0,
    "minItems": 0,
}


def lean(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a copy without markup, foreign keywords, or titles that repeat a name."""
    references = [each.get("$ref") for each in objects_in(schema)]
    # A reference may lead through a foreign keyword, such as `components`, which then has to stay.
    steps = {step for path in references if isinstance(path, str) for step in path.split("/")}
    root: dict[str, Any] = _lean(schema, "", steps)
    root.pop("title", None)
    return root


def _lean(node: Any, name: str, referred_to: set[str]) -> Any:
    if isinstance(node, list):
        return [_lean(each, name, referred_to) for each in node]
    if not isinstance(node, dict):
        return node
    kept: dict[str, Any] = {}
    for keyword, value in node.items():
        if keyword in _DEFAULTS and value == _DEFAULTS[keyword]:
            continue
        if keyword == "description" and isinstance(value, str):
            kept[keyword] = without_markup(value)
        elif keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            kept[keyword] = {key: _lean(each, key, referred_to) for key, each in value.items()}
        elif keyword in _SCHEMAS:
            kept[keyword] = _lean(value, name, referred_to)
        elif keyword in _VALUES or keyword in referred_to:
            kept[keyword] = value
        elif keyword == "example":
            # OpenAPI's word for it. An example is often the only sign of a value's format.
            kept.setdefault("examples", [value])
    if "title" in kept and _letters(str(kept["title"])) == _letters(name):
        del kept["title"]
    return kept


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()
