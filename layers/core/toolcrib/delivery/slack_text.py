"""What the Slack bot says: text to and from Slack's markup, and the messages about approvals.

In that markup only `<...>` can mention, ping or hide a link, so escaping makes any text harmless.
"""

import html
import json
import re
import unicodedata
from collections.abc import Collection

from toolcrib.catalog.tool import Json

# Slack refuses a message whose blocks come to much more, and nobody checks more by eye.
MAX_ARGUMENT_BYTES = 8000
# Slack splits a message of over 4,000 characters wherever it likes. It may count an emoji as two.
MAX_PART_UNITS = 3900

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


def may_decide(run: Json, call: Json, user: str, approve: bool, approvers: Collection[str]) -> bool:
    """Whoever asked may decide too, but only an approver may approve a destructive call."""
    needs_approver = approve and call["destructive"]
    return user in approvers or (user == run["user"] and not needs_approver)


def approval_request(run: Json, call: Json, approvers: Collection[str]) -> Json:
    """There is a button to approve only if the whole call is shown, and someone may press it."""
    arguments = _shown(call["input"])
    fits = len(arguments.encode()) <= MAX_ARGUMENT_BYTES
    elsewhere = f"An admin can approve it in the console or the CLI: run `{run['id']}`."
    if not fits:
        who = f"Its arguments are too long to show here. {elsewhere}"
    elif not call["destructive"]:
        who = f"<@{run['user']}> can approve it."
    elif approvers:
        who = f"It is destructive, so it needs {' or '.join(f'<@{a}>' for a in approvers)}."
    else:
        who = f"It is destructive, and no approver is listed. {elsewhere}"
    value = f"{run['id']}/{call['call_id']}"
    buttons = [_button("Decline", value)]
    if fits and (approvers or not call["destructive"]):
        style = "danger" if call["destructive"] else "primary"
        buttons.insert(0, _button("Approve", value) | {"style": style})
    text = f"{_title(call)} needs approval. {who}"
    actions = {"type": "actions", "elements": buttons}
    return {"text": text, "blocks": [*_blocks(text, call), actions]}


def approval_outcome(call: Json, user: str, approve: bool) -> Json:
    text = f"{_title(call)} was {'approved' if approve else 'declined'} by <@{user}>."
    return {"text": text, "blocks": _blocks(text, call)}


def _title(call: Json) -> str:
    return f"The call to `{escape(call['tool'])}`"


def _blocks(text: str, call: Json) -> list[Json]:
    blocks: list[Json] = [{"type": "section", "text": {"type": "mrkdwn", "text": text}}]
    arguments = _shown(call["input"])
    if len(arguments.encode()) <= MAX_ARGUMENT_BYTES:
        # Rich text is not read as markup, so no argument can end the block or change its look.
        code = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": arguments}]}
        blocks.append({"type": "rich_text", "elements": [code]})
    return blocks


def _button(label: str, value: str) -> Json:
    text = {"type": "plain_text", "text": label}
    return {"type": "button", "text": text, "action_id": label.lower(), "value": value}


def _shown(arguments: Json) -> str:
    """Return JSON of the same value, with escapes for what Slack might read or the eye miss."""
    text = json.dumps(arguments, indent=2, ensure_ascii=False)
    text = re.sub(r"<(?=[!@#])|&(?=#?\w{1,6};)", lambda found: f"\\u{ord(found[0]):04x}", text)
    return re.sub(r"[^\n -~]", _visible, text)


def _visible(found: re.Match[str]) -> str:
    character = found[0]
    blank = re.search("VARIATION SELECTOR|FILLER|BLANK|JOINER", unicodedata.name(character, ""))
    return character if character.isprintable() and not blank else json.dumps(character)[1:-1]
