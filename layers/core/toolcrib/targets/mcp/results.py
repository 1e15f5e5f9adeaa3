"""An MCP result as blocks that Claude accepts.

It is read as the server sent it. The call has run by now, so one part that breaks the protocol
must not cost the others.
"""

import base64
import json
from contextlib import suppress
from typing import Any

from toolcrib.catalog.tool import Json
from toolcrib.targets.content import media_block, text_block
from toolcrib.targets.result import RawFile, ToolResult
from toolcrib.targets.text import text_in

# Room for a few screenshots, and half of what one request to Claude may hold.
MAX_REPLY_BYTES = 16_000_000
# The SDKs wrap a value that is no object in one of these, since older versions take only objects.
_WRAPPERS = ("result", "content")


def to_result(result: Json) -> ToolResult:
    if len(_json(result)) > MAX_REPLY_BYTES:
        return ToolResult.error(f"The call ran, but its reply is over {MAX_REPLY_BYTES:,} bytes.")
    failed = result.get("isError") in (True, "true")
    content = result.get("content") or []
    items = content if isinstance(content, list) else [content]
    blocks = [_block(item, text_only=failed) for item in items]
    other_files = [] if failed else _other_files(items, blocks)
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    shown = _with_data(blocks, items, result.get("structuredContent"), failed)
    return shown.model_copy(update={"other_files": other_files})


def _other_files(items: list[Any], blocks: list[Json]) -> list[RawFile]:
    files = []
    for item, block in zip(items, blocks, strict=True):
        if block["type"] == "text" and (encoded := _encoded(item)):
            holder = item["resource"] if isinstance(item.get("resource"), dict) else item
            with suppress(ValueError):
                files.append(RawFile(str(holder.get("mimeType") or ""), base64.b64decode(encoded)))
    return files


def _with_data(blocks: list[Json], items: list[Any], data: Any, failed: bool) -> ToolResult:
    if _is_list_of(data, items):
        return _joined([text_block(_json(data["result"]))], failed)
    if data is None or (blocks and _repeats(data, items)):
        return _joined(blocks, failed)

    # The JSON is a block of its own and comes last, where a program can find it.
    rest = [block for block in blocks if _value(block) != data]
    files = {encoded for item in items if (encoded := _encoded(item))}
    last = text_block(_json(_without(files, data)))
    if not rest:
        return _joined([last], failed)
    summary = _joined(rest, failed).content
    first = [text_block(summary)] if isinstance(summary, str) else summary
    return ToolResult(content=[*first, last], is_error=failed)


def _joined(blocks: list[Json], failed: bool) -> ToolResult:
    if any(block["type"] != "text" for block in blocks):
        return ToolResult(content=blocks)
    text = "\n".join(block["text"] for block in blocks)
    nothing = "The tool failed and gave no reason." if failed else "(no output)"
    return ToolResult(content=text or nothing, is_error=failed)


def _repeats(data: Any, items: list[Any]) -> bool:
    """Whether the structured content says just what the items do."""
    forms = [data]
    if isinstance(data, dict) and len(data) == 1:
        forms += [data[key] for key in _WRAPPERS if key in data]
    copies: list[Any] = [items]
    if len(items) == 1:
        copies += [items[0], _text(items[0]), _value(items[0])]
    return data == {} or any(form in copies for form in forms if form is not None)


def _is_list_of(data: Any, items: list[Any]) -> bool:
    """Whether the items are a list's elements, one each, as Python's SDK sends a list."""
    match data:
        case {"result": list(elements)} if len(data) == 1 and len(elements) == len(items):
            pairs = zip(elements, items, strict=True)
            return all(_text(item) and each in (_text(item), _value(item)) for each, item in pairs)
    return False


def _text(item: Any) -> str | None:
    match item:
        case {"type": "text", "text": str(text)}:
            return text
    return None


def _value(item: Any) -> Any:
    """Return the JSON in a text item, or None."""
    try:
        return json.loads(_text(item) or "")
    except (ValueError, RecursionError):
        return None


def _encoded(item: Any) -> str | None:
    match item:
        case {"data": str(encoded)} | {"resource": {"blob": str(encoded)}}:
            return encoded
    return None


def _without(files: set[str], value: Any) -> Any:
    """Take out the base64 of each file that has a block of its own."""
    if not files:
        return value
    if isinstance(value, dict):
        return {key: _without(files, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without(files, each) for each in value]
    # A data URL has the base64 after a comma.
    is_file = isinstance(value, str) and value.rpartition(",")[2] in files
    return "[the file above]" if is_file else value


def _block(item: Any, text_only: bool) -> Json:
    match item:
        case str(text) | {"text": str(text)}:
            return text_block(text)
        case {"type": "resource_link", "uri": uri}:
            about = f" ({item['description']})" if item.get("description") else ""
            return text_block(f"Link to {item.get('name') or 'a resource'}: {uri}{about}")
        case {"resource": {"text": str(text)} as resource}:
            return text_block(f"{resource.get('uri', 'A resource')}:\n{text}")
        case {"resource": {"blob": str(encoded)} as resource}:
            return _media(encoded, resource.get("mimeType"), text_only)
        case {"type": "image" | "audio", "data": str(encoded)}:
            return _media(encoded, item.get("mimeType"), text_only)
        case _:
            return text_block(_json(item))


def _media(encoded: str, label: object, text_only: bool) -> Json:
    media_type = str(label or "application/octet-stream")
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return text_block(f"[{media_type} left out: it is not valid base64]")
    if media_type.startswith(("text/", "application/json")):
        return text_block(text_in(data, media_type).strip() or "(empty)")
    if text_only:  # Claude refuses anything else in an error.
        return text_block(f"[{media_type} of {len(data):,} bytes left out]")
    return media_block(data, media_type)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
