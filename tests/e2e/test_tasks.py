"""The promises about what work costs, in the stand-in's tokens, and the relay for playing tasks."""

import time

import httpx2

from tests.benchmarks.tasks import relay
from tests.benchmarks.tasks.outcomes import Project
from tests.benchmarks.tasks.replay import by_script, replay
from tests.benchmarks.tasks.service import input_tokens, serving
from tests.benchmarks.tasks.tasks import TASKS
from tests.standin import say
from toolcrib import Client


def test_paging_through_300_issues_and_closing_20_is_cheap(gitea, claude):
    gitea.seed(issues=300)
    task = TASKS["page_and_close"]

    with serving(gitea, claude) as service:
        cost = replay(task, by_script, service, claude, Project(gitea))

    assert len(task.changes) == 20
    assert cost.input_tokens <= 15_000
    assert cost.decisions == 1
    assert cost.model_calls <= 3


def test_the_system_prompt_and_own_tools_take_under_1200_tokens(claude, words_only):
    claude.script(say("Hello."))

    with Client() as client:
        client.ask("Hello.")

    assert {"search_tools", "run_script", "read_result"} <= set(claude.requests[0].loaded)
    assert input_tokens(claude.requests) < 1200


def test_the_relay_shows_only_what_is_new_and_waits_for_a_slow_player(
    echo, words_only, monkeypatch
):
    monkeypatch.setattr(relay, "PING_S", 0.01)
    with relay.PatientStandin() as claude:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", claude.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", claude.api_key)
        claude.policy = player = relay.Relay()
        with Client() as client, httpx2.Client(base_url=player.url, timeout=60) as http:
            client.add(echo.tool("look_up", read_only=True))
            echo.replies["/look_up"] = lambda arguments: "Found."
            run = client.start("Look it up.")

            first = http.get("/next").text
            time.sleep(0.1)
            unseen = http.post("/reply", json={"calls": [{"name": "other", "input": {}}]})
            second = http.post("/reply", json={"calls": [{"name": "look_up", "input": {}}]})
            player.close()
            client.wait(run.id)

    assert "[tool look_up]" in first and "Look it up." in first and "placeholder" not in first
    assert (unseen.status_code, player.errors) == (400, 1)
    assert second.text == "[tool result]\nFound.\n"
