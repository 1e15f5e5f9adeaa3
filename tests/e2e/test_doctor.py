import json
import re

import pytest
from typer.testing import CliRunner

from tests.standin import call, fail, say
from toolcrib.cli import app as cli


def doctor(*options):
    result = CliRunner().invoke(cli, ["doctor", "--json", *options], catch_exceptions=False)
    checks = json.loads(result.stdout)["checks"]
    return result.exit_code, [f"{c['status']} {c['name']}: {c['detail']}" for c in checks]


def test_doctor_says_how_to_fix_each_fault(words_only, echo, tmp_path, monkeypatch):
    for name in ("gone", "changed"):
        tool = echo.tool("look", auth={"type": "bearer", "secret": "token"})
        (tmp_path / name).write_text(json.dumps([tool]))
        CliRunner().invoke(cli, ["import", str(tmp_path / name), "--source", name])
    (tmp_path / "gone").unlink()
    (tmp_path / "changed").write_text(json.dumps([tool | {"description": "New."}]))
    monkeypatch.setenv("TOOLCRIB_PORT", "x")
    monkeypatch.setenv("TOOLCRIB_MODEL", "claude-opus-4-1")

    status, lines = doctor()

    assert status == 1
    for pattern in (
        "warning settings: TOOLCRIB_PORT has no effect",
        "failed Claude: .*does not support tool search",
        "failed embedding model: .*TOOLCRIB_EMBEDDING_MODEL",
        "failed secret token: .*TOOLCRIB_SECRET_TOKEN",
        "warning source changed: .*sources sync changed",
        "failed source gone: ",
    ):
        assert any(re.match(pattern, line) for line in lines), (pattern, lines)


def test_doctor_names_a_server_that_refuses_the_key(server, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_URL", server.url)
    monkeypatch.setenv("TOOLCRIB_API_KEY", "wrong")

    assert doctor() == (
        1,
        ["failed settings: This key is not valid. It may have been rotated or revoked."],
    )


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("ANTHROPIC_API_KEY", "wrong"),
        ("TOOLCRIB_MODEL", "sonnet"),
        ("ANTHROPIC_BASE_URL", "http://127.0.0.1:9"),
    ],
)
def test_doctor_names_the_setting_that_keeps_claude_away(claude, monkeypatch, variable, value):
    assert doctor()[1][1].startswith("ok Claude")
    monkeypatch.setenv(variable, value)

    status, lines = doctor()

    assert status == 1 and re.match(f"failed Claude: .*{variable}", lines[1]), lines
    claude.rejected.clear()


def test_doctor_with_a_lesser_key_says_what_it_could_not_check(server, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_URL", server.url)
    monkeypatch.setenv("TOOLCRIB_API_KEY", server.key("bot"))

    status, [settings, rest] = doctor()

    assert status == 0 and settings.endswith("as bot (agent).") and "admin's key" in rest


def obey(request):
    name = re.search(r"\w+_\w+", request.user_text)
    if name and name[0] not in request.loaded:
        return call("search_tools", {"query": name[0], "limit": 1})
    return call(name[0], {}) if name and request.references else say("Done.")


def test_live_checks_pass_where_the_api_behaves_as_expected(claude):
    claude.policy = obey

    status, lines = doctor("--live")

    assert (status, sum(line.startswith("ok live") for line in lines)) == (0, 5), lines
    assert "signature" in claude.rejected.pop()


def test_live_checks_report_what_the_api_refuses(claude):
    claude.policy = lambda _: fail(400)

    status, lines = doctor("--live")

    assert status == 1 and not any(line.startswith("ok live") for line in lines)
