"""What a script costs grows with its own calls, and no faster."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.standin import say
from tests.unit.runs.test_scripts import closed, decide, repeat, script
from toolcrib.access.caller import LOCAL
from toolcrib.bootstrap import App
from toolcrib.operations import direct_call, runs
from toolcrib.runs.conversation import DIRECT_SCRIPT_ID
from toolcrib.runs.models import RunRequest


class Counted:
    """Counts the calls of each method of what it wraps."""

    def __init__(self, wrapped):
        self._wrapped = wrapped
        self.uses = Counter()

    def __getattr__(self, name):
        self.uses[name] += 1
        return getattr(self._wrapped, name)


def counted(crib, port):
    wrapped = Counted(getattr(crib.app.backend, port))
    crib.app = App(crib.app.settings, replace(crib.app.backend, **{port: wrapped}), crib.clock)
    return wrapped.uses


def gathered(*groups):
    """Return a script that gathers so many calls of each tool."""
    lists = " + ".join(f"[call({t!r}, {{'number': n}}) for n in range({n})]" for t, n in groups)
    return f"import asyncio\nlen(await asyncio.gather(*({lists}), return_exceptions=True))"


@pytest.fixture(autouse=True)
def tracker(crib, echo):
    number = {"number": {"type": "integer"}}
    crib.add(
        echo.tool("get_issue", "", number, read_only=True), echo.tool("close_issue", "", number)
    )


def test_a_callers_script_waits_for_its_rate_limit_and_makes_every_approved_write(crib, echo):
    crib.deploy(caller_starts_per_minute=8)
    code = gathered(("close_issue", 20))
    call = {"type": "tool_use", "id": DIRECT_SCRIPT_ID, "name": "run_script"}
    run = crib.app.runs.start(LOCAL, RunRequest(message="-"), call | {"input": {"code": code}})
    crib.app.resume(run.id)

    done = decide(crib, crib.finish(run))

    assert closed(echo) == list(range(20))
    assert direct_call.reply_of(done).content == "20"
    minutes = Counter(event.at // 60 for event in crib.events(done, "started"))
    assert len(minutes) >= 3


def test_calls_that_will_wait_are_not_judged_again_for_each_batch_of_the_others(crib, claude):
    claude.script(script(gathered(("close_issue", 300), ("get_issue", 160))))
    uses = counted(crib, "store")

    assert len(crib.ask().pending) == 300
    assert uses["get"] < 3 * 460


def test_results_far_beyond_a_scripts_limit_are_not_all_read_into_memory(crib, claude, echo):
    echo.replies["/get_issue"] = lambda _: "word " * 600_000
    claude.script(script(gathered(("get_issue", 16))), repeat)
    uses = counted(crib, "blobs")

    assert "results are over 20 MB" in crib.ask().text
    assert uses["get"] == 7


def test_a_thread_does_not_keep_loading_the_calls_of_old_scripts(crib, claude):
    many = [script(gathered(("no_such_tool", 1000))), say("Done.")]
    claude.script(*many, *many, say("Hello."))
    crib.ask("First.")
    assert crib.events(crib.ask("Second."), "segment") == []

    run = crib.ask("Third.")

    crib.deploy()
    assert crib.app.journal.find(LOCAL.id, "chat").size_bytes < 50_000
    assert crib.do(runs.get_run, run.id).text == "Hello." and b"First." in claude.requests[-1].raw
