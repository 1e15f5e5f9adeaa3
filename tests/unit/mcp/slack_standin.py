"""Slack's Web API on loopback. Every call is checked against Slack's own API description.

That description leaves blocks and sizes open, so those limits come from Slack's reference.
"""

import gzip
import itertools
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from jsonschema import Draft4Validator
from slack_sdk.models.blocks import Block

TEAM, BOT, TOKEN = "T1", "UBOT", "xoxb-dummy"
USERS = {
    "UASKER": {"real_name": "The Asker", "tz": "Asia/Tokyo"},
    "UOTHER": {"real_name": "A Colleague", "tz": "Nowhere/Known"},
    "UAPPROVER": {},
    "UGUEST": {"is_restricted": True},
    "UOUTSIDER": {"team_id": "T2"},
    "UGRID": {"team_id": "T3", "enterprise_user": {"teams": ["T3", TEAM]}},
}
# The scope that a method needs, beyond those of 0.1.0's manifest.
NEW_SCOPES = {
    "/conversations.replies": "channels:history",
    "/reactions.add": "reactions:write",
    "/reactions.remove": "reactions:write",
    "/files-pri": "files:read",
}
# Slack gives fewer messages than were asked for whenever it likes.
_MESSAGES_A_PAGE = 40


class Slack:
    def __init__(self, description):
        self._description = json.loads(gzip.decompress(description.read_bytes()))
        self.calls, self.faults = [], []
        # Replies, or None for the usual one, to give to the next posts.
        self.next_posts = []
        self.is_down = False
        # Replies to give to every call of a method, such as "chat.update".
        self.refusals = {}
        self.scopes = set(NEW_SCOPES.values())
        # The threads' messages by their `ts`, in order, and the bot's reactions to them.
        self.messages, self.reactions = {}, set()
        self._files, self._numbers = {}, itertools.count(1)
        slack = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
                url = urlsplit(self.path)
                method = url.path.removeprefix("/api")
                status, reply = slack._answer(method, self.headers, body or url.query)
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After", "7")
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            def do_GET(self):
                if self.path.startswith("/api/"):
                    return self.do_POST()
                status, headers, content = slack._download(self.path, self.headers)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                return self.wfile.write(content)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def sent(self, method):
        return [arguments for name, arguments in self.calls if name == f"/{method}"]

    def write(self, ts, text, user="UOTHER", thread_ts="1.000001", **fields):
        """Put a person's or another app's message into a thread."""
        self.messages[ts] = {"ts": ts, "thread_ts": thread_ts, "user": user, "text": text} | fields

    def upload(self, name, content, mimetype="text/plain", moved_to=None):
        """Return the file as a message holds it."""
        path = f"/files-pri/{TEAM}-F{len(self._files)}/download/{name}"
        self._files[path] = (content, mimetype, moved_to)
        url = self.url.removesuffix("/api/") + path
        file = {"name": name, "mimetype": mimetype, "size": len(content)}
        return file | {"url_private_download": url}

    def said(self):
        """Return the texts of the bot's messages as they stand."""
        return [each["text"] for each in list(self.messages.values()) if each["user"] == BOT]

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
        media_type = headers.get("content-type", "application/x-www-form-urlencoded").split(";")[0]
        arguments = json.loads(body) if media_type == "application/json" else dict(parse_qsl(body))
        try:
            assert headers["authorization"] == f"Bearer {TOKEN}"
            self._check(path, media_type, dict(arguments))
        except Exception as fault:  # noqa: BLE001
            self.faults.append((path, fault))
            return 200, {"ok": False, "error": "invalid_arguments"}
        if path == "/chat.postMessage" and self.next_posts and (reply := self.next_posts.pop(0)):
            return reply
        if path == "/chat.postMessage":
            arguments["posted_as"] = f"2.{next(self._numbers):06}"
            self.write(arguments["posted_as"], arguments["text"], BOT, arguments["thread_ts"])
        self.calls.append((path, arguments))
        if refusal := self.refusals.get(path[1:]):
            return refusal
        if path in NEW_SCOPES and NEW_SCOPES[path] not in self.scopes:
            return 200, {"ok": False, "error": "missing_scope", "needed": NEW_SCOPES[path]}
        if path == "/users.info":
            if arguments["user"] not in USERS:
                return 200, {"ok": False, "error": "user_not_found"}
            user = {"id": arguments["user"], "team_id": TEAM, **USERS[arguments["user"]]}
            return 200, {"ok": True, "user": user}
        result = self._act(path, arguments)
        return 200, {"ok": "error" not in result} | result

    def _act(self, path, arguments):
        ts = arguments.get("ts") or arguments.get("timestamp") or arguments.get("posted_as")
        reaction = (ts, arguments.get("name"))
        match path:
            case "/conversations.replies":
                return self._replies(arguments)
            case "/chat.update" | "/chat.delete" if ts not in self.messages:
                return {"error": "message_not_found"}
            case "/chat.update":
                self.messages[ts]["text"] = arguments["text"]
            case "/chat.delete":
                del self.messages[ts]
            case "/reactions.add":
                if reaction in self.reactions:
                    return {"error": "already_reacted"}
                self.reactions.add(reaction)
            case "/reactions.remove":
                if reaction not in self.reactions:
                    return {"error": "no_reaction"}
                self.reactions.remove(reaction)
        return {"channel": arguments["channel"], "ts": ts}

    def _replies(self, arguments):
        """Every page begins with the thread's first message."""
        thread, start = arguments["ts"], int(arguments.get("cursor", 0))
        oldest, latest = float(arguments.get("oldest", 0)), float(arguments.get("latest", "inf"))
        replies = [
            each
            for ts, each in sorted(self.messages.copy().items())
            if each["thread_ts"] == thread != ts and oldest < float(ts) < latest
        ]
        stop = start + min(int(arguments.get("limit", 1000)), _MESSAGES_A_PAGE)
        first = [self.messages[thread]] if thread in self.messages else []
        more = {"next_cursor": str(stop) if stop < len(replies) else ""}
        return {"messages": first + replies[start:stop], "response_metadata": more}

    def _download(self, path, headers):
        self.calls.append(("/files-pri", path))
        if headers["authorization"] != f"Bearer {TOKEN}" or "files:read" not in self.scopes:
            return 200, {"Content-Type": "text/html"}, b"<title>Sign in</title>"
        content, mimetype, moved_to = self._files[path]
        if moved_to:
            return 302, {"Location": moved_to}, b""
        return 200, {"Content-Type": mimetype}, content

    def _check(self, path, media_type, arguments):
        (operation,) = self._description["paths"][path].values()
        assert media_type in operation["consumes"]
        if blocks := arguments.get("blocks"):
            Draft4Validator(self._description["definitions"]["blocks"]).validate(blocks)
            for block in blocks:
                Block.parse(block).to_dict()  # The SDK's models hold the limits of each field.
            arguments["blocks"] = json.dumps(blocks)  # The description has it as a form's field.
        parameters = [p for p in operation["parameters"] if p["name"] != "token"]
        for parameter in parameters:
            value, is_number = arguments.get(parameter["name"]), parameter["type"] != "string"
            if is_number and media_type != "application/json" and value is not None:
                assert re.fullmatch(r"\d+(\.\d{6})?", value)  # A form has only text.
                arguments[parameter["name"]] = json.loads(value)
        schema = {
            "properties": {p["name"]: {"type": p["type"]} for p in parameters},
            "required": [p["name"] for p in parameters if p.get("required")],
            "additionalProperties": False,
        }
        Draft4Validator(schema).validate(arguments)
        assert len(arguments.get("text", "").encode("utf-16-le")) <= 2 * 4000
