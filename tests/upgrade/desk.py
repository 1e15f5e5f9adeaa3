"""An MCP server with one tool. Run as a script, it speaks stdio."""

import json
import sys

TOTAL = {
    "name": "total",
    "description": "Add two numbers.",
    "inputSchema": {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
    },
    "annotations": {"readOnlyHint": True},
}


def answer(request):
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"]:
        case "initialize":
            result = {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "desk", "version": "1"},
            }
        case "tools/list":
            result = {"tools": [TOTAL]}
        case "tools/call":
            total = sum(request["params"]["arguments"].values())
            result = {"content": [{"type": "text", "text": str(total)}]}
        case _:
            return reply | {"error": {"code": -32601, "message": "Method not found"}}
    return reply | {"result": result}


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            print(json.dumps(answer(request)), flush=True)
