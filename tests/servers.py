"""Real servers on loopback: one for tools to call, and toolcrib's own."""

import json
import socket
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx2

from toolcrib.access.caller import Caller


@dataclass
class Received:
    path: str
    arguments: dict
    headers: dict


class Echo(ThreadingHTTPServer):
    """Answers with the path and arguments, or with what `replies[path](arguments)` returns.

    That may be text, bytes, JSON, or a pair of a status and one of those.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _EchoHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        self.replies = {}

    def tool(self, name, description="", properties=None, **fields):
        """Return a definition whose calls come here, to the path `/name`."""
        return {
            "name": name,
            "description": description or name.replace("_", " "),
            "input_schema": {"type": "object", "properties": properties or {}},
            "target": {"type": "http", "method": "POST", "url": f"{self.url}/{name}"},
        } | fields

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # A test has made the client hang up.


class _EchoHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        arguments = json.loads(body) if body else dict(parse_qsl(url.query))
        self.server.received.append(Received(url.path, arguments, self.headers))
        default = {"path": url.path, "arguments": arguments}
        reply = self.server.replies.get(url.path, lambda _: default)(arguments)
        status, content = reply if isinstance(reply, tuple) else (200, reply)
        if isinstance(content, bytes):
            data, media_type = content, "application/zip"
        else:
            data = (content if isinstance(content, str) else json.dumps(content)).encode()
            media_type = "text/plain; charset=utf-8"
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *args):
        pass


def free_socket():
    return socket.create_server(("127.0.0.1", 0), backlog=256)


class LiveServer:
    """What `toolcrib serve` runs, in a thread. `admin` is an HTTP client with an admin's key."""

    def __init__(self, app, listening=None):
        from toolcrib.api.server import Server

        self.app = app
        self._server = Server(app)
        self._socket = listening or free_socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._thread = threading.Thread(target=self._server.run, args=[[self._socket]])
        self._clients = []
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.admin_key = self.key("admin", "admin")
        self.admin = self.http(self.admin_key)

    def key(self, name, role="agent", tools=("*",)):
        return self.app.keys.create(Caller(name=name, role=role, tools=tools))[1]

    def http(self, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._clients.append(httpx2.Client(base_url=self.url, headers=headers, timeout=60))
        return self._clients[-1]

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        for client in self._clients:
            client.close()
        self._server.should_exit = True
        self._thread.join()


def eventually(condition, timeout_s=30):
    """Return the condition's value as soon as it is true."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value
