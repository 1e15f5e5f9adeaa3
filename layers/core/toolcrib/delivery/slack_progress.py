"""Shows in Slack that a run is at work, and its text as Claude writes it.

This happens beside the run, in its worker. The answer's delivery does not depend on any of it.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from types import NoneType

from toolcrib.background import in_background
from toolcrib.catalog.tool import Json
from toolcrib.delivery.slack_api import Workspace
from toolcrib.delivery.slack_drafts import Drafts
from toolcrib.delivery.slack_text import LINK, to_slack
from toolcrib.errors import Conflict, RateLimited, ToolcribError
from toolcrib.ports import ABSENT, Backend
from toolcrib.runs.follower import Follower
from toolcrib.runs.journal import Journal
from toolcrib.runs.summaries import RunSummary
from toolcrib.settings import Settings
from toolcrib.tables import SpreadTable

# Slack allows an app 50 edits a minute. All drafts together take 40, and answers get the rest.
EDIT_EVERY_S = 1.5
_TIMEOUT_S = 5

log = logging.getLogger(__name__)


class SlackProgress:
    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        journal: Journal,
        read_summary: Callable[[str], RunSummary],
        clock: Callable[[], float],
    ) -> None:
        self._secrets = backend.own_secrets
        self._api_url = settings.slack_api_url
        self._journal = journal
        self._read_summary = read_summary
        self._drafts = Drafts(backend.store, clock)
        self._turns = SpreadTable(backend.store, "slack/edits", NoneType)
        self._clock = clock

    @contextmanager
    def shown(self, run_id: str, place: Json) -> Iterator[None]:
        """Show the run while the block works on it. `place` is its metadata."""
        stop = threading.Event()
        showing = in_background(lambda: self._show(run_id, place, stop))
        try:
            yield
        finally:
            stop.set()
            self._journal.feed.announce(run_id, in_journal=False)
            # This waits for the thread, which a function that has returned would freeze.
            if error := showing.exception():
                log.warning("Slack progress not shown", extra={"run_id": run_id}, exc_info=error)

    def _show(self, run_id: str, place: Json, stop: threading.Event) -> None:
        workspace = Workspace(self._secrets, self._api_url, _TIMEOUT_S)
        # A run that 0.1.0 accepted does not name its own message.
        channel, ts = place["channel"], place.get("ts") or place["thread_ts"]
        with suppress(ToolcribError):  # The app may lack the scope.
            workspace.show_working(channel, ts, is_working=True)
        try:
            self._stream(workspace, run_id, place, stop)
        finally:
            stop.wait()
            with suppress(ToolcribError):
                workspace.show_working(channel, ts, is_working=False)

    def _stream(
        self, workspace: Workspace, run_id: str, place: Json, stop: threading.Event
    ) -> None:
        text, shown = "", _as_draft("")
        due_at: float | None = None
        follower = Follower(self._journal, lambda: self._read_summary(run_id))
        with closing(follower.batches()) as batches:
            for batch in batches:
                for event in batch:
                    if event.type == "text_delta":
                        text += event.text or ""
                    elif event.type in ("model_call", "text_discard", "waiting"):
                        text = ""
                if stop.is_set():
                    return
                if text and due_at is None:
                    # An answer that is written within this time needs no draft.
                    due_at = time.monotonic() + EDIT_EVERY_S
                if due_at is None or time.monotonic() < due_at:
                    continue
                due_at = time.monotonic() + EDIT_EVERY_S
                try:
                    if (draft := _as_draft(text)) != shown:
                        self._write(workspace, run_id, place, {"text": draft})
                        shown = draft
                except Conflict:
                    pass  # It is another run's turn.
                except RateLimited as exc:
                    due_at += exc.retry_after_s

    def _write(self, workspace: Workspace, run_id: str, place: Json, message: Json) -> None:
        now = self._clock()
        self._turns.save(str(int(now / EDIT_EVERY_S)), None, ABSENT, expires_at=now + 60)
        with self._drafts.held(run_id) as draft:
            # This is read under the hold. So a delivery either waits for it or has the last word.
            if self._read_summary(run_id).run.settled:
                return
            if draft.ts:
                workspace.update(place["channel"], draft.ts, message)
            elif not draft.was_posted:
                draft.was_posted = True
                try:
                    draft.ts = workspace.post(place["channel"], place["thread_ts"], message)
                except RateLimited:
                    draft.was_posted = False
                    raise


def _as_draft(text: str) -> str:
    """Return what fits one message, without links: an edit cannot forbid Slack to unfurl them."""
    first_part = "".join(to_slack(text)[:1])
    return f"{LINK.sub('…', first_part)} …".lstrip()
