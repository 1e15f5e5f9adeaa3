"""Check a call's arguments against the schema as its author wrote it."""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from fractions import Fraction
from functools import cache
from itertools import islice
from typing import Any

from toolcrib.catalog.schema.patterns import compile_pattern
from toolcrib.catalog.schema.repair import rename_keys
from toolcrib.catalog.schema.upgrade import upgrade
from toolcrib.catalog.tool import Json, Tool
from toolcrib.catalog.values import brief, check_value, objects_in
from toolcrib.errors import Invalid

# Processor time. An honest check takes milliseconds; a pattern that backtracks takes for ever.
MAX_CHECK_S = 1.0
# Lambda's limit for a request.
MAX_INPUT_BYTES = 6_000_000
_MAX_FAULTS = 5
# Where a schema keeps its `patternProperties` for messages, once they have been matched.
_KEY_PATTERNS = "x-key-patterns"

_deadline: ContextVar[float] = ContextVar("deadline")


def checked_arguments(tool: Tool, input: Any) -> Json:
    """Return the arguments under their original names, or raise Invalid with what to change."""
    if not isinstance(input, dict):
        raise Invalid(f"The arguments must be a JSON object, not {brief(input)}.")
    check_value(input, "The input", MAX_INPUT_BYTES)
    names = tool.original.arguments if tool.original else {}
    for new, old in names.items():
        if new in input and old in input:
            raise Invalid(f"{new!r} and {old!r} are the same argument. Give only {new!r}.")
    arguments: Json = rename_keys(input, names)
    shown = {old: new for new, old in names.items()}
    if faults := find_faults((tool.original or tool).input_schema, arguments, shown=shown):
        raise Invalid(f"The arguments do not fit the schema of {tool.name}: {faults}")
    return arguments


def find_faults(
    schema: Json, value: Any, *, exact: bool = True, shown: Mapping[str, str] = {}
) -> str:
    """Say what is wrong with the value, if anything, with arguments named as in `shown`.

    `exact` reads numbers as decimals.
    """
    from referencing import Registry

    upgraded, checker = upgrade(schema), _checker(exact)
    _deadline.set(time.thread_time() + MAX_CHECK_S)
    try:
        if keyed := [node for node in upgraded.nodes if "patternProperties" in node]:
            keys = {key for each in objects_in(value) for key in each}
            for node in keyed:
                _name_matching_keys(node, keys)
        # With a registry of its own, the validator fetches nothing.
        errors = checker(upgraded.root, registry=Registry()).iter_errors(value)
        return "; ".join(_explain(error, shown) for error in islice(errors, _MAX_FAULTS))
    except TimeoutError:
        return f"checking them took over {MAX_CHECK_S:g} s. Try shorter or simpler values"
    except RecursionError:
        return "they are nested too deeply to check"


@cache
def _checker(exact: bool) -> Any:
    """Return a validator class that keeps to the deadline. jsonschema is slow to import."""
    from jsonschema import Draft202012Validator, ValidationError, _utils, validators

    stock: Json = dict(Draft202012Validator.VALIDATORS)

    def timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check(*arguments: Any) -> Any:
            _time_left()
            return keyword(*arguments)

        return check

    # jsonschema's own forms of the next three take quadratic time, in one step.
    def unique_items(validator: Any, wanted: bool, value: Any, schema: Json) -> Iterator[Exception]:
        if wanted and isinstance(value, list) and len(set(map(_identity, value))) < len(value):
            yield ValidationError(f"{value!r} has non-unique elements")

    def other_items(validator: Any, rule: Any, value: Any, schema: Json) -> Iterator[Exception]:
        if isinstance(value, list):
            done = set(_utils.find_evaluated_item_indexes_by_schema(validator, value, schema))
            if left := [item for index, item in enumerate(value) if index not in done]:
                yield ValidationError(f"these items are not allowed: {left!r}")

    def other_keys(validator: Any, rule: Any, value: Any, schema: Json) -> Iterator[Exception]:
        if isinstance(value, dict):
            done = set(_utils.find_evaluated_property_keys_by_schema(validator, value, schema))
            left = {key: each for key, each in value.items() if key not in done}
            yield from stock["unevaluatedProperties"](validator, rule, left, {})

    def pattern(validator: Any, expected: str, value: Any, schema: Json) -> Iterator[Exception]:
        if isinstance(value, str) and not _matches(expected, value):
            yield ValidationError(f"{value!r} does not match the pattern {expected}")

    def multiple_of(validator: Any, step: float, value: Any, schema: Json) -> Iterator[Exception]:
        # In binary floating point, 19.99 is no multiple of 0.01.
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield ValidationError(f"{value} is not a multiple of {step}")

    keywords: Json = {
        **stock,
        "pattern": pattern,
        "uniqueItems": unique_items,
        "unevaluatedItems": other_items,
        "unevaluatedProperties": other_keys,
    }
    if exact:
        keywords["multipleOf"] = multiple_of
    keywords = {name: timed(keyword) for name, keyword in keywords.items()}
    return validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]


def _time_left() -> float:
    if (left := _deadline.get() - time.thread_time()) <= 0:
        raise TimeoutError
    return left


def _matches(pattern: str, text: str) -> bool:
    return compile_pattern(pattern).search(text, timeout=_time_left(), concurrent=True) is not None


def _name_matching_keys(node: Json, keys: set[str]) -> None:
    """Put the keys that a schema's `patternProperties` match in their place.

    jsonschema would match them with `re`, which has no time limit.
    """
    patterns = node[_KEY_PATTERNS] = node.pop("patternProperties")
    for pattern, child in patterns.items():
        matched = [key for key in keys if _matches(pattern, key)]
        node["properties"] = dict.fromkeys(matched, True) | node.get("properties", {})
        node["allOf"] = [*node.get("allOf", []), {"properties": dict.fromkeys(matched, child)}]


def _identity(value: Any) -> Hashable:
    """Return what equal JSON values have in common. 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        _time_left()
        return frozenset((key, _identity(each)) for key, each in value.items())
    if isinstance(value, list):
        _time_left()
        return tuple(map(_identity, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # As text, because numbers can be chosen to have one hash, which makes a set slow.
    return repr(value)


def _explain(error: Any, shown: Mapping[str, str]) -> str:
    message: str = error.message
    path = list(error.relative_path)
    # Only top-level arguments are renamed: in a message about the root, or first in a path.
    if not error.absolute_path:
        for old, new in shown.items():
            message = message.replace(repr(old), repr(new))
    elif len(path) == len(error.absolute_path):
        path[0] = shown.get(path[0], path[0])
    if error.context:
        causes = dict.fromkeys(_explain(cause, shown) for cause in error.context[:_MAX_FAULTS])
        message = f"none of the allowed forms fits ({', or '.join(causes)})"
    elif error.validator == "oneOf":
        message = (
            f"exactly one of these forms must fit, not several: {brief(error.validator_value, 300)}"
        )
    elif error.validator == "additionalProperties" and _KEY_PATTERNS in error.schema:
        message += f", and names must match one of {list(error.schema[_KEY_PATTERNS])}"
    if len(message) > 600:
        message = f"{message[:200]} … {message[-400:]}"
    place = "".join(f"[{part!r}]" for part in path)
    return f"at {place}: {message}" if place else message
