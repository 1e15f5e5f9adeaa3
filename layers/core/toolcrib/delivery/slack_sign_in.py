"""How the Slack bot asks a person to sign in.

The link may be seen by the whole channel. What is typed into the field is seen by nobody else, and
Slack says who typed it.
"""

from toolcrib.catalog.tool import Json
from toolcrib.delivery.slack_text import escape

ENTER_CODE, DISCONNECT = "sign_in_code", "disconnect"


def sign_in_request(user: str, source: str, url: str) -> Json:
    text = (
        f"<@{user}>, I need to use `{escape(source)}` as you. <{escape(url)}|Sign in>, then enter "
        "the code from that page here. Nobody else can do this for you."
    )
    field = {
        "type": "input",
        "dispatch_action": True,
        "label": {"type": "plain_text", "text": "Code"},
        "element": {"type": "plain_text_input", "action_id": ENTER_CODE},
    }
    return {"text": text, "blocks": [_section(text), field]}


def sign_in_outcome(user: str, source: str) -> Json:
    """The button removes the connection of whoever presses it."""
    text = f"<@{user}> has connected `{escape(source)}`."
    label = {"type": "plain_text", "text": "Disconnect my account"}
    button = {"type": "button", "text": label, "action_id": DISCONNECT, "value": source}
    return {"text": text, "blocks": [_section(text), {"type": "actions", "elements": [button]}]}


def _section(text: str) -> Json:
    return {"type": "section", "text": {"type": "mrkdwn", "text": text}}
