"""`toolcrib runs`, `toolcrib threads` and `toolcrib call`."""

import json
from datetime import datetime
from typing import Annotated

import typer

from toolcrib.cli.ask import EXIT_STATUS, approver, report, show_event, show_pending
from toolcrib.cli.common import AsJson, connection, print_json, print_table, say

commands = typer.Typer()
runs = typer.Typer(help="List, read, approve and cancel runs.", no_args_is_help=True)
threads = typer.Typer(help="List and delete threads.", no_args_is_help=True)
commands.add_typer(runs, name="runs")
commands.add_typer(threads, name="threads")

Owner = Annotated[str | None, typer.Option(help="Another caller's name, for an admin.")]


@commands.command()
def call(
    name: str,
    arguments: Annotated[str, typer.Argument(help="A JSON object.")] = "{}",
    as_json: AsJson = False,
) -> None:
    """Call one tool, with no model."""
    from toolcrib.client import Client
    from toolcrib.runs.conversation import text_of

    try:
        parsed = json.loads(arguments)
    except ValueError as exc:
        raise typer.BadParameter(f"the arguments are not JSON: {exc}") from exc
    with Client() as client:
        reply = client.call(name, parsed, approve=approver())
        run = client.run(reply.run_id) if reply.run_id and reply.is_error else None
    print_json(reply) if as_json else say(text_of(reply.content))
    if run and run.pending:
        show_pending(run)
        raise typer.Exit(EXIT_STATUS["waiting"])
    raise typer.Exit(reply.is_error)


@runs.command("list")
def list_runs(
    waiting: Annotated[bool, typer.Option("--waiting", help="All the runs that wait.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the latest runs."""
    from toolcrib.operations.runs import list_runs

    with connection() as service:
        if waiting:
            reply = service.read_all(list_runs, status="waiting")
        else:
            reply = service.send(list_runs)
    if as_json:
        return print_json(reply)
    rows = []
    for run in reply.runs:
        calls = ", ".join(f"{p.call_id} {p.tool} {json.dumps(p.input)}" for p in run.pending)
        text = calls or run.error or run.text or ""
        rows.append((run.id, _time(run.created_at), run.caller, run.status, text))
    print_table(["RUN", "STARTED", "CALLER", "STATUS", "TEXT OR PENDING CALLS"], rows)


@runs.command()
def show(run_id: str, as_json: AsJson = False) -> None:
    """Show a run's steps so far, and how it stands."""
    from toolcrib.client import Client

    with Client() as client:
        for event in client.events(run_id):
            show_event(event)
        report(client.run(run_id), as_json)


@runs.command()
def approve(
    run_id: str,
    call_id: str,
    decline: Annotated[bool, typer.Option("--decline")] = False,
    reason: Annotated[str | None, typer.Option(help="Claude hears that of a decline.")] = None,
    as_json: AsJson = False,
) -> None:
    """Approve or decline a pending call, and wait for what follows."""
    from toolcrib.client import Client

    with Client() as client:
        report(client.approve(run_id, call_id, not decline, reason=reason), as_json)


@runs.command()
def result(
    run_id: str,
    call_id: str,
    content: str,
    error: Annotated[bool, typer.Option("--error")] = False,
    as_json: AsJson = False,
) -> None:
    """Give the result of a tool that the caller runs, and wait for what follows."""
    from toolcrib.client import Client

    with Client() as client:
        report(client.give_result(run_id, call_id, content, is_error=error), as_json)


@runs.command()
def cancel(run_id: str, as_json: AsJson = False) -> None:
    """End a run."""
    from toolcrib.operations.runs import cancel

    with connection() as service:
        run = service.send(cancel, run_id)
    print_json(run) if as_json else say(f"{run.id}: {run.status}")


@threads.command("list")
def list_threads(owner: Owner = None, as_json: AsJson = False) -> None:
    """List threads."""
    from toolcrib.operations.threads import list_threads

    with connection() as service:
        reply = service.read_all(list_threads, owner=owner)
    if as_json:
        return print_json(reply)
    print_table(
        ["BEGAN", "THREAD"], sorted((_time(t.created_at), t.thread_id) for t in reply.threads)
    )


@threads.command()
def delete(thread_id: str, owner: Owner = None, as_json: AsJson = False) -> None:
    """Delete a thread with all that it stored."""
    from toolcrib.operations.threads import delete_thread

    with connection() as service:
        reply = service.send(delete_thread, thread_id, owner)
    print_json(reply) if as_json else say(f"Deleted the thread {thread_id}.")


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}"
