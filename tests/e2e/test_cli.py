"""The commands for runs and keys, as real processes."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.standin import call, fail, say
from toolcrib.catalog.admit import admit

pytestmark = pytest.mark.usefixtures("words_only")
TOOLCRIB = [sys.executable, "-m", "toolcrib"]


def toolcrib(*arguments, stdin=subprocess.DEVNULL):
    return subprocess.run([*TOOLCRIB, *arguments], capture_output=True, text=True, stdin=stdin)


@pytest.fixture
def pay(app, claude, echo):
    app.catalog.put([admit(echo.tool("pay"))])
    claude.script(call("pay", {"to": "\x1b[2Kacme"}), lambda request: say(request.result_text))


@pytest.mark.parametrize(("typed", "calls"), [("y", 1), ("", 0)])
def test_ask_asks_for_approval_at_a_terminal(pay, echo, typed, calls):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{typed}\n".encode())

    done = toolcrib("ask", "Pay.", "--json", stdin=terminal)

    assert "Allow this call?" in done.stderr and "\x1b" not in done.stderr
    assert json.loads(done.stdout)["status"] == "completed"
    assert len(echo.received) == calls


def test_without_a_terminal_ask_says_how_to_approve(pay, echo):
    waiting = toolcrib("ask", "Pay.")
    assert (waiting.returncode, echo.received) == (3, [])

    done = toolcrib(*re.search(r"toolcrib (runs approve .*)", waiting.stderr)[1].split())

    assert done.returncode == 0 and "acme" in done.stdout


def test_a_direct_call_that_waits_is_listed_and_says_how_to_approve(pay, echo):
    waiting = toolcrib("call", "pay", '{"to": "acme"}')
    assert (waiting.returncode, echo.received) == (3, [])
    assert 'call pay {"to": "acme"}' in toolcrib("runs", "list", "--waiting").stdout

    done = toolcrib(*re.search(r"toolcrib (runs approve .*)", waiting.stderr)[1].split())

    assert done.returncode == 0 and "acme" in done.stdout


def test_a_key_for_a_name_that_no_tool_has_comes_with_a_note():
    done = toolcrib("keys", "create", "bot", "--role", "agent", "--tools", "shop")

    assert done.returncode == 0 and "'shop__*'" in done.stderr


def test_output_survives_an_encoding_that_lacks_a_tools_characters(app, echo, monkeypatch):
    app.catalog.put([admit(echo.tool("send", "快递"))])
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")

    assert (
        json.loads(toolcrib("search", "send", "--json").stdout)["tools"][0]["description"] == "快递"
    )
    assert "\\u5feb" in toolcrib("search", "send").stdout


def test_a_failed_run_exits_with_its_cause(claude):
    claude.script(fail(401))

    done = toolcrib("ask", "Hi.")

    assert (done.returncode, done.stdout) == (1, "")
    assert "authentication_error" in done.stderr


def test_a_bad_setting_is_named_without_a_traceback(monkeypatch):
    monkeypatch.setenv("TOOLCRIB_RUN_MAX_TOKENS", "many")

    done = toolcrib("keys", "list")

    assert done.returncode == 1 and done.stderr.startswith("Error: TOOLCRIB_RUN_MAX_TOKENS")


def test_serve_takes_a_key_from_the_cli_and_then_the_cli_itself(claude, monkeypatch):
    key = toolcrib("keys", "create", "me", "--role", "admin").stdout.strip()
    claude.script(say("Hi."))
    with subprocess.Popen(
        [*TOOLCRIB, "serve", "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as serve:
        try:
            url = re.search(r"http://127.0.0.1:\d+", serve.stderr.readline())[0]
            assert httpx2.get(f"{url}/health", timeout=30).status_code == 200
            monkeypatch.setenv("TOOLCRIB_URL", url)
            monkeypatch.setenv("TOOLCRIB_API_KEY", key)
            assert toolcrib("ask", "A private matter.", "--thread", "t").stdout == "Hi.\n"
            assert (
                json.loads(toolcrib("runs", "list", "--json").stdout)["runs"][0]["caller"] == "me"
            )
        finally:
            serve.terminate()
        log = serve.stderr.read()
    assert "run ended" in log and "private" not in log


def test_help_and_search_load_nothing_that_they_do_not_need():
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "toolcrib", *arguments]
        lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines}

    assert not imported("--help") & {"pydantic", "rich", "numpy"}
    by_words = imported("search", "x", "--mode", "bm25")
    assert not by_words & {"onnxruntime", "httpx2", "toolcrib.runs.entries"}
    assert not imported("search", "x") & {"anthropic", "fastapi", "boto3", "mcp", "jsonschema"}


def test_the_demo_runs_two_tools_and_says_that_claude_is_not_there(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("TOOLCRIB_EMBEDDING_MODEL")
    root = Path(__file__).parents[2]

    done = subprocess.run(
        [sys.executable, "-m", "examples.demo"], capture_output=True, text=True, cwd=root
    )

    assert "stand-in" in done.stdout and "34 working days, which is XXXIV" in done.stdout
    assert "Q3 and Q4 with 66 working days" in done.stdout
    assert re.search(r"of 42 tools. It never had to read [89]\d%", done.stdout)
