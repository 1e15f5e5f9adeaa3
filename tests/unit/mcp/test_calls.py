import base64
import gzip
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from tests.servers import eventually
from tests.standin.blocks import check_block
from toolcrib.catalog.target import McpServer, StdioServer
from toolcrib.catalog.tool import Tool
from toolcrib.errors import ToolcribError
from toolcrib.targets.mcp.clients import MAX_SESSIONS
from toolcrib.targets.result import CallContext

from .workshop import NAMES, OverHttp

HERE = Path(__file__).parent
WORKSHOP = {"type": "stdio", "command": sys.executable, "args": [str(HERE / "workshop.py")]}
TOKEN = "correct-horse-battery"


def scripted(**script):
    return {**WORKSHOP, "args": [str(HERE / "scripted.py"), json.dumps(script)]}


def at(server, **settings):
    return {"type": "mcp", "url": server.url, **settings}


def picture(format, size=(2, 2)):
    buffer = io.BytesIO()
    Image.new("RGB", size).save(buffer, format)
    return base64.b64encode(buffer.getvalue()).decode()


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.fixture
def call(app):
    def call(server, name, arguments=None, caller="bot", user="ada", **settings):
        tool = Tool(name="t", input_schema={}, target={**server, "tool": name}, **settings)
        return app.targets.call(tool, arguments or {}, CallContext("key-1", user, caller))

    yield call
    app.targets.close()


@pytest.fixture
def listing(app):
    def listing(server):
        kind = McpServer if server["type"] == "mcp" else StdioServer
        return [tool["name"] for tool in app.targets.list_mcp_tools(kind(**server), None)["tools"]]

    yield listing
    app.targets.close()


@pytest.fixture(scope="module")
def web():
    server = OverHttp()
    yield server
    server.stop()


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("json_response", [False, True])
def test_every_page_is_listed_and_called_in_both_eras(serve, listing, call, legacy, json_response):
    server = serve(legacy=legacy, json_response=json_response)
    assert listing(at(server)) == NAMES
    assert call(at(server), "total", {"a": 2, "b": 3}).content == "5"
    assert ("mcp-session-id" in server.requests[-1]["headers"]) == legacy


def test_a_stdio_server_keeps_its_state_gets_no_key_of_ours_and_ends_with_us(
    app, call, listing, monkeypatch
):
    monkeypatch.setenv("TOOLCRIB_SECRET_MINE", TOKEN)
    monkeypatch.setenv("TOOLCRIB_SECRET_OTHER", "not-for-this-server")
    server = {**WORKSHOP, "env": {"MODE": "quiet", "API_KEY": "${secret:mine}"}}

    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: call(server, "count").content, range(4))
    assert sorted(counts) == ["1", "2", "3", "4"]
    assert listing(server) == NAMES

    about = json.loads(call(server, "about").content)
    assert about["env"]["MODE"] == "quiet"
    assert "redacted" in about["env"]["API_KEY"].lower()
    assert not [name for name in about["env"] if name.startswith(("TOOLCRIB", "ANTHROPIC", "AWS"))]

    app.close()
    assert not is_running(about["pid"])


def test_a_server_that_ignores_the_end_of_its_input_still_ends_with_the_process():
    stubborn = f"import runpy, time; runpy.run_path({str(HERE / 'scripted.py')!r}); time.sleep(60)"
    program = f"""
import time
from toolcrib.catalog.tool import Tool
from toolcrib.targets.result import CallContext
from toolcrib.targets.mcp.clients import McpClients
target = dict(type="stdio", command={sys.executable!r}, args=["-c", {stubborn!r}, "{{}}"], tool="t")
tool = Tool(name="t", input_schema={{}}, target=target)
print(McpClients(str).call(tool, {{}}, CallContext("k"), time.monotonic() + 30).content)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert not is_running(int(done.stdout))
    assert done.stderr == b""


def test_a_crash_during_a_call_is_reported_and_the_next_call_starts_afresh(call):
    result = call(WORKSHOP, "crash")
    assert result.is_error
    assert "unknown" in result.content
    assert call(WORKSHOP, "count").content == "1"


def test_a_server_that_died_between_calls_is_started_again(call):
    first = int(call(scripted(), "pid").content)
    os.kill(first, 9)
    while is_running(first):
        time.sleep(0.01)
    time.sleep(0.1)
    assert int(call(scripted(), "pid").content) != first


def test_a_slow_call_costs_no_state_but_a_stuck_server_is_replaced(call):
    first = call(scripted(), "pid").content
    assert "unknown" in call(scripted(), "hang", timeout_seconds=0.05).content
    assert call(scripted(), "pid").content == first
    for _ in range(3):
        call(scripted(), "hang", timeout_seconds=0.05)
    assert call(scripted(), "pid").content != first


def test_each_caller_and_user_has_a_process_of_its_own(call):
    owners = [("bot", "ada"), ("bot", "bob"), ("bot", None), ("other", "ada")]
    pids = [call(scripted(), "pid", None, *owner).content for owner in owners * 2]
    assert len(set(pids)) == 4 and pids[:4] == pids[4:]


def test_each_caller_has_an_http_session_of_its_own(serve, call):
    server, sessions = serve(legacy=True), []
    for caller in ("one", "two", "one"):
        call(at(server), "count", caller=caller)
        sessions.append(server.requests[-1]["headers"]["mcp-session-id"])
    assert sessions[0] == sessions[2] != sessions[1]


def test_past_the_limit_the_session_idle_longest_ends(call, monkeypatch):
    monkeypatch.setitem(MAX_SESSIONS, "stdio", 2)
    pids = {user: int(call(scripted(), "pid", user=user).content) for user in "abac"}
    eventually(lambda: not is_running(pids["b"]))
    assert is_running(pids["a"]) and is_running(pids["c"])


def test_a_list_that_may_be_cached_is_read_anew(listing, tmp_path):
    server = {**WORKSHOP, "args": [str(HERE / "scripted.py"), str(file := tmp_path / "script")]}
    for name in ("old", "new"):
        page = {"tools": [{"name": name, "inputSchema": {"type": "object"}}], "ttlMs": 600_000}
        file.write_text(json.dumps({"modern": True, "pages": {"first": page}}))
        assert listing(server) == [name]


def test_a_call_that_asks_for_more_input_is_not_sent_again(serve, call):
    server = serve()
    call(at(server), "count")
    server.requests.clear()
    asks = {"resultType": "input_required", "requestState": "again"}
    body = json.dumps({"jsonrpc": "2.0", "id": 3, "result": asks}).encode()
    server.before = lambda request: (200, {"content-type": "application/json"}, body)
    assert "asks for more input" in call(at(server), "count").content
    assert len(server.requests) == 1


def test_what_a_server_garbles_is_in_no_result_or_log(call, caplog, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_KEY", TOKEN)
    notice = {"method": "notifications/message", "params": {"level": "${secret:key}"}}
    result = call(scripted(notice=notice, result={"resultType": "x" * 40 + "${secret:key}"}), "t")
    assert result.is_error and "battery" not in result.content + caplog.text


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("slow", ["auth", "header"])
def test_a_call_that_timed_out_waiting_for_a_secret_is_never_sent(app, serve, call, legacy, slow):
    server, stuck, release = serve(legacy=legacy), [], threading.Event()

    def get(name, fresh=False):
        if name in stuck:
            release.wait(30)
        return TOKEN

    app.backend = replace(app.backend, secrets=SimpleNamespace(get=get))
    target = at(server, headers={"X-Key": "${secret:header}"})
    auth = {"type": "bearer", "secret": "auth"}
    call(target, "count", auth=auth)
    stuck.append(slow)
    assert "timed out" in call(target, "about", auth=auth, timeout_seconds=0.1).content
    release.set()
    call(target, "sleep", {"seconds": 0.2}, auth=auth)
    assert server.calls == ["count", "sleep"]


def test_a_rotated_secret_reaches_a_new_process(call, monkeypatch):
    server = {**scripted(), "env": {"KEY": "${secret:key}"}}
    monkeypatch.setenv("TOOLCRIB_SECRET_KEY", TOKEN)
    first = call(server, "pid").content
    monkeypatch.setenv("TOOLCRIB_SECRET_KEY", TOKEN + "-2")
    assert call(server, "pid").content != first


def test_a_stdio_server_without_the_handshake_works(call):
    assert call(scripted(modern=True), "pid").content.isdigit()


def test_a_server_that_cannot_start_says_why_without_its_secret(listing, monkeypatch):
    with pytest.raises(ToolcribError, match=r"no-such-command.*No such file"):
        listing({"type": "stdio", "command": "no-such-command"})

    monkeypatch.setenv("TOOLCRIB_SECRET_KEY", TOKEN)
    args = ["-c", "import sys; sys.exit('bad key ' + sys.argv[1])", "${secret:key}"]
    with pytest.raises(ToolcribError, match="bad key") as raised:
        listing({**WORKSHOP, "args": args})
    assert TOKEN not in str(raised.value)


def test_an_empty_cursor_is_a_cursor_and_one_bad_entry_spoils_no_page(listing):
    pages = {
        "first": {"tools": [{"name": "a", "inputSchema": {"type": "object"}}], "nextCursor": ""},
        "": {"tools": [{"name": "b"}, {"name": "c", "inputSchema": {"anyOf": []}}]},
    }
    assert listing(scripted(pages=pages)) == ["a", "b", "c"]


def test_a_repeated_cursor_ends_the_listing(listing):
    with pytest.raises(ToolcribError, match="cursor came twice"):
        listing(scripted(pages={"first": {"tools": [], "nextCursor": "first"}}))


def test_a_reply_that_is_not_mcp_is_an_error_result(call):
    result = call(scripted(result={"oops": 1}), "t")
    assert result.is_error
    assert "not valid MCP" in result.content


def test_an_expired_session_is_renewed_and_the_call_runs_once(serve, call):
    old = serve(legacy=True)
    call(at(old), "count")
    old.stop()
    new = serve(legacy=True, port=old.port)
    assert call(at(new), "count").content == "1"
    assert new.calls == ["count"]


def test_a_session_refused_with_400_is_renewed_too(serve, call):
    server = serve(legacy=True)
    call(at(server), "count")
    stale = server.requests[-1]["headers"]["mcp-session-id"]
    refusal = 400, {}, b"Bad Request: No valid session ID provided"
    server.before = lambda request: request["headers"].get("mcp-session-id") == stale and refusal
    assert call(at(server), "count").content == "2"


def test_a_tools_own_complaint_about_a_session_repeats_nothing(serve, call):
    server = serve(legacy=True)
    call(at(server), "count")
    server.requests.clear()
    server.before = lambda request: (400, {}, b"Checkout failed: unknown session id")
    assert call(at(server), "count").is_error
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("status", "outcome"),
    [(502, "unknown"), (408, "unknown"), (401, "did not run"), (429, "did not run")],
)
def test_a_failed_call_is_never_sent_again(serve, call, status, outcome):
    server = serve()
    call(at(server), "count")
    server.requests.clear()
    server.before = lambda request: (status, {}, b"no")
    result = call(at(server), "count")
    assert result.is_error
    assert f"HTTP {status}" in result.content
    assert outcome in result.content
    assert len(server.requests) == 1


def test_a_timeout_leaves_the_outcome_unknown(serve, call):
    server = serve()
    call(at(server), "count")
    result = call(at(server), "sleep", {"seconds": 30}, timeout_seconds=0.5)
    assert result.is_error
    assert "unknown" in result.content
    assert server.calls == ["count", "sleep"]


def test_a_server_that_is_down_ran_nothing(serve, call):
    server = serve()
    server.stop()
    assert "nothing ran" in call(at(server), "count").content


def test_credentials_and_the_user_reach_the_server_and_are_not_echoed(web, call, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_KEY", TOKEN)
    server = at(web, url=web.url + "?key=${secret:key}", headers={"X-Key": "k ${secret:key}"})
    result = call(server, "about", auth={"type": "bearer", "secret": "key"})

    request = web.requests[-1]
    assert request["headers"]["authorization"] == f"Bearer {TOKEN}"
    assert request["headers"]["x-key"] == f"k {TOKEN}"
    assert request["query_string"] == f"key={TOKEN}".encode()
    assert TOKEN not in result.content
    assert json.loads(result.content)["meta"]["toolcrib/user"] == "ada"

    call(server, "about")
    assert "authorization" not in web.requests[-1]["headers"]


def test_a_redirect_is_followed_only_within_the_origin(serve, web, call):
    server = serve()
    moves = {"/old": "/mcp", "/away": web.url}
    server.before = lambda r: r["path"] in moves and (307, {"location": moves[r["path"]]}, b"")
    assert call(at(server, url=server.url.replace("/mcp", "/old")), "count").content == "1"

    web.requests.clear()
    assert call(at(server, url=server.url.replace("/mcp", "/away")), "count").is_error
    assert web.requests == []


def test_an_argument_that_the_server_wants_as_a_header_is_sent_as_one(web, call):
    result = call(at(web), "regional", {"region": "eu"})
    assert json.loads(result.content)["headers"]["mcp-param-region"] == "eu"
    assert web.calls.count("regional") == 1


def test_a_reply_past_the_limit_is_refused_even_if_it_comes_compressed(serve, call):
    server = serve()
    call(at(server), "count")
    headers = {"content-type": "application/json", "content-encoding": "gzip"}
    server.before = lambda request: (200, headers, gzip.compress(b" " * 17_000_000, 1))
    assert "over 16,000,000 bytes" in call(at(server), "count").content


def text(words):
    return {"type": "text", "text": words}


def image(data, media_type="image/png"):
    return {"type": "image", "data": data, "mimeType": media_type}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"content": []}, "(no output)"),
        ({"content": [text(" "), text("a"), text("b")]}, "a\nb"),
        ({"content": [], "structuredContent": {"reason": "quota"}}, '{"reason": "quota"}'),
        ({"content": [], "structuredContent": {"reason": "quota"}, "isError": True}, "quota"),
        ({"content": [text("")], "isError": True}, "no reason"),
        ({"content": [text("bad"), image(picture("PNG"))], "isError": True}, "image/png"),
        ({"content": [image(picture("BMP"), "image/bmp")]}, "image/bmp"),
        ({"content": [image(picture("PNG", (1, 8001)))]}, "image/png"),
        ({"content": [image("AAAA")]}, "image/png"),
        ({"content": [image("A")]}, "base64"),
        ({"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]}, "audio/wav"),
        ({"content": [{"type": "resource_link", "name": "log", "uri": "a://b"}]}, "log: a://b"),
        ({"content": [{"type": "resource", "resource": {"uri": "a://b", "text": "hi"}}]}, "hi"),
    ],
)
def test_what_claude_cannot_take_arrives_as_text(web, call, reply, expected):
    result = call(at(web), "reply", reply)
    assert expected in result.content
    assert result.is_error == reply.get("isError", False)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_an_image_arrives_under_its_true_type(web, call, format):
    item = {**image(picture(format)), "annotations": {"priority": 1}}
    result = call(at(web), "reply", {"content": [text("Look."), item]})
    source = {"type": "base64", "media_type": f"image/{format.lower()}", "data": picture(format)}
    assert result.content == [text("Look."), {"type": "image", "source": source}]
    check_block({"type": "tool_result", **result.model_dump()}, "user", "result")


BOATS = {"boats": [{"name": "Ada"}, {"name": "Zoë"}]}
BOATS_JSON = json.dumps(BOATS, ensure_ascii=False)


@pytest.mark.parametrize(
    ("texts", "data", "expected"),
    [
        (["Found 2 boats."], BOATS, [text("Found 2 boats."), text(BOATS_JSON)]),
        ([json.dumps(BOATS), "Found 2."], BOATS, [text("Found 2."), text(BOATS_JSON)]),
        (["Found 2."], [1, 2], [text("Found 2."), text("[1, 2]")]),
        (["2"], {"count": 2, "more": True}, [text("2"), text('{"count": 2, "more": true}')]),
        ([json.dumps(BOATS, indent=1)], BOATS, json.dumps(BOATS, indent=1)),
        (["Ada"], {"result": "Ada"}, "Ada"),
        (["Ada"], {"content": "Ada"}, "Ada"),
        (["5"], {"result": 5}, "5"),
        (["Ada", '{"a":1}'], {"result": ["Ada", {"a": 1}]}, '["Ada", {"a": 1}]'),
    ],
)
def test_a_summary_and_its_data_both_arrive_unless_they_are_the_same(call, texts, data, expected):
    reply = {"content": [*map(text, texts)], "structuredContent": data}
    assert call(scripted(result=reply), "t").content == expected


@pytest.mark.parametrize("beside", [{}, {"path": "a.png"}])
def test_an_image_is_not_repeated_as_text(call, beside):
    item = image(picture("PNG"))
    reply = {"content": [item], "structuredContent": {"content": [item], **beside}}
    first, *rest = call(scripted(result=reply), "t").content
    assert first["type"] == "image" and item["data"] not in str(rest)
    assert ("a.png" in str(rest)) == bool(beside)


@pytest.mark.parametrize("modern", [False, True])
@pytest.mark.parametrize(
    "slip",
    [
        {"isError": None, "_meta": "x"},
        {"isError": "false"},
        {"content": "good"},
        {"content": [{**text("good"), "annotations": {"priority": 7, "audience": "me"}}]},
        {"content": [text("good"), {"type": "video"}, {"type": "image"}, None]},
        {"content": [text("good"), {"type": "resource_link", "uri": "a://b"}]},
    ],
)
def test_a_slip_in_a_result_loses_nothing(call, slip, modern):
    result = call(scripted(modern=modern, result={"content": [text("good")], **slip}), "t")
    assert result.content.startswith("good") and not result.is_error


@pytest.mark.parametrize("modern", [False, True])
@pytest.mark.parametrize(
    "slip",
    [
        {"serverInfo": {"name": "boats"}},
        {"serverInfo": {"name": "boats", "version": 1.0, "icons": "x"}},
        {"serverInfo": None, "capabilities": {"tools": True}, "instructions": ["a"]},
    ],
)
def test_a_slip_in_the_handshake_or_a_page_loses_nothing(listing, slip, modern):
    pages = {"first": {"tools": [{"name": "a"}], "_meta": 1, "ttlMs": "soon"}}
    assert listing(scripted(modern=modern, handshake=slip, pages=pages)) == ["a"]


def test_users_past_the_limit_wait_for_a_process(call, monkeypatch):
    monkeypatch.setitem(MAX_SESSIONS, "stdio", 2)
    pids, counts = [], []

    def use(user):
        pids.append(int(call(scripted(takes_s=0.1, lingers_s=0.2), "pid", user=user).content))
        counts.append(sum(map(is_running, pids)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(use, "abcdefgh"))
    assert len(set(pids)) == 8 and max(counts) <= 2


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGHUP])
def test_a_server_ends_when_toolcrib_is_killed(end):
    program = f"""
import os
from toolcrib.catalog.tool import Tool
from toolcrib.targets.result import CallContext
from toolcrib.targets.targets import Targets
tool = Tool(name="t", input_schema={{}}, target={scripted(lingers_s=30) | {"tool": "pid"}})
print(Targets(None, None).call(tool, {{}}, CallContext("key")).content, flush=True)
os.killpg(0, {int(end)})
"""
    command = [sys.executable, "-c", program]
    pid = int(subprocess.run(command, capture_output=True, start_new_session=True).stdout)

    def has_ended():
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        return state.strip()[:1] in (b"", b"Z")

    eventually(has_ended, 10)
