"""What a query means before it is ranked: a list of tools' names, a slip, or an abbreviation."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from string import ascii_lowercase

from toolcrib.search.document import terms
from toolcrib.search.index import Scope

# Claude Code's way to ask for tools by name, which Claude also tries elsewhere.
_SELECT = re.compile(r"\s*select\s*:", re.IGNORECASE)
_NAME = re.compile(r"[^\s,;\"'`\[\]]+")
_IDENTIFIER = re.compile(r"[^\W_][_./-]+[^\W_]|[a-z][A-Z]")

# A word of prose, and not a part of an identifier, an address or a path.
_PLAIN_WORD = re.compile(r"(?<![\w@/.#-])[A-Za-z][a-zA-Z0-9]{1,19}(?![\w@/-]|\.\w)")
# A shorter word is one slip away from too many others.
_MIN_SLIP_CHARS = 4
# Each word that is looked up costs a tenth of a millisecond.
_MAX_SLIPS = 3
# In a smaller catalog, the source's name may be what relates a query to its tools at all.
_LARGE_SOURCE = 50

_ABBREVIATIONS = {
    "2fa": "two factor",
    "acct": "account",
    "addr": "address",
    "config": "configuration",
    "db": "database",
    "dir": "directory",
    "dm": "direct message",
    "doc": "document",
    "env": "environment",
    "img": "image",
    "k8s": "kubernetes",
    "mr": "merge request",
    "msg": "message",
    "org": "organization",
    "pkg": "package",
    "po": "purchase order",
    "pr": "pull request",
    "repo": "repository",
    "txn": "transaction",
    "vm": "virtual machine",
}


@dataclass(frozen=True)
class Named:
    """The tools that a query asks for by name."""

    # For each name, the rows of the tools that have it. Several sources may share a short name.
    rows: list[list[int]]
    # Whether the query can be nothing but a list of names. A word such as "search" may be either.
    certain: bool = False
    unknown: tuple[str, ...] = ()


def named_tools(query: str, scope: Scope) -> Named:
    """Read the query as names, each with or without its source's prefix, if it looks like them."""
    selects = _SELECT.match(query)
    listed = query[selects.end() :] if selects else query
    names = list(dict.fromkeys(_NAME.findall(listed)))
    one_word_each = all(len(item.split()) <= 1 for item in listed.split(","))
    if not one_word_each:
        names = [name for name in names if name not in ("and", "or")]
    certain = bool(selects) or all(map(_IDENTIFIER.search, names))
    if not certain and not one_word_each:
        return Named([])
    found = {name: scope.called(name) for name in names}
    unknown = tuple(name for name, rows in found.items() if not rows)
    if len(unknown) == len(names) or (unknown and not certain):
        return Named([])
    return Named([rows for rows in found.values() if rows], certain, unknown)


def in_catalog_words(query: str, scope: Scope, is_word: Callable[[str], bool]) -> str:
    """Spell out abbreviations and mend slips, where that gives words which the tools have."""
    lookups_left = _MAX_SLIPS

    def reword(match: re.Match[str]) -> str:
        nonlocal lookups_left
        word = match[0].lower()
        is_proper_name = match[0] != word and scope.count >= _LARGE_SOURCE
        if is_proper_name and match[0] != query.strip() and scope.is_all_from(word):
            return ""  # "Jira" is true of every tool in a catalog of Jira's, so it is only noise.
        if full := _ABBREVIATIONS.get(word) or _ABBREVIATIONS.get(word.removesuffix("s")):
            plural = "" if word in _ABBREVIATIONS or full.endswith("y") else "s"
            return f"{match[0]} {full}{plural}" if _has_all(scope, full) else match[0]
        may_be_slip = len(word) >= _MIN_SLIP_CHARS and match[0][1:].islower() and word.isalpha()
        if not may_be_slip or not lookups_left or _has_all(scope, word) or is_word(word):
            return match[0]
        lookups_left -= 1
        return scope.commonest_word(_one_slip_from(word)) or match[0]

    return _PLAIN_WORD.sub(reword, query)


def _has_all(scope: Scope, text: str) -> bool:
    return all(map(scope.frequency, terms(text)))


def _one_slip_from(word: str) -> list[str]:
    """Return the word with a letter dropped, swapped, changed or added. The first is trusted."""
    found = []
    for place in range(1, len(word) + 1):
        head, tail = word[:place], word[place:]
        found += [head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]]
        found += [head + letter + rest for rest in (tail, tail[1:]) for letter in ascii_lowercase]
    return found
