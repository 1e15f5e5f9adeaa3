"""A reply's text, passed on while it is being written."""

import re
from collections.abc import Callable

from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import whole_text
from toolcrib.claude.stream import Reply

_HALF_A_PAIR = re.compile("[\ud800-\udbff]\\Z")


class LiveReply(Reply):
    """What it passes on is always the start of the finished reply's text.

    In that text, blocks are a blank line apart, and a block of white space alone is left out.
    """

    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__()
        self._tell = tell
        self._block: int | None = None
        self._last_told: int | None = None
        self._held = ""

    def add(self, event: Json) -> None:
        super().add(event)
        match event:
            case {"delta": {"text": str(piece)}} | {"content_block": {"text": str(piece)}} if piece:
                self._add_text(event["index"], piece)

    def _add_text(self, block: int, piece: str) -> None:
        if block != self._block:
            if self._held and self._last_told == self._block:
                self._tell(whole_text(self._held))
            self._block = block
            self._held = "" if self._last_told is None else "\n\n"
        self._held += piece
        if self._last_told == block or self._held.strip():
            # The other half of a surrogate pair may be in the next piece.
            ready = _HALF_A_PAIR.sub("", self._held)
            self._held, self._last_told = self._held[len(ready) :], block
            self._tell(whole_text(ready))
