"""All that toolcrib talks to, for the recorder and the tests alike. It imports no toolcrib.

Recorded URLs name hosts under `.invalid`, and `Outside` answers for them as the HTTP proxy. So the
recording holds no port, and nothing in it is rewritten: an approval covers a digest of its URL.
"""

import base64
import json
import os
import re
import sys
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from tests.standin import call, say
from tests.upgrade import desk

SHOP_TOKEN = "dummy-shop-token"
# A search of Claude's that led to get_order.
LESSON = "when does my delivery arrive"
LONG_TEXT = "Nothing to report. " * 150 + "The last line names a walrus."

Received = namedtuple("Received", "path body headers")


def tool(name, description, **fields):
    return {
        "name": name,
        "description": description,
        "input_schema": {"type": "object"},
        "target": {"type": "http", "method": "POST", "url": f"http://shop.invalid/{name}"},
    } | fields


def use(name, **arguments):
    """Return a message that has `obey` call a tool."""
    return f"Use {name} with {json.dumps(arguments)}."


def obey(request):
    """Act as Claude: find the tool that the latest `use` names, call it, and repeat its result."""
    # A search's result may come with text of its own, which is no order.
    said = [m["content"] for m in request.messages if m["role"] == "user"]
    said = [c if isinstance(c, str) else c[-1].get("text", "") for c in said if _is_words(c)]
    orders = re.findall(r"Use (\w+) with (\{.*?\})\.", said[-1])
    if not orders:
        return say("Hello.")
    name, arguments = orders[-1]
    replies = [message for message in request.messages if message["role"] == "assistant"]
    if request.results and replies[-1]["content"][-1]["name"] == name:
        return say(request.result_text)
    if name in request.loaded:
        return call(name, json.loads(arguments))
    return call("search_tools", {"query": name})


def _is_words(content):
    return isinstance(content, str) or content[0]["type"] == "text"


class Outside(ThreadingHTTPServer):
    """Answers with `replies[path]`, a status and a body, or else with the request's own body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        self.replies = {"/read_log": (200, LONG_TEXT), "/chat.postMessage": (200, {"ok": True})}

    def environment(self):
        proxy = {"http_proxy": self.url, "no_proxy": "127.0.0.1,localhost"}
        return {
            **proxy,
            **{name.upper(): value for name, value in proxy.items()},
            # The recorded stdio server's command is `python`.
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TOOLCRIB_SECRET_SHOP": SHOP_TOKEN,
            "TOOLCRIB_SECRET_HOOK": f"whsec_{base64.b64encode(b'dummy' * 6).decode()}",
            "TOOLCRIB_SLACK_BOT_TOKEN": "xoxb-dummy",
            "TOOLCRIB_SLACK_API_URL": f"{self.url}/",
        }

    def bodies(self, path):
        return [each.body for each in self.received if each.path == path]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        path = urlsplit(self.path).path
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        self.server.received.append(Received(path, body, self.headers))
        if path != "/mcp":
            status, content = self.server.replies.get(path, (200, body))
        elif "id" in body:
            status, content = 200, desk.answer(body)
        else:
            status, content = (202 if body else 405), ""
        is_text = isinstance(content, str)
        data = (content if is_text else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if is_text else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *args):
        pass
