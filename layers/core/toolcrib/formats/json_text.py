"""JSON as people write it: with comments and trailing commas, and several documents in a file."""

import json
import re
from typing import Any

from toolcrib.catalog.values import brief
from toolcrib.errors import Invalid, TooLarge
from toolcrib.formats.refusal import Refusal

# Relaxed reading is for files that people edit, such as VS Code's `mcp.json`.
MAX_RELAXED_CHARACTERS = 4_000_000
MAX_BROKEN_LINES = 1000

# Files that are joined keep their byte-order marks.
_SPACE = re.compile(r"[\s\ufeff]*")
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")
_BRACE_OR_KEY = re.compile(r'[{}]|("(?:[^"\\]++|\\.)*+")(\s*+:)?', re.DOTALL)
_LINE = re.compile(r"^.*$", re.MULTILINE)


class _RepeatedKeyError(Exception):
    pass


def load_all(text: str, max_documents: int) -> list[Any]:
    """Return each document. In JSON Lines, a `Refusal` takes the place of a broken line."""
    try:
        return _relaxed(text, max_documents)
    except json.JSONDecodeError as exc:
        cause = f"Not valid JSON: {exc.msg}: line {exc.lineno} column {exc.colno}."
    except ValueError as exc:
        cause = f"Not valid JSON: {exc}."
    if lines := _by_line(text, max_documents):
        return lines
    raise Invalid(cause)


def _by_line(text: str, max_documents: int) -> list[Any] | None:
    """Read each line by itself, or return None unless at least half of them are whole objects."""
    if not text.lstrip().startswith("{"):
        return None
    found: list[Any] = []
    broken = 0
    for number, line in enumerate(_LINE.finditer(text), 1):
        try:
            documents = _relaxed(line[0], max_documents - len(found))
            if not all(isinstance(each, dict) for each in documents):
                raise ValueError("it is no object")
            found += documents
        except ValueError as exc:
            cause = str(exc).replace(" at line 1", "")
            if isinstance(exc, json.JSONDecodeError):
                cause = f"{exc.msg}: column {exc.colno}"
            reason = f"Not valid JSON at line {number}: {cause}."
            found.append(Refusal(name=None, reason=reason))
            broken += 1
            if broken > MAX_BROKEN_LINES:
                return None
    return found if broken * 2 <= len(found) else None


def _relaxed(text: str, max_documents: int) -> list[Any]:
    try:
        return _strict(text, max_documents)
    except json.JSONDecodeError:
        if len(text) > MAX_RELAXED_CHARACTERS:
            raise
    for pattern in (_COMMENT, _LAST_COMMA):
        # Strings stay. The rest becomes spaces, so that errors name the right line and column.
        text = pattern.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
    return _strict(text, max_documents)


def _strict(text: str, max_documents: int) -> list[Any]:
    documents, end = [], 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            document, end = _DECODER.raw_decode(text, start)
        except _RepeatedKeyError:
            raise ValueError(_repeated_key(text, start)) from None
        documents.append(document)
        if len(documents) > max_documents:
            raise TooLarge(f"The document has over {max_documents:,} values.")
    return documents


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise _RepeatedKeyError
    return members


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_object)


def _repeated_key(text: str, start: int) -> str:
    """Say where a key comes twice, which the decoder cannot."""
    open_objects: list[set[str]] = []
    for token in _BRACE_OR_KEY.finditer(text, start):
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token[2]:
            key = json.loads(token[1], strict=False)
            if key in open_objects[-1]:
                line = text.count("\n", 0, token.start()) + 1
                return f"the key {brief(key)} is given again at line {line}"
            open_objects[-1].add(key)
    return "a key is given twice"
