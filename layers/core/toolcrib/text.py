"""Shows outside text so that it can neither hide anything nor pass for toolcrib's own."""

import json
import re
import unicodedata

_NOT_PLAIN_ASCII = re.compile(r"[^\n -~]")
# Unicode's names for the characters that count as printable, yet show nothing.
_BLANK_NAMES = re.compile("VARIATION SELECTOR|FILLER|BLANK|JOINER|VOWEL INHERENT")


def visible(text: str) -> str:
    """Write hidden characters, except line feeds, as JSON escapes. JSON keeps its meaning."""
    return _NOT_PLAIN_ASCII.sub(_escape_hidden, text)


def visible_line(text: str) -> str:
    """Like `visible`, for a value that must not begin a line of its own."""
    return visible(text).replace("\n", "\\n")


def log_line(record: object) -> str:
    return visible(json.dumps(record, default=str, separators=(",", ":"), ensure_ascii=False))


def _escape_hidden(found: re.Match[str]) -> str:
    character = found[0]
    is_blank = _BLANK_NAMES.search(unicodedata.name(character, ""))
    return character if character.isprintable() and not is_blank else json.dumps(character)[1:-1]
