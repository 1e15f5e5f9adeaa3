"""A loopback server that records each request as it arrived, and answers as a test says."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes
    port: int

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return self.target.partition("?")[2]

    @property
    def form(self):
        return parse_qsl(self.body.decode(), keep_blank_values=True)


class Stub:
    """`answer(seen)` returns `(status, headers, body)`, or an iterator of raw bytes to write."""

    def __init__(self):
        self.seen = []
        self.reply(200, "ok")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def reply(self, status, body=b"", headers=None):
        self.answer = lambda seen: (status, headers or {}, body)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        target = self.requestline.split()[1]
        seen = Seen(self.command, target, self.headers, body, self.client_address[1])
        self.server.stub.seen.append(seen)
        answer = self.server.stub.answer(seen)
        with suppress(OSError):
            if not isinstance(answer, tuple):
                self.close_connection = True
                return self.wfile.writelines(answer)
            status, headers, body = answer
            body = body.encode() if isinstance(body, str) else body
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)
        return None

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *args):
        pass
