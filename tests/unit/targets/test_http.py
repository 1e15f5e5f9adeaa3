import gzip
import json
import socket
import sys
import threading
import time
import traceback
from urllib.parse import parse_qsl, unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.servers import eventually
from toolcrib.catalog.target import HttpTarget
from toolcrib.targets.download import MAX_DOWNLOAD_BYTES

GIF = b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x01\x4c\x00;"


def test_arguments_fill_the_path_and_the_rest_is_json(call, stub):
    result = call("POST /bins/{id}", {"id": 7, "label": "é", "note": None})

    assert (result.content, result.is_error) == ("ok", False)
    assert stub.seen[0].target == "/bins/7"
    assert stub.seen[0].headers["Content-Type"] == "application/json"
    assert json.loads(stub.seen[0].body) == {"label": "é", "note": None}


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_get_and_delete_send_the_rest_as_the_query(call, stub, method):
    call(f"{method} /bins?v=2", {"q": "a&b=c", "open": True, "ids": [4, 5.0], "skip": None})

    assert stub.seen[0].target == "/bins?v=2&q=a%26b%3Dc&open=true&ids=4&ids=5"
    assert stub.seen[0].body == b""


def test_an_object_in_a_plain_query_is_json_and_adds_no_parameters(call, stub):
    call("GET /bins", {"filter": {"admin": True}})

    assert parse_qsl(stub.seen[0].query) == [("filter", '{"admin":true}')]


def test_placeholders_in_the_query_are_filled_or_left_out(call, stub):
    call("POST /find?q={q}&page={page}", {"q": "a&b"})

    assert stub.seen[0].target == "/find?q=a%26b"


@pytest.mark.parametrize("name", ["tenant", "Tenant", "tenant[]", "only", "only[owner][0]"])
def test_an_argument_cannot_replace_a_fixed_parameter(call, stub, name):
    assert "fixed" in call("GET /bins?tenant=a&only[owner]=me", {name: "b"}).content
    assert stub.seen == []
    assert not call("GET /bins?tenant=a&only[owner]=me", {"tenants": 1, "only[size]": 2}).is_error


@pytest.mark.parametrize("arguments", [{"_method": "DELETE"}, {"body": {"_method": "DELETE"}}])
def test_an_argument_cannot_change_the_method_unless_the_tool_has_it(call, stub, arguments):
    assert "_method" in call("POST /", arguments).content
    assert stub.seen == []
    assert not call("POST /", arguments, input_schema={"properties": {"_method": {}}}).is_error


@pytest.mark.parametrize(
    "value", ["", " ", None, [], "/", ".", "..", "../x", "a/../..", "..\\x", "%2e%2e", "..;x"]
)
def test_a_value_that_would_leave_the_path_is_refused(call, stub, value):
    result = call("DELETE /bins/{id}/label", {"id": value})

    assert result.is_error and "'id'" in result.content
    assert stub.seen == []


def test_two_values_cannot_make_a_dot_step_together(call, stub):
    assert call("GET /bins/{a}{b}/x", {"a": ".", "b": "."}).is_error
    assert stub.seen == []


@given(value=st.text("/\\.?#%@:{}2eEfF \r\né", max_size=8), user=st.text(min_size=1, max_size=8))
def test_any_text_stays_in_its_step_and_its_header(call, stub, value, user):
    stub.seen.clear()
    if not call("GET /bins/{id}/label", {"id": value}, user).is_error:
        _, bins, step, label = stub.seen[0].target.split("/")
        assert (bins, unquote(step), label) == ("bins", value, "label")
        assert unquote(stub.seen[0].headers["X-Toolcrib-User"]) == user
    else:
        assert stub.seen == []


@pytest.mark.parametrize(
    "url",
    [
        *("https://{host}/x", "https://a.test{path}", "https://a.test:{port}/", "{url}"),
        *("https://me:pw@a.test/", "file:///etc/hosts", "/x", "https://a.test/\r\nX: y"),
    ],
)
def test_a_url_without_one_fixed_host_cannot_be_stored(url):
    with pytest.raises(ValidationError):
        HttpTarget(type="http", url=url)


def test_a_call_carries_its_key_and_its_user(call, stub):
    call(user="Zoë\r\nX-Admin: 1")

    assert stub.seen[0].headers["Idempotency-Key"] == "call-1"
    assert stub.seen[0].headers["X-Toolcrib-User"] == "Zo%C3%AB%0D%0AX-Admin:%201"


def test_calls_share_a_connection_but_no_cookies(call, stub):
    stub.reply(200, "ok", {"Set-Cookie": "session=1; Path=/"})
    call()
    call()

    assert stub.seen[0].port == stub.seen[1].port
    assert "Cookie" not in stub.seen[1].headers


@pytest.mark.parametrize("status", [401, 404, 408, 429, 500, 503])
def test_a_failure_is_an_error_with_status_and_body_and_is_not_repeated(call, stub, status):
    stub.reply(status, "no such bin")
    result = call()

    assert result.is_error and f"HTTP {status}" in result.content and "no such" in result.content
    assert ("outcome is unknown" in result.content) == (status in (408, 500, 503))
    assert len(stub.seen) == 1


@pytest.mark.parametrize("read_only", [True, False])
@pytest.mark.parametrize("sent", [[], [b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"]])
def test_a_broken_connection_leaves_a_write_in_doubt(call, stub, read_only, sent):
    stub.answer = lambda seen: iter(sent)
    result = call(read_only=read_only)

    assert result.is_error and ("outcome is unknown" in result.content) != read_only
    assert len(stub.seen) == 1


def test_a_refused_connection_leaves_no_doubt(call, stub):
    stub.close()

    content = call().content
    assert stub.url.removeprefix("http://") in content and "Nothing was sent" in content


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_server_that_drips_holds_neither_a_call_nor_its_thread(call, stub, start):
    def drip(seen):
        yield start
        while True:
            time.sleep(0.02)
            yield b"x"

    call()  # The next call takes this one's connection, but not its deadline.
    stub.answer = drip
    result = call(timeout_seconds=0.5)

    assert result.is_error and "timed out" in result.content and "unknown" in result.content
    eventually(calls_have_ended, 10)


def test_a_write_that_timed_out_in_the_name_lookup_is_never_sent(call, stub, monkeypatch):
    look_up, release = socket.getaddrinfo, threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a: release.wait(30) and look_up(*a))

    assert "timed out" in call(timeout_seconds=0.3).content
    release.set()
    eventually(calls_have_ended)
    call("GET /")
    assert [seen.method for seen in stub.seen] == ["GET"]


def calls_have_ended():
    stacks = map(traceback.extract_stack, sys._current_frames().values())
    return not any(frame.name == "download" for stack in stacks for frame in stack)


def test_a_download_stops_at_the_limit_after_decompression(call, stub):
    stub.reply(200, gzip.compress(b"a" * 3 * MAX_DOWNLOAD_BYTES, 1), {"Content-Encoding": "gzip"})
    result = call()

    assert result.content.startswith("[The reply is larger than 10 MB") and not result.is_error
    assert MAX_DOWNLOAD_BYTES * 0.99 < len(result.content) <= MAX_DOWNLOAD_BYTES


def test_long_text_comes_back_whole(call, stub):
    stub.reply(200, "a" * 3_000_000)

    assert len(call().content) == 3_000_000


def test_an_empty_reply_says_so_and_where_the_new_thing_is(call, stub):
    stub.reply(201, headers={"Location": "/bins/8"})

    assert call().content == "HTTP 201 Created. The reply has no content.\nLocation: /bins/8"


def test_text_is_read_in_its_declared_charset(call, stub):
    stub.reply(200, "café".encode("latin-1"), {"Content-Type": "text/plain; charset=iso-8859-1"})

    assert call().content == "café"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_text_with_no_charset_is_read_as_unicode(call, stub, encoding):
    stub.reply(200, "Grüße".encode(encoding), {"Content-Type": "text/csv"})

    assert call().content == "Grüße"


@pytest.mark.parametrize(
    ("body", "media_type", "block"),
    [(GIF, "image/png", "image"), (GIF[:20], "image/gif", "text"), (b"PK\0\1", "app/zip", "text")],
)
def test_only_an_image_that_claude_takes_becomes_an_image(call, stub, body, media_type, block):
    stub.reply(200, body, {"Content-Type": media_type})

    assert [each["type"] for each in call().content] == [block]


@pytest.mark.parametrize(("status", "method"), [(307, "POST"), (308, "POST"), (303, "GET")])
def test_a_redirect_within_the_origin_is_followed(call, stub, status, method):
    stub.answer = lambda s: (status, {"Location": "/new"}, "") if s.path == "/" else (200, {}, "ok")

    assert call("POST /", {"a": 1}).content == "ok"
    assert (stub.seen[1].method, bool(stub.seen[1].body)) == (method, method == "POST")


def test_a_moved_write_does_not_turn_into_a_read_that_succeeds(call, stub):
    stub.reply(301, headers={"Location": "/new"})

    assert call().is_error
    assert len(stub.seen) == 1


def test_a_failure_after_a_redirect_leaves_the_write_in_doubt(call, stub):
    stub.answer = lambda s: (303, {"Location": "/new"}, "") if s.path == "/" else (404, {}, "")

    assert "HTTP 404 Not Found, after a redirect. Its outcome is unknown" in call().content


def test_a_redirect_to_another_origin_is_not_followed(call, stub, other):
    stub.reply(307, headers={"Location": other.url})

    assert "not followed" in call("GET /").content
    assert other.seen == []


def test_redirects_end(call, stub):
    stub.reply(302, headers={"Location": "/"})

    assert call("GET /").is_error
    assert len(stub.seen) == 6
