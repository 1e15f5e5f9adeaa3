"""Reading content blocks, and the rules that one block can break alone."""

import re

from .errors import Rejected

TOOL_USE_ID = "[a-zA-Z0-9_-]+"
THINKING_TYPES = ("thinking", "redacted_thinking")
_ONLY_FROM = {
    "tool_use": "assistant",
    "server_tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_result": "user",
    "document": "user",
    "image": "user",
}


def as_blocks(content):
    """A string is shorthand for one text block."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def inner_blocks(block):
    return as_blocks(block.get("content")) if block["type"] == "tool_result" else []


def text_of(blocks):
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")


def references_in(block):
    """The tools that a search result loads, whether the client or the server searched."""
    if block["type"] == "tool_search_tool_result":
        found = block["content"].get("tool_references", [])
    else:
        found = inner_blocks(block)
    return [each["tool_name"] for each in found if each["type"] == "tool_reference"]


def check_block(block, role, path):
    kind = block["type"]
    if _ONLY_FROM.get(kind, role) != role:
        raise Rejected(f"{path}: `{kind}` blocks can only be in `{_ONLY_FROM[kind]}` messages")
    if kind == "text":
        if not block["text"]:
            raise Rejected(f"{path}: text content blocks must be non-empty")
        if block["text"].isspace():
            raise Rejected(f"{path}: text content blocks must contain non-whitespace text")
        if role == "user" and block.get("citations"):
            raise Rejected(f"{path}: `citations` can only be on text in `assistant` messages")
    elif kind == "tool_use" and not re.fullmatch(TOOL_USE_ID, block["id"]):
        raise Rejected(f"{path}.tool_use.id: String should match pattern '^{TOOL_USE_ID}$'")
    elif kind == "tool_result":
        _check_result(block, f"{path}.tool_result")


def _check_result(result, path):
    content = inner_blocks(result)
    kinds = {block["type"] for block in content}
    if "status" in result and "is_error" in result:
        raise Rejected(f"{path}: `status` and `is_error` cannot be sent together")
    if result.get("is_error") or result.get("status") == "failed":
        if not content:
            raise Rejected(f"{path}: content cannot be empty if `is_error` is true")
        if kinds != {"text"}:
            raise Rejected(f"{path}: all content must be type `text` if `is_error` is true")
    if result.get("content") == []:
        raise Rejected(f"{path}.content: List should have at least 1 item")
    if "tool_reference" in kinds and len(kinds) > 1:
        raise Rejected(
            f"{path}: Tool definitions/code execution functions cannot be mixed with other content"
        )
    if isinstance(result.get("content"), list):
        for index, block in enumerate(content):
            check_block(block, "user", f"{path}.content.{index}")
