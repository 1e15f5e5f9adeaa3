"""Whether a value can be stored and sent as JSON, within limits."""

import json
from typing import Any

from toolcrib.errors import Invalid

# A quarter of the tool text that Claude takes in one request. Stored with its original, such a
# tool still fits a request to Lambda.
MAX_TOOL_BYTES = 1_000_000
# Levels of objects and arrays. Validators recurse about ten frames for each.
MAX_DEPTH = 64

_COMPACT = json.JSONEncoder(allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def check_value(value: Any, what: str, max_bytes: int) -> None:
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


def whole_text(text: str) -> str:
    """Replace halves of surrogate pairs, which JavaScript leaves when it cuts text short."""
    return (
        text
        if text.isascii()
        else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )


def brief(value: Any, limit: int = 120) -> str:
    """Show a value in a message."""
    text = whole_text(json.dumps(value, ensure_ascii=False, default=str))
    return text if len(text) <= limit else f"{text[:limit]}…"
