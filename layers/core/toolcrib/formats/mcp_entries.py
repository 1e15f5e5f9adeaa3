"""Find the MCP servers in a client's file. Each client keeps them under keys of its own."""

import re
from collections.abc import Iterator
from typing import Any

# What clients call the object that holds their servers. Some put a prefix and a dot before it.
_SECTION = re.compile(r"(.*\.)?(mcpServers|mcp_servers|context_servers|mcp\.servers)")
# Only a tool's definition, or a list of them, has one of these.
_DEFINITION_KEYS = {"input_schema", "inputSchema", "parameters", "function", "target", "result"}

# The keys that lead from the top of a file to a server's entry.
Keys = tuple[str | int, ...]
# Lists of tools that must not be used.
DENY_KEYS = ("disabledTools", "disabled_tools", "excludeTools", "excludedTools", "blockedTools")


def is_client_config(document: Any) -> bool:
    return any(True for _ in _sections(document))


def unused_keys(document: Any) -> list[str]:
    """Return the keys at the top of the file that hold no server and restrict none."""
    used = {keys[0] for _, keys, _ in entries_in(document) if keys} | {"$schema", *DENY_KEYS}
    is_one_server = not isinstance(document, dict) or _is_entry(document)
    return [] if is_one_server else [key for key in document if key not in used]


def _is_entry(value: Any) -> bool:
    if not isinstance(value, dict) or not _DEFINITION_KEYS.isdisjoint(value):
        return False
    return any(
        isinstance(value.get(k), str | list) for k in ("command", "url", "serverUrl", "httpUrl")
    )


def _sections(node: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Yield each object or list that holds servers, wherever in the file it is."""
    if isinstance(node, list) and not keys:  # Several snippets in one file.
        if all(isinstance(each, dict) for each in node):
            for place, each in enumerate(node):
                yield from _sections(each, (place,))
        return
    if not isinstance(node, dict) or not _DEFINITION_KEYS.isdisjoint(node):
        return
    if isinstance(node.get("tools"), list) and "command" not in node and "url" not in node:
        return  # A request to Claude, whose `mcp_servers` are for Anthropic's connector.
    is_top = all(isinstance(key, int) for key in keys)
    may_hold_servers = is_top or keys[-1] == "mcp"
    named = {
        key: value
        for key, value in node.items()
        if (_SECTION.fullmatch(key) and isinstance(value, dict | list))
        or (key == "servers" and may_hold_servers and isinstance(value, dict))
    }
    if not named and may_hold_servers and "name" not in node:
        # A snippet without the object around it, or OpenCode's `mcp`.
        if any(map(_is_entry, node.values())):
            yield keys, node
            return
        if not keys and _is_entry(node):
            yield keys, None
            return
    for key, value in node.items():
        if key in named:
            yield (*keys, key), value
        elif isinstance(value, dict):
            yield from _sections(value, (*keys, key))


def entries_in(document: Any) -> Iterator[tuple[str, Keys, Any]]:
    """Yield each server's name, keys and entry, with what the whole file says about it."""
    for keys, section in _sections(document):
        if section is None:
            yield "mcp", (), document
            continue
        owner = document
        for key in keys[:-1]:
            owner = owner[key]
        places = section.items() if isinstance(section, dict) else enumerate(section)
        for key, entry in places:
            name = str(key)
            if isinstance(entry, dict):
                entry = dict(entry)
                if isinstance(key, int):
                    name = str(entry.pop("name", f"server_{key + 1}"))
                if isinstance(owner, dict):
                    entry = _restricted(name, entry, owner)
            yield name, (*keys, key), entry


def _restricted(name: str, entry: dict[str, Any], owner: dict[str, Any]) -> dict[str, Any]:
    """Apply the lists that Gemini CLI and Claude Code keep beside their servers."""

    def listed(node: Any, key: str) -> list[Any]:
        value = node.get(key) if isinstance(node, dict) else None
        return value if isinstance(value, list) else []

    allowed = listed(owner.get("mcp"), "allowed") + listed(owner, "allowMCPServers")
    excluded = listed(owner.get("mcp"), "excluded") + listed(owner, "excludeMCPServers")
    excluded += listed(owner, "disabledMcpServers")
    if name in excluded or (allowed and name not in allowed):
        return entry | {"disabled": True}
    denied = listed(owner.get("tools"), "exclude")
    denied = denied + [tool for key in DENY_KEYS for tool in listed(owner, key)]
    if denied:
        return entry | {"blockedTools": listed(entry, "blockedTools") + denied}
    return entry
