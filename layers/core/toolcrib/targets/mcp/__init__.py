"""Tools of MCP servers, over Streamable HTTP or stdio. Importing this loads the MCP SDK."""

from toolcrib.targets.mcp.clients import McpClients

__all__ = ["McpClients"]
