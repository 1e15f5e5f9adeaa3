"""From one import to an answer, through real MCP servers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.test_examples import blocks
from tests.standin import call, check_tool, say
from tests.unit.mcp import workshop
from toolcrib.access.caller import LOCAL, Caller
from toolcrib.catalog.admit import admit
from toolcrib.catalog.target import StdioServer
from toolcrib.errors import ToolcribError
from toolcrib.formats.mcp import list_tools
from toolcrib.formats.mcp_config import read_client_config
from toolcrib.operations.direct_call import CallRequest, call_tool
from toolcrib.operations.runs import start_run
from toolcrib.runs.models import RunRequest

BIN = Path(sys.executable).parent
pytestmark = pytest.mark.usefixtures("words_only")

TOKEN = "correct-horse-battery"


def cli(*args):
    done = subprocess.run([BIN / "toolcrib", *map(str, args)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def web():
    server = workshop.OverHttp()
    yield server
    server.stop()


def test_a_run_searches_calls_and_answers_over_stdio_and_http(
    web, claude, make_app, tmp_path, home
):
    """The file is the manual's, pointed at servers on this machine."""
    [text] = blocks("docs/mcp.md", "json")
    text = text.replace("https://mcp.example.com/mcp", web.url).replace("abc123", TOKEN)
    file = tmp_path / "claude_desktop_config.json"
    file.write_text(text.replace("mcp-server-time", str(BIN / "mcp-server-time")))
    web.before = lambda r: r["headers"].get("authorization") != f"Bearer {TOKEN}" and (401, {}, b"")

    by_file = blocks("docs/mcp.md", "sh")[0].splitlines()[1]
    output = cli(*by_file.replace(file.name, str(file)).split()[1:])
    assert "TOOLCRIB_SECRET" not in output
    assert TOKEN not in output

    app = make_app(prefetch=False)
    # Past twenty tools, none is loaded until it has been found.
    app.catalog.put([admit({"name": f"f{n}", "input_schema": {}}) for n in range(20)])
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    for query, name, arguments, expected in [
        ("convert time between timezones", "time__convert_time", zones, "T21:00:00+09:00"),
        ("add two numbers", "crm__total", {"a": 40, "b": 2}, "42"),
    ]:
        claude.script(
            call("search_tools", {"query": query}),
            call(name, arguments),
            lambda request: say(request.result_text),
        )
        run = start_run(app, LOCAL, RunRequest(message=query))
        assert run.status == "completed", run.error
        assert name in claude.requests[-2].references
        assert expected in run.text
    assert claude.rejected == []
    assert not [f for f in home.rglob("*") if f.is_file() and TOKEN.encode() in f.read_bytes()]


@pytest.mark.parametrize("read_only", [True, False], ids=["direct", "as a run"])
def test_callers_do_not_share_a_servers_state(app, read_only):
    target = {"type": "stdio", "command": sys.executable, "args": [workshop.__file__]}
    tool = {"name": "count", "input_schema": {}, "target": {**target, "tool": "count"}}
    app.catalog.put([admit(tool | {"read_only": read_only, "requires_approval": False})])
    one, two = (Caller(name=name, role="agent") for name in ("@one", "@two"))

    replies = [call_tool(app, caller, "count", CallRequest()) for caller in (one, two, one)]
    assert [reply.content for reply in replies] == ["1", "1", "2"]


def test_a_server_is_imported_by_its_address_and_a_key_in_it_stays_out(web, app):
    by_address = blocks("docs/mcp.md", "sh")[0].splitlines()[0]
    address = f"{web.url}?api_key={TOKEN}"
    output = cli(*by_address.replace("https://mcp.example.com/mcp", address).split()[1:])
    tools = list(app.catalog.scan())
    assert len(tools) == len(workshop.NAMES)
    assert [tool.name for tool in tools if not tool.requires_approval] == [
        "desk__about",
        "desk__total",
    ]
    assert TOKEN not in output + tools[0].model_dump_json()


@pytest.mark.parametrize(
    "entry",
    [
        {
            "command": sys.executable,
            "args": ["-c", "exit(__import__('sys').argv[2])", "--key", TOKEN],
        },
        {"url": "http://127.0.0.1:9/mcp", "headers": {"X-Key": f"{TOKEN}é"}},
    ],
)
def test_a_failed_listing_does_not_repeat_the_files_token(app, entry):
    (configured,) = read_client_config({"mcpServers": {"crm": entry}}, None)
    with pytest.raises(ToolcribError, match=r"redacted|X-Key") as raised:
        list_tools(app.targets, configured.server, None, configured.given)
    assert TOKEN not in str(raised.value)


def test_the_tools_of_real_servers_all_come_through(shared, app, tmp_path):
    files = (shared / "mcp").glob("*.tools.json")
    entries = [entry for file in files for entry in json.loads(file.read_text())["tools"]]
    (tmp_path / "script.json").write_text(json.dumps({"pages": {"first": {"tools": entries}}}))
    args = [str(Path(workshop.__file__).with_name("scripted.py")), str(tmp_path / "script.json")]

    raws = list_tools(
        app.targets, StdioServer(type="stdio", command=sys.executable, args=args), None
    )["tools"]
    assert [raw["target"]["tool"] for raw in raws] == [entry["name"] for entry in entries]
    assert len(raws) == 99
    for raw in raws:
        check_tool(admit(raw, "real").definition())
