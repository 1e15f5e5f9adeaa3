"""The destination "@slack", and the bot's calls to Slack. Its routes are in `api/slack.py`."""

from collections.abc import Callable
from http.client import HTTPException
from types import NoneType
from typing import Any

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError

from toolcrib.catalog.tool import Json
from toolcrib.delivery.slack_questions import Questions, approval_request
from toolcrib.delivery.slack_sign_in import sign_in_request
from toolcrib.delivery.slack_text import escape, to_slack
from toolcrib.errors import Invalid, RateLimited, Unavailable
from toolcrib.ports import Backend, Secrets
from toolcrib.settings import Settings
from toolcrib.tables import SpreadTable

# How long a message is remembered as posted: longer than its delivery is retried.
_KEEP_S = 14 * 86_400
_TIMEOUT_S = 10
# Errors that trying again cannot mend. A bad token is not one: it may be replaced meanwhile.
_FINAL = {
    *("channel_not_found", "is_archived", "not_in_channel", "restricted_action"),
    *("invalid_blocks", "msg_blocks_too_long", "msg_too_long"),
    *("user_not_found", "user_not_visible"),
}


class Workspace:
    """The few calls of Slack's Web API that the bot makes. Failures are ToolcribErrors."""

    def __init__(self, own_secrets: Secrets, api_url: str, timeout_s: int) -> None:
        token = own_secrets.get("slack_bot_token")
        # The SDK's own retry would post a message twice when only the reply was lost.
        self._client = WebClient(token, api_url, timeout_s, retry_handlers=[])

    def post(self, channel: str, thread_ts: str, message: Json) -> None:
        # Slack fetches a link to unfurl it, which would send any data in the link to its host.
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


class SlackReplies:
    """Posts a run's answer or its questions in its Slack thread."""

    def __init__(self, backend: Backend, settings: Settings, clock: Callable[[], float]) -> None:
        self._secrets = backend.own_secrets
        self._posted = SpreadTable(backend.store, "slack/posted", NoneType)
        self._questions = Questions(backend.store)
        self._settings = settings
        self._clock = clock

    def deliver(self, run: Json, event_id: str) -> None:
        """Post the messages that no earlier attempt has posted. Invalid means: give up."""
        workspace = Workspace(self._secrets, self._settings.slack_api_url, _TIMEOUT_S)
        for key, message in self._messages(run, event_id).items():
            if self._posted.row(key) is None:
                workspace.post(run["metadata"]["channel"], run["metadata"]["thread_ts"], message)
                self._posted.save(key, None, expires_at=self._clock() + _KEEP_S)

    def _messages(self, run: Json, event_id: str) -> dict[str, Json]:
        if run["pending"]:
            return self._about_wait(run)
        ending = {
            "failed": f"I could not finish: {run['error']}",
            "cancelled": f"I stopped here. {run['error']}",
        }.get(run["status"], "")
        parts = to_slack(f"{run['text'] or ''}\n\n{ending}".strip() or "Done.")
        return {f"{event_id}/{number}": {"text": part} for number, part in enumerate(parts)}

    def _about_wait(self, run: Json) -> dict[str, Json]:
        """These are keyed by call, since a call is still pending when the next wait is reported."""
        wait = f"{run['id']}/{min(call['expires_at'] for call in run['pending'])}"
        said = to_slack(run["explanation"] or "")
        messages: dict[str, Json] = {f"{wait}/{n}": {"text": part} for n, part in enumerate(said)}
        for question in self._questions.ask(run):
            request = approval_request(run, question, self._settings.slack_approvers)
            messages[f"{run['id']}/{question.key}"] = request
        for call in run["pending"]:
            if call["kind"] == "sign_in":
                messages[call["url"]] = sign_in_request(run["user"], call["source"], call["url"])
            elif call["kind"] == "tool_result":
                messages[f"{run['id']}/{call['tool']}/{call['expires_at']}"] = {
                    "text": f"`{escape(call['tool'])}` has no target, so it cannot run from Slack. "
                    "Send me another message to go on without it."
                }
        return messages
