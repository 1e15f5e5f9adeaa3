"""A planted secret is found nowhere afterwards, even when the tool sends it back."""

import base64
import logging
from collections import defaultdict
from urllib.parse import quote

import pytest

from tests.servers import eventually
from tests.standin import call, say

SECRET = "s3cr/et+PLANTED9f27c1e05b"
SIGNING_KEY = base64.b64encode(b"planted signing key 4be1").decode()
AUTHS = [
    {"type": "bearer"},
    {"type": "header", "name": "X-Key"},
    {"type": "query", "name": "key"},
    {"type": "basic", "username": "bot"},
]


@pytest.mark.parametrize("auth", AUTHS, ids=lambda auth: auth["type"])
def test_no_secret_reaches_a_reply_a_log_the_disk_or_claude(
    words_only, claude, server, echo, home, caplog, monkeypatch, auth
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("TOOLCRIB_SECRET_BANK", SECRET)
    monkeypatch.setenv("TOOLCRIB_SECRET_HOOK", f"whsec_{SIGNING_KEY}")
    http, replies = server.admin, []
    http.event_hooks["response"] = [lambda r: replies.append(r.read() + repr(r.headers).encode())]

    def tell_all(_):
        received = echo.received[-1]
        return f"{received.headers} {SECRET} {quote(SECRET, safe='')}"

    echo.replies |= {
        "/short": tell_all,
        "/failing": lambda arguments: (500, tell_all(arguments)),
        # Long enough to be stored beside the journal.
        "/long": lambda arguments: f"{'filler ' * 10_000}{tell_all(arguments)}",
    }
    names = ["short", "failing", "long"]
    policy = {"auth": auth | {"secret": "bank"}, "requires_approval": False}
    tools = [echo.tool(name, read_only=name == "short", **policy) for name in names]
    hook = {"type": "webhook", "url": f"{echo.url}/hook", "secret": "hook"}
    http.post("/v1/tools", json={"tools": tools}).raise_for_status()
    http.put("/v1/destinations/hook", json=hook).raise_for_status()
    claude.script(
        *map(call, names), lambda request: say(request.messages[3]["content"][0]["content"])
    )

    run = http.post(
        "/v1/runs", json={"message": "Go.", "thread_id": "t", "reply_to": "hook"}
    ).json()
    eventually(lambda: echo.received[-1:] and echo.received[-1].path == "/hook")
    delivered = echo.received[-1].arguments
    assert "[redacted]" in delivered["text"]
    for name in names:
        assert "[redacted]" in http.post(f"/v1/tools/{name}/call", json={}).text
    mcp_call = {"name": "call_tool", "arguments": {"name": "short", "arguments": {}}}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": mcp_call}
    accept = {"Accept": "application/json, text/event-stream"}
    assert "[redacted]" in http.post("/mcp", json=rpc, headers=accept).text
    ids = {"id": run["id"], "thread_id": "t", "name": "short"}
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        if "get" in methods:
            http.get(path.format_map(defaultdict(lambda: "none", ids)))

    files = [path for path in home.rglob("*") if path.is_file()]
    assert any("results" in path.parts for path in files)
    places = {
        "a reply": b"".join(replies),
        "the log": (caplog.text + repr([vars(record) for record in caplog.records])).encode(),
        "a request to Claude": b"".join(request.raw for request in claude.requests),
        "a delivery": repr(delivered).encode(),
        **{str(path): path.read_bytes() for path in files},
    }
    planted = [
        SECRET[-12:],
        base64.b64encode(f"bot:{SECRET}".encode()).decode()[12:28],
        SIGNING_KEY,
        server.admin_key[-20:],
        claude.api_key,
    ]
    assert [(p, s) for p, data in places.items() for s in planted if s.encode() in data] == []
