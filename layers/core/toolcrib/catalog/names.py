"""Names that Claude accepts, for tools and for their arguments."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable

from toolcrib.catalog.tool import READ_RESULT_TOOL, SEARCH_TOOL

# Claude's API now takes 128 characters for a tool, but 64 works on every platform and version.
MAX_NAME = 64
_TOOL = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ARGUMENT = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_RESERVED = {SEARCH_TOOL, READ_RESULT_TOOL}
# Filters such as Twilio's `DateSent<` differ in nothing else.
_SIGNS = {"<=": "_lte", ">=": "_gte", "!=": "_ne", "<": "_lt", ">": "_gt"}


def is_tool_name(name: str) -> bool:
    return _TOOL.fullmatch(name) is not None and name not in _RESERVED


def prefix_of(source: str | None) -> str:
    return f"{source}__" if source else ""


def tool_name(name: str, source: str | None = None) -> str:
    """Return the name that Claude sees. It depends on nothing else, so it is stable."""
    prefix = prefix_of(source)
    if is_tool_name(prefix + name):
        return prefix + name
    plain = prefix + _spell(name, "_-")
    if name.isascii() and plain != prefix and is_tool_name(plain):
        return plain
    return spare_name(name, source)


def spare_name(name: str, source: str | None = None) -> str:
    """Return a name that no other name shares. The prefix stays whole, as globs rely on it."""
    return _with_hash(prefix_of(source) + (_spell(name, "_-") or "tool"), name)


def possible_names(name: str, source: str | None) -> tuple[str, str]:
    return tool_name(name, source), spare_name(name, source)


def argument_names(names: Collection[str], taken: Iterable[str]) -> dict[str, str]:
    """Return a new name for each one that Claude refuses."""
    used, renamed = {*names, *taken}, {}
    for name in sorted(name for name in names if not _ARGUMENT.fullmatch(name)):
        new = spelled(name)
        while new in used or not _ARGUMENT.fullmatch(new):
            new = _with_hash(new or "argument", name + new)
        used.add(new)
        renamed[name] = new
    return renamed


def spelled(argument: str) -> str:
    return _spell(re.sub("[<>!]=|[<>]", lambda sign: _SIGNS[sign[0]], argument), "_.-")


def _spell(name: str, signs: str) -> str:
    if not name.isascii():
        letters = unicodedata.normalize("NFKD", name)
        name = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(f"[^a-zA-Z0-9{signs}]+", "_", name).strip("_")


def _with_hash(stem: str, name: str) -> str:
    mark = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{stem[: MAX_NAME - len(mark) - 1]}_{mark}"
