import asyncio
import json
import re
import runpy
import subprocess
import sys
import threading

import anthropic
import pytest

from tests.e2e import test_client
from tests.e2e.test_client import (
    ROOT,
    FailsOnce,
    find,
    on_local,
    on_server,
    repeat_result,
    run_page,
)
from tests.standin import builtin_search, call, calls, fail, say
from toolcrib import AsyncClient, Client, errors
from toolcrib.operations.direct_call import call_tool

client = test_client.client
SETTINGS = {"model": "claude-sonnet-5-6", "max_tokens": 4000}
LOOK_UP = (find("charge"), call("get_invoice", {"id": "42"}), repeat_result)


def talk(loop, messages=None):
    """Add a user's turn to the messages, and return Claude's answer."""
    messages = [] if messages is None else messages
    messages.append({"role": "user", "content": "Help."})
    with anthropic.Anthropic() as claude:
        while True:
            reply = claude.messages.create(
                **SETTINGS, system=loop.system, tools=loop.tools, messages=messages
            )
            messages.append({"role": "assistant", "content": reply.to_dict()["content"]})
            if reply.stop_reason != "tool_use":
                return reply.content[-1].text
            messages.append({"role": "user", "content": loop.results(messages)})


def asked(*names, **fields):
    uses = [
        {"type": "tool_use", "id": f"toolu_{n}", "name": name, "input": {}, **fields}
        for n, name in enumerate(names)
    ]
    return [{"role": "assistant", "content": uses}]


def test_the_examples_in_the_manual_run(client, claude, echo, capsys, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda question: "y")
    both = calls(("refund_invoice", {"id": "42"}), ("convert", {"amount": 90, "rate": 0.5}))
    claude.script(*LOOK_UP, call("my_points"), find("refund"), both, repeat_result)
    claude.script(repeat_result, *LOOK_UP)
    run_page("own-loop.md")

    assert "120" in [request.result_text for request in claude.requests if request.results]
    assert "45.00" in capsys.readouterr().out
    assert [r.path for r in echo.received] == ["/get_invoice", "/refund_invoice", "/get_invoice"]
    assert echo.received[1].headers["X-Toolcrib-User"] == "u_17"


@on_local
def test_the_example_program_runs(client, claude, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["own_loop.py", "What did we charge today?"])
    claude.script(call("today"), *LOOK_UP)
    runpy.run_path(ROOT / "examples/own_loop.py")
    assert "/get_invoice" in capsys.readouterr().out


@on_server
def test_another_process_goes_on_after_tools_have_changed(client, claude, echo):
    loop, messages = client.loop(), []
    claude.script(find("invoice"), say("Found"))
    talk(loop, messages)
    client.add(echo.tool("get_invoice", "New.", {"number": {}}, read_only=True))
    client.add(echo.tool("hot", defer_loading=False))
    client.delete("refund_invoice")

    claude.script(find("invoice"), calls(("get_invoice", {}), ("refund_invoice", {})), say("Done"))
    code = """
import json, sys, toolcrib
from tests.e2e.test_own_loop import talk
saved, messages = json.load(sys.stdin)
with toolcrib.Client() as client:
    talk(client.loop(saved=saved), messages)
"""
    stored = json.dumps([loop.save(), messages]).encode()
    subprocess.run([sys.executable, "-c", code], input=stored, cwd=ROOT, check=True)

    assert claude.requests[-1].body["tools"] == claude.requests[1].body["tools"]
    assert [r.get("is_error") for r in claude.requests[-1].results] == [None, True]


@on_local
def test_a_tool_is_loaded_again_when_its_turn_was_dropped(client, claude, echo):
    loop = client.loop()
    claude.script(*LOOK_UP, *LOOK_UP)
    talk(loop)
    tools = loop.tools
    client.add(echo.tool("get_invoice", "A new charge.", read_only=True))
    talk(loop)
    assert (claude.requests[-2].references, loop.tools) == (["get_invoice"], tools)


def test_searches_are_bounded_and_load_each_tool_once(client, claude):
    searches = [{"query": "filler", "limit": 5000}] * 2 + [{"query": "(", "mode": "regex"}, {}]
    claude.script(calls(*(("search_tools", each) for each in searches)), say("Done"))
    talk(client.loop())

    last = claude.requests[-1]
    assert len(last.references) == 100
    assert [r.get("is_error") for r in last.results] == [None, None, True, True]
    assert "cut to its best 100" in last.user_text


def test_the_rest_of_a_long_result_can_be_read_after_a_resume(client, claude, echo):
    echo.replies["/get_invoice"] = lambda _: "x" * 200_000 + " needle 7"
    loop, messages = client.loop(), []
    claude.script(*LOOK_UP[:2], lambda request: say(request.result_text[-300:]))
    note = talk(loop, messages)
    assert len(claude.requests[-1].result_text) < 49_000

    read = call("read_result", {"id": re.search('id "(.*?)"', note)[1], "find": "needle"})
    claude.script(read, repeat_result)
    assert "needle 7" in talk(client.loop(saved=loop.save()), messages)


def test_a_write_is_made_only_when_approved(client, echo):
    [waits] = client.loop().results(asked("refund_invoice"))
    run_id = re.search(r"run_\w+", waits["content"])[0]
    assert waits["is_error"] and client.run(run_id).status == "waiting"

    [declined] = client.loop(approve=lambda call: False).results(asked("refund_invoice"))
    assert "declined" in declined["content"] and echo.received == []

    for _ in range(2):  # As when a process dies and another takes over.
        [done] = client.loop(approve=lambda c: True).results(asked("refund_invoice", id="toolu_b"))
        assert "is_error" not in done and len(echo.received) == 1


@on_local
def test_approval_is_asked_in_order_and_in_the_callers_thread(client, echo):
    threads = []

    def approve(call):
        threads.append(threading.current_thread())
        return len(threads) == 2

    first, second = client.loop(approve=approve).results(asked("refund_invoice", "refund_invoice"))
    assert first["is_error"] and "is_error" not in second and len(echo.received) == 1
    assert threads == [threading.current_thread()] * 2


@on_local
def test_a_loop_can_be_saved_while_it_waits_for_approval(client, echo):
    loop = client.loop(approve=lambda call: "get_invoice" in loop.save())
    results = loop.results(asked("get_invoice", "refund_invoice"))
    assert [r.get("is_error") for r in results] == [None, None] and len(echo.received) == 2


def test_parallel_calls_run_at_once(client, echo):
    together = threading.Barrier(3, timeout=20)

    def mine():
        return f"met {together.wait() >= 0}"

    echo.replies["/get_invoice"] = echo.replies["/refund_invoice"] = lambda _: mine()
    client.add(echo.tool("refund_invoice", requires_approval=False))
    results = client.loop([mine]).results(asked("get_invoice", "mine", "refund_invoice"))
    assert [(r["tool_use_id"], r["content"]) for r in results] == [
        (f"toolu_{n}", "met True") for n in range(3)
    ]


@on_local
def test_an_outage_raises_and_trying_again_repeats_nothing(client):
    made = []

    def mine():
        made.append(1)

    loop = client.loop([mine])
    working = client.connection
    for _ in range(10):  # The client tries a few times by itself.
        client.connection = FailsOnce(client.connection, call_tool)
    with pytest.raises(errors.Unavailable):
        loop.results(asked("get_invoice", "mine"))
    client.connection = working
    results = client.loop([mine], saved=loop.save()).results(asked("get_invoice", "mine"))
    assert made == [1] and [r.get("is_error") for r in results] == [None, None]


@on_local
def test_calls_of_the_users_tools_never_reach_the_catalog(client, echo, caplog):
    loop = client.loop([{"name": "get_invoice", "input_schema": {"type": "object"}}])
    given = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "mine"}
    left_out, answered = loop.results(asked("get_invoice", "get_invoice"), [given])
    [member] = client.loop().results(asked("get_invoice", toolset_name="browser"))

    assert left_out["is_error"] and answered == given and echo.received == []
    assert "get_invoice was passed as `given`" in caplog.text
    assert member["is_error"] and member["toolset_name"] == "browser"


@on_local
def test_a_slip_in_the_arguments_says_what_is_wanted(client):
    [reply] = asked("get_invoice")
    for arguments in [(reply,), (reply["content"],), ([reply], {"toolu_0": "120"})]:
        with pytest.raises(errors.Invalid, match="list of messages"):
            client.loop().results(*arguments)


@on_server
def test_a_key_limits_what_is_found_and_called(client, server, claude, echo):
    for role, refusal in [("search", "needs the role"), ("agent", "no tool named")]:
        with Client(server.url, server.key(role, role, ("get_*", "filler_*"))) as other:
            claude.script(find("invoice"), call("refund_invoice"), repeat_result)
            assert refusal in talk(other.loop(approve=lambda call: True))
        assert claude.requests[-2].references == ["get_invoice"]
    assert echo.received == []


def test_anthropics_entries_join_the_tools(client, claude):
    entry = {"type": "web_search_20250305", "name": "web_search"}
    client.add(entry)
    claude.script(*LOOK_UP)
    talk(client.loop())

    assert entry in claude.requests[-1].body["tools"]
    assert entry not in client.loop(entries=False).tools
    assert entry not in client.loop([entry | {"max_uses": 1}]).tools


@on_local
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("stream", [False, True])
def test_the_tool_runner_gets_tools_that_are_found_on_the_way(client, claude, echo, stream):
    params = SETTINGS | {"messages": [{"role": "user", "content": "Help."}], "stream": stream}
    claude.script(*LOOK_UP, *LOOK_UP)
    runner = client.loop().tool_runner(anthropic.Anthropic(), **params)
    for _ in runner:
        runner.generate_tool_call_response()  # As programs do to log it.
    assert "/get_invoice" in runner.until_done().content[-1].text

    async def main():
        async with AsyncClient() as client, anthropic.AsyncAnthropic() as claude:
            return await (await client.loop()).tool_runner(claude, **params).until_done()

    assert "/get_invoice" in asyncio.run(main()).content[-1].text
    assert len(echo.received) == 2


@on_local
def test_the_tool_runner_lets_a_program_append_the_turn_itself(client, claude, echo):
    claude.script(*LOOK_UP)
    question = {"role": "user", "content": "Help."}
    runner = client.loop().tool_runner(anthropic.Anthropic(), **SETTINGS, messages=[question])
    for reply in runner:
        if response := runner.generate_tool_call_response():
            runner.append_messages(reply, response)
    assert "/get_invoice" in reply.content[-1].text and len(echo.received) == 1


@on_local
def test_eval_scores_anthropics_search_after_showing_the_cost(client, claude, tmp_path):
    rows = [{"query": query, "relevant": ["refund_invoice"]} for query in ("refund", "payment")]
    (file := tmp_path / "queries.json").write_text(json.dumps(rows))
    command = [sys.executable, "-c", "from toolcrib.cli import main; main()", "eval", file]
    command += ["--mode", "bm25", "--mode", "builtin-bm25", "--json"]

    declined = subprocess.run(command, input="n\n", capture_output=True, text=True)
    assert "2 calls" in declined.stderr and declined.returncode and claude.requests == []

    claude.script(fail(529, retry_after=0.01), builtin_search("refund", say("Done")), say("No"))
    done = subprocess.run(command, input="y\n", capture_output=True, text=True, check=True)
    modes = json.loads(done.stdout)["modes"]
    assert (modes["bm25"]["hit_at_1"], modes["builtin-bm25"]["hit_at_1"]) == (100, 50)
    assert modes["builtin-bm25"]["misses"][0]["error"] == "Claude made no search."
