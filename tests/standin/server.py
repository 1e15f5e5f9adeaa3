"""The loopback HTTP server."""

import socket
import socketserver
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler

import httpx2


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024  # A load test opens all its connections at once.

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._connections = set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request):
        self._connections.discard(request)
        super().shutdown_request(request)

    def stop(self):
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():  # Kept-alive ones would go on answering.
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Tests time out and kill clients on purpose.
            super().handle()

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:
            raise ConnectionResetError  # The client died while sending; it broke no rule.
        path, headers = self.path.partition("?")[0], httpx2.Headers(self.headers.items())
        status, reply_headers, content = self.server.answer(self.command, path, headers, raw)
        is_whole = isinstance(content, bytes)
        lines = [
            f"HTTP/1.1 {status} {self.responses.get(status, ['Error'])[0]}",
            f"content-length: {len(content)}" if is_whole else "transfer-encoding: chunked",
            *(f"{name}: {value}" for name, value in reply_headers.items()),
        ]
        head = "\r\n".join(lines).encode() + b"\r\n\r\n"
        if is_whole:
            self.wfile.write(head + content)
            return
        self.wfile.write(head)
        with closing(content):
            for chunk in content:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def do_GET(self):
        self.do_POST()
