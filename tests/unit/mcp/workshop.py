"""A small MCP server, written with the SDK. Run as a script, it speaks stdio."""

import json
import os
import socket
import threading
import time

import anyio
import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

NAMES = ["total", "count", "reply", "sleep", "about", "crash", "regional"]
SCHEMAS = {
    "total": {"a": {"type": "integer"}, "b": {"type": "integer"}},
    "regional": {"region": {"type": "string", "x-mcp-header": "Region"}},
}


def build(calls):
    async def list_tools(context, params):
        start = int(params.cursor) if params and params.cursor else 0
        tools = [
            types.Tool(
                name=name,
                description="Add two numbers." if name == "total" else f"The {name} test tool.",
                input_schema={"type": "object", "properties": SCHEMAS.get(name, {})},
                annotations=types.ToolAnnotations(read_only_hint=name in ("total", "about")),
            )
            for name in NAMES[start : start + 3]
        ]
        more = start + 3 < len(NAMES)
        return types.ListToolsResult(tools=tools, next_cursor=str(start + 3) if more else None)

    async def call_tool(context, params):
        calls.append(params.name)
        arguments = params.arguments or {}
        match params.name:
            case "total":
                value = arguments["a"] + arguments["b"]
            case "count":
                value = calls.count("count")
            case "reply":
                return types.CallToolResult.model_validate(arguments)
            case "sleep":
                value = await anyio.sleep(arguments["seconds"])
            case "crash":
                os._exit(1)
            case "about" | "regional":
                headers = dict(context.request.headers) if context.request else {}
                value = {"pid": os.getpid(), "headers": headers, "meta": params.meta}
                if not context.request:
                    value["env"] = dict(os.environ)
        return types.CallToolResult(content=[types.TextContent(text=json.dumps(value))])

    return Server("workshop", on_list_tools=list_tools, on_call_tool=call_tool)


class OverHttp:
    """The server on loopback. `before(scope)` may answer with (status, headers, body) instead."""

    def __init__(self, legacy=False, json_response=False, port=0):
        self.calls, self.requests, self.legacy = [], [], legacy
        self.before = lambda scope: None
        self._app = build(self.calls).streamable_http_app(json_response=json_response)
        listener = socket.create_server(("127.0.0.1", port))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        config = uvicorn.Config(
            self._serve, interface="asgi3", log_config=None, timeout_graceful_shutdown=1
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        while not self._server.started:
            time.sleep(0.01)

    async def _serve(self, scope, receive, send):
        if scope["type"] == "http":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            request = {**scope, "headers": headers}
            self.requests.append(request)
            answer = self.before(request)
            if self.legacy and headers.get("mcp-method") == "server/discover":
                answer = 400, {}, b"Bad Request"
            if answer:
                status, fields, body = answer
                fields = [(name.encode(), value.encode()) for name, value in fields.items()]
                await send({"type": "http.response.start", "status": status, "headers": fields})
                return await send({"type": "http.response.body", "body": body})
        return await self._app(scope, receive, send)

    def stop(self):
        self._server.should_exit = True
        self._thread.join()


async def main():
    server = build([])
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
