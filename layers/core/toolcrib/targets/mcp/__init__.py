"""Tools of MCP servers, over Streamable HTTP or stdio."""
