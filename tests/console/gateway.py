"""API Gateway's part: requests under a stage become events for the function's own adapter."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from toolcrib.api.app import create_api
from toolcrib.lambdas.gateway import gateway


class Gateway(ThreadingHTTPServer):
    def __init__(self, app):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/prod"
        # One event at a time on one loop, as in a Lambda environment.
        self.loop = asyncio.new_event_loop()
        self.function = ThreadPoolExecutor(1, "", asyncio.set_event_loop, [self.loop])
        self.handler = self.function.submit(gateway, create_api(app)).result()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()
        self.function.shutdown()
        self.loop.close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if not f"{url.path}/".startswith("/prod/"):
            self.send_error(403)
            return
        event = {
            "resource": "/{proxy+}",
            "path": url.path.removeprefix("/prod") or "/",
            "httpMethod": self.command,
            "headers": dict(self.headers),
            "multiValueQueryStringParameters": parse_qs(url.query),
            "requestContext": {"stage": "prod", "path": url.path},
            "body": self.rfile.read(int(self.headers.get("content-length", 0))).decode(),
        }
        reply = self.server.function.submit(self.server.handler, event, None).result()
        self.send_response(reply["statusCode"])
        for name, value in reply["headers"].items():
            self.send_header(name, value)
        self.end_headers()
        # Base64 is left as it is, so a file of a binary type would break the page.
        self.wfile.write(reply["body"].encode())

    do_POST = do_PATCH = do_GET

    def log_message(self, *args):
        pass
