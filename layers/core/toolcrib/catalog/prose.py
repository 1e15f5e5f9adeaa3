"""A description as Claude reads it: the words, without the markup that was meant for a web page."""

import html
import re
from functools import lru_cache

# Code is left as it is, because markup there is usually the subject.
_CODE = re.compile(r"(```.*?```|`[^`\n]+`)", re.DOTALL)
# Only a real address counts, so that "write links as [text](url)" keeps its meaning.
_LINK = re.compile(
    r"!?\[((?:[^\[\]]|\[\]){0,300})\]\((?:https?://|[/#]|\.\.?/)(?:[^()\s]|\([^()\s]*\))*"
    r'(?: "[^"]{0,200}")?\)'
)
_ANCHOR = re.compile(r"<a\s[^<>]{0,500}>([^<>]{0,300})</a>")
# Stars inside a word or a path belong to a glob or a power.
_BOLD = re.compile(r"(?<![\w/*])\*\*(?=\w)([^*\n]{1,200})(?<![\s/])\*\*(?![/*])")
_HEADING = re.compile(r"^#{2,6} +", re.MULTILINE)
_TABLE_RULE = re.compile(r"^\|[-:| ]+\n", re.MULTILINE)
_PADDING = re.compile(r"(?<=\S)[ \t]{2,}")
_BLANK_LINES = re.compile(r"\n\s*\n")

_WRITTEN_IN_HTML = re.compile(r"\s*<(p|div)>")
_BLOCK_TAG = re.compile(r"</?(?:p|div|br|ul|ol|li|h[1-6])\b[^<>]{0,200}>")
_INLINE_TAG = re.compile(r"</?(?:a|b|i|em|strong|span|code)\b[^<>]{0,500}>")

# A longer text is left as it is, because the worst case for these patterns is quadratic.
_MAX_CLEANED_CHARS = 10_000

_TITLE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)[.!?](?:\s|$)|[\n。]")
_MAX_TITLE_CHARS = 200
# The OpenAPI reader begins the description of a deprecated operation with this.
DEPRECATED = "Deprecated. "


def without_markup(text: str) -> str:
    """Drop emphasis, headings' marks, padding and the addresses behind links."""
    return _without_markup(text) if len(text) <= _MAX_CLEANED_CHARS else text


@lru_cache(maxsize=4096)
def _without_markup(text: str) -> str:
    if _WRITTEN_IN_HTML.match(text):
        text = html.unescape(_BLOCK_TAG.sub("\n", _INLINE_TAG.sub("", text)))
    code = [match.span() for match in _CODE.finditer(text)]

    def label(link: re.Match[str]) -> str:
        in_code = any(start <= link.start() < end for start, end in code)
        return link[0] if in_code else link[1]

    # A link's label may itself be code, so links go before the text is cut at the code.
    parts = _CODE.split(_LINK.sub(label, text))
    parts[::2] = map(_plain, parts[::2])
    return "".join(parts).strip()


def _plain(text: str) -> str:
    text = _BOLD.sub(r"\1", _ANCHOR.sub(r"\1", text))
    text = _TABLE_RULE.sub("", _HEADING.sub("", text))
    return _BLANK_LINES.sub("\n", _PADDING.sub(" ", text))


def title_of(description: str) -> str:
    """Return the first sentence or line, which for an OpenAPI operation is its summary."""
    start = without_markup(description.removeprefix(DEPRECATED)[: 3 * _MAX_TITLE_CHARS])
    return _TITLE_END.split(start, maxsplit=1)[0][:_MAX_TITLE_CHARS].strip()
