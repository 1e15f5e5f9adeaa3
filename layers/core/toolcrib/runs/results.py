"""Tool results in a form and size that Claude accepts. The rest of a long one is stored."""

import hashlib
import re
from collections.abc import Callable
from itertools import islice

from toolcrib.catalog.tool import READ_RESULT_TOOL, Json
from toolcrib.errors import Unavailable
from toolcrib.ports import Blobs
from toolcrib.runs.conversation import text_of
from toolcrib.targets.result import ToolResult

# About 12,000 tokens.
MAX_RESULT_BYTES = 48_000
# The images and documents of one result, which travel with every later request.
MAX_MEDIA_BYTES = 3_000_000
# A direct call's text. With its media it stays under Lambda's 6 MB reply.
MAX_DIRECT_BYTES = 1_000_000

_MAX_PLACES = 30
_AROUND = 150


def fit(
    result: ToolResult, room_bytes: int, keep: Callable[[str], str] = lambda text: ""
) -> ToolResult:
    """Make the result valid and small. `keep` stores a cut text, and says how to read it."""
    text, media = text_of(result.content), []
    media_room = 0 if result.is_error else MAX_MEDIA_BYTES
    for block in () if isinstance(result.content, str) else result.content:
        if block["type"] != "text":
            size = len(block["source"].get("data", ""))
            if size < media_room:
                media.append(block)
                media_room -= size
            else:
                text += f"\n[One {block['type']} is left out.]"
    text = text.encode(errors="replace").decode()
    if len(start := _start_of(text, room_bytes)) < len(text):
        text = f"{start}\n[Cut after {len(start)} of {len(text)} characters.{keep(text)}]"
    if not media:
        return ToolResult(content=text if text.strip() else "(no output)", is_error=result.is_error)
    return ToolResult(content=[{"type": "text", "text": text}, *media] if text.strip() else media)


class LongResults:
    """The long results of one thread, which no other thread can read."""

    def __init__(self, blobs: Blobs, thread: str, room_bytes: int) -> None:
        self._blobs = blobs
        self._folder = f"results/{thread}"
        self._room_bytes = min(room_bytes, MAX_RESULT_BYTES)

    def fit(self, result: ToolResult) -> ToolResult:
        return fit(result, self._room_bytes, self._keep)

    def read(self, arguments: Json) -> ToolResult:
        data = self._blobs.get(f"{self._folder}/{arguments['id']}")
        if data is None:
            return ToolResult.error("No stored result has that id.")
        text = data.decode()
        offset = min(int(arguments.get("offset", 0)), len(text))
        if find := arguments.get("find"):
            matches = re.compile(re.escape(find), re.IGNORECASE).finditer(text, offset)
            places = [
                f"At {m.start()}: {text[max(m.start() - _AROUND, 0) : m.end() + _AROUND]}"
                for m in islice(matches, _MAX_PLACES)
            ]
            if more := next(matches, None):
                places.append(f"[There are more, from offset {more.start()}.]")
            found = "\n\n".join(places) or "That text does not occur."
            return fit(ToolResult(content=found), self._room_bytes)
        part = _start_of(text[offset : offset + self._room_bytes], self._room_bytes)
        return ToolResult(
            content=f"{part}\n[Characters {offset} to {offset + len(part)} of {len(text)}.]"
        )

    def _keep(self, text: str) -> str:
        data = text.encode()
        result_id = hashlib.sha256(data).hexdigest()[:16]
        try:
            self._blobs.put(f"{self._folder}/{result_id}", data)
        except (Unavailable, OSError):
            return " The rest could not be stored."  # The call has run, and Claude must hear so.
        return (
            f' The tool {READ_RESULT_TOOL} reads or searches the rest with id "{result_id}".'
            " If you do not see that tool, search for its name."
        )


def _start_of(text: str, room_bytes: int) -> str:
    return text[:room_bytes].encode()[:room_bytes].decode(errors="ignore")
