"""`toolcrib ask`: one run, shown as it happens."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolcrib.cli.common import AsJson, note, plain, print_json, say

if TYPE_CHECKING:
    from toolcrib.runs.events import Event
    from toolcrib.runs.models import Pending, Run

commands = typer.Typer()

EXIT_STATUS = {"failed": 1, "cancelled": 1, "waiting": 3}
_LINE = 160


@commands.command()
def ask(
    message: str,
    thread: Annotated[str | None, typer.Option(metavar="ID", help="Go on in this thread.")] = None,
    instructions: Annotated[str | None, typer.Option(help="For a new thread's prompt.")] = None,
    on_approval: Annotated[Literal["wait", "decline"], typer.Option()] = "wait",
    as_json: AsJson = False,
) -> None:
    """Ask Claude, which finds and calls the tools that it needs.

    Exits with 1 if the run fails, and with 3 if it waits and there is no terminal to ask at.
    """
    from toolcrib.client import Client

    with Client() as client:
        run = client.start(
            message, thread_id=thread, instructions=instructions, on_approval=on_approval
        )
        try:
            run = client.wait(run.id, on_event=show_event, approve=approver())
        except (KeyboardInterrupt, typer.Abort):
            run = client.cancel(run.id)
    report(run, as_json)


def approver() -> Callable[[Pending], bool] | None:
    return _confirm if sys.stdin.isatty() else None


def show_event(event: Event) -> None:
    arguments = event.input or {}
    match event.type:
        case "search" | "prefetch":
            _step(event.type, arguments.get("query") or arguments.get("pattern") or "")
        case "found":
            _step("found", ", ".join(event.tools or ["nothing"]))
        case "call":
            _step("call", f"{event.tool} {json.dumps(arguments, ensure_ascii=False)}")
        case "result":
            _step("error" if event.is_error else "result", event.text)
        case "approval":
            _step("approved" if event.approve else "declined", f"by {event.user or event.by}")
        case "retry":
            _step("retry", event.text)
        case "segment":
            _step("segment", "the thread goes on from a recap")


def show_pending(run: Run) -> None:
    for pending in run.pending:
        command = "approve" if pending.kind == "approval" else "result"
        note(f"{_whole(pending)}\nwaits for: toolcrib runs {command} {run.id} {pending.call_id}")


def report(run: Run, as_json: bool) -> None:
    """Print how a run stands, and exit with the status that says the same."""
    from toolcrib.runs.conversation import text_of

    if as_json:
        print_json(run)
    elif run.text or run.result:
        say(text_of(run.result.content) if run.result else run.text or "")
    show_pending(run)
    if run.error:
        note(f"The run has {'failed' if run.status == 'failed' else 'ended'}. {run.error}")
    usage = run.usage
    note(
        f"[{run.status}; {usage.model_calls} model call{'s' * (usage.model_calls != 1)}; "
        f"{usage.tokens - usage.output_tokens:,} tokens in "
        f"({usage.cache_read_input_tokens:,} cached), {usage.output_tokens:,} out; "
        f"--thread {run.thread_id}]"
    )
    raise typer.Exit(EXIT_STATUS.get(run.status, 0))


def _step(label: str, text: object) -> None:
    line = " ".join(str(text).split())
    note(f"{label:>9}  {line[:_LINE]}{'…' if len(line) > _LINE else ''}")


def _whole(pending: Pending) -> str:
    return plain(f"{pending.tool} {json.dumps(pending.input, indent=2, ensure_ascii=False)}")


def _confirm(pending: Pending) -> bool:
    warning = " It is destructive." if pending.destructive else ""
    return typer.confirm(f"{_whole(pending)}\nAllow this call?{warning}", err=True)
