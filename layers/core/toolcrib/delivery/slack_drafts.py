"""A run's draft in Slack: one message that is edited as Claude writes, and becomes the answer.

The run's worker writes the draft and its delivery finishes it. They take turns by holding its row.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pydantic import BaseModel

from toolcrib.catalog.tool import Json
from toolcrib.delivery.slack_api import Workspace
from toolcrib.delivery.slack_text import LINK
from toolcrib.errors import Conflict, Invalid, ToolcribError
from toolcrib.ports import ABSENT, Store
from toolcrib.tables import SpreadTable

# Longer than a call to Slack can take.
_HOLD_S = 30
# Longer than a delivery is retried.
KEEP_S = 14 * 86_400


class Draft(BaseModel):
    ts: str | None = None
    # If this is set and `ts` is not, Slack may have taken a post whose reply was lost.
    was_posted: bool = False
    held_until: float = 0


class Drafts:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store = store
        self._table = SpreadTable(store, "slack/drafts", Draft)
        self._clock = clock

    def finish(self, workspace: Workspace, run: Json, message: Json) -> bool:
        """Turn the draft into this message. If that cannot be done, the message must be posted."""
        # An edit notifies nobody of a question, and cannot forbid Slack to unfurl a link.
        if "blocks" in message or LINK.search(message["text"]) or not self._exists(run["id"]):
            return False
        with self.held(run["id"]) as draft, suppress(ToolcribError):
            if draft.ts:
                workspace.update(run["metadata"]["channel"], draft.ts, message)
                draft.ts, draft.was_posted = None, False
                return True
        return False

    def remove(self, workspace: Workspace, run: Json) -> None:
        """Delete a draft that has not become a message."""
        if self._exists(run["id"]):
            with self.held(run["id"]) as draft:
                if draft.ts:
                    with suppress(Invalid):  # Someone has deleted it, or nobody may.
                        workspace.delete(run["metadata"]["channel"], draft.ts)
                draft.ts, draft.was_posted = None, False

    @contextmanager
    def held(self, run_id: str) -> Iterator[Draft]:
        """Wait for whoever holds the draft, and store its changes at the end."""
        give_up_at = time.monotonic() + _HOLD_S
        while (row := self._table.row(run_id)) and row.value.held_until > self._clock():
            if time.monotonic() > give_up_at:
                raise Conflict("The run's draft is still being written.")
            time.sleep(0.05)
        draft, now = row.value if row else Draft(), self._clock()
        # Should this process die, nobody can tell whether it has posted.
        held = Draft(ts=draft.ts, was_posted=True, held_until=now + _HOLD_S)
        put = self._table.put(run_id, held, row.version if row else ABSENT, now + KEEP_S)
        self._store.write([put])
        try:
            yield draft
        finally:
            self._table.save(run_id, draft, put.version, now + KEEP_S)

    def _exists(self, run_id: str) -> bool:
        draft = self._table.get(run_id)
        return bool(draft and draft.was_posted)
