"""What a run that could not finish has done, told from its journal and with no model call."""

import json
from collections import Counter

from toolcrib.catalog.tool import READ_RESULT_TOOL, SEARCH_TOOL
from toolcrib.runs.conversation import Call
from toolcrib.runs.thread import Progress

# Under each heading. The rest are counted by tool, so that a report fits in any delivery.
_MAX_CALLS_LISTED = 50
_MAX_INPUT_CHARS = 200

_DONE = "Done"
_FAILED = "Made, but returned an error"
_UNKNOWN = "Begun, with an unknown outcome"
_NOT_MADE = "Not made"


def calls_of(run: Progress) -> list[Call]:
    """Return the run's calls, without those that only find tools or read stored results."""
    return [call for call in run.calls.values() if call.tool not in (SEARCH_TOOL, READ_RESULT_TOOL)]


def report(run: Progress) -> str:
    opening = "The request was not finished."
    # Calls that may have changed something come first.
    calls = sorted(calls_of(run), key=lambda call: any(start.repeatable for start in call.starts))
    if not calls:
        return f"{opening} No tool was called."
    outcomes: dict[str, list[Call]] = {_DONE: [], _FAILED: [], _UNKNOWN: [], _NOT_MADE: []}
    for call in calls:
        outcomes[_outcome(call, was_handed_over=call.id in run.handed_over)].append(call)
    sections = [_section(heading, listed) for heading, listed in outcomes.items() if listed]
    return "\n\n".join([f"{opening} These are all of its tool calls.", *sections])


def _outcome(call: Call, was_handed_over: bool) -> str:
    if call.result and not call.result.is_error:
        return _DONE
    if not (call.starts or was_handed_over):
        return _NOT_MADE
    return _UNKNOWN if call.result is None or call.is_lost else _FAILED


def _section(heading: str, calls: list[Call]) -> str:
    lines = [f"{heading} ({len(calls):,}):"]
    for call in calls[:_MAX_CALLS_LISTED]:
        arguments = json.dumps(call.input, ensure_ascii=False)
        cut = "…" if len(arguments) > _MAX_INPUT_CHARS else ""
        lines.append(f"- {call.tool} {arguments[:_MAX_INPUT_CHARS]}{cut}")
    rest = Counter(call.tool for call in calls[_MAX_CALLS_LISTED:])
    lines += [f"- {count:,} more of {tool}" for tool, count in rest.items()]
    return "\n".join(lines)
