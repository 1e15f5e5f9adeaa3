"""A script's calls pass the gate and the journal like any others."""

import json
import subprocess
import sys

import pytest

from tests.standin import call, calls, say
from toolcrib.access.caller import Caller
from toolcrib.operations import runs

CLOSE_ODD = """\
import asyncio
issues, page = [], 1
while batch := await call("list_issues", {"page": page}):
    issues += batch
    page += 1
odd = [issue["number"] for issue in issues if issue["number"] % 2][:20]
await asyncio.gather(*(call("close_issue", {"number": number}) for number in odd))
f"{len(issues)} read, {len(odd)} closed"
"""


def script(code):
    return call("run_script", {"code": code})


def repeat(request):
    return say(request.result_text)


def closed(echo):
    return sorted(r.arguments["number"] for r in echo.received if r.path == "/close_issue")


def decide(crib, run, pending=None, approve=True, **fields):
    ids = [each.call_id for each in pending or run.pending]
    body = runs.Approval(call_ids=ids, approve=approve, wait_seconds=0, **fields)
    return crib.finish(crib.do(runs.approve, run.id, body))


@pytest.fixture(autouse=True)
def tracker(crib, echo):
    def page(arguments):
        numbers = range(1, 301)[(arguments["page"] - 1) * 50 :][:50]
        return [{"number": number, "body": "Text. " * 200} for number in numbers]

    echo.replies["/list_issues"] = page
    number = {"number": {"type": "integer"}}
    crib.add(echo.tool("list_issues", read_only=True), echo.tool("close_issue", "", number))


def test_a_script_pages_and_closes_twenty_with_one_decision(crib, claude, echo):
    claude.script(script(CLOSE_ODD), repeat)

    waiting = crib.ask()
    assert [each.input["number"] for each in waiting.pending] == list(range(1, 40, 2))
    assert closed(echo) == []
    done = decide(crib, waiting)

    assert done.text == "300 read, 20 closed" and done.usage.model_calls == 2
    assert closed(echo) == list(range(1, 40, 2))
    assert b"Text. Text." not in claude.requests[-1].raw
    first, *made = crib.events(done, "call")
    assert len(made) == 27 and {event.script_id for event in made} == {first.call_id}


def test_a_script_goes_on_in_another_process_a_day_later_and_repeats_nothing(crib, claude, echo):
    claude.script(script(CLOSE_ODD), repeat)
    waiting = crib.ask()

    crib.deploy()
    crib.ahead_s += 86_000

    assert decide(crib, waiting).text == "300 read, 20 closed"
    assert len(echo.received) == 27


def test_claude_hears_of_declined_calls_that_the_script_has_caught(crib, claude, echo):
    code = CLOSE_ODD.replace("in odd))", "in odd), return_exceptions=True)")
    claude.script(script(code), repeat)
    waiting = crib.ask()

    waiting = decide(crib, waiting, waiting.pending[:2], approve=False, reason="Keep these.")
    done = decide(crib, waiting)

    assert "2 of the script's 27 calls failed or were declined" in done.text
    assert "Keep these." in done.text and closed(echo) == list(range(5, 40, 2))


def test_a_tool_that_is_allowed_for_the_run_asks_once_in_a_loop(crib, claude, echo):
    claude.script(
        script('for n in range(5):\n    await call("close_issue", {"number": n})'), repeat
    )

    done = decide(crib, crib.ask(), allow_tool="close_issue")

    assert done.status == "completed" and closed(echo) == [0, 1, 2, 3, 4]


def test_a_failed_script_tells_its_line_and_its_writes(crib, claude):
    claude.script(
        script('await call("close_issue", {"number": 7})\nprint("so far")\n{}["x"]'), repeat
    )

    text = decide(crib, crib.ask()).text

    assert claude.requests[-1].results[0]["is_error"]
    assert "ine 3" in text and "KeyError" in text and "so far" in text
    assert 'Done (1):\n- close_issue {"number": 7}' in text


@pytest.mark.parametrize(
    "name, arguments, error",
    [
        ("close_issue", {"number": 1}, "no tool named"),
        ("list_issues", [], "Write call("),
        ("search_tools", {"query": "close"}, "no tool named"),
        ("run_script", {"code": "1"}, "no tool named"),
    ],
)
def test_a_script_can_call_only_what_its_caller_can(crib, claude, echo, name, arguments, error):
    claude.script(script(f"await call({name!r}, {arguments})"), repeat)

    run = crib.ask(caller=Caller(name="bot", role="agent", tools=("list_*",)))

    assert error in run.text and echo.received == []


def test_nobody_attends_so_a_scripts_write_is_declined(crib, claude, echo):
    claude.script(script('await call("close_issue", {"number": 1})'), repeat)

    assert "declined" in crib.ask(on_approval="decline").text and closed(echo) == []


def test_a_script_cannot_send_a_write_again_whose_outcome_is_unknown(crib, claude, echo):
    echo.replies["/close_issue"] = lambda _: (504, "The gateway gave up.")
    crib.add(echo.tool("close_issue", requires_approval=False))
    code = """\
for attempt in range(3):
    try:
        await call("close_issue", {"number": 1})
    except Exception:
        pass
"""
    claude.script(script(code), repeat)

    assert "unknown outcome (1)" in crib.ask().text and closed(echo) == [1]


def test_the_next_run_hears_what_a_cancelled_script_had_written(crib, claude, echo):
    claude.script(
        script('for n in (1, 2):\n    await call("close_issue", {"number": n})'), say("Hi.")
    )
    waiting = decide(crib, crib.ask())

    crib.do(runs.cancel, waiting.id)
    assert crib.ask("Where were we?").text == "Hi."

    told = claude.requests[-1].result_text
    assert 'Done (1):\n- close_issue {"number": 1}' in told and closed(echo) == [1]


def test_a_script_reads_a_long_result_that_claude_saw_in_outline(crib, claude):
    def count(request):
        expression = request.result_text.split("`")[1]
        return script(f"len({expression})")

    claude.script(call("list_issues", {"page": 1}), count, repeat)

    assert crib.ask().text == "50"


def test_the_caller_runs_a_scripts_call_of_a_tool_with_no_target(crib, claude):
    crib.add({"name": "ask_user", "input_schema": {"type": "object"}, "read_only": True})
    claude.script(script('len((await call("ask_user", {}))["words"])'), repeat)
    run = crib.ask()

    content = {"words": ["word"] * 20_000}
    body = runs.CallerResult(call_id=run.pending[0].call_id, content=content, wait_seconds=0)

    assert crib.finish(crib.do(runs.tool_result, run.id, body)).text == "20000"


def test_two_scripts_and_a_call_share_one_turn_and_one_wait(crib, claude, echo):
    close = [
        ("run_script", {"code": f'await call("close_issue", {{"number": {n}}})'}) for n in (1, 2)
    ]
    claude.script(calls(*close, ("close_issue", {"number": 3})), say("Done."))

    assert decide(crib, crib.ask()).text == "Done."
    assert closed(echo) == [1, 2, 3] and len(claude.requests[-1].results) == 3


def test_a_scripts_clock_is_the_speakers(crib, claude):
    claude.script(
        script("import datetime\ndatetime.datetime.now().astimezone().isoformat()"), repeat
    )

    assert "+05:30" in crib.ask(timezone="Asia/Kolkata").text


def test_a_tool_in_the_catalog_keeps_the_name_run_script(crib, claude, echo):
    crib.add(echo.tool("run_script", read_only=True, defer_loading=False))
    claude.script(script("1 + 1"), repeat)

    assert json.loads(crib.ask().text)["path"] == "/run_script"


def test_a_run_with_no_script_does_not_load_the_sandbox(claude):
    claude.script(say("Hi."))
    code = (
        "import sys, toolcrib\n"
        "assert toolcrib.Client().ask('Hello.').text == 'Hi.'\n"
        "assert 'pydantic_monty' not in sys.modules"
    )

    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_script_gets_every_text_block_of_a_callers_result(crib, claude):
    crib.add({"name": "ask_user", "input_schema": {"type": "object"}, "read_only": True})
    claude.script(script('await call("ask_user", {})'), repeat)
    run = crib.ask()

    content = [{"type": "text", "text": json.dumps({"id": n})} for n in (1, 2)]
    body = runs.CallerResult(call_id=run.pending[0].call_id, content=content, wait_seconds=0)

    assert crib.finish(crib.do(runs.tool_result, run.id, body)).text == '{"id": 1}\n\n{"id": 2}'
