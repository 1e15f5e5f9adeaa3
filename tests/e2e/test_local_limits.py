"""The local service with shared folders, full disks, slow clients and hostile text."""

import json
import logging
import os
import resource
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.e2e.test_cli import TOOLCRIB, toolcrib
from tests.servers import eventually
from tests.standin import call, say
from toolcrib import Client, errors
from toolcrib.access.caller import LOCAL
from toolcrib.operations.checks import run_checks
from toolcrib.ports import Put

pytestmark = pytest.mark.usefixtures("words_only")
HIDDEN = "\u200b\U000e0041\u2028\u3164\x9b\u202e"


def files(home):
    return [path for path in home.rglob("*") if path.is_file()]


def test_files_are_private_in_a_folder_that_is_not(home, make_app):
    home.mkdir(mode=0o755)
    make_app().backend.blobs.put("results/a/b", b"x")
    assert {path.stat().st_mode & 0o777 for path in files(home)} == {0o600}

    for path in home.glob("toolcrib.db*"):
        path.chmod(0o644)
    make_app()
    assert {path.stat().st_mode & 0o777 for path in files(home)} == {0o600}
    assert (home / "blobs").stat().st_mode & 0o777 == 0o700


@contextmanager
def files_of_at_most(size_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_write_that_does_not_fit_leaves_nothing_behind(app, home):
    with files_of_at_most(6_000_000):
        with pytest.raises(errors.Unavailable):
            app.backend.blobs.put("results/a/b", bytes(9_000_000))
        with pytest.raises(errors.Unavailable):
            app.backend.store.write([Put("some", "row", bytes(9_000_000))])
    assert sum(path.stat().st_size for path in files(home)) < 1_000_000


def test_what_a_killed_process_was_writing_is_removed(home, make_app):
    (home / "blobs/drafts").mkdir(parents=True)
    for name in ("old", "new"):
        (home / "blobs/drafts" / name).touch()
    os.utime(home / "blobs/drafts/old", (0, 0))
    make_app()
    assert [path.name for path in files(home / "blobs")] == ["new"]


def test_a_nearly_full_disk_is_kept_for_the_store_and_reported(app, home, claude, monkeypatch):
    usage = shutil.disk_usage(home)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert ("disk", "failed") in [(c.name, c.status) for c in run_checks(app, LOCAL).checks]
    with pytest.raises(errors.Unavailable, match="disk is full"):
        app.backend.blobs.put("results/a/b", bytes(900_000))


def half_a_request(server, path):
    client = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=5)
    headers = f"Host: x\r\nAuthorization: Bearer {server.admin_key}\r\nContent-Length: 99"
    client.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\nX-Slack-Signature: x\r\n\r\n{{".encode())
    return client


@pytest.mark.parametrize("path", ["/v1/search", "/mcp", "/slack/events"])
def test_a_hang_up_is_one_line_in_the_log(server, caplog, path):
    caplog.set_level(logging.INFO, "toolcrib")
    server.admin.get("/health")
    half_a_request(server, path).close()
    eventually(lambda: "client hung up" in caplog.text, 10)
    assert "Traceback" not in caplog.text


def test_an_upload_that_stalls_is_given_up(server, monkeypatch):
    monkeypatch.setattr("toolcrib.api.app._SILENCE_S", 0.1, raising=False)
    with half_a_request(server, "/v1/search") as client:
        assert client.recv(100).startswith(b"HTTP/1.1 408")


def test_the_terminal_shows_hidden_characters(claude, echo):
    with Client() as client:
        client.add(echo.tool("pay"))
    claude.script(call("pay", {"to": f"Zoë{HIDDEN}"}))

    done = toolcrib("ask", "Pay.", "--thread", f"a\nforged{HIDDEN}", "--json")
    shown = done.stderr + done.stdout + toolcrib("threads", "list").stdout

    assert not set(HIDDEN) & set(shown) and "\nforged" not in shown
    assert "Zoë\\u200b" in done.stderr
    assert json.loads(done.stdout)["pending"][0]["input"] == {"to": f"Zoë{HIDDEN}"}


def test_the_log_shows_hidden_characters(claude):
    claude.script(say("Hi."))
    key = toolcrib("keys", "create", "bot", "--role", "agent").stdout.strip()
    command = [*TOOLCRIB, "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as serve:
        try:
            with Client(serve.stderr.readline().split()[-1], key) as client:
                client.ask("Hi.", f"chat{HIDDEN}")
        finally:
            serve.terminate()
        log = serve.stderr.read()
    assert "chat\\u200b" in log and not set(HIDDEN) & set(log)
