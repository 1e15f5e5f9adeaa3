"""The parts of Slack's Block Kit that more than one of the bot's messages has."""

from toolcrib.catalog.tool import Json


def section(text: str) -> Json:
    """The text is read as Slack's markup, so whatever came from outside must be escaped."""
    return {"type": "section", "text": {"type": "mrkdwn", "text": text}}


def label(text: str) -> Json:
    return {"type": "plain_text", "text": text}


def button(action: str, text: str, value: str) -> Json:
    return {"type": "button", "text": label(text), "action_id": action, "value": value}
