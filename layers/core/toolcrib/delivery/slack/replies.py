"""The destination "@slack": a run's answer or its questions, posted in its Slack thread."""

from collections.abc import Callable

from toolcrib.catalog.tool import Json
from toolcrib.delivery.slack import approvals
from toolcrib.delivery.slack.text import escape, to_slack
from toolcrib.delivery.slack.workspace import Workspace
from toolcrib.ports import Backend, Put
from toolcrib.settings import Settings

_PARTITION = "slack/posted"
# Longer than a delivery is retried.
_KEEP_S = 14 * 86_400
_TIMEOUT_S = 10


class SlackReplies:
    def __init__(self, backend: Backend, settings: Settings, clock: Callable[[], float]) -> None:
        self._backend = backend
        self._settings = settings
        self._clock = clock

    def deliver(self, run: Json, event_id: str) -> None:
        """Post the messages that no earlier attempt has posted. Invalid means: give up."""
        store = self._backend.store
        workspace = Workspace(self._backend.own_secrets, self._settings.slack_api_url, _TIMEOUT_S)
        for key, message in self._messages(run, event_id).items():
            if store.get(_PARTITION, key) is None:
                workspace.post(run["metadata"]["channel"], run["metadata"]["thread_ts"], message)
                store.write([Put(_PARTITION, key, b"", expires_at=self._clock() + _KEEP_S)])

    def _messages(self, run: Json, event_id: str) -> dict[str, Json]:
        if run["status"] == "waiting":
            # Keyed by call, since a call is still pending when the run reports the next wait.
            return {
                f"{run['id']}/{call['call_id']}/{call['expires_at']}": self._question(run, call)
                for call in run["pending"]
            }
        ending = {
            "failed": f"I could not finish: {run['error']}",
            "cancelled": f"I stopped here. {run['error']}",
        }.get(run["status"], "")
        parts = to_slack(f"{run['text'] or ''}\n\n{ending}".strip() or "Done.")
        return {f"{event_id}/{number}": {"text": part} for number, part in enumerate(parts)}

    def _question(self, run: Json, call: Json) -> Json:
        if call["kind"] == "approval":
            return approvals.request(run, call, self._settings.slack_approvers)
        return {
            "text": f"`{escape(call['tool'])}` has no target, so it cannot run from Slack. "
            "Send me another message to go on without it."
        }
