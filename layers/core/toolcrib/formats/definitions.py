"""Tool definitions as people have them, put into toolcrib's form."""

from typing import Any

from toolcrib.catalog.admit import DROPPED, FIELDS, likely_field
from toolcrib.catalog.anthropic_tools import is_entry
from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import brief
from toolcrib.errors import Invalid
from toolcrib.formats.policy import name_acts

# Where other formats keep their lists: Messages and OpenAI requests, MCP's results, JSON-RPC.
_LISTS = ("tools", "functions", "functionDeclarations", "function_declarations", "result")
_MARKS = ("input_schema", "inputSchema", "parameters", "function")
_FOREIGN = DROPPED | {*_MARKS, "outputSchema", "output_schema", "annotations", "execution", "icons"}


def definitions_in(document: Any) -> list[Any]:
    """Return the entries of a list, of a reply or request that holds one, or of several."""
    if isinstance(document, list):
        return [
            entry
            for item in document
            for entry in (definitions_in(item) if _holds_list(item) else [item])
        ]
    if isinstance(document, dict):
        if _holds_list(document):
            return definitions_in(
                next(document[k] for k in _LISTS if _is_container(document.get(k)))
            )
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
        return {
            key: value
            for key, value in entry.items()
            if key in FIELDS or key == "tags" or key not in _FOREIGN
        }
    # Other formats grow fields of their own, so only a near miss of one of ours is passed on.
    return tool | {
        key: value
        for key, value in entry.items()
        if (key in FIELDS and (value or key != "description"))
        or key == "tags"
        or (key not in FIELDS and key not in _FOREIGN and likely_field(key))
    }


def from_mcp(entry: Json) -> Json:
    """Convert an entry of `tools/list`. Only named fields pass: a server chooses no target."""
    hints = entry["annotations"] if isinstance(entry.get("annotations"), dict) else {}
    tool = {
        "name": entry.get("name"),
        "description": entry.get("description") or entry.get("title") or hints.get("title"),
        "input_schema": entry.get("inputSchema"),
    }
    if hints.get("readOnlyHint") is True and not name_acts(str(entry.get("name"))):
        return tool | {"read_only": True}
    # The protocol gives these two no meaning beside readOnlyHint, so then its defaults hold.
    if hints.get("readOnlyHint") is True:
        hints = {}
    return tool | {
        "destructive": hints.get("destructiveHint") is not False,
        "idempotent": hints.get("idempotentHint") is True,
    }


def _holds_list(item: Any) -> bool:
    if isinstance(item, dict) and not any(key in item for key in _MARKS):
        if item.get("type") == "mcp_toolset":
            return False
        return any(_is_container(item.get(key)) for key in _LISTS)
    return isinstance(item, list)


def _is_container(value: Any) -> bool:
    return isinstance(value, list | dict)
