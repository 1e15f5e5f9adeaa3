"""What a result keeps of an HTTP reply."""

import gzip

import brotli
import pytest


@pytest.mark.parametrize(
    "name",
    [
        *("Link", "X-Total-Count", "X-Total", "X-Next-Page", "X-WP-TotalPages", "X-HasMore"),
        *("Content-Range", "x-ms-continuation", "X-Pagination", "Next-Cursor", "X-PerPage"),
        *("Location", "Content-Location", "Operation-Location", "Azure-AsyncOperation"),
        *("Retry-After", "Sforce-Locator", "x-ms-continuation-NextRowKey", "total_count"),
    ],
)
@pytest.mark.parametrize("status", [200, 202])
def test_a_header_that_pages_counts_or_locates_comes_beside_the_body(call, stub, status, name):
    stub.reply(status, "[1]", {name: "7"})
    result = call()

    assert (result.content, result.headers) == ("[1]", {name.lower(): "7"})


def test_routine_headers_are_left_out(call, stub):
    names = ["X-RateLimit-Limit", "Accept-Ranges", "X-Account", "CF-IPCountry", "X-Nextjs-Cache"]
    stub.reply(200, "[1]", dict.fromkeys([*names, "ETag", "X-Request-Id"], "7"))

    assert call().model_dump() == {"content": "[1]", "is_error": False}


def test_a_declared_header_is_shown_unless_it_is_a_cookie(call, stub):
    stub.reply(200, "[1]", {"ETag": "v7", "Set-Cookie": "session=1"})

    assert call(result_headers=["ETag", "Set-Cookie"]).headers == {"etag": "v7"}


def test_a_link_to_the_next_page_holds_no_secret(call, stub, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_KEY", "sesame/1")
    stub.answer = lambda seen: (200, {"Link": f"<{seen.target}&page=2>"}, "[]")
    result = call("GET /", auth={"type": "query", "name": "key", "secret": "key"})

    assert result.headers == {"link": "</?key=[redacted]&page=2>"}


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("Windows-31J", "cp932", "髙橋 ①"),
        ("Shift_JIS", "cp932", "髙橋 ①"),
        ("windows-874", "cp874", "สวัสดี"),
        ('"ISO-8859-1"', "cp1252", "“5 €”"),
        ("gb2312", "gbk", "朱镕基"),
        ("x-mac-roman", "mac-roman", "café"),
        ("cp437", "cp437", "café"),
        ("utf-16", "utf-16-be", "\ufeffcafé"),
        ("utf8mb4", "utf-8", "café"),
        ("", "cp1252", "name,price\nCafé Müller,€5\n"),
        ("", "cp1252", "a,£5"),
        pytest.param("", "cp1252", "id,n\n" * 60_000 + "1,Müller", id="late"),
        ("", "cp932", "名前,住所\n山田,東京都\n"),
        ("", "cp1251", "имя,город\nИван,Москва\n"),
    ],
)
def test_text_in_a_legacy_charset_is_read(call, stub, label, codec, text):
    charset = f"; charset={label}" if label else ""
    stub.reply(200, text.encode(codec), {"Content-Type": f"text/csv{charset}"})

    assert call().content == text.lstrip("\ufeff")


@pytest.mark.parametrize(
    ("coding", "pack"),
    [("x-gzip", gzip.compress), ("X-GZIP", gzip.compress), ("br", brotli.compress)],
)
def test_a_compressed_reply_is_unpacked(call, stub, coding, pack):
    stub.reply(200, pack("Grüße".encode()), {"Content-Encoding": coding})

    assert call().content == "Grüße"
