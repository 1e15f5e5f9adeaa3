"""FastMCP's and pydantic-ai's tool search, as rankers. Neither needs a model or the network."""

import asyncio
import os
from contextlib import contextmanager

os.environ.update(
    FASTMCP_CHECK_FOR_UPDATES="off",
    FASTMCP_TELEMETRY_MODE="off",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    PYDANTIC_AI_NO_BANNER="1",
)


@contextmanager
def fastmcp(rows, mode="bm25"):
    """Call its search tool through its in-memory client."""
    from fastmcp import Client, FastMCP
    from fastmcp.server.transforms.search import BM25SearchTransform, RegexSearchTransform
    from fastmcp.tools import Tool

    server = FastMCP("bench")
    for row in rows:
        schema = row["input_schema"]
        server.add_tool(Tool(name=row["name"], description=row["description"], parameters=schema))
    transform, argument = {
        "bm25": (BM25SearchTransform, "query"),
        "regex": (RegexSearchTransform, "pattern"),
    }[mode]
    server.add_transform(transform(max_results=5))
    with asyncio.Runner() as loop:
        client = loop.run(Client(server).__aenter__())

        def rank(query):
            reply = loop.run(client.call_tool("search_tools", {argument: query}))
            return [tool["name"] for tool in (reply.structured_content or {}).get("result", [])]

        try:
            yield rank
        finally:
            loop.run(client.__aexit__(None, None, None))


@contextmanager
def pydantic_ai(rows):
    """Call the function behind `ToolSearch(strategy="keywords")`, without an agent around it."""
    from pydantic_ai.tools import ToolDefinition
    from pydantic_ai.toolsets._tool_search import keywords_search

    tools = [ToolDefinition(name=row["name"], description=row["description"]) for row in rows]
    yield lambda query: keywords_search(None, [query], tools)[:5]
