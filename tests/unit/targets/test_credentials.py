import base64
import html
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from urllib.parse import parse_qsl, quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfWriter

from toolcrib.targets.download import MAX_DOWNLOAD_BYTES
from toolcrib.targets.redaction import Redactor

SECRET = 'PLANTED/x+y "z"&<9>'
BEARER = {"type": "bearer", "secret": "key"}
HEADER = {"type": "header", "name": "X-Key", "prefix": "Bot ", "secret": "key"}
QUERY = {"type": "query", "name": "api_key", "secret": "key"}
BASIC = {"type": "basic", "username": "me", "secret": "key"}


def b64(text):
    return base64.b64encode(text.encode()).decode()


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_KEY", SECRET + "\n")


@pytest.fixture
def oauth(other):
    """Credentials for a token endpoint that numbers its tokens."""
    other.answer = lambda seen: (
        200,
        {},
        json.dumps({"access_token": f"token-{len(other.seen)}", "expires_in": 3600}),
    )
    return {"type": "oauth2", "token_url": other.url, "client_id": "me", "secret": "key"}


@pytest.mark.parametrize(
    ("auth", "name", "value"),
    [
        (BEARER, "Authorization", f"Bearer {SECRET}"),
        (HEADER, "X-Key", f"Bot {SECRET}"),
        (BASIC, "Authorization", f"Basic {b64(f'me:{SECRET}')}"),
        ({"type": "basic", "secret": "key"}, "Authorization", f"Basic {b64(f'{SECRET}:')}"),
    ],
)
def test_a_credential_goes_in_its_header(call, stub, auth, name, value):
    call(auth=auth)

    assert stub.seen[0].headers.get_all(name) == [value]


def test_an_argument_cannot_stand_in_for_a_query_key(call, stub):
    call("GET /", {"api_key": "mine", "q": "a,b"}, auth=QUERY)

    assert parse_qsl(stub.seen[0].query) == [("q", "a,b"), ("api_key", SECRET)]


def test_a_missing_secret_is_named_and_nothing_is_sent(call, stub):
    assert "TOOLCRIB_SECRET_GONE" in call(auth={**BEARER, "secret": "gone"}).content
    assert stub.seen == []


def test_a_blank_secret_is_a_missing_one(call, stub, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_KEY", " \n")

    assert "is not set" in call(auth=BEARER).content
    assert stub.seen == []


def test_a_secret_with_a_line_break_is_refused_and_not_shown(call, stub, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_KEY", "PLANTED\r\nX: y")
    result = call(auth=BEARER)

    assert result.is_error and "PLANTED" not in result.content and stub.seen == []


@pytest.mark.parametrize("auth", [BEARER, HEADER, QUERY, BASIC])
@pytest.mark.parametrize("status", [200, 302, 500])
def test_an_echoed_secret_is_in_no_result_or_log(call, stub, other, caplog, auth, status):
    def echo(seen):
        said = f"{seen.target} {seen.headers.get('Authorization')} {seen.headers.get('X-Key')}"
        headers = {"Location": other.url + seen.target, "X-Echo": said}
        return status, headers, f"{said} {json.dumps(said)} {b64(said)}"

    stub.answer = echo
    with caplog.at_level(logging.DEBUG):
        content = call("GET /", auth=auth).content

    assert "[redacted]" in content and "HTTP Request" in caplog.text
    for text in (content, caplog.text):
        assert "PLANTED" not in text and b64(f"me:{SECRET}")[4:-4] not in text


def test_a_secret_that_the_download_limit_cuts_in_two_is_not_shown(call, stub):
    stub.reply(200, "." * (MAX_DOWNLOAD_BYTES - 10) + SECRET)

    assert "PLANTED" not in call(auth=BEARER).content


def test_a_file_that_holds_a_secret_is_left_out(call, stub):
    pdf, file = PdfWriter(), BytesIO()
    pdf.add_blank_page(10, 10)
    pdf.write(file)
    body = file.getvalue().replace(b"startxref", f"% {SECRET}\nstartxref".encode())
    stub.reply(200, body, {"Content-Type": "application/pdf"})

    assert "held a secret" in call(auth=BEARER).content[0]["text"]


@given(
    middle=st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=8),
    write=st.sampled_from(
        [
            *(str, quote, quote_plus, html.escape, json.dumps),
            lambda text: quote(quote(text, safe="")),
            lambda text: json.dumps(json.dumps(text)).replace("/", "\\/"),
        ]
    ),
)
def test_a_secret_is_found_however_it_is_escaped(middle, write):
    redactor = Redactor()
    secret = redactor.remember(f"PLANTED{middle}END")

    assert redactor.text(write(f"x{secret}y")) == write("x@y").replace(
        write("@").strip('"\\'), "[redacted]"
    )


@pytest.mark.parametrize(
    ("secret", "part"),
    [
        ("Bearer PLANTED-1234", "PLANTED-1234"),
        ("me@example.com:PLANTED-1234", "PLANTED-1234"),
        ("PLANTED0123456789abcdef:X", "PLANTED0123456789abcdef"),
        ("-----BEGIN-----\r\nPLANTED0123456789\r\n-----END-----", "PLANTED0123456789"),
    ],
)
def test_the_secret_part_of_a_secret_is_found_alone(secret, part):
    redactor = Redactor()
    redactor.remember(secret)

    assert redactor.text(f"me@example.com gave {part}") == "me@example.com gave [redacted]"


@pytest.mark.parametrize("before", ["", "a", "ab"])
def test_a_secret_is_found_inside_longer_base64(before):
    redactor = Redactor()
    redactor.remember(SECRET)

    assert len(redactor.text(b64(f"{before}{SECRET}!")).replace("[redacted]", "")) <= 8


def test_a_credential_follows_a_redirect_within_its_origin(call, stub):
    stub.answer = lambda s: (302, {"Location": "/new"}, "") if s.path == "/" else (200, {}, "ok")
    call("GET /", auth=QUERY)

    assert parse_qsl(stub.seen[1].query) == [("api_key", SECRET)]


def test_a_refused_key_that_has_not_changed_is_not_sent_again(call, stub):
    stub.reply(401)

    assert call(auth=BEARER).is_error
    assert len(stub.seen) == 1


def test_one_token_serves_all_calls_until_it_nears_its_end(call, stub, other, oauth, clock):
    oauth["scopes"] = ["read", "write"]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: call(auth=oauth), range(8)))
    clock.now += 3590
    call(auth=oauth)

    sent = [seen.headers["Authorization"] for seen in stub.seen]
    assert sent == ["Bearer token-1"] * 8 + ["Bearer token-2"]
    assert other.seen[0].form == [("grant_type", "client_credentials"), ("scope", "read write")]
    assert other.seen[0].headers["Authorization"] == f"Basic {b64(f'me:{quote_plus(SECRET)}')}"


def test_a_revoked_token_is_replaced_once_and_neither_is_shown(call, stub, oauth):
    stub.answer = lambda seen: (
        401 if seen.headers["Authorization"].endswith("1") else 200,
        {},
        "token-1 token-2",
    )

    assert call(auth=oauth).content == "[redacted] [redacted]"
    assert len(stub.seen) == 2


def test_a_token_endpoint_that_reads_only_the_body_works(call, other, oauth):
    issue = other.answer
    other.answer = lambda seen: issue(seen) if b"client_secret" in seen.body else (401, {}, "")

    assert call(auth=oauth).content == "ok"


@pytest.mark.parametrize("status", [200, 307, 401])
def test_without_a_token_the_tool_is_not_called(call, stub, other, oauth, status):
    other.reply(status, json.dumps({"error": SECRET}), {"Location": stub.url})
    content = call(auth=oauth).content

    assert "was not called" in content and "PLANTED" not in content
    assert stub.seen == []


def test_sigv4_signs_the_request_as_it_is_sent(call, stub, signer):
    role = {"role_arn": "arn:aws:iam::123456789012:role/tools", "region": "eu-west-1"}
    stub.answer = lambda seen: (200, {}, seen.headers["X-Amz-Security-Token"])
    result = call("POST /{id}?v=1", {"id": "a b", "n": 1}, auth={"type": "sigv4", **role})

    seen = stub.seen[0]
    service = {"service": "execute-api"}
    assert signer.signed == ("POST", stub.url + seen.target, seen.body, role | service)
    assert seen.headers["Authorization"] == "AWS4-HMAC-SHA256 x"
    assert result.content == "[redacted]"


def test_sigv4_signs_amazons_headers_but_not_an_earlier_signature(call, stub, signer):
    role = {"type": "sigv4", "role_arn": "arn:aws:iam::123456789012:role/t", "region": "eu-west-1"}
    stub.answer = lambda s: (307, {"Location": "/new"}, "") if s.path == "/" else (200, {}, "ok")
    call(auth=role, headers={"X-Amz-Target": "Bins.List"})

    assert signer.signed[1].endswith("/new")
    assert [name for name in signer.headers if name.startswith(("x-amz", "auth"))] == [
        "x-amz-target"
    ]
