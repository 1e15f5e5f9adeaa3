"""What a run that could not finish has done, told from its journal and with no model call."""

import json
from collections import Counter

from toolcrib.catalog.tool import READ_RESULT_TOOL, SEARCH_TOOL
from toolcrib.runs import entries as e
from toolcrib.runs.conversation import Call
from toolcrib.runs.thread import Progress
from toolcrib.targets.result import ToolResult

# Under each heading. The rest are counted by tool, so that a report fits in any delivery.
_MAX_CALLS_LISTED = 50
_MAX_INPUT_CHARS = 200

_DONE = "Done"
_FAILED = "Made, but returned an error"
_UNKNOWN = "Begun, with an unknown outcome"
_NOT_MADE = "Not made"


def calls_of(run: Progress) -> list[Call]:
    """Return the run's calls of the catalog's tools. A script is told of by the calls it made."""
    own_tools = (SEARCH_TOOL, READ_RESULT_TOOL)
    return [call for call in run.calls.values() if call.tool not in own_tools and not call.rounds]


def report(run: Progress) -> str:
    opening = "The request was not finished."
    # Calls that may have changed something come first.
    calls = sorted(calls_of(run), key=lambda call: call.read_only)
    if not calls:
        return f"{opening} No tool was called."
    return f"{opening} These are all of its tool calls.\n\n{_by_outcome(calls)}"


def writes_of(script: Call) -> str:
    """Tell Claude which writes a script had made when it stopped."""
    writes = [call for call in script.script_calls if call.was_begun and not call.read_only]
    if not writes:
        return "It made no writes."
    return f"These are its writes. Do not repeat those that were made.\n{_by_outcome(writes)}"


def abandoned(call: Call) -> e.Result:
    """Return the result of a call whose run has ended without it."""
    if call.rounds:
        why = f"The script was stopped, because its run ended. {writes_of(call)}"
        return call.answer(ToolResult.error(why))
    return call.abandon()


def _by_outcome(calls: list[Call]) -> str:
    outcomes: dict[str, list[Call]] = {_DONE: [], _FAILED: [], _UNKNOWN: [], _NOT_MADE: []}
    for call in calls:
        outcomes[_outcome(call)].append(call)
    return "\n\n".join(_section(heading, listed) for heading, listed in outcomes.items() if listed)


def _outcome(call: Call) -> str:
    if call.result and not call.result.is_error:
        return _DONE
    if not call.was_begun:
        return _NOT_MADE
    return _UNKNOWN if call.is_in_doubt else _FAILED


def _section(heading: str, calls: list[Call]) -> str:
    lines = [f"{heading} ({len(calls):,}):"]
    for call in calls[:_MAX_CALLS_LISTED]:
        arguments = json.dumps(call.input, ensure_ascii=False)
        cut = "…" if len(arguments) > _MAX_INPUT_CHARS else ""
        lines.append(f"- {call.tool} {arguments[:_MAX_INPUT_CHARS]}{cut}")
    rest = Counter(call.tool for call in calls[_MAX_CALLS_LISTED:])
    lines += [f"- {count:,} more of {tool}" for tool, count in rest.items()]
    return "\n".join(lines)
