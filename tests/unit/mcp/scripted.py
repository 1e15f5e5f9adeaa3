"""An old or badly behaved stdio server, which the SDK would not let one write.

Its argument is JSON, or a file of it: `pages` maps each cursor to a result of `tools/list`.
"""

import json
import os
import sys
import time
from pathlib import Path

script = json.loads(sys.argv[1] if sys.argv[1][0] == "{" else Path(sys.argv[1]).read_text())
print("Starting up...", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    match request["method"]:
        case "initialize" if script.get("modern"):
            reply = {"error": {"code": -32601, "message": "Method not found"}}
        case "initialize":
            info = {"name": "scripted", "version": "1"}
            version = {"protocolVersion": "2024-11-05"}
            reply = {"result": {**version, "capabilities": {}, "serverInfo": info}}
            reply["result"] |= script.get("handshake", {})
        case "server/discover" if script.get("modern"):
            reply = {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {}}}
            reply["result"] |= script.get("handshake", {})
        case "server/discover":
            sys.exit("unknown method")
        case "tools/list":
            reply = {"result": script["pages"][params.get("cursor", "first")]}
        case "tools/call" if params["name"] != "hang":
            time.sleep(script.get("takes_s", 0))
            if "notice" in script:
                print(json.dumps({"jsonrpc": "2.0", **script["notice"]}))
            pid = {"content": [{"type": "text", "text": str(os.getpid())}]}
            reply = {"result": script.get("result", pid)}
        case _:
            continue
    if script.get("modern") and "result" in reply:
        defaults = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        reply["result"] = defaults | reply["result"]
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
time.sleep(script.get("lingers_s", 0))
