"""Slack's Web API on loopback. Every call is checked against Slack's own API description.

That description leaves blocks and sizes open, so those limits come from Slack's reference.
"""

import gzip
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from jsonschema import Draft4Validator
from slack_sdk.models.blocks import Block

TEAM, BOT, TOKEN = "T1", "UBOT", "xoxb-dummy"
USERS = {
    "UASKER": {},
    "UOTHER": {},
    "UAPPROVER": {},
    "UGUEST": {"is_restricted": True},
    "UOUTSIDER": {"team_id": "T2"},
    "UGRID": {"team_id": "T3", "enterprise_user": {"teams": ["T3", TEAM]}},
}


class Slack:
    def __init__(self, description):
        self._description = json.loads(gzip.decompress(description.read_bytes()))
        self.calls, self.faults = [], []
        # Replies, or None for the usual one, to give to the next posts.
        self.next_posts = []
        self.is_down = False
        slack = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
                status, reply = slack._answer(self.path.removeprefix("/api"), self.headers, body)
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After", "7")
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def sent(self, method):
        return [arguments for name, arguments in self.calls if name == f"/{method}"]

    def wait_for_posts(self, count):
        deadline = time.monotonic() + 60
        while len(posts := self.sent("chat.postMessage")) < count:
            assert time.monotonic() < deadline and not self.faults, (self.faults, self.calls)
            time.sleep(0.02)
        return posts

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, headers, body):
        if self.is_down:
            return 503, {"ok": False, "error": "service_unavailable"}
        media_type = headers["content-type"].split(";")[0]
        arguments = json.loads(body) if media_type == "application/json" else dict(parse_qsl(body))
        try:
            assert headers["authorization"] == f"Bearer {TOKEN}"
            self._check(path, media_type, dict(arguments))
        except Exception as fault:  # noqa: BLE001
            self.faults.append((path, fault))
            return 200, {"ok": False, "error": "invalid_arguments"}
        if path == "/chat.postMessage" and self.next_posts and (reply := self.next_posts.pop(0)):
            return reply
        self.calls.append((path, arguments))
        if path == "/users.info":
            if arguments["user"] not in USERS:
                return 200, {"ok": False, "error": "user_not_found"}
            user = {"id": arguments["user"], "team_id": TEAM, **USERS[arguments["user"]]}
            return 200, {"ok": True, "user": user}
        return 200, {"ok": True, "channel": arguments["channel"], "ts": f"2.{len(self.calls):06}"}

    def _check(self, path, media_type, arguments):
        (operation,) = self._description["paths"][path].values()
        assert media_type in operation["consumes"]
        if blocks := arguments.get("blocks"):
            Draft4Validator(self._description["definitions"]["blocks"]).validate(blocks)
            for block in blocks:
                Block.parse(block).to_dict()  # The SDK's models hold the limits of each field.
            arguments["blocks"] = json.dumps(blocks)  # The description has it as a form's field.
        parameters = [p for p in operation["parameters"] if p["name"] != "token"]
        schema = {
            "properties": {p["name"]: {"type": p["type"]} for p in parameters},
            "required": [p["name"] for p in parameters if p.get("required")],
            "additionalProperties": False,
        }
        Draft4Validator(schema).validate(arguments)
        assert len(arguments.get("text", "").encode("utf-16-le")) <= 2 * 4000
