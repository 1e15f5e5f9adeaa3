import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from toolcrib import cli
from toolcrib.errors import ToolcribError


@pytest.fixture(autouse=True)
def _no_model(words_only):
    pass


@pytest.fixture
def crib():
    """Run a command with --json, check its exit status and return what it printed."""

    def run(*args, status=0, text=False):
        result = CliRunner().invoke(cli.app, [*map(str, args), *([] if text else ["--json"])])
        if result.exception and not isinstance(result.exception, SystemExit):
            assert isinstance(result.exception, ToolcribError), result.exc_info
            raise result.exception
        assert result.exit_code == status, result.output
        return result.output if text else json.loads(result.stdout)

    return run


@pytest.fixture
def remote(server, monkeypatch):
    """A server, to which commands and clients then go."""
    monkeypatch.setenv("TOOLCRIB_URL", str(server.admin.base_url))
    monkeypatch.setenv("TOOLCRIB_API_KEY", server.admin.headers["authorization"].split()[1])
    return server


@pytest.fixture
def file(tmp_path):
    def write(document, name="tools.json"):
        (tmp_path / name).write_text(json.dumps(document))
        return tmp_path / name

    return write


@pytest.fixture
def site():
    """A web server. `pages` holds a document by path, or text to redirect to."""
    pages = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            page = pages.get(self.path)
            self.send_response(503 if page is None else 302 if isinstance(page, str) else 200)
            if isinstance(page, str):
                self.send_header("Location", page)
            self.end_headers()
            self.wfile.write(json.dumps(page).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.asked = pages, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
