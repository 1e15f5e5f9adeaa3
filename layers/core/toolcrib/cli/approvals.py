"""Showing a run's pending calls, and asking the person at the terminal about them."""

from __future__ import annotations

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import typer

from toolcrib.cli.common import note
from toolcrib.text import visible, visible_line

if TYPE_CHECKING:
    from toolcrib.operations.runs import Approval
    from toolcrib.runs.models import Pending, Run

# A command that names more calls than this is too long to copy.
_MAX_IDS_IN_A_COMMAND = 20


def approvals_of(run: Run) -> list[Pending]:
    return [call for call in run.pending if call.kind == "approval"]


def sign_ins_of(run: Run) -> dict[str, str]:
    """Return the source of each link that the run waits on."""
    return {call.url: call.source for call in run.pending if call.url and call.source}


def show_pending(run: Run) -> None:
    """Print what the run waits for, with the commands that answer it."""
    for call in run.pending:
        if call.kind == "tool_result":
            note(f"{_in_full(call)}\nwaits for: toolcrib runs result {run.id} {call.call_id}")
    for url, source in sign_ins_of(run).items():
        command = shlex.join(
            ["toolcrib", "connections", "confirm", "--user", str(run.user), "CODE"]
        )
        note(f"waits for a sign-in to {source} at {url}\nand then for: {command}")
    if calls := approvals_of(run):
        ids = [call.call_id for call in calls]
        note(_describe(calls, ids, run.explanation))
        named = ids if len(ids) <= _MAX_IDS_IN_A_COMMAND else []
        note(" ".join(["waits for: toolcrib runs approve", run.id, *named]))


def confirm(call: Pending) -> bool:
    warning = " It is destructive." if call.destructive else ""
    return typer.confirm(f"{_in_full(call)}\nAllow this call?{warning}", err=True)


def ask_about(calls: list[Pending], explanation: str | None) -> list[Approval]:
    """Ask one question about these calls. Those that the person does not allow are declined."""
    from toolcrib.operations.runs import Approval

    typer.echo(_describe(calls, map(str, range(1, len(calls) + 1)), explanation), err=True)
    allowed, tool = _prompt(calls)
    yes = [call.call_id for number, call in enumerate(calls, 1) if number in allowed]
    no = [call.call_id for number, call in enumerate(calls, 1) if number not in allowed]
    decisions = [Approval(call_ids=no, approve=False, wait_seconds=0)] if no else []
    if yes:
        decisions.append(Approval(call_ids=yes, approve=True, allow_tool=tool, wait_seconds=0))
    return decisions


def _prompt(calls: list[Pending]) -> tuple[set[int], str | None]:
    """Return the numbers of the allowed calls, and the tool that is allowed for the run, if any."""
    every = set(range(1, len(calls) + 1))
    has_one_tool = len({call.tool for call in calls}) == 1
    question = "Allow this call?" if len(calls) == 1 else f"Allow these {len(calls):,} calls?"
    choices = ["y", "N"]
    if len(calls) > 1:
        choices.append("only some, such as 1,3-5")
    if has_one_tool:
        choices.append("a: always in this run")
    while True:
        text = f"{question} [{' / '.join(choices)}]"
        answer = typer.prompt(text, default="n", show_default=False, err=True).strip().lower()
        if answer in ("y", "yes"):
            return every, None
        if answer in ("n", "no"):
            return set(), None
        if answer in ("a", "always") and has_one_tool:
            return every, calls[0].tool
        if numbers := _numbers(answer, len(calls)):
            return numbers, None
        note("That is not one of the choices.")


def _numbers(text: str, most: int) -> set[int]:
    """Read a list such as "1,3-5". It is empty unless all is numbers or ranges up to `most`."""
    numbers: set[int] = set()
    for part in text.replace(",", " ").split():
        found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if not found:
            return set()
        first, last = int(found[1]), int(found[2] or found[1])
        if not 1 <= first <= last <= most:
            return set()
        numbers.update(range(first, last + 1))
    return numbers


def _describe(calls: list[Pending], labels: Iterable[str], explanation: str | None) -> str:
    """The summary comes last, where a long list does not push it off the screen."""
    said = [f"Claude: {visible_line(explanation)}"] if explanation else []
    if len(calls) == 1:
        warning = ["It is destructive."] if calls[0].destructive else []
        return "\n".join([*said, _in_full(calls[0]), *warning])
    lines = [
        f"{label:>4}  {_in_full(call, indent=None)}"
        for label, call in zip(labels, calls, strict=True)
    ]
    tools = Counter(call.tool + (" (destructive)" if call.destructive else "") for call in calls)
    summary = ", ".join(f"{count:,} of {tool}" for tool, count in tools.items())
    return "\n".join([*lines, *said, f"Calls that wait: {summary}."])


def _in_full(call: Pending, indent: int | None = 2) -> str:
    return visible(f"{call.tool} {json.dumps(call.input, indent=indent, ensure_ascii=False)}")
