"""Where tools come from: files, OpenAPI documents and MCP servers."""
