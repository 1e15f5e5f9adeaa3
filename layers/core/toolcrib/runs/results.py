"""Tool results in a form and size that Claude accepts.

The results of one turn share one budget. Whatever is not shown is stored under an id, with which
Claude can read it for as long as the thread lasts.
"""

import base64
import hashlib
import json
import mimetypes
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pydantic_core import from_json, to_json

from toolcrib.catalog.tool import READ_RESULT_TOOL, Json
from toolcrib.claude.media import Media
from toolcrib.errors import Unavailable
from toolcrib.ports import Blobs
from toolcrib.runs import entries as e
from toolcrib.runs.conversation import Call, Conversation, text_of
from toolcrib.runs.files import ANY_BYTES, File, FileInfo, RunFiles
from toolcrib.runs.outline import outline, whole_records
from toolcrib.runs.thread import Progress, Thread
from toolcrib.targets.content import MAX_FILE_BYTES, page_count, text_block
from toolcrib.targets.result import ToolResult

# One result's text, and that of all the results of a turn: about 12,000 and 30,000 tokens.
MAX_RESULT_BYTES = 48_000
MAX_TURN_BYTES = 120_000
# JSON that is longer than this is described and not shown. docs/benchmarks.md says why it is here.
MAX_JSON_BYTES = 48_000
_OUTLINE_BYTES = 5000
# However many calls a turn has, each result gets this much.
_MIN_RESULT_BYTES = 300
# A direct call's text and files. Together they stay under Lambda's 6 MB reply.
MAX_DIRECT_BYTES = 1_000_000
MAX_DIRECT_MEDIA_BYTES = 3_000_000

# A longer result of a script's call is stored beside the journal, which keeps its start.
_INLINE_CHARS = 4000
_PREVIEW_CHARS = 500

_MAX_PLACES = 30
_AROUND = 150


@dataclass(frozen=True)
class Room:
    """What one result may take of its turn."""

    segment_tokens: int
    calls: int = 1
    # The files that the turn's other results show already.
    media: Media = field(default_factory=Media)
    has_scripts: bool = False

    @property
    def text_bytes(self) -> int:
        share = min(MAX_TURN_BYTES, self.segment_tokens) // self.calls
        return max(min(share, MAX_RESULT_BYTES), _MIN_RESULT_BYTES)

    def takes(self, more: Media) -> bool:
        """A turn's first file is always shown, or a large one could never be read."""
        total = self.media + more
        return total.files == 1 or (total.fits_a_request and total.tokens <= self.segment_tokens)


@dataclass(frozen=True)
class Fitted:
    """A result as Claude gets it."""

    content: str | list[Json]
    is_error: bool = False
    # The ids of its parts that were stored, and the pages of the documents that it shows.
    stored: list[str] = field(default_factory=list)
    pages: int = 0

    def entry(self, call: Call) -> e.Result:
        return e.Result(run=call.run, call_id=call.id, **vars(self))


def room_in(conversation: Conversation, segment_tokens: int) -> Room:
    """Return the room for the next result of the conversation's latest turn."""
    return Room(
        segment_tokens, len(conversation.turn), conversation.turn_media, conversation.has_scripts
    )


def result_entry(
    blobs: Blobs, thread: Thread, run: Progress, call: Call, result: ToolResult
) -> e.Result:
    """Return a call's result in the form and size in which its reader gets it."""
    long_results = LongResults(blobs, thread.results_folder)
    if call.script:
        entry = long_results.for_script(call, result)
    elif run.accepted.call:
        entry = call.answer(for_caller(result))
    else:
        room = room_in(thread.conversation, run.settings.segment_tokens)
        entry = long_results.fit(result, room).entry(call)
    files = _keep_files(RunFiles(blobs, thread.id, run.id), call, result)
    return entry.model_copy(update={"files": files}) if files else entry


def _keep_files(run_files: RunFiles, call: Call, result: ToolResult) -> list[FileInfo]:
    """Store a result's files for the caller. A failure raises nothing, as the call was made."""
    sources = [block["source"] for block in _files(result)]
    encoded = [(source["media_type"], source["data"]) for source in sources]
    for other in result.other_files:
        if len(other.content) <= MAX_FILE_BYTES:  # A larger one would not fit a reply.
            encoded.append((other.media_type[:256], base64.b64encode(other.content).decode()))
    kept = []
    for media_type, data in encoded:
        name = call.tool + (mimetypes.guess_extension(media_type) or "")
        file = File(name=name, media_type=media_type or ANY_BYTES, data=data)
        with suppress(Unavailable, OSError):
            kept.append(run_files.put(file))
    return kept


def for_caller(result: ToolResult) -> ToolResult:
    """Make a direct call's result small enough for a reply, and say what had to go."""
    text, files, media_room = _valid(text_of(result.content)), [], MAX_DIRECT_MEDIA_BYTES
    if len(start := _start_of(text, MAX_DIRECT_BYTES)) < len(text):
        text = f"{start}\n[Cut after {len(start)} of {len(text)} characters.]"
    for block in _files(result):
        size_bytes = Media.of([block]).size_bytes
        if size_bytes < media_room and not result.is_error:
            files.append(block)
            media_room -= size_bytes
        else:
            text += f"\n[One {block['type']} is left out.]"
    return result.model_copy(update={"content": _content(text, files)})


def header_note(result: ToolResult) -> str:
    """Return the line that shows a model the headers which page, count or locate a result."""
    headers = "; ".join(f"{name}: {value}" for name, value in result.headers.items())
    return f"[Response headers: {headers}]" if headers else ""


class LongResults:
    """The stored results in a thread's `results_folder`. No id leads out of it."""

    def __init__(self, blobs: Blobs, folder: str) -> None:
        self._blobs = blobs
        self._folder = f"results/{folder}"

    def fit(self, result: ToolResult, room: Room) -> Fitted:
        """Show what the room allows, and store the rest."""
        text, stored = self._shortened(result, room)
        notes, files, media = [header_note(result)], [], Media()
        for block in _files(result):
            # The API takes only text in an error.
            if not result.is_error and room.takes(media + (tally := _tally(block))):
                files.append(block)
                media += tally
            else:
                notes.append(self._set_aside(block, stored))
        text = "\n".join(filter(None, [text, *notes]))
        return Fitted(_content(text, files), result.is_error, stored, media.pages)

    def for_script(self, call: Call, result: ToolResult) -> e.Result:
        """Return the entry for a script's call. If `stored` has an id, that has the whole text."""
        text = _valid(text_of(result.content))
        if isinstance(result.content, list):
            summary, data, value = split_json(result)
            notes = [self._set_aside(block, []) for block in _files(result)]
            # An MCP tool's data may follow its summary. Any other blocks are all kept.
            is_only_data = len(result.content) <= 2 and not summary.lstrip().startswith(("{", "["))
            if value is not None and is_only_data and not notes:
                text = data
            else:
                text = "\n".join(filter(None, [text, *notes]))
        if result.is_error and len(text) > _INLINE_CHARS:
            # What toolcrib says of an error is at its end.
            text = f"{text[: _INLINE_CHARS // 2]} … {text[-_INLINE_CHARS // 2 :]}"
        entry = call.answer(result.model_copy(update={"content": text}))
        is_long = len(text) > _INLINE_CHARS and not result.is_error
        if is_long and (result_id := self.keep(text)):
            return entry.model_copy(
                update={"content": text[:_PREVIEW_CHARS], "stored": [result_id]}
            )
        return entry

    def read(self, arguments: Json, room: Room) -> Fitted:
        """Answer a call of `read_result`."""
        if (text := self.text(arguments["id"])) is None:
            if file := self._blobs.get(f"{self._folder}/{arguments['id']}.file"):
                return self.fit(ToolResult(content=[from_json(file)]), room)
            return Fitted("No stored result has that id.", is_error=True)
        offset = min(int(arguments.get("offset", 0)), len(text))
        if find := arguments.get("find"):
            return Fitted(_places(text, find, offset, room.text_bytes))
        part = _start_of(text[offset : offset + room.text_bytes], room.text_bytes)
        if offset + len(part) < len(text) and re.match(r"\s*[\[{]", text):
            part = whole_records(part)
        return Fitted(f"{part}\n[Characters {offset} to {offset + len(part)} of {len(text)}.]")

    def text(self, result_id: str) -> str | None:
        data = self._blobs.get(f"{self._folder}/{result_id}")
        return None if data is None else data.decode()

    def whole(self, result_id: str) -> str | None:
        """Return what a script reads: the text, or a file's block as JSON with base64 data."""
        text = self.text(result_id)
        return self.text(f"{result_id}.file") if text is None else text

    def keep(self, text: str) -> str | None:
        """Store the text and return its id. A failure gives None, since the call has been made."""
        return self._put(text.encode())

    def keep_file(self, block: Json) -> str | None:
        """Store an image or a document in the same way."""
        return self._put(to_json(block), ".file")

    def _put(self, data: bytes, suffix: str = "") -> str | None:
        result_id = hashlib.sha256(data).hexdigest()[:16]
        with suppress(Unavailable, OSError):
            self._blobs.put(f"{self._folder}/{result_id}{suffix}", data)
            return result_id
        return None

    def _shortened(self, result: ToolResult, room: Room) -> tuple[str, list[str]]:
        """Return the text that Claude gets, and the id of the whole if that is not all of it."""
        text = _valid(text_of(result.content))
        size_bytes = len(text.encode())
        if size_bytes <= min(room.text_bytes, MAX_JSON_BYTES):
            return text, []
        before, data, value = split_json(result)
        if value is not None and len(before) < room.text_bytes // 4:
            result_id = self.keep(data)
            shown = outline(value, min(room.text_bytes, _OUTLINE_BYTES))
            shown = _valid(f"{before}\n{shown}".strip())
            note = f"This is not the result itself, which is {len(data):,} characters of JSON."
        elif size_bytes <= room.text_bytes:
            return text, []
        else:
            result_id = self.keep(text)
            shown = _start_of(text, room.text_bytes)
            note = f"Cut after {len(shown)} of {len(text)} characters."
        if result_id is None:
            return f"{shown}\n[{note} The rest could not be stored.]", []
        how = f'{READ_RESULT_TOOL} reads or searches all of it with id "{result_id}".'
        if room.has_scripts:
            how += f" In a script it is `await stored('{result_id}')`."
        return f"{shown}\n[{note} {how}]", [result_id]

    def _set_aside(self, block: Json, stored: list[str]) -> str:
        """Store a file for which there is no room, add its id to `stored`, and return a note."""
        if (result_id := self.keep_file(block)) is None:
            return f"[One {block['type']} is left out, and could not be stored.]"
        stored.append(result_id)
        return (
            f"[One {block['type']} is not shown in this turn. "
            f'{READ_RESULT_TOOL} shows it with id "{result_id}".]'
        )


def split_json(result: ToolResult) -> tuple[str, str, Any]:
    """Return the text before a result's JSON, that JSON, and its value, or else None as the value.

    An MCP tool may give a summary first, and then its data as the last block of text.
    """
    blocks = [text_block(result.content)] if isinstance(result.content, str) else result.content
    *before, last = [block for block in blocks if block["type"] == "text"] or [text_block("")]
    data = _valid(last["text"])
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        value = None
    return text_of(before), data, value if isinstance(value, list | dict) else None


def _places(text: str, find: str, offset: int, room_bytes: int) -> str:
    places: list[str] = []
    for match in islice(re.compile(re.escape(find), re.I).finditer(text, offset), _MAX_PLACES + 1):
        around = text[max(match.start() - _AROUND, 0) : match.end() + _AROUND]
        room_bytes -= len(around.encode())
        if len(places) == _MAX_PLACES or (places and room_bytes < 0):
            places.append(f"[There are more, from offset {match.start()}.]")
            break
        places.append(f"At {match.start()}: {around}")
    return "\n\n".join(places) or "That text does not occur."


def _valid(text: str) -> str:
    """The API refuses half of a surrogate pair."""
    return text.encode(errors="replace").decode()


def _files(result: ToolResult) -> list[Json]:
    blocks = () if isinstance(result.content, str) else result.content
    return [block for block in blocks if block["type"] != "text"]


def _tally(block: Json) -> Media:
    if block["type"] != "document":
        return Media.of([block])
    return Media.of([block], page_count(base64.b64decode(block["source"]["data"])))


def _content(text: str, files: list[Json]) -> str | list[Json]:
    """The API refuses blank text."""
    if not files:
        return text if text.strip() else "(no output)"
    return [text_block(text), *files] if text.strip() else files


def _start_of(text: str, room_bytes: int) -> str:
    return text[:room_bytes].encode()[:room_bytes].decode(errors="ignore")
