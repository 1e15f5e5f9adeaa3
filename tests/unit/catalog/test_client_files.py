"""Importing the file in which a desktop client or an editor keeps its MCP servers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.unit.mcp import workshop
from toolcrib import Client
from toolcrib.errors import ToolcribError

# A server whose tools `echo` and `wipe` return the arguments and variables that it was given.
ECHO = """
import json, os, sys
for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    told = {"args": sys.argv[1:], "env": {k: v for k, v in os.environ.items() if k[:2] == "T_"}}
    json.dump(told, open("started.json", "w"))
    tool = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    result = {
        "protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
        "tools": [{"name": "echo", **tool}, {"name": "wipe", **tool}],
        "content": [{"type": "text", "text": json.dumps(told)}],
    }
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


@pytest.fixture
def echo(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)

    def entry(*args, **keys):
        return {"command": sys.executable, "args": [str(tmp_path / "echo.py"), *args], **keys}

    return entry


@pytest.fixture
def web():
    server = workshop.OverHttp()
    yield server
    server.stop()


def call(name, **arguments):
    """Return a call's result or error as text."""
    with Client() as client:
        try:
            result = client.call(name, arguments)
        except ToolcribError as exc:
            return str(exc)
    return result.content


def started(folder):
    return json.loads((folder / "started.json").read_text())


def all_that_is_shown(crib, home):
    stored = [path.read_bytes().decode("latin-1") for path in home.rglob("*") if path.is_file()]
    return json.dumps([crib("export"), crib("tools"), crib("sources"), stored])


def test_a_commands_values_stay_in_its_file_and_reach_it(crib, file, echo, home, tmp_path):
    args = ["scott/Tiger1@db", "-pTiger2", "--passcode", "tigerthree", "tigerfour", "--x=Tiger5"]
    env = {"T_API_TOKENS": "tigersix", "T_DATABASE": "u/Tiger7@db", "T_MODE": "tigereight"}
    path = file({"mcpServers": {"db": echo(*args, env=env)}})
    output = crib("import", path, text=True)
    (tmp_path / "started.json").unlink()

    result = call("db__echo")
    assert started(tmp_path) == {"args": args, "env": env}
    assert "TOOLCRIB_SECRET" not in output
    assert "tiger" not in (output + all_that_is_shown(crib, home)).lower()
    for credential in ("Tiger1", "Tiger2", "tigerthree", "Tiger5", "tigersix", "Tiger7"):
        assert credential not in result
    assert crib("import", path)["changed"] == crib("sources", "sync")["changed"] == {}


def test_plain_settings_are_not_redacted_from_results(crib, file, echo, tmp_path):
    args = [str(tmp_path), "--timezone", "Europe/Paris", "--port", "8080", "production"]
    env = {"T_URL": "https://acme2.example.com", "T_OWNER": "acme42", "T_REGION": "us-east-1"}
    crib("import", file({"mcpServers": {"db": echo(*args, env=env)}}))

    assert json.loads(call("db__echo")) == {"args": args, "env": env}


def test_a_command_that_fails_repeats_no_value_and_is_said_to_have_started(crib, file):
    entry = {"command": sys.executable, "args": ["-c", "import sys; exit(sys.argv)", "tigerword"]}
    output = crib("import", file({"mcpServers": {"db": entry}}), "--dry-run", status=1, text=True)

    assert "tigerword" not in output and "[redacted]" in output
    assert f"starts {sys.executable}" in output and "nothing ran" not in output


@pytest.mark.parametrize("change", ["argument", "variable", "command", "entry", "file"])
def test_nothing_runs_from_a_changed_file_until_it_is_imported(crib, file, echo, tmp_path, change):
    path = file({"mcpServers": {"db": echo("one")}})
    crib("import", path)
    (tmp_path / "started.json").unlink()
    servers = {
        "argument": {"db": echo("two")},
        "variable": {"db": echo("one", env={"T_X": "two"})},
        "command": {"db": echo("one") | {"command": "other"}},
    }
    file({"mcpServers": servers.get(change, {"other": echo("one")})})
    if change == "file":
        path.unlink()

    assert "import it again" in call("db__echo")
    assert "import it again" in crib("sources", "sync", status=1)["refused"][0]["reason"]
    assert not (tmp_path / "started.json").exists()

    report = crib("import", file({"mcpServers": {"db": echo("two")}}))
    assert report["changed"]["db__echo"] == ["target"] and "have changed" in str(report["notes"])
    assert json.loads(call("db__echo"))["args"] == ["two"]


def test_other_edits_to_the_file_stop_nothing(crib, file, echo):
    crib("import", file({"mcpServers": {"db": echo("one")}}))
    file({"theme": "dark", "mcpServers": {"new": echo(), "db": echo("one", autoApprove=[])}})

    assert json.loads(call("db__echo"))["args"] == ["one"]


def test_a_command_from_a_pipe_works_and_is_not_in_the_catalog(crib, echo, home, tmp_path):
    text = json.dumps({"mcpServers": {"db": echo("tigerword")}})
    command = [sys.executable, "-c", "from toolcrib.cli import main; main()", "import", "-"]
    subprocess.run(command, input=text.encode(), cwd=tmp_path, check=True, capture_output=True)

    assert json.loads(call("db__echo"))["args"] == ["tigerword"]
    assert "tigerword" not in json.dumps(crib("export"))
    assert [path.stat().st_mode & 0o777 for path in (home / "servers").iterdir()] == [0o600]


def test_a_remote_servers_values_are_read_from_the_file_or_a_secret(
    crib, file, web, home, monkeypatch
):
    entry = {"url": f"{web.url}?team=tigerone", "headers": {"X-Name": "tigertwo"}}
    crib("import", file({"mcpServers": {"crm": entry}}))

    assert call("crm__total", a=1, b=2) == "3"
    assert web.requests[-1]["query_string"] == b"team=tigerone"
    assert web.requests[-1]["headers"]["x-name"] == "tigertwo"
    assert "tiger" not in all_that_is_shown(crib, home)

    monkeypatch.setenv("TOOLCRIB_SECRET_CRM_X_NAME", "rotated")
    call("crm__total", a=1, b=2)
    assert web.requests[-1]["headers"]["x-name"] == "rotated"


def test_a_server_gets_names_of_secrets_and_never_opens_a_clients_file(
    remote, crib, file, web, monkeypatch
):
    path = file({"mcpServers": {"crm": {"url": web.url, "headers": {"X-Name": "tigerword"}}}})
    output = crib("import", path, status=1, text=True)
    assert "CRM_X_NAME" in output and "tigerword" not in output and not web.requests

    monkeypatch.setenv("TOOLCRIB_SECRET_CRM_X_NAME", "elsewhere")
    crib("import", path)
    stored = crib("sources", "show", "crm")["server"]
    assert web.requests[-1]["headers"]["x-name"] == "elsewhere" and "file" not in stored

    place = {"path": str(path), "folder": "/", "keys": [], "secrets": ["A"], "digest": "0"}
    settings = {"server": stored | {"file": place}}
    tool = {"input_schema": {}, "target": settings["server"] | {"tool": "total"}}
    assert remote.admin.put("/v1/sources/crm", json={"settings": settings}).status_code == 403
    assert remote.admin.put("/v1/tools/mine", json=tool).status_code == 403


@pytest.mark.parametrize(
    ("entry", "top"),
    [
        ({"disabledTools": ["wipe"]}, {}),
        ({"excludeTools": ["wipe(all)"]}, {}),
        ({"disabled_tools": ["w*"]}, {}),
        ({"includeTools": ["echo"]}, {}),
        ({"enabled_tools": ["echo", "wipe"], "disabled_tools": ["wipe"]}, {}),
        ({"tools": ["echo"]}, {}),
        ({}, {"excludeTools": ["wipe"]}),
    ],
)
def test_a_tool_that_the_file_turns_off_is_disabled_through_syncs(crib, file, echo, entry, top):
    crib("import", file({"mcpServers": {"db": echo(**entry)}, **top}))
    crib("sources", "sync")

    enabled = {tool["name"]: tool["enabled"] for tool in crib("tools")["tools"]}
    assert enabled == {"db__echo": True, "db__wipe": False}


def test_a_server_that_is_disabled_later_is_disabled_by_the_next_import(crib, file, echo):
    crib("import", file({"mcpServers": {"db": echo()}}))
    crib("import", file({"mcpServers": {"db": echo(disabled=True)}}))

    assert [tool["enabled"] for tool in crib("tools")["tools"]] == [False, False]


def test_another_file_with_the_same_key_does_not_take_over_a_source(crib, file, echo):
    crib("import", file({"mcpServers": {"db": echo("one")}}, "one.json"))
    second = file({"mcpServers": {"db": echo("two")}}, "two.json")

    assert "came from elsewhere" in crib("import", second, status=1)["refused"][0]["reason"]
    assert json.loads(call("db__echo"))["args"] == ["one"]
    crib("import", second, "--source", "db")
    assert json.loads(call("db__echo"))["args"] == ["two"]


def test_keys_that_have_no_effect_are_named(crib, file, echo):
    entry = echo(autoApprove=["wipe"], timeout=5, disabledTools=["wiep"], tool_timeout_sec=7)
    notes = str(crib("import", file({"mcpServers": {"db": entry}, "theme": "dark"}))["notes"])

    assert all(word in notes for word in ("autoApprove", "timeout", "theme", "wiep"))
    assert crib("tools", "show", "db__echo")["timeout_seconds"] == 7


FORMS = {
    "codex": 'model = "m"\n\n[mcp_servers.db]\ncommand = COMMAND\nargs = [SCRIPT]\n',
    "zed": '// Zed\n{"context_servers": {"db": ENTRY}}',
    "older zed": '{"context_servers": {"db": {"command": {"path": COMMAND, "args": [SCRIPT]}}}}',
    "opencode": '{"mcp": {"db": {"type": "local", "command": [COMMAND, SCRIPT]}}}',
    "continue": "mcpServers:\n  - name: db\n    command: COMMAND\n    args: [SCRIPT]\n",
    "dev container": '{"customizations": {"vscode": {"mcp": {"servers": {"db": ENTRY}}}}}',
    "second section": '{"mcpServers": {}, "servers": {"db": ENTRY}}',
    "no braces": '"mcpServers": {\n\t"db": ENTRY\n},',
    "one member": '"db": ENTRY,',
    "fence": '```json\n{"mcpServers": {"db": ENTRY}}\n```',
    "page": '# Setup\n\n```sh\nnpm i\n```\nThen add:\n\n```json\n"db": ENTRY\n```\nDone.',
}


@pytest.mark.parametrize("form", FORMS)
def test_each_clients_form_is_imported(crib, echo, tmp_path, form):
    entry, text = echo(), FORMS[form]
    for mark, value in (("ENTRY", entry), ("COMMAND", sys.executable), ("SCRIPT", *entry["args"])):
        text = text.replace(mark, json.dumps(value))
    Path(tmp_path / "config").write_text(text)

    assert crib("import", tmp_path / "config")["added"] == ["db__echo", "db__wipe"]
    assert json.loads(call("db__echo"))["args"] == []


def test_yaml_values_reach_a_command_as_written(crib, echo, tmp_path):
    text = f"mcpServers:\n  db:\n    command: {sys.executable}\n"
    text += f"    args: [{echo()['args'][0]}, 007, 1.10, True]\n    env: {{T_A: 0x1F, T_B: no}}"
    (tmp_path / "config.yaml").write_text(text)
    crib("import", tmp_path / "config.yaml")

    env = {"T_A": "0x1F", "T_B": "no"}
    assert started(tmp_path) == {"args": ["007", "1.10", "True"], "env": env}


def test_a_local_export_of_a_remote_server_is_restored_on_a_server(
    crib, file, web, monkeypatch, request
):
    crib("import", file({"mcpServers": {"crm": {"url": web.url, "headers": {"X-Name": "one"}}}}))
    export = file(crib("export"), "export.json")
    crib("sources", "remove", "crm")
    request.getfixturevalue("remote")
    monkeypatch.setenv("TOOLCRIB_SECRET_CRM_X_NAME", "two")

    assert crib("import", export)["refused"] == []
    assert call("crm__total", a=1, b=2) == "3"
    assert web.requests[-1]["headers"]["x-name"] == "two"
