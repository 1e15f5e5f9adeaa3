"""The destination "@slack". Slack's routes are in `api/slack.py`."""

from collections.abc import Callable
from types import NoneType

from toolcrib.catalog.tool import Json
from toolcrib.delivery.slack_api import Workspace
from toolcrib.delivery.slack_drafts import KEEP_S, Drafts
from toolcrib.delivery.slack_questions import Questions, approval_request
from toolcrib.delivery.slack_sign_in import sign_in_request
from toolcrib.delivery.slack_text import escape, to_slack
from toolcrib.ports import Backend
from toolcrib.settings import Settings
from toolcrib.tables import SpreadTable

_TIMEOUT_S = 10


class SlackReplies:
    """Posts a run's answer or its questions in its Slack thread."""

    def __init__(self, backend: Backend, settings: Settings, clock: Callable[[], float]) -> None:
        self._secrets = backend.own_secrets
        self._posted = SpreadTable(backend.store, "slack/posted", NoneType)
        self._questions = Questions(backend.store)
        self._drafts = Drafts(backend.store, clock)
        self._settings = settings
        self._clock = clock

    def deliver(self, run: Json, event_id: str) -> None:
        """Post the messages that no earlier attempt has posted. Invalid means: give up."""
        workspace = Workspace(self._secrets, self._settings.slack_api_url, _TIMEOUT_S)
        channel, thread_ts = run["metadata"]["channel"], run["metadata"]["thread_ts"]
        for number, (key, message) in enumerate(self._messages(run, event_id).items()):
            if self._posted.row(key) is None:
                if number > 0 or not self._drafts.finish(workspace, run, message):
                    workspace.post(channel, thread_ts, message)
                self._posted.save(key, None, expires_at=self._clock() + KEEP_S)
        self._drafts.remove(workspace, run)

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
