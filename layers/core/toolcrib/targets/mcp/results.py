"""An MCP result as blocks that Claude accepts."""

import base64
import json

from toolcrib.catalog.tool import Json
from toolcrib.targets.content import media_block, text_block
from toolcrib.targets.result import ToolResult

# Room for a few screenshots, and half of what one request to Claude may hold.
MAX_REPLY_BYTES = 16_000_000


def to_result(result: Json) -> ToolResult:
    if len(json.dumps(result, ensure_ascii=False)) > MAX_REPLY_BYTES:
        return ToolResult.error(f"The call ran, but its reply is over {MAX_REPLY_BYTES:,} bytes.")
    failed = bool(result.get("isError"))
    items = [item for item in result.get("content", []) if not _is_blank(item)]
    blocks = [_block(item, text_only=failed) for item in items]
    structured = result.get("structuredContent")
    # A server that sends text has put the same data there, as the protocol asks.
    if structured is not None and not any(item["type"] == "text" for item in items):
        blocks.append(text_block(json.dumps(structured, ensure_ascii=False)))
    if all(block["type"] == "text" for block in blocks):
        text = "\n".join(block["text"] for block in blocks)
        nothing = "The tool failed and gave no reason." if failed else "(no output)"
        return ToolResult(content=text or nothing, is_error=failed)
    return ToolResult(content=blocks)


def _is_blank(item: Json) -> bool:
    return "text" in item and not item["text"].strip()


def _block(item: Json, text_only: bool) -> Json:
    match item:
        case {"type": "text", "text": text}:
            return text_block(text)
        case {"type": "resource_link", "name": name, "uri": uri}:
            about = f" ({item['description']})" if item.get("description") else ""
            return text_block(f"Link to {name}: {uri}{about}")
        case {"type": "resource", "resource": {"uri": uri, "text": text}}:
            return text_block(f"{uri}:\n{text}")
        case {"type": "resource", "resource": resource}:
            return _media(resource["blob"], resource.get("mimeType"), text_only)
        case _:
            return _media(item.get("data", ""), item.get("mimeType"), text_only)


def _media(encoded: str, media_type: str | None, text_only: bool) -> Json:
    media_type = media_type or "application/octet-stream"
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return text_block(f"[{media_type} left out: it is not valid base64]")
    if media_type.startswith(("text/", "application/json")):
        return text_block(data.decode(errors="replace").strip() or "(empty)")
    if text_only:  # Claude refuses anything else in an error.
        return text_block(f"[{media_type} of {len(data):,} bytes left out]")
    return media_block(data, media_type)
