"""Keeps secrets out of results, errors and logs, however a tool writes them back."""

import base64
import html
import logging
import re
import threading
import weakref
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from toolcrib.catalog.tool import Json
from toolcrib.targets.result import RawFile, ToolResult

REDACTED = "[redacted]"
# A shorter secret occurs by chance inside words, numbers and base64, so it counts only as a whole
# word of a text.
DISTINCT_CHARS = 8
# A secret this long does not occur by chance at all, so it is removed from any tool's result.
UNMISTAKABLE_CHARS = 20
# New access tokens keep coming, so the oldest secrets are forgotten. Each use records one again.
MAX_REMEMBERED = 512
# These log each URL, and at DEBUG each reply's headers.
_LOGGERS = ("httpx2", "httpcore2.http11", "httpcore2.http2", "httpcore2.connection")
# A word also starts after an escape that ends in a letter or digit, such as `%3A` or `\n`.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=%\w\w)|(?<=%25\w\w)|(?<=\\[nrt])|(?<=\\u\w{4}))"
_WORD_END = r"(?![A-Za-z0-9])"


class _Pattern(NamedTuple):
    regex: re.Pattern[str]
    # The length of the secret, or of the part of it, that this matches.
    chars: int


class Redactor:
    """Remembers each secret that is handed out, and removes it from logs. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._patterns: dict[tuple[str, str], list[_Pattern]] = {}
        self._log_filter = _LogFilter(self)
        for logger in map(logging.getLogger, _LOGGERS):
            logger.addFilter(self._log_filter)
            weakref.finalize(self, logger.removeFilter, self._log_filter)

    def remember(self, secret: str, name: str = "") -> str:
        """Record a value and return it.

        `name` is the secret that it is, or was made from, and so says which calls it belongs to.
        A value without a name is taken out of every tool's results.
        """
        with self._lock:
            key = name, secret
            self._patterns[key] = self._patterns.pop(key, []) or _patterns(secret)
            if len(self._patterns) > MAX_REMEMBERED:
                del self._patterns[next(iter(self._patterns))]
        return secret

    def text(self, text: str) -> str:
        """Remove every secret, whichever tool has used it."""
        with self._lock:
            patterns = {pattern for each in self._patterns.values() for pattern in each}
        return _without(patterns, text)

    def of(self, names: Container[str], tokens: Iterable[str] = ()) -> "Redaction":
        """Return the redaction for a call that has read these secrets, and sent a user's tokens."""
        own = {pattern for token in tokens for pattern in _patterns(token)}
        with self._lock:
            return Redaction(
                own
                | {
                    pattern
                    for (name, _), patterns in self._patterns.items()
                    for pattern in patterns
                    if not name or name in names or pattern.chars >= UNMISTAKABLE_CHARS
                }
            )


class Redaction:
    """Removes one call's secrets. Another tool's password, such as `admin`, is ordinary text."""

    def __init__(self, patterns: set[_Pattern]) -> None:
        self._patterns = patterns
        self._distinct = {pattern for pattern in patterns if pattern.chars >= DISTINCT_CHARS}

    def text(self, text: str) -> str:
        return _without(self._patterns, text)

    def value(self, value: Any, is_prose: bool = False) -> Any:
        """Redact a JSON value. A short secret goes only from its prose, lest a name is broken."""
        if isinstance(value, dict):
            return {
                self.value(key): self.value(each, key in ("description", "instructions"))
                for key, each in value.items()
            }
        if isinstance(value, list):
            return [self.value(each) for each in value]
        if isinstance(value, str):
            return _without(self._patterns if is_prose else self._distinct, value)
        return value

    def result(self, result: ToolResult) -> ToolResult:
        content = result.content
        content = self.text(content) if isinstance(content, str) else [*map(self._block, content)]
        headers = {name: self.text(value) for name, value in result.headers.items()}
        files = [file for file in result.other_files if self._is_clean(file)]
        changes = {"content": content, "headers": headers, "other_files": files}
        return result.model_copy(update=changes)

    def _is_clean(self, file: RawFile) -> bool:
        """A secret cannot be cut out of a binary file, so a file that holds one is not kept."""
        texts = [file.media_type, file.content.decode(errors="replace")]
        return all(self.text(text) == text for text in texts)

    def _block(self, block: Json) -> Json:
        if block["type"] == "text":
            return {**block, "text": self.text(block["text"])}
        if self.value(block.get("source")) == block.get("source"):
            return block
        return {"type": "text", "text": f"[The {block['type']} held a secret and was left out.]"}


def _without(patterns: set[_Pattern], text: str) -> str:
    # All are found before any is replaced, since one secret may overlap another.
    spans = sorted(match.span() for each in patterns for match in each.regex.finditer(text))
    kept, at = [], 0
    for start, end in spans:
        if start >= at:
            kept += [text[at:start], REDACTED]
        at = max(at, end)
    return "".join(kept) + text[at:]


class _LogFilter(logging.Filter):
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = weakref.ref(redactor)

    def filter(self, record: logging.LogRecord) -> bool:
        if redactor := self._redactor():
            record.msg, record.args = redactor.text(record.getMessage()), ()
        return True


@lru_cache(MAX_REMEMBERED)
def _patterns(secret: str) -> list[_Pattern]:
    # "Bearer abc" or "user:abc" may come back without its first part, and a key file by lines.
    parts = {secret, re.sub(r"^(?:[A-Za-z]+ |[^:]*:)(?=.{8})", "", secret)}
    # Some APIs take the key as the user, with a fixed word for the password.
    parts |= set(re.findall(r"^[\w-]{20,}(?=:)", secret))
    parts |= {line for line in map(str.strip, secret.splitlines()) if len(line) >= 16}
    return [_Pattern(_regex(form), len(part)) for part in parts if part for form in _forms(part)]


def _regex(form: str) -> re.Pattern[str]:
    spelt = "".join(map(_spellings, form))
    return re.compile(spelt if len(form) >= DISTINCT_CHARS else _WORD_START + spelt + _WORD_END)


def _forms(text: str) -> Iterator[str]:
    yield text
    data = text.encode(errors="replace")
    # Inside longer base64 a secret starts at one of three byte offsets. The characters at its
    # edges depend on the bytes around it, so only those between them are matched.
    for offset, start in ((0, 0), (1, 2), (2, 3)):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        core = encoded[start : (offset + len(data)) * 4 // 3]
        if len(core) >= 8:
            yield from (core, core.replace("+", "-").replace("/", "_"))


def _spellings(char: str) -> str:
    """Match a character as it is, or escaped for a URL, JSON or HTML. Encoders mix these freely."""
    if char.isascii() and char.isalnum():
        return char
    utf8, utf16 = char.encode(errors="replace"), char.encode("utf-16-be", "replace").hex()
    escapes = [
        "".join(f"%(?:25){{0,2}}{byte:02x}" for byte in utf8),
        "".join(rf"\\{{1,4}}u{utf16[at : at + 4]}" for at in range(0, len(utf16), 4)),
        f"&#(?:0{{0,3}}{ord(char)}|x0{{0,3}}{ord(char):x});",
    ]
    # A server may read a header's UTF-8 as Latin-1, and a query's "+" as a space.
    others = {html.escape(char), utf8.decode("latin-1"), {" ": "+", "+": " "}.get(char, char)}
    letter = {"\n": "n", "\r": "r", "\t": "t"}.get(char, char)
    escapes.append(rf"\\{{1,7}}{re.escape(letter)}")
    literal = sorted(map(re.escape, others | {char}), key=len, reverse=True)
    return f"(?:(?i:{'|'.join(escapes)})|{'|'.join(literal)})"
