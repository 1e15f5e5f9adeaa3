"""The bot's calls to Slack."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any
from zoneinfo import ZoneInfo

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError

from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid, RateLimited, Unavailable
from toolcrib.ports import Secrets

# Errors that trying again cannot mend. A bad token is not one: it may be replaced meanwhile.
_FINAL = {
    *("channel_not_found", "is_archived", "not_in_channel", "restricted_action"),
    *("invalid_blocks", "msg_blocks_too_long", "msg_too_long"),
    *("user_not_found", "user_not_visible", "message_not_found", "cant_delete_message"),
}
# The hosts of Slack's API and of its files. A proxy or a stand-in serves both from one.
_FILE_HOSTS = {"slack.com": "files.slack.com", "slack-gov.com": "files.slack-gov.com"}
_MESSAGES_A_PAGE, _MAX_PAGES = 500, 10
_WORKING = "eyes"


@dataclass(frozen=True)
class Person:
    name: str | None = None
    timezone: str = "UTC"
    # Whether this is a full member of the workspace: no guest, outsider or bot.
    is_member: bool = False


class Workspace:
    """The few calls of Slack's Web API that the bot makes. Failures are ToolcribErrors."""

    def __init__(self, own_secrets: Secrets, api_url: str, timeout_s: int) -> None:
        token = own_secrets.get("slack_bot_token")
        # The SDK's own retry would post a message twice when only the reply was lost.
        self._client = WebClient(token, api_url, timeout_s, retry_handlers=[])

    def post(self, channel: str, thread_ts: str, message: Json) -> str:
        """Return the new message's `ts`."""
        # Slack fetches a link to unfurl it, which would send any data in the link to its host.
        quiet = {"unfurl_links": False, "unfurl_media": False}
        where = {"channel": channel, "thread_ts": thread_ts}
        return str(self._call("chat_postMessage", **where, **message, **quiet)["ts"])

    def update(self, channel: str, ts: str, message: Json) -> None:
        # Unlike a post, an edit is by default read as if a person had typed it.
        self._call("chat_update", channel=channel, ts=ts, parse="none", **message)

    def delete(self, channel: str, ts: str) -> None:
        self._call("chat_delete", channel=channel, ts=ts)

    def whisper(self, channel: str, thread_ts: str | None, user: str, text: str) -> None:
        self._call("chat_postEphemeral", channel=channel, thread_ts=thread_ts, user=user, text=text)

    def show_working(self, channel: str, ts: str, *, is_working: bool) -> None:
        method = "reactions_add" if is_working else "reactions_remove"
        self._call(method, channel=channel, timestamp=ts, name=_WORKING)

    def person(self, user_id: str, team_id: str) -> Person:
        try:
            user = self._call("users_info", user=user_id)["user"]
        except Invalid:
            return Person()  # Slack does not show every outsider.
        teams = [user.get("team_id"), *user.get("enterprise_user", {}).get("teams", [])]
        marks = ("is_restricted", "is_ultra_restricted", "is_stranger", "is_bot", "deleted")
        name = user.get("real_name") or user.get("profile", {}).get("real_name") or user.get("name")
        return Person(
            name=name[:100] if name else None,
            timezone=_known_zone(user.get("tz") or "UTC"),
            is_member=team_id in teams and not any(user.get(mark) for mark in marks),
        )

    def replies(self, channel: str, thread_ts: str, after: str, before: str) -> Iterator[Json]:
        """Yield a thread's messages between two times, oldest first."""
        span = {"channel": channel, "ts": thread_ts, "oldest": after, "latest": before}
        cursor = None
        for _ in range(_MAX_PAGES):
            page = self._call(
                "conversations_replies", **span, limit=_MESSAGES_A_PAGE, cursor=cursor
            )
            for message in page["messages"]:
                # Each page begins with the thread's first message, whatever the times asked for.
                is_repeat = cursor and message["ts"] == thread_ts
                if float(after) < float(message["ts"]) < float(before) and not is_repeat:
                    yield message
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                return
        raise Invalid("The thread is too long to read.")

    def download(self, file: Json) -> bytes:
        """Fetch a file from Slack's own file host. The token goes nowhere else."""
        import httpx2

        from toolcrib.targets.download import download, new_client

        api = httpx2.URL(self._client.base_url)
        own = (api.scheme, _FILE_HOSTS.get(api.host, api.host), api.port)
        headers = {"Authorization": f"Bearer {self._client.token}"}
        try:
            url = httpx2.URL(file.get("url_private_download") or file.get("url_private") or "")
            if (url.scheme, url.host, url.port) != own or url.userinfo:
                raise Invalid("Slack does not hold it.")
            with new_client() as client:  # It follows no redirect.
                request = client.build_request("GET", url, headers=headers)
                reply = download(client, request, time.monotonic() + self._client.timeout)
        except (httpx2.HTTPError, httpx2.InvalidURL) as exc:
            raise Unavailable(f"No answer from Slack: {type(exc).__name__}.") from None
        # An app that lacks the scope is sent to a sign-in page, or gets that page with a 200.
        is_page = reply.response.headers.get("content-type", "").startswith("text/html")
        if not reply.response.is_success or (is_page and file.get("mimetype") != "text/html"):
            raise Invalid("Slack did not hand it over. The app may lack the scope files:read.")
        return reply.body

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


def _known_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        return "UTC"
