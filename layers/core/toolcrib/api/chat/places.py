"""Finds a chat's thread. A request has no id for it, only the messages so far.

Each reply leaves a place under a digest of the history that ends with it. The next request claims
that place. One that finds it claimed has an edited or regenerated history, and begins a new thread.
"""

import hashlib
from collections.abc import Sequence

from pydantic import BaseModel
from pydantic_core import to_json

from toolcrib.api.chat.request import Message
from toolcrib.bootstrap import App
from toolcrib.errors import Conflict
from toolcrib.ports import ABSENT
from toolcrib.tables import SpreadTable


class _Place(BaseModel):
    # None for good once two replies have left this history, since nothing tells their chats apart.
    thread_id: str | None
    is_claimed: bool = False


class Places:
    def __init__(self, app: App, scope: str) -> None:
        """Histories match only within one `scope`."""
        self._table = SpreadTable(app.backend.store, "chats/places", _Place)
        self._scope = scope
        self._expires_at = app.clock() + app.settings.thread_s

    def claim(self, history: Sequence[Message]) -> str | None:
        """Return the thread that ends with this history. Only the first to ask gets it."""
        return self._mark(history, is_claimed=True)

    def release(self, history: Sequence[Message]) -> None:
        """Give back a claim that added nothing to its thread."""
        self._mark(history, is_claimed=False)

    def leave(self, history: Sequence[Message], thread_id: str | None) -> None:
        key = self._key(history)
        try:
            self._table.save(key, _Place(thread_id=thread_id), ABSENT, self._expires_at)
        except Conflict:
            self._table.save(key, _Place(thread_id=None), expires_at=self._expires_at)

    def _mark(self, history: Sequence[Message], *, is_claimed: bool) -> str | None:
        row = self._table.row(self._key(history)) if history else None
        if row is None or row.value.is_claimed == is_claimed:
            return None
        place = _Place(thread_id=row.value.thread_id, is_claimed=is_claimed)
        try:
            self._table.save(row.key, place, row.version, self._expires_at)
        except Conflict:
            return None
        return place.thread_id

    def _key(self, history: Sequence[Message]) -> str:
        said = [(message.role, message.text, message.files) for message in history]
        return hashlib.sha256(to_json([self._scope, said])).hexdigest()
