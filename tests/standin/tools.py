"""Rules for the `tools` array."""

import json
import re

from anthropic.types import BrowserToolsetConfigsParam, ComputerToolsetConfigsParam

from .errors import Rejected
from .models import MODELS
from .schemas import check_schema, check_strict
from .shapes import check_tool_shape, fields

TOOL_NAME = "[a-zA-Z0-9_-]{1,128}"
MAX_DEFERRED_TOOLS = 10_000
TOOLS_LIMIT_CODE = "available_tools_limit_exceeded"
_TOOLSETS = {
    "computer_toolset_20260801": ComputerToolsetConfigsParam,
    "browser_toolset_20260801": BrowserToolsetConfigsParam,
}
_OFF_BY_DEFAULT = {"javascript_exec", "file_upload", "read_console", "read_network"}


def check_tool(definition):
    """Raise Rejected, with the API's message, if this entry of `tools` would fail a request."""
    try:
        tool = json.loads(json.dumps(definition, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError) as exc:
        raise Rejected(f"The request body is not valid JSON: {exc}") from None
    check_tool_shape(tool)
    _check_entry(tool, "tools.0")
    check_strict([tool], MODELS["claude-sonnet-5-6"])


def check_tools(body, model):
    tools = body.get("tools", [])
    deferred = sum(map(is_deferred, tools))
    if deferred > MAX_DEFERRED_TOOLS:
        raise Rejected(
            f"tools: At most {MAX_DEFERRED_TOOLS} tools can be deferred.", code=TOOLS_LIMIT_CODE
        )
    for index, tool in enumerate(tools):
        _check_entry(tool, f"tools.{index}")
    if tools and deferred == len(tools):
        raise Rejected(
            "At least one tool must have defer_loading=false. All tools cannot be deferred."
        )
    names = [name_of(tool) for tool in tools]
    if len(set(names)) < len(names):
        raise Rejected("tools: Tool names must be unique.")
    if not model.tool_search:
        lacking = [tool["type"] for tool in tools if is_search(tool)]
        if lacking or deferred:
            raise unsupported(body, ", ".join(lacking) or "defer_loading")
    choice = body.get("tool_choice", {})
    if choice.get("type") == "tool" and choice["name"] not in names:
        raise Rejected(f"Tool '{choice['name']}' not found in provided tools")
    check_strict(tools, model)
    _check_mcp_servers(tools, body.get("mcp_servers", []))


def unsupported(body, what):
    return Rejected(f"'{body['model']}' does not support tool types: {what}.")


def type_of(tool):
    return tool.get("type") or "custom"


def name_of(tool):
    """A toolset has no name of its own: it goes by its family, or by its server."""
    if type_of(tool) == "mcp_toolset":
        return f"mcp_toolset:{tool['mcp_server_name']}"
    return tool["name"] if "name" in tool else tool["type"].partition("_")[0]


def is_search(tool):
    return type_of(tool).startswith("tool_search_tool_")


def is_deferred(tool):
    if type_of(tool) == "mcp_toolset":
        default = tool.get("default_config", {})
        configs = [default, *({**default, **own} for own in (tool.get("configs") or {}).values())]
        return all(each.get("defer_loading") for each in configs if each.get("enabled", True))
    if type_of(tool) in _TOOLSETS:
        return True in _deferral_of_members(tool)
    return bool(tool.get("defer_loading"))


def _deferral_of_members(toolset):
    deferral = set()
    for member in fields(_TOOLSETS[toolset["type"]]):
        config = (toolset.get("configs") or {}).get(member) or {}
        enabled = config.get("enabled")
        if enabled or (enabled is None and member not in _OFF_BY_DEFAULT):
            deferral.add(bool(config.get("defer_loading")))
    return deferral


def _check_entry(tool, path):
    kind = type_of(tool)
    path = f"{path}.{kind}"
    if kind == "custom":
        if not re.fullmatch(TOOL_NAME, tool["name"]):
            raise Rejected(f"{path}.name: String should match pattern '^{TOOL_NAME}$'")
        check_schema(tool, path)
    elif kind in _TOOLSETS:
        deferral = _deferral_of_members(tool)
        if not deferral:
            raise Rejected(f"{path}.configs: At least one member must be enabled.")
        if len(deferral) > 1:
            raise Rejected(f"{path}.configs: All enabled members must agree on defer_loading.")
    if tool.get("cache_control") and is_deferred(tool):
        raise Rejected(f"{path}: Tools with defer_loading cannot use prompt caching")


def _check_mcp_servers(tools, servers):
    """Two toolsets for one server have already failed as two tools of one name."""
    declared = {server["name"] for server in servers}
    used = {tool["mcp_server_name"] for tool in tools if type_of(tool) == "mcp_toolset"}
    if len(declared) < len(servers):
        raise Rejected("mcp_servers: Server names must be unique.")
    if used - declared:
        raise Rejected(f"tools: MCP server '{min(used - declared)}' is not in mcp_servers.")
    if declared - used:
        raise Rejected(f"mcp_servers: MCP server '{min(declared - used)}' has no mcp_toolset.")
