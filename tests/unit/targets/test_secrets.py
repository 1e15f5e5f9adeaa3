"""Where a secret is sent, and which results it is taken out of."""

import pytest
from pydantic import ValidationError

from toolcrib.catalog.tool import Tool
from toolcrib.targets.gate import route_of

BEARER = {"type": "bearer", "secret": "a"}


def header(name, secret, prefix=""):
    return {"type": "header", "name": name, "secret": secret, "prefix": prefix}


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_A", "admin")
    monkeypatch.setenv("TOOLCRIB_SECRET_B", "1234")


@pytest.mark.parametrize("password", ["admin", "1234", "production", "ada@example.com", "id"])
def test_another_tools_password_is_ordinary_text(call, stub, monkeypatch, password):
    monkeypatch.setenv("TOOLCRIB_SECRET_A", password)
    stub.reply(200, body := f'{{"role":"{password}","amount":9{password}}}')

    assert "[redacted]" in call(auth=BEARER).content
    assert call().content == body


def test_a_long_token_is_taken_out_of_any_tools_result(call, stub, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_A", token := "k7Qp2vX9mL4tR8wZ1nB6")
    stub.reply(200, f"TOKEN={token}")
    call(auth=BEARER)

    assert call().content == "TOKEN=[redacted]"


@pytest.mark.parametrize("secret", ["7", "x9", "abc", "1234"])
def test_a_short_secret_is_redacted_where_it_stands_alone(call, stub, monkeypatch, secret):
    monkeypatch.setenv("TOOLCRIB_SECRET_A", secret)
    stub.reply(200, f"pin={secret}, me%3A{secret}, a\\n{secret}, 9{secret}0")

    expected = f"pin=[redacted], me%3A[redacted], a\\n[redacted], 9{secret}0"
    assert call(auth=BEARER).content == expected


def test_a_reference_in_a_header_or_the_url_is_filled_in_and_redacted(call, stub):
    stub.reply(200, "admin 1234")
    headers = {"Authorization": "Token ${secret:a}"}
    result = call("GET /bot${secret:b}/{id}?key=${secret:a}", {"id": 7}, headers=headers)

    assert stub.seen[0].target == "/bot1234/7?key=admin"
    assert stub.seen[0].headers["Authorization"] == "Token admin"
    assert result.content == "[redacted] [redacted]"


def test_a_reference_in_an_argument_stays_text(call, stub):
    call("GET /{id}", {"id": "${secret:a}", "q": "${secret:a}"})

    assert "admin" not in stub.seen[0].target


def test_a_reference_to_a_missing_secret_sends_nothing(call, stub):
    assert "TOOLCRIB_SECRET_NONE" in call(headers={"X-Key": "${secret:none}"}).content
    assert stub.seen == []


def test_every_credential_of_a_list_is_sent_and_redacted(call, stub):
    stub.reply(200, "admin 1234")
    cookies = [header("Cookie", "a", "one="), header("Cookie", "b", "two=")]
    query = {"type": "query", "name": "key", "secret": "b"}
    result = call(auth=[header("X-Id", "a"), header("X-Key", "b"), BEARER, query, *cookies])

    seen = stub.seen[0]
    assert (seen.headers["X-Id"], seen.headers["X-Key"]) == ("admin", "1234")
    assert (seen.headers["Authorization"], seen.query) == ("Bearer admin", "key=1234")
    assert seen.headers["Cookie"] == "two=1234; one=admin"
    assert result.content == "[redacted] [redacted]"


def test_a_signature_covers_the_other_credentials(call, signer):
    role = {"type": "sigv4", "role_arn": "arn:aws:iam::123456789012:role/r", "region": "eu-west-1"}
    call(auth=[role, header("X-Key", "b")])

    assert signer.headers["x-key"] == "1234"


@pytest.mark.parametrize(
    "auth", [[BEARER, {"type": "basic", "secret": "b"}], [header("X-K", "a"), header("x-k", "b")]]
)
def test_two_credentials_for_one_place_are_refused(auth):
    with pytest.raises(ValidationError, match="only one would be sent"):
        Tool(name="t", input_schema={}, auth=auth)


def test_a_list_of_one_credential_keeps_a_waiting_approval_valid():
    one, listed = (Tool(name="t", input_schema={}, auth=auth) for auth in (BEARER, [BEARER]))

    assert route_of(one) == route_of(listed)
