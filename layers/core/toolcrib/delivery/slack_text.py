"""What the Slack bot says: text to and from Slack's markup.

In that markup only `<...>` can mention, ping or hide a link, so escaping makes any text harmless.
"""

import html
import re

# Slack splits a message of over 4,000 characters wherever it likes. It may count an emoji as two.
MAX_PART_UNITS = 3900

# What Slack may unfurl.
LINK = re.compile(r"[A-Za-z]{1,10}://\S*")

_FENCE = "```"
_CODE = re.compile(r"(```.*?(?:```|\Z)|`[^`\n]+`)", re.DOTALL)


def escape(text: str) -> str:
    return html.escape(text, quote=False)


def from_slack(text: str, bot_id: str | None) -> str:
    """Return what the person typed, without the mention of the bot."""
    text = re.sub(rf"<@{re.escape(bot_id or '')}(\|[^<>]*)?>", "", text)
    text = re.sub(r"<((?:https?|mailto|tel):[^<>|]*)(?:\|([^<>]*))?>", _link, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()


def to_slack(markdown: str) -> list[str]:
    """Return the messages that carry the whole text."""
    pieces = _CODE.split(markdown)
    # The pieces are prose and code by turns.
    text = "".join(_code(p) if index % 2 else _prose(p) for index, p in enumerate(pieces))
    # A code block that spans two messages is closed in the first and opened again in the second.
    parts, in_code = [], False
    for part in _split(escape(text)):
        opening = f"{_FENCE}\n" if in_code else ""
        if part.count(_FENCE) % 2:
            in_code = not in_code
        if part.strip():
            parts.append(opening + part + (_FENCE if in_code else ""))
    return parts


def _link(found: re.Match[str]) -> str:
    address, label = found.groups()
    if label and address.rstrip("/").endswith(label):
        return str(label)  # Slack made the link out of a name that was typed.
    return f"{label} ({address})" if label else str(address)


def _prose(text: str) -> str:
    text = re.sub(r"(?m)^#{1,6} +(.+)$", lambda found: f"*{found[1].replace('**', '')}*", text)
    text = re.sub(r"(?<!\w)\*\*([^*\s][^*\n]*)\*\*", r"*\1*", text)
    # The address stays in sight, so a label cannot disguise it.
    return re.sub(r"\[([^\[\]\n]+)\]\((https?://[^\s()\[]+)\)", r"\1 (\2)", text)


def _code(text: str) -> str:
    return re.sub(r"\A```[a-z+#]{1,12}\n", f"{_FENCE}\n", text)  # Slack would show the language.


def _split(text: str) -> list[str]:
    parts, start = [], 0
    while start < len(text):
        units = text[start : start + MAX_PART_UNITS].encode("utf-16-le", "replace")
        part = units[: 2 * MAX_PART_UNITS].decode("utf-16-le", "ignore")
        if start + len(part) < len(text):
            # End at a line or word in the second half, or else outside any entity or fence.
            half = len(part) // 2
            cut = part.rfind("\n", half) + 1 or part.rfind(" ", half) + 1
            part = part[:cut] if cut else re.sub(r"(&[a-z]{0,3}|`{1,3})\Z", "", part)
        parts.append(part)
        start += len(part)
    return parts
