"""Tool definitions as people have them, put into toolcrib's form."""

from typing import Any

from toolcrib.catalog.admit import DROPPED, FIELDS, likely_field
from toolcrib.catalog.anthropic_tools import is_entry
from toolcrib.catalog.policy import doubts_hint
from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import brief
from toolcrib.errors import Invalid
from toolcrib.formats.shape import MAX_SHAPE_CHARS, mcp_shape

# Where other formats keep their lists: Messages and OpenAI requests, MCP's results, JSON-RPC.
_LISTS = ("tools", "functions", "functionDeclarations", "function_declarations", "result")
# Only a definition has one of these.
_MARKS = ("input_schema", "inputSchema", "parameters", "function")
_MCP_FIELDS = ("outputSchema", "output_schema", "annotations", "execution", "icons")
# Fields of other formats, which are left out. `tags` stays, because import filters read it.
_FOREIGN = DROPPED.union(_MARKS, _MCP_FIELDS) - FIELDS - {"tags"}


def definitions_in(document: Any) -> list[Any]:
    """Return the entries of a list, of a reply or request that holds one, or of several."""
    held = _held_in(document)
    if isinstance(held, dict):
        return definitions_in(held)
    if held is not None:
        entries = []
        for item in held:
            entries += [item] if _held_in(item) is None else definitions_in(item)
        return entries
    if isinstance(document, dict):
        if "name" in document or "function" in document or "toolset" in str(document.get("type")):
            return [document]
        if "jsonrpc" in document and "error" in document:
            raise Invalid(f"This is an MCP server's error reply: {brief(document['error'])}")
    raise Invalid(
        "Found no tools. Expected a list of definitions, an object with `tools`, an OpenAPI "
        "document or an `mcpServers` file."
    )


def from_any(entry: Any) -> Any:
    """Convert a definition that an admin supplies. It may have toolcrib's fields as well."""
    if not isinstance(entry, dict) or is_entry(entry):
        return entry
    if isinstance(entry.get("function"), dict):
        entry = {**entry, **entry["function"], "type": "function"}
    if "inputSchema" in entry or ("input_schema" in entry and "annotations" in entry):
        tool = from_mcp(entry)
        # A policy that is spelled out replaces the hints, and is not mixed with them.
        if entry.get("read_only") is True:
            tool.pop("destructive", None)
        if entry.get("destructive") is True:
            tool.pop("read_only", None)
    elif "parameters" in entry or entry.get("type") == "function":
        tool = {"input_schema": entry.get("parameters") or {"type": "object", "properties": {}}}
    else:
        return {key: value for key, value in entry.items() if key not in _FOREIGN}
    return tool | {key: value for key, value in entry.items() if _is_ours(key, value)}


def _is_ours(key: str, value: Any) -> bool:
    """Whether a field of a definition in another format is meant for toolcrib."""
    if key == "description":
        return bool(value)  # An empty one must not replace the title that stands in for it.
    if key == "returns":
        # Other formats have this field too, mostly with a schema in it.
        return isinstance(value, str) and len(value) <= MAX_SHAPE_CHARS
    if key in FIELDS or key == "tags":
        return True
    # Other formats grow fields of their own. Only a near miss of ours goes on, to be refused.
    return key not in _FOREIGN and likely_field(key) not in (None, "returns")


def from_mcp(entry: Json) -> Json:
    """Convert an entry of `tools/list`. Only named fields pass: a server chooses no target."""
    hints = entry["annotations"] if isinstance(entry.get("annotations"), dict) else {}
    tool = {
        "name": entry.get("name"),
        "description": entry.get("description") or entry.get("title") or hints.get("title"),
        "input_schema": entry.get("inputSchema"),
    }
    if shape := mcp_shape(entry.get("outputSchema")):
        tool["returns"] = shape
    if hints.get("readOnlyHint") is True:
        destructive = hints.get("destructiveHint")
        name, description = str(tool["name"]), str(tool["description"] or "")
        if not destructive and not doubts_hint(name, description, is_harmless=destructive is False):
            return tool | {"read_only": True}
        # Hints that contradict each other or the name are void, so the protocol's defaults hold.
        hints = {}
    return tool | {
        "destructive": hints.get("destructiveHint") is not False,
        "idempotent": hints.get("idempotentHint") is True,
    }


def _held_in(item: Any) -> list[Any] | Json | None:
    """Return the list, or the next wrapper around it. A definition itself holds none."""
    if isinstance(item, list):
        return item
    if not isinstance(item, dict) or item.get("type") == "mcp_toolset":
        return None
    if any(key in item for key in _MARKS):
        return None
    return next((item[key] for key in _LISTS if isinstance(item.get(key), list | dict)), None)
