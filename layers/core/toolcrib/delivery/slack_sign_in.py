"""How the Slack bot asks a person to sign in.

The link may be seen by the whole channel. What is typed into the field is seen by nobody else, and
Slack says who typed it.
"""

from toolcrib.catalog.tool import Json
from toolcrib.delivery.slack_blocks import button, label, section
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
        "label": label("Code"),
        "element": {"type": "plain_text_input", "action_id": ENTER_CODE},
    }
    return {"text": text, "blocks": [section(text), field]}


def sign_in_outcome(user: str, source: str) -> Json:
    """The button removes the connection of whoever presses it."""
    text = f"<@{user}> has connected `{escape(source)}`."
    buttons = [button(DISCONNECT, "Disconnect my account", source)]
    return {"text": text, "blocks": [section(text), {"type": "actions", "elements": buttons}]}
