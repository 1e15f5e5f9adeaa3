"""Commands that start, follow and answer runs: `ask`, `call`, `runs` and `threads`."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import toolcrib
from toolcrib.cli.approvals import approvals_of, ask_about, confirm, show_pending, sign_ins_of
from toolcrib.cli.common import (
    AsJson,
    note,
    one_line,
    plain,
    print_json,
    print_listing,
    print_reply,
    read_all,
    say,
    send,
)
from toolcrib.cli.connections import Owner, User, sign_in
from toolcrib.errors import Conflict, Forbidden, NotFound
from toolcrib.text import visible_line

if TYPE_CHECKING:
    from toolcrib.runs.events import Event
    from toolcrib.runs.models import Pending, Run

commands = typer.Typer()
runs = typer.Typer(help="List, read, approve and cancel runs.", no_args_is_help=True)
threads = typer.Typer(help="List and delete threads.", no_args_is_help=True)
commands.add_typer(runs, name="runs")
commands.add_typer(threads, name="threads")

_EXIT_STATUS = {"failed": 1, "cancelled": 1, "waiting": 3}
_MAX_STEP_CHARS = 160


@commands.command()
def ask(
    message: str,
    thread: Annotated[str | None, typer.Option(metavar="ID", help="Go on in this thread.")] = None,
    attach: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="An image, a PDF or text. It can be repeated."),
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Who answers.")] = None,
    output_schema: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A JSON Schema for the answer to fit."),
    ] = None,
    instructions: Annotated[str | None, typer.Option(help="For Claude, from here on.")] = None,
    on_approval: Annotated[Literal["wait", "decline"], typer.Option()] = "wait",
    user: User = None,
    user_name: Annotated[str | None, typer.Option(help="Your name, for Claude.")] = None,
    timezone: Annotated[str | None, typer.Option(help="By default, this machine's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Ask Claude, which finds and calls the tools that it needs.

    Exits with 1 if the run fails, and with 3 if it waits and there is no terminal to ask at.
    """
    from tzlocal import get_localzone_name

    try:
        schema = json.loads(output_schema.read_bytes()) if output_schema else None
    except ValueError as exc:
        raise typer.BadParameter(f"{output_schema} is not JSON: {exc}") from exc
    with toolcrib.Client() as client:
        run = client.start(
            message,
            thread_id=thread,
            attachments=attach or [],
            agent=agent,
            output_schema=schema,
            instructions=instructions,
            on_approval=on_approval,
            user=user,
            user_name=user_name,
            timezone=timezone or get_localzone_name() or "UTC",
        )
        # A pipe gets the answer alone, since text that was sent cannot be taken back.
        steps = _Steps(live=sys.stdout.isatty() and not as_json)
        try:
            run = _attend(client, run.id, steps)
        except (KeyboardInterrupt, typer.Abort):
            steps.end_line()
            run = client.cancel(run.id)
    _report(run, as_json, shown=steps.text)


@commands.command()
def call(
    name: str,
    arguments: Annotated[str, typer.Argument(help="A JSON object.")] = "{}",
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Call one tool, with no model."""
    from toolcrib.operations.direct_call import reply_of
    from toolcrib.runs.conversation import text_of

    try:
        parsed = json.loads(arguments)
    except ValueError as exc:
        raise typer.BadParameter(f"the arguments are not JSON: {exc}") from exc
    with toolcrib.Client() as client:
        reply = client.call(name, parsed, user=user, approve=_approver())
        run = client.run(reply.run_id) if reply.run_id and reply.is_error else None
        while run and _signs_in(client, run):
            run = client.wait(run.id, approve=confirm)
            reply = reply_of(run)
    print_reply(reply, text_of(reply.content), as_json)
    if run and run.pending:
        show_pending(run)
        raise typer.Exit(_EXIT_STATUS["waiting"])
    raise typer.Exit(reply.is_error)


@runs.command("list")
def list_runs(
    waiting: Annotated[bool, typer.Option("--waiting", help="All the runs that wait.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the latest runs."""
    from toolcrib.operations.runs import list_runs

    reply = read_all(list_runs, status="waiting") if waiting else send(list_runs)
    rows = []
    for run in reply.runs:
        calls = ", ".join(f"{p.call_id} {p.tool} {json.dumps(p.input)}" for p in run.pending)
        text = calls or run.error or run.text or ""
        rows.append((run.id, _time(run.created_at), run.caller, run.status, text))
    headers = ["RUN", "STARTED", "CALLER", "STATUS", "TEXT OR PENDING CALLS"]
    print_listing(reply, headers, rows, as_json)


@runs.command()
def show(run_id: str, as_json: AsJson = False) -> None:
    """Show a run's steps so far, and how it stands."""
    with toolcrib.Client() as client:
        show_step = _Steps()
        for event in client.events(run_id):
            show_step(event)
        _report(client.run(run_id), as_json)


@runs.command()
def download(run_id: str, file_id: str, path: Path) -> None:
    """Save a file that `runs show` names."""
    from toolcrib.client.files import replace_file

    with toolcrib.Client() as client:
        replace_file(path, client.file(run_id, file_id))


@runs.command()
def approve(
    run_id: str,
    call_ids: Annotated[list[str] | None, typer.Argument(metavar="CALL_ID")] = None,
    decline: Annotated[bool, typer.Option("--decline")] = False,
    reason: Annotated[str | None, typer.Option(help="Claude hears that of a decline.")] = None,
    allow_tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Allow it for the rest of the run.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Approve or decline pending calls, and wait for what follows.

    With no CALL_ID, it shows the calls and asks at the terminal.
    """
    has_options = decline or reason or allow_tool
    if not call_ids and (has_options or not sys.stdin.isatty()):
        raise typer.BadParameter(f"name the calls. `toolcrib runs show {run_id}` lists them.")
    with toolcrib.Client() as client:
        if call_ids:
            run = client.approve(
                run_id, call_ids, not decline, reason=reason, allow_tool=allow_tool
            )
        else:
            run = _attend(client, run_id, _Steps())
    _report(run, as_json)


@runs.command()
def result(
    run_id: str,
    call_id: str,
    content: str,
    error: Annotated[bool, typer.Option("--error")] = False,
    as_json: AsJson = False,
) -> None:
    """Give the result of a tool that the caller runs, and wait for what follows."""
    with toolcrib.Client() as client:
        _report(client.give_result(run_id, call_id, content, is_error=error), as_json)


@runs.command()
def cancel(run_id: str, as_json: AsJson = False) -> None:
    """End a run."""
    from toolcrib.operations.runs import cancel

    run = send(cancel, run_id)
    print_reply(run, f"{run.id}: {run.status}", as_json)


@threads.command("list")
def list_threads(owner: Owner = None, as_json: AsJson = False) -> None:
    """List threads."""
    from toolcrib.operations.threads import list_threads

    reply = read_all(list_threads, owner=owner)
    rows = [
        (_time(thread.created_at), visible_line(thread.thread_id), thread.first_message)
        for thread in reply.threads
    ]
    print_listing(reply, ["BEGAN", "THREAD", "FIRST MESSAGE"], rows, as_json)


@threads.command()
def delete(thread_id: str, owner: Owner = None, as_json: AsJson = False) -> None:
    """Delete a thread with all that it stored."""
    from toolcrib.operations.threads import delete_thread

    print_reply(
        send(delete_thread, thread_id, owner),
        f"Deleted the thread {visible_line(thread_id)}.",
        as_json,
    )


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}"


def _approver() -> Callable[[Pending], bool] | None:
    return confirm if sys.stdin.isatty() else None


def _attend(client: toolcrib.Client, run_id: str, steps: _Steps) -> Run:
    """Follow a run to its end. At a terminal, ask about its calls whenever it waits."""
    from toolcrib.operations.runs import approve

    while True:
        steps.rewind()
        run = client.wait(run_id, on_event=steps, stream=steps.live)
        if _signs_in(client, run):
            continue
        calls = [call for call in approvals_of(run) if call.expires_at > time.time()]
        if not (calls and sys.stdin.isatty()):
            return run
        try:
            for decision in ask_about(calls, run.explanation):
                client.connection.send(approve, run_id, decision)
        except (Conflict, NotFound) as exc:  # A call has expired, or someone else has answered.
            note(visible_line(str(exc)))
        except Forbidden as exc:  # It is for one of the agent's approvers to say.
            note(visible_line(str(exc)))
            return client.run(run_id)


def _signs_in(client: toolcrib.Client, run: Run) -> bool:
    """At a terminal, go through a sign-in that the run waits for. Say whether there was one."""
    from toolcrib.operations.keys import whoami

    links = sign_ins_of(run)
    # An admin may attend another caller's run, but cannot sign its user in.
    if not (links and sys.stdin.isatty() and client.connection.send(whoami).name == run.caller):
        return False
    url, source = links.popitem()
    sign_in(client.connection, source, url, run.user)
    return True


class _Steps:
    """Prints each of a run's events once, though every wait begins with the first."""

    def __init__(self, *, live: bool = False) -> None:
        # Whether Claude's text is printed as it comes, and what has been of its latest reply.
        self.live, self.text = live, ""
        self._is_in_a_line = False
        self._heard = self._printed = 0
        self._last_decision: object = None

    def rewind(self) -> None:
        self._heard = 0

    def end_line(self) -> None:
        if self._is_in_a_line:
            typer.echo()
        self._is_in_a_line = False

    def __call__(self, event: Event) -> None:
        # These differ from one wait to the next, so they are not counted.
        if event.type in ("text_delta", "text_discard"):
            if self._heard == self._printed:
                self._show_text(event)
            return
        self._heard += 1
        if self._heard <= self._printed:
            return
        self._printed = self._heard
        self.end_line()
        if event.type == "model_call":
            self.text = ""
        # One decision on many calls has an event for each, and takes one line.
        decision = (event.approve, event.by, event.user) if event.type == "approval" else None
        if decision is None or decision != self._last_decision:
            _show_event(event)
        self._last_decision = decision

    def _show_text(self, event: Event) -> None:
        if event.text:
            typer.echo(plain(event.text), nl=False)
            self.text += event.text
            self._is_in_a_line = True
        else:
            self.end_line()
            _step("discard", "the text above is not the answer")


def _decider(event: Event) -> str:
    return f"by {event.by} on behalf of {event.user}" if event.user else f"by {event.by}"


def _show_event(event: Event) -> None:
    arguments = event.input or {}
    match event.type:
        case "search" | "prefetch":
            _step(event.type, arguments.get("query") or arguments.get("pattern") or "")
        case "found":
            _step("found", ", ".join(event.tools or ["nothing"]))
        case "call" if event.tool == "run_script" and not event.script_id:
            for number, line in enumerate(str(arguments.get("code", "")).splitlines()):
                note(f"{'' if number else 'script':>9}  {line}")
        case "call":
            _step("call", f"{event.tool} {json.dumps(arguments, ensure_ascii=False)}")
        case "result":
            _step("error" if event.is_error else "result", event.text)
        case "approval":
            _step("approved" if event.approve else "declined", _decider(event))
        case "allowed":
            _step("allowed", f"{event.tool} for the rest of the run, {_decider(event)}")
        case "retry":
            _step("retry", event.text)
        case "segment":
            _step("segment", "the thread goes on from a recap")
    for file in event.files or ():
        _step("file", f"{file.id} {file.name}")


def _report(run: Run, as_json: bool, shown: str = "") -> None:
    """Print how a run stands, and exit with the status that says the same."""
    from toolcrib.runs.conversation import text_of

    if as_json:
        print_json(run)
    elif run.result:
        say(text_of(run.result.content))
    elif run.text and run.text != shown:
        say(run.text)
    show_pending(run)
    if run.error:
        outcome = "failed" if run.status == "failed" else "ended"
        note(f"The run has {outcome}. {visible_line(run.error)}")
    usage = run.usage
    calls = "1 model call" if usage.model_calls == 1 else f"{usage.model_calls} model calls"
    note(
        f"[{run.status}; {calls}; {usage.tokens - usage.output_tokens:,} tokens in "
        f"({usage.cache_read_input_tokens:,} cached), {usage.output_tokens:,} out; "
        f"--thread {visible_line(run.thread_id)}]"
    )
    raise typer.Exit(_EXIT_STATUS.get(run.status, 0))


def _step(label: str, text: object) -> None:
    line = one_line(str(text))
    note(f"{label:>9}  {line[:_MAX_STEP_CHARS]}{'…' if len(line) > _MAX_STEP_CHARS else ''}")
