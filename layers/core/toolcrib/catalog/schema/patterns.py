"""Schemas are written with JavaScript's patterns, and Python's `re` lacks some of their syntax."""

from __future__ import annotations

import re
import warnings
from functools import lru_cache
from typing import TYPE_CHECKING

from toolcrib.catalog.values import brief
from toolcrib.errors import Invalid

if TYPE_CHECKING:
    import regex

# `regex` unrolls counted repeats as it compiles, so `(a{9999}){9999}` would fill the memory.
MAX_UNROLLED = 50_000

_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]?|\{(\d{1,20})(?:,\d*)?\}|.", re.DOTALL)
_JAVASCRIPT = re.compile(
    r"\\[ux]\{(?P<point>[0-9a-fA-F]{1,6})\}|\\c(?P<control>[A-Za-z])|\\k<(?P<group>\w+)>"
    r"|(?P<anything>\[\^\](?![^\[]*\]))|\\.",
    re.DOTALL,
)


def check_pattern(pattern: str) -> None:
    if _unrolled(pattern) > MAX_UNROLLED:
        raise Invalid(f"the pattern {brief(pattern)} repeats to over {MAX_UNROLLED:,} characters")
    if not is_portable(pattern):
        compile_pattern(pattern)


@lru_cache(maxsize=4096)
def is_portable(pattern: str) -> bool:
    """Whether a validator that is built on Python's `re` can read it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, RecursionError, OverflowError, ValueError):
        return False
    return True


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile with `regex`, which knows `\\p{L}` and can stop a match at a time limit."""
    import regex

    try:
        return regex.compile(_JAVASCRIPT.sub(_translate, pattern), cache_pattern=False)
    except (regex.error, RecursionError, OverflowError, ValueError) as exc:
        raise Invalid(f"{brief(pattern)} is not a regular expression ({exc})") from None


def _translate(match: re.Match[str]) -> str:
    if match["point"]:
        return f"\\U{int(match['point'], 16):08x}"
    if match["control"]:
        return f"\\x{ord(match['control']) % 32:02x}"
    if match["group"]:
        return f"(?P={match['group']})"
    return r"[\s\S]" if match["anything"] else match[0]


@lru_cache(maxsize=4096)
def _unrolled(pattern: str) -> int:
    """Return the pattern's length with each counted repeat, such as `a{3}`, written out."""
    # The length so far of each open group, and the length of what a repeat would apply to.
    groups, last = [0], 0
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(0)
        elif token[1]:
            groups[-1] += last * max(int(token[1]) - 1, 0)
        else:
            last = groups.pop() if token[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)
