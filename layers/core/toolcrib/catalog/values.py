"""JSON values: their limits, ways to walk them, and how to show them in a message."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from toolcrib.errors import Invalid

# A quarter of the tool text that Claude takes in one request. Stored with its original, such a
# tool still fits a request to Lambda.
MAX_TOOL_BYTES = 1_000_000
# Levels of objects and arrays. Validators recurse about ten frames for each.
MAX_DEPTH = 64

_COMPACT = json.JSONEncoder(allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def check_value(value: Any, what: str, max_bytes: int) -> None:
    """Raise Invalid unless the value can be stored and sent as JSON. `what` names it."""
    try:
        text = _COMPACT.encode(value)
        size = len(text.encode())
    except UnicodeEncodeError as exc:
        half = ascii(exc.object[exc.start])
        raise Invalid(f"{what} holds {half}, half of a surrogate pair, which is no text.") from None
    except RecursionError:
        raise Invalid(f"{what} is nested more than {MAX_DEPTH} levels deep.") from None
    except (TypeError, ValueError) as exc:
        raise Invalid(f"{what} holds a value that JSON lacks, such as NaN ({exc}).") from None
    if size > max_bytes:
        raise Invalid(f"{what} takes {size:,} bytes, and the limit is {max_bytes:,}.")
    if text.count("{") + text.count("[") > MAX_DEPTH and deeper_than(value, MAX_DEPTH):
        raise Invalid(f"{what} is nested more than {MAX_DEPTH} levels deep.")


def deeper_than(value: Any, limit: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def objects_in(value: Any) -> Iterator[dict[str, Any]]:
    """Yield each object at any depth, once, however many YAML aliases lead to it."""
    seen, pending = set(), [value]
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list) and id(node) not in seen:
            seen.add(id(node))
            pending.extend(node.values() if isinstance(node, dict) else node)
            if isinstance(node, dict):
                yield node


def at_pointer(value: Any, pointer: str, enter: Callable[[Any, str], Any] | None = None) -> Any:
    """Return what a JSON Pointer (RFC 6901) names, or raise LookupError.

    Before each step, `enter` gets the current value and the next key, and may replace the value.
    """
    for step in pointer.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        if enter:
            value = enter(value, key)
        try:
            value = value[int(key) if isinstance(value, list) and key.isdecimal() else key]
        except (TypeError, ValueError):
            raise LookupError(key) from None
    return value


def whole_text(text: str) -> str:
    """Replace halves of surrogate pairs, which JavaScript leaves when it cuts text short."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def brief(value: Any, limit: int = 120) -> str:
    """Show a value in a message."""
    text = whole_text(json.dumps(value, ensure_ascii=False, default=str))
    return text if len(text) <= limit else f"{text[:limit]}…"


def shorten(text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    return text[: chars - 1].rstrip() + "…" if chars else ""
