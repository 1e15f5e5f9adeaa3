"""The step that takes a script on to its next calls, or to its end.

A script keeps no state of its own. Its calls and their results are in the journal, and from them
any sandbox can run it again up to the same point. So it can wait for a day, or lose its worker.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from toolcrib.catalog.arguments import checked_arguments
from toolcrib.errors import Invalid, Unavailable
from toolcrib.ports import Blobs
from toolcrib.runs import entries as e
from toolcrib.runs.conversation import Call, text_of
from toolcrib.runs.lease import Lease, Next
from toolcrib.runs.report import writes_of
from toolcrib.runs.results import LongResults, result_entry
from toolcrib.runs.thread import Progress
from toolcrib.scripts.history import TOO_MUCH
from toolcrib.scripts.script import (
    MAX_HISTORY_BYTES,
    RUN_SCRIPT,
    Answer,
    Finished,
    Paused,
    Round,
    Sandbox,
    Script,
    ScriptCall,
)
from toolcrib.targets.result import ToolResult

# The calls of all of one run's scripts.
MAX_CALLS_A_RUN = 5000
# Enough for a cold sandbox to replay a script and then use all of its computing time.
_STEP_S = 60


class ScriptStep:
    def __init__(self, sandbox: Callable[[], Sandbox], blobs: Blobs) -> None:
        # It is built on first use, so that a run with no script never loads it.
        self._sandbox = sandbox
        self._blobs = blobs

    def take(self, lease: Lease, run: Progress, call: Call) -> Next:
        """Give the script the results that it awaited, and journal what it does next."""
        if not lease.has_time(_STEP_S):
            return Next.HAND_OVER
        advance = partial(self._advance, lease.thread.results_folder, run, call)
        done = list(lease.completed([lease.spawn(advance)], lambda: lease.is_over(run.id)))
        if not done:
            return Next.CONTINUE if lease.is_over(run.id) else Next.HAND_OVER
        outcome: Paused | Finished = done[0].result()
        if isinstance(outcome, Paused) and run.script_calls + len(outcome.calls) > MAX_CALLS_A_RUN:
            error = f"The scripts of one run may make {MAX_CALLS_A_RUN:,} calls in all."
            outcome = Finished(output="", error=error)
        if isinstance(outcome, Paused):
            lease.add(_called(call, outcome))
        else:
            lease.add(result_entry(self._blobs, lease.thread, run, call, _result(call, outcome)))
        return Next.CONTINUE

    def _advance(self, folder: str, run: Progress, call: Call) -> Paused | Finished:
        if not call.rounds:
            try:
                checked_arguments(RUN_SCRIPT, call.input)
            except Invalid as exc:
                return Finished(output="", error=str(exc))
        elif any(made.is_in_doubt and not made.read_only for made in call.rounds[-1]):
            # The script could catch an error and send the write again.
            return Finished(output="", error="It was stopped, as a write's outcome is unknown.")
        script = Script(
            id=f"{run.id}-{call.id}",
            code=call.input["code"],
            now=call.at,
            timezone=run.request.timezone,
        )
        rounds = _Rounds(list(call.rounds), LongResults(self._blobs, folder))
        try:
            return self._sandbox().advance(script, rounds)
        except _TooMuch:
            return Finished(output="", error=TOO_MUCH)


class _TooMuch(Exception):
    """One round's results are more than a script may have. All of them might not fit in memory."""


class _Rounds(Sequence[Round]):
    """Reads a round's stored results only when the sandbox asks for that round."""

    def __init__(self, rounds: list[list[Call]], long_results: LongResults) -> None:
        self._rounds = rounds
        self._long_results = long_results

    def __len__(self) -> int:
        return len(self._rounds)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Rounds(self._rounds[index], self._long_results)
        answered: Round = []
        room = MAX_HISTORY_BYTES
        for call in self._rounds[index]:
            answer = self._answer(call)
            room -= len(answer.text)
            if room < 0:
                raise _TooMuch
            answered.append((ScriptCall(tool=call.tool, input=call.input), answer))
        return answered

    def _answer(self, call: Call) -> Answer:
        result = call.result
        assert result
        stored = result.stored
        text = self._long_results.whole(stored[0]) if stored else text_of(result.content)
        if text is None:
            raise Unavailable(f"The stored result {stored[0]} is missing.")
        return Answer(text=text, is_error=result.is_error, headers=result.headers)


def _called(script: Call, paused: Paused) -> e.ScriptCalled:
    first = 1 + sum(map(len, script.rounds))
    uses = [
        {"type": "tool_use", "id": f"{script.id}-{number}", "name": call.tool, "input": call.input}
        for number, call in enumerate(paused.calls, first)
    ]
    return e.ScriptCalled(run=script.run, call_id=script.id, calls=uses)


def _result(script: Call, finished: Finished) -> ToolResult:
    """What toolcrib knows of the calls comes first, so that long output cannot push it out."""
    if finished.error:
        output = f"\nIts output:\n{finished.output}" if finished.output else ""
        return ToolResult.error(f"The script failed. {finished.error}\n{writes_of(script)}{output}")
    calls = script.script_calls
    failed = [call for call in calls if call.result and call.result.is_error]
    if not failed:
        return ToolResult(content=finished.output)
    # The script has caught these errors, and may say nothing of them.
    first = failed[0].result
    assert first
    note = (
        f"[{len(failed)} of the script's {len(calls)} calls failed or were declined. "
        f"The first was {failed[0].tool}: {text_of(first.content)[:300]}]"
    )
    return ToolResult(content=f"{note}\n{finished.output}")
