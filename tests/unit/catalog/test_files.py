"""Files and URLs on their way in and out, with the slips that people make in them."""

import json
import resource
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from toolcrib import Client
from toolcrib.errors import Invalid
from toolcrib.formats.documents import parse

CLI = [sys.executable, "-c", "from toolcrib.cli import main; main()"]


def tool(name, **target):
    place = {"target": {"type": "http", "url": "https://a.example/x", **target}} if target else {}
    return {"name": name, "input_schema": {"type": "object"}, **place}


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("- name: list\n  read_only: true\n  name: drop_table\n", 3),
        ("paths:\n  /a: {}\n  '/a': {}\n", 3),
        ("responses: {200: a,\n '200': b}", 2),
        ('{"mcpServers": {\n"a": {"b": "{"},\n"a": {}}}', 3),
        ('// A note.\n[{"a": 1},\n{"a": 1, "b": [{"a": 1}],\n"\\u0061": 2},]', 4),
        ("[mcp_servers.a]\ncommand = 'x'\n[mcp_servers.a]\n", 3),
    ],
)
def test_a_key_that_is_given_twice_is_refused_with_its_line(text, line):
    with pytest.raises(Invalid, match=rf"(again|twice).*line {line}\b|line {line}\b.*again"):
        parse(text.encode())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{type: string, default: 007}", {"default": "007"}),
        ("{type: string, const: 1.10, maxLength: 010}", {"const": "1.10", "maxLength": 10}),
        ("{type: number, default: 1.10}", {"default": 1.1}),
        ("{x: &e [01, TRUE, no], type: string, enum: *e}", {"enum": ["01", "TRUE", "no"]}),
        ("{type: array, items: {type: string}, default: [1e3]}", {"default": ["1e3"]}),
        (
            "{schema: {type: string}, example: 1.0, required: yes}",
            {"example": "1.0", "required": True},
        ),
        (
            "{type: boolean, default: off, required: [007, on]}",
            {"default": False, "required": ["007", "on"]},
        ),
        ("{url: u, variables: {v: {default: 1.10}}}", {"variables": {"v": {"default": "1.10"}}}),
        ("{url: u, headers: {A: 2, B: 1.10}}", {"headers": {"A": "2", "B": "1.10"}}),
        ("{properties: {default: {maximum: 1.50}}}", {"properties": {"default": {"maximum": 1.5}}}),
        ("{default: {name: 7, required: no}}", {"default": {"name": 7, "required": "no"}}),
        ('{"<<": 1}', {"<<": 1}),
    ],
)
def test_an_unquoted_yaml_value_means_what_its_place_calls_for(text, expected):
    found = parse(f"top: {text}".encode())["top"]
    assert json.dumps({key: found[key] for key in expected}) == json.dumps(expected)


@pytest.mark.parametrize(
    "broken", ['{"name": "d"', '{"name": "d', '{"name":', "oops", '{"a": 1, "a": 2}']
)
def test_a_broken_line_is_refused_by_its_number_and_nothing_is_lost(crib, tmp_path, broken):
    path, lines = tmp_path / "tools.jsonl", [json.dumps(tool(name)) for name in "abcde"]
    path.write_text("\n".join(lines))
    crib("import", path, "--source", "s")
    path.write_text("\n".join([*lines[:3], broken, lines[4], json.dumps(tool("f"))]))

    for report in (
        crib("import", path, "--source", "s", status=1),
        crib("sources", "sync", status=1),
    ):
        assert "line 4" in report["refused"][0]["reason"] and len(report["refused"]) == 1
    assert [each["name"][3:] for each in crib("tools")["tools"]] == list("abcdef")
    with pytest.raises(Invalid, match="line 4"):
        parse(path.read_bytes())


@pytest.mark.parametrize(
    "target",
    [
        {"url": "https://a.example/x?api_key=tiger"},
        {"url": "https://a.example/x?format=json&appid=tiger"},
        {"url": "https://a.example/x?k=Tiger1"},
        {"url": "https://a.example/hooks/T0/tiger7Zk2Lm9Xw4Rt8Vb1"},
        {"headers": {"X-Auth": "tiger"}},
        {"headers": {"Cookie": "id=tiger"}},
        {"headers": {"X-Whatever": "tiger-horse-battery"}},
        {"type": "mcp", "tool": "t", "url": "https://a.example/mcp?sig=tiger"},
    ],
)
def test_a_key_in_a_hand_written_target_is_refused(crib, file, target):
    report = crib("import", file([tool("a", **target), tool("b")]), status=1)
    with Client() as client, pytest.raises(Invalid, match="Name a secret"):
        client.add(tool("a", **target))

    assert report["stored"] == ["b"]
    assert "tiger" not in json.dumps([report, crib("export")]).lower()


def test_settings_in_a_hand_written_target_are_kept(crib, file):
    url = (
        "https://a.example/v2/{id}?format=json&api-version=2024-01-01-preview&fields=id,created_at"
    )
    headers = {"Accept": "application/vnd.a+json;version=2", "X-Team": "blue", "X-Shop": "A1b2C3"}
    given = tool("a", url=url, headers=headers) | {"x-public": ["X-Shop"]}
    given["input_schema"] |= {"properties": {"id": {"type": "string"}}, "required": ["id"]}

    assert crib("import", file([given]))["stored"] == ["a"]
    assert crib("import", file(crib("export")))["refused"] == []


def test_a_key_is_refused_when_a_tool_is_replaced(server):
    assert server.admin.put("/v1/tools/a", json=tool("a", method="GET")).is_success
    for name in "ab":
        reply = server.admin.put(f"/v1/tools/{name}", json=tool(name, headers={"X-Auth": "tiger"}))
        assert reply.status_code == 422 and "tiger" not in reply.text


def test_an_export_that_cannot_be_written_leaves_the_last_one(crib, file, tmp_path):
    crib("import", file([tool("a") | {"description": "long " * 100_000}]))
    backup = tmp_path / "backups" / "catalog.json"
    backup.parent.mkdir()
    backup.write_text("earlier")
    backup.chmod(0o640)

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    done = subprocess.run([*CLI, "export", backup], capture_output=True, preexec_fn=small_files)
    assert done.returncode == 1 and b"catalog.json" in done.stderr
    assert backup.read_text() == "earlier" and list(backup.parent.iterdir()) == [backup]

    crib("export", backup, text=True)
    assert json.loads(backup.read_text())["tools"] and backup.stat().st_mode & 0o777 == 0o640


def test_many_large_tools_are_added_to_a_server(remote):
    with Client() as client:
        report = client.add(*(tool(f"t{n}") | {"x-note": "é" * 50_000} for n in range(45)))
    assert len(report.stored) == 45


@pytest.mark.parametrize("emoji", ["😀", "\\ud83d\\ude00"])
def test_a_large_file_with_an_emoji_is_refused_within_a_gigabyte(tmp_path, emoji):
    path = tmp_path / "large.json"
    path.write_bytes(b'["' + b"x" * 190_000_000 + emoji.encode() + b'"]')

    def one_gigabyte():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    done = subprocess.run([*CLI, "import", path], capture_output=True, preexec_fn=one_gigabyte)
    path.unlink()
    assert done.stderr.startswith(b"Error: The document") and b"Split it" in done.stderr


@pytest.fixture
def guarded(monkeypatch):
    """An API whose description, in two files, needs the API's own token."""
    monkeypatch.setenv("TOOLCRIB_SECRET_SHOP", "tigerword")
    pages = {
        "/openapi.json": {
            "openapi": "3.1.0",
            "info": {"title": "Shop"},
            "paths": {"/a": {"$ref": "a.json"}},
        },
        "/a.json": {"get": {"operationId": "list_a"}},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            has_token = "tigerword" in f"{self.path} {self.headers}"
            site.tokens += has_token
            self.send_response(200 if has_token else 401)
            self.end_headers()
            self.wfile.write(json.dumps(pages[self.path.partition("?")[0]]).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.url, site.tokens = f"http://127.0.0.1:{site.server_port}/openapi.json", 0
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.mark.parametrize("option", ["--bearer=shop", "--header-key=K=shop", "--query-key=k=shop"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_document_is_fetched_with_the_sources_credentials(
    crib, guarded, option, is_remote, request
):
    if is_remote:
        request.getfixturevalue("remote")
    assert crib("import", guarded.url, "--source", "s", option)["stored"] == ["s__list_a"]
    assert (
        crib("sources", "sync")["stored"] == crib("import", guarded.url, "--source", "s")["stored"]
    )


def test_credentials_for_another_origin_do_not_fetch_a_document(crib, guarded, site):
    with pytest.raises(Invalid, match="401"):
        crib("import", guarded.url, "--bearer", "shop", "--base-url", site.url)
    assert guarded.tokens == 0
