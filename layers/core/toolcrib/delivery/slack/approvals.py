"""The message that asks for approval, and who may answer it."""

import json
import re
import unicodedata
from collections.abc import Collection

from toolcrib.catalog.tool import Json
from toolcrib.delivery.slack.text import escape

# Slack refuses a message whose blocks come to much more, and nobody checks more by eye.
MAX_ARGUMENT_BYTES = 8000


def may_decide(run: Json, call: Json, user: str, approve: bool, approvers: Collection[str]) -> bool:
    return user in approvers or (user == run["user"] and not (approve and call["destructive"]))


def request(run: Json, call: Json, approvers: Collection[str]) -> Json:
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


def decided(call: Json, user: str, approve: bool) -> Json:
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
