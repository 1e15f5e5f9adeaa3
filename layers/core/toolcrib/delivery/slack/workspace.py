"""The few calls of Slack's Web API that the bot makes. Failures are ToolcribErrors."""

from http.client import HTTPException
from typing import Any

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError

from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid, RateLimited, Unavailable
from toolcrib.ports import Secrets

# Errors that trying again cannot mend. A bad token is not one: it may be replaced meanwhile.
_FINAL = {
    *("channel_not_found", "is_archived", "not_in_channel", "restricted_action"),
    *("invalid_blocks", "msg_blocks_too_long", "msg_too_long"),
    *("user_not_found", "user_not_visible"),
}


class Workspace:
    def __init__(self, own_secrets: Secrets, api_url: str, timeout_s: int) -> None:
        token = own_secrets.get("slack_bot_token")
        # The SDK's own retry would post a message twice when only the reply was lost.
        self._client = WebClient(token, api_url, timeout_s, retry_handlers=[])

    def post(self, channel: str, thread_ts: str, message: Json) -> None:
        # Slack would fetch a link to unfurl it, and so carry off whatever was written into it.
        quiet = {"unfurl_links": False, "unfurl_media": False}
        self._call("chat_postMessage", channel=channel, thread_ts=thread_ts, **message, **quiet)

    def update(self, channel: str, ts: str, message: Json) -> None:
        self._call("chat_update", channel=channel, ts=ts, **message)

    def whisper(self, channel: str, thread_ts: str | None, user: str, text: str) -> None:
        self._call("chat_postEphemeral", channel=channel, thread_ts=thread_ts, user=user, text=text)

    def is_member(self, user_id: str, team_id: str) -> bool:
        """Whether the user is a full member of the workspace: no guest, outsider or bot."""
        try:
            user = self._call("users_info", user=user_id)["user"]
        except Invalid:
            return False  # Slack does not show every outsider.
        teams = [user.get("team_id"), *user.get("enterprise_user", {}).get("teams", [])]
        marks = ("is_restricted", "is_ultra_restricted", "is_stranger", "is_bot", "deleted")
        return team_id in teams and not any(user.get(mark) for mark in marks)

    def _call(self, method: str, **arguments: Any) -> Any:
        try:
            return getattr(self._client, method)(**arguments)
        except SlackApiError as exc:
            response: Any = exc.response
            if getattr(response, "status_code", None) == RateLimited.status:
                wait_s = int(response.headers.get("retry-after", 1))
                raise RateLimited("Slack asks toolcrib to slow down.", wait_s) from None
            error = str(response.get("error"))[:100]
            kind = Invalid if error in _FINAL else Unavailable
            raise kind(f"Slack refused {method.replace('_', '.')}: {error}") from None
        except (SlackClientError, OSError, HTTPException) as exc:
            raise Unavailable(f"No answer from Slack: {type(exc).__name__}") from None
