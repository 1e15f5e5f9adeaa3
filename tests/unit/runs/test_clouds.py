"""Runs on Bedrock and Vertex AI, through the SDK's own clients."""

import sys
import threading
from itertools import pairwise

import pytest

from tests.e2e.test_doctor import doctor, obey
from tests.standin import call, say
from tests.standin.clouds import Bedrock, Vertex
from toolcrib.claude import stream
from toolcrib.claude.client import new_client
from toolcrib.errors import Invalid
from toolcrib.settings import read_settings

HELLO = {"max_tokens": 100, "messages": [{"role": "user", "content": "Hello."}]}


@pytest.fixture
def bedrock(claude, monkeypatch):
    with Bedrock(claude) as cloud:
        monkeypatch.setenv("TOOLCRIB_PROVIDER", "bedrock")
        monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", cloud.url)
        yield cloud


@pytest.fixture
def vertex(claude, monkeypatch, tmp_path):
    with Vertex(claude) as cloud:
        (tmp_path / "key.json").write_text(cloud.key_file())
        monkeypatch.setenv("TOOLCRIB_PROVIDER", "vertex")
        monkeypatch.setenv("TOOLCRIB_VERTEX_PROJECT", cloud.project)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
        monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", f"{cloud.url}/v1")
        # Whatever else Google's library may ask for ends here too.
        monkeypatch.setenv("https_proxy", cloud.url)
        yield cloud


@pytest.fixture(params=["bedrock", "vertex"])
def cloud(request):
    return request.getfixturevalue(request.param)


def ask(model="claude-sonnet-5-6", **settings):
    request = HELLO | {"model": model}
    return stream.ask(lambda: new_client(read_settings(**settings)), request, threading.Event())


def test_a_thread_searches_calls_and_answers_with_its_cached_prefix_intact(
    cloud, crib, claude, echo
):
    crib.add(echo.tool("get_rate", read_only=True), echo.tool("refund_order"))
    for name in ("get_rate", "refund_order"):
        search = call("search_tools", {"query": name, "limit": 1})
        claude.script(search, call(name, {}), say("Done."))

    first = crib.ask("The rate?", instructions="Be brief and exact. " * 200)
    second = crib.approve(crib.ask("Refund it."))

    assert (first.text, second.text) == ("Done.", "Done.")
    assert len(cloud.models) == len(claude.requests) == 6
    for earlier, later in pairwise(request.usage for request in claude.requests):
        cached = earlier["cache_read_input_tokens"] + earlier["cache_creation_input_tokens"]
        assert later["cache_read_input_tokens"] == cached > 0
        assert later["input_tokens"] == 0


@pytest.mark.parametrize(
    ("provider", "model", "settings", "sent"),
    [
        ("bedrock", "claude-sonnet-5-6", {}, "global.anthropic.claude-sonnet-5-6"),
        ("bedrock", "claude-opus-5", {"bedrock_geography": "eu"}, "eu.anthropic.claude-opus-5"),
        ("bedrock", "us.anthropic.claude-opus-5-6", {}, "us.anthropic.claude-opus-5-6"),
        ("vertex", "claude-sonnet-5-6", {}, "claude-sonnet-5-6"),
        ("vertex", "claude-haiku-4-5", {}, "claude-haiku-4-5@20251001"),
        ("vertex", "claude-haiku-4-5-20251001", {}, "claude-haiku-4-5@20251001"),
    ],
)
def test_a_models_name_becomes_the_clouds_id(request, claude, provider, model, settings, sent):
    cloud = request.getfixturevalue(provider)
    claude.script(say("Hi."))

    assert isinstance(ask(model, **settings), stream.Answer)
    assert cloud.models == [sent]


@pytest.mark.parametrize(
    ("provider", "status", "name", "message", "kind"),
    [
        ("bedrock", 429, "ThrottlingException", "Too many requests, please wait.", "passing"),
        ("bedrock", 200, "throttlingException", "Too many tokens, please wait.", "passing"),
        ("bedrock", 200, "modelStreamErrorException", "It broke.", "passing"),
        ("bedrock", 424, "ModelErrorException", "It broke.", "passing"),
        ("bedrock", 429, "ThrottlingException", "Too many tokens per day, wait.", "account"),
        ("bedrock", 403, "AccessDeniedException", "The role is not authorized.", "account"),
        ("bedrock", 400, "ServiceQuotaExceededException", "Over the quota.", "account"),
        ("bedrock", 404, "ResourceNotFoundException", "Model use case details lack.", "account"),
        ("bedrock", 400, "ValidationException", "Operation not allowed", "account"),
        ("bedrock", 400, "ValidationException", "Input is too long for the model.", "outgrown"),
        ("bedrock", 200, "validationException", "prompt is too long: 9 > 8", "outgrown"),
        ("bedrock", 400, "ValidationException", "The provided model identifier is", "permanent"),
        ("bedrock", 400, "ValidationException", "tools.3: 'billing' is not valid", "rejected"),
        ("vertex", 429, "RESOURCE_EXHAUSTED", "Quota exceeded.", "passing"),
        ("vertex", 503, "UNAVAILABLE", "Try again.", "passing"),
        ("vertex", 403, "PERMISSION_DENIED", "Billing is not enabled.", "account"),
        ("vertex", 400, "FAILED_PRECONDITION", "The project may not use it.", "account"),
        ("vertex", 404, "NOT_FOUND", "Publisher Model was not found.", "permanent"),
    ],
)
def test_a_clouds_error_has_its_kind(request, provider, status, name, message, kind):
    request.getfixturevalue(provider).fail(status, name, message)

    failure = ask()

    assert failure.kind == kind and message in failure.cause


def test_a_wrong_signature_is_the_accounts_trouble(bedrock, claude):
    bedrock.secret_key = "another"

    assert ask().kind == "account" and "signature" in claude.rejected.pop()


def test_a_model_that_bedrock_cannot_serve_is_refused_before_any_request(bedrock, crib):
    crib.deploy(model="claude-haiku-4-5")

    assert "4.7 or later" in crib.ask().error and bedrock.models == []


def test_credentials_that_cannot_be_read_are_named(vertex, tmp_path):
    (tmp_path / "key.json").unlink()

    failure = ask()

    assert failure.kind == "account" and "no usable Google credentials" in failure.cause


def test_vertex_without_its_extra_says_what_to_install(vertex, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.auth", None)

    assert "toolcrib[vertex]" in ask().cause


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"provider": "vertex"}, "TOOLCRIB_VERTEX_PROJECT"),
        ({"bedrock_geography": "eu"}, "TOOLCRIB_PROVIDER=bedrock"),
        ({"provider": "bedrock", "anthropic_workspace_id": "w"}, "TOOLCRIB_PROVIDER=anthropic"),
    ],
)
def test_settings_that_do_not_fit_the_provider_are_refused(settings, named):
    with pytest.raises(Invalid, match=named):
        read_settings(**settings)


def test_doctor_reports_a_cloud_that_denies_access(bedrock, words_only):
    bedrock.fail(403, "AccessDeniedException", "The role is not authorized.")

    assert doctor()[1][1].startswith("failed Claude: Bedrock answered AccessDeniedException")


def test_the_live_checks_run_on_a_cloud(cloud, claude):
    claude.policy = obey

    lines = doctor("--live")[1]

    assert lines[1].startswith("ok Claude"), lines
    live = [line for line in lines if " live" in line]
    assert all(line.startswith("ok") for line in live), live
    assert "ok live: the API's own structured outputs: accepted" in live
    is_bedrock = isinstance(cloud, Bedrock)
    assert any("without Bedrock's beta: refused" in line for line in live) == is_bedrock
    assert len(claude.rejected) == 1 + is_bedrock  # The changed past, and the missing beta.
    claude.rejected.clear()
