import json
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcrib.catalog.target import SECRET_REFERENCE
from toolcrib.formats.mcp_config import read_client_config
from toolcrib.formats.mcp_entries import is_client_config

RANDOM = "q7Zk2Lm9Xw4Rt8Vb1Nc5"


def read(entry, folder=None):
    (configured,) = read_client_config({"mcpServers": {"crm": entry}}, folder)
    return configured


def command(*args, **env):
    return {"command": "npx", "args": list(args), "env": env}


def restored(configured):
    stored = configured.server.model_dump_json()
    return json.loads(
        SECRET_REFERENCE.sub(lambda r: json.dumps(configured.given.values[r[1]])[1:-1], stored)
    )


@pytest.mark.parametrize(
    ("entry", "token"),
    [
        (command(GITHUB_PERSONAL_ACCESS_TOKEN="swordfish"), "swordfish"),
        (command(PGPASSWORD="swordfish"), "swordfish"),
        (command(DB_PW="12345"), "12345"),
        (command(apiKey="swordfish"), "swordfish"),
        (command(WHATEVER="hunter2"), "hunter2"),
        (command(WHATEVER="my-secret-value"), "my-secret-value"),
        (command(PROJECT_NAME=RANDOM), RANDOM),
        (command(AWS_SECRET_ACCESS_KEY="/abc/def/ghi"), "/abc/def/ghi"),
        (command(DATABASE_URL="postgres://app:sword@fish@db:5432/x"), "fish"),
        (command(DATABASE_URL="postgres://app:sword/fish@db/x"), "fish"),
        (command(DATABASE_URL="jdbc:sqlserver://db;user=a;password=swordfish"), "swordfish"),
        (command(DATABASE="Server=db;User Id=a;Password=swordfish"), "swordfish"),
        (command(SENTRY_DSN="https://swordfish@sentry.example.com/4"), "swordfish"),
        (command(WEBHOOK_URL=f"https://hooks.example.com/services/T0/{RANDOM}"), RANDOM),
        (command(OPENAPI_MCP_HEADERS='{"Authorization": "Bearer swordfish"}'), "swordfish"),
        (command("--api-key", "swordfish"), "swordfish"),
        (command("--access-token=swordfish"), "swordfish"),
        pytest.param(command("--token=" * 2000 + "swordfish"), "swordfish", id="nested"),
        (command("--password", "-Sw0rdfish"), "Sw0rdfish"),
        (command("-p", "hunter2"), "hunter2"),
        (command("-e", "API_TOKEN=swordfish", "image"), "swordfish"),
        (command("--env=API_TOKEN=swordfish"), "swordfish"),
        (command("--header", "Authorization: Bearer swordfish"), "swordfish"),
        (command("--header", "X-Team:hunter2"), "hunter2"),
        (command("--config", '{"apiKey":"swordfish"}'), "swordfish"),
        (command("-c", "cd /srv && API_KEY=swordfish ./server"), "swordfish"),
        (command("-c", "/srv/bin/server --token swordfish"), "swordfish"),
        (command("postgresql://app:swordfish@db/x"), "swordfish"),
        (command("--dsn", "root:swordfish@tcp(db:3306)/x"), "swordfish"),
        (command(MYSQL_URL="root:swordfish@localhost/x"), "swordfish"),
        (command("scott/swordfish@db:1521/x"), "swordfish"),
        (command("-u", "admin:swordfish"), "swordfish"),
        (command("sk-live-swordfish"), "swordfish"),
        (command(RANDOM), RANDOM),
        (command("0b5c1a2e-1111-4222-8333-444455556666"), "0b5c1a2e"),
        ({"url": "https://a.example.com/mcp", "headers": {"X-Api-Key": "swordfish"}}, "swordfish"),
        ({"url": "https://a.example.com", "headers": {"Authorization": "Basic c3c="}}, "c3c="),
        ({"url": "https://a.example.com/mcp?profile=dev&api_key=swordfish"}, "swordfish"),
        ({"url": f"https://a.example.com/mcp?{RANDOM}"}, RANDOM),
        ({"url": f"https://a.example.com/s/{RANDOM}/mcp"}, RANDOM),
    ],
)
def test_a_token_becomes_a_reference_that_restores_the_setting(entry, token):
    configured = read(entry)
    assert token not in configured.server.model_dump_json() + repr(configured)
    assert any(token in part for part in configured.given.to_redact)
    assert restored(configured).items() >= entry.items()


def test_a_headers_scheme_stays_and_its_secret_is_named_for_the_server():
    configured = read(
        {"url": "https://a.example.com", "headers": {"Authorization": " Bearer\xa0abc "}}
    )
    assert configured.server.headers == {"Authorization": "Bearer ${secret:CRM_AUTHORIZATION}"}
    assert configured.given.values == {"CRM_AUTHORIZATION": "abc"}


def test_servers_with_alike_names_never_share_a_secret():
    servers = {name: command(TOKEN=name) for name in ("a-b", "a_b", "A B")}
    names = [n for c in read_client_config({"mcpServers": servers}, None) for n in c.secrets]
    assert len(set(names)) == 3


def test_an_editors_variables_are_filled_in_or_become_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "ours")
    entry = command(
        "${workspaceFolder}/server.js",
        "${input:api-key}",
        KEY="${input:api-key}",
        OTHER="${env:ANTHROPIC_API_KEY}",
        LEVEL="${LEVEL:-info}",
        HEADERS='{"Authorization": "Bearer ${input:api-key}"}',
        PORT=8080,
        DEBUG=True,
        UNSET=None,
    )
    (configured,) = read_client_config({"servers": {"crm": entry}}, tmp_path / ".vscode")
    assert configured.server.cwd == str(tmp_path)
    filled = json.loads(
        SECRET_REFERENCE.sub(
            lambda r: json.dumps(configured.given.values.get(r[1], r[0]))[1:-1],
            configured.server.model_dump_json(),
        )
    )
    assert tuple(filled["args"]) == (f"{tmp_path}/server.js", "${secret:CRM_API_KEY}")
    assert filled["env"] == {
        "KEY": "${secret:CRM_API_KEY}",
        "OTHER": "${secret:CRM_ANTHROPIC_API_KEY}",
        "LEVEL": "info",
        "HEADERS": '{"Authorization": "Bearer ${secret:CRM_API_KEY}"}',
        "PORT": "8080",
        "DEBUG": "true",
    }
    assert "ours" not in str(configured.given.values)


def test_a_whole_command_line_is_split():
    configured = read({"command": "npx -y server --token swordfish", "args": ["more"]})
    assert configured.server.command == "npx"
    assert restored(configured)["args"] == ["-y", "server", "--token", "swordfish", "more"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "a", "disabled": True}, "disabled"),
        ({"type": "sse", "url": "https://a.example.com/sse"}, "Streamable HTTP"),
        ({"url": "${env:URL}"}, "host"),
        ({"url": "https://${input:host}/mcp"}, "host"),
        ({"command": "a", "envFile": ".env"}, "envFile"),
        ({"command": "a", "args": "swordfish"}, "args"),
        ({"command": "KEY=swordfish a"}, "env"),
        ({"command": "a", "disabledTools": "swordfish"}, "disabledTools"),
        ({"url": "https://app:swordfish@a.example.com/mcp"}, "credentials"),
        ({}, "neither"),
        ("text", "dictionary"),
    ],
)
def test_a_server_that_cannot_be_used_is_refused_and_the_others_stay(entry, cause):
    bad, good = read_client_config({"mcpServers": {"bad": entry, "good": command()}}, None)
    assert cause in bad.refusal
    assert "swordfish" not in bad.refusal
    assert good.server.command == "npx"


def test_an_api_description_is_no_client_file():
    assert not is_client_config({"openapi": "3.1.0", "servers": [{"url": "/"}]})
    assert is_client_config({"mcp": {"servers": {}}})


PIECES = ["https://", "--token", "-H", "Bearer ", "key", RANDOM, *" =:@/?&;\n", *string.digits[:2]]
TEXT = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@given(st.lists(TEXT, max_size=3), TEXT)
def test_no_value_is_stored_and_the_server_gets_each(args, value):
    entry = command(*args, SETTING=value)
    configured = read(entry)
    for stored in (*configured.server.args, *configured.server.env.values()):
        assert SECRET_REFERENCE.sub("", stored).strip() in ("", "Bearer")
    assert restored(configured).items() >= entry.items()
