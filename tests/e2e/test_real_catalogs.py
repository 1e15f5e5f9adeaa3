"""The main job on real catalogs: a message in, a tool found and run, an answer out."""

import json
import subprocess
import sys

import pytest

from tests.standin import call, say
from toolcrib.access.caller import LOCAL
from toolcrib.catalog.admit import admit
from toolcrib.operations.runs import start_run
from toolcrib.runs.models import RunRequest

ARGUMENTS = {"owner": "acme", "repo": "anvil"}


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def toolcrib(*arguments):
    command = [sys.executable, "-m", "toolcrib", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("catalog", ["five-servers", "mcp-3k"])
def test_ask_and_the_api_answer_from_a_tools_reply(
    shared, words_only, claude, echo, server, tmp_path, catalog
):
    tools = rows(shared / "retrieval" / catalog / "tools.jsonl")
    for tool in tools:
        tool.update(target={"type": "http", "url": f"{echo.url}/{tool['name']}"}, read_only=True)
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    toolcrib("import", tmp_path / "tools.json")
    echo.replies["/github__list_branches"] = lambda given: f"{given['repo']}-{len(echo.received)}"

    def play(request):
        if "github__list_branches" not in request.loaded:
            return call("search_tools", {"query": "github list branches"})
        if request.references:
            return call("github__list_branches", ARGUMENTS)
        return say(f"The branch is {request.result_text}.")

    claude.policy = play
    asked = toolcrib("ask", "Which branches does it have?")
    posted = server.admin.post("/v1/runs", json={"message": "Which branches does it have?"})

    assert asked.stdout == "The branch is anvil-1.\n"
    assert "found" in asked.stderr and "call  github__list_branches" in asked.stderr
    assert (posted.status_code, posted.json()["text"]) == (200, "The branch is anvil-2.")


@pytest.mark.parametrize(("catalog", "share"), [("five-servers", 0.10), ("mcp-3k", 0.01)])
def test_claude_is_sent_a_small_share_of_the_catalog(
    shared, words_only, claude, app, catalog, share
):
    tools = rows(shared / "retrieval" / catalog / "tools.jsonl")
    queries = rows(shared / "retrieval/mcp-3k/queries.jsonl")
    app.catalog.put([admit(tool) for tool in tools])
    claude.policy = lambda request: (
        say("Done.") if request.results else call("search_tools", {"query": request.user_text})
    )

    sent = []
    for row in queries:
        assert start_run(app, LOCAL, RunRequest(message=row["query"])).status == "completed"
        sent.append(len(json.dumps(claude.requests[-1].body["tools"])))

    print(f"{catalog}: {sum(sent) / len(sent) / len(json.dumps(tools)):.2%}")
    assert sum(sent) / len(sent) < share * len(json.dumps(tools))
