"""Descriptions, as plain and as short as a tool needs them."""

import html
import re
from typing import Any

from toolcrib.catalog.values import whole_text

# Only real tags: "Bearer <token>" and "List<string>" are text.
_BLOCK = re.compile(r"</?(?:p|br|div|ul|ol|li|h[1-6]|pre|table|tr|td|th)(?:\s[^<>]*)?/?>")
_INLINE = re.compile(r"</?(?:a|b|i|em|strong|code|span|tt|small|sup)(?:\s[^<>]*)?>")

# Past this, a description is a manual. Claude pays for it each time that the tool is loaded.
MAX_DESCRIPTION_CHARS = 2_000


def plain(text: Any) -> str:
    if not isinstance(text, str):
        return ""
    text = whole_text(text[: 4 * MAX_DESCRIPTION_CHARS])
    if "<" in text and (bare := _BLOCK.sub("\n", _INLINE.sub("", text))) != text:
        text = re.sub(r"\n\s*\n", "\n\n", html.unescape(bare))
    return shorten(text.strip(), MAX_DESCRIPTION_CHARS)


def shorten(text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    return text[: chars - 1].rstrip() + "…" if chars else ""
