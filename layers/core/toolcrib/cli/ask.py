"""`toolcrib ask`: one run, shown as it happens."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolcrib.cli.common import AsJson, note, plain, print_json, say

if TYPE_CHECKING:
    from toolcrib.agent.events import Event
    from toolcrib.agent.run import Pending, Run

commands = typer.Typer()

_EXIT_STATUS = {"failed": 1, "cancelled": 1, "waiting": 3}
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
            run = client.wait(
                run.id, on_event=show_event, approve=_confirm if sys.stdin.isatty() else None
            )
        except (KeyboardInterrupt, typer.Abort):
            run = client.cancel(run.id)
    report(run, as_json)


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


def report(run: Run, as_json: bool) -> None:
    """Print how a run stands, and exit with the status that says the same."""
    if as_json:
        print_json(run)
    elif run.text:
        say(run.text)
    for pending in run.pending:
        command = "approve" if pending.kind == "approval" else "result"
        note(f"{_whole(pending)}\nwaits for: toolcrib runs {command} {run.id} {pending.call_id}")
    if run.error:
        note(f"The run has {'failed' if run.status == 'failed' else 'ended'}. {run.error}")
    usage = run.usage
    note(
        f"[{run.status}; {usage.model_calls} model calls; {usage.tokens - usage.output_tokens:,} "
        f"tokens in ({usage.cache_read_input_tokens:,} cached), {usage.output_tokens:,} out; "
        f"--thread {run.thread_id}]"
    )
    raise typer.Exit(_EXIT_STATUS.get(run.status, 0))


def _step(label: str, text: object) -> None:
    line = " ".join(str(text).split())
    note(f"{label:>9}  {line[:_LINE]}{'…' if len(line) > _LINE else ''}")


def _whole(pending: Pending) -> str:
    return plain(f"{pending.tool} {json.dumps(pending.input, indent=2, ensure_ascii=False)}")


def _confirm(pending: Pending) -> bool:
    warning = " It is destructive." if pending.destructive else ""
    return typer.confirm(f"{_whole(pending)}\nAllow this call?{warning}", err=True)
