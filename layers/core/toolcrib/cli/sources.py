"""`toolcrib sources`, and how an import or a sync ends: its diff, notes and exit status."""

from __future__ import annotations

import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolcrib.cli import source_options as options
from toolcrib.cli.common import (
    AsJson,
    connection,
    note,
    print_json,
    print_reply,
    print_table,
    read_all,
    say,
    send,
    wait_for_index,
)

if TYPE_CHECKING:
    from toolcrib.client.connection import Connection
    from toolcrib.sources.report import Report
    from toolcrib.sources.source import Source

# A diff shows this many lines of each kind, and a dry run shows all.
_MAX_LINES = 20
_POLL_S = 0.5

commands = typer.Typer(help="List, sync, change and remove sources.", invoke_without_command=True)


@commands.callback()
def _default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_(as_json)


@commands.command("list")
def list_(as_json: AsJson = False) -> None:
    """List sources."""
    from toolcrib.operations.sources import list_sources

    found = read_all(list_sources)
    if as_json:
        print_json(found)
        return
    headers = ["SOURCE", "KIND", "TOOLS", "APPROVAL", "SYNCED", "EVERY", "FROM"]
    print_table(headers, map(_row, found.sources))
    for source in found.sources:
        if source.sync_error:
            note(f"The last sync of {source.name}: {source.sync_error}")


@commands.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Print a source's settings."""
    from toolcrib.operations.sources import get_source

    source = send(get_source, name)
    print_reply(source, source.model_dump_json(indent=2, exclude_none=True), as_json)


@commands.command()
def sync(
    names: Annotated[list[str] | None, typer.Argument(help="Without any, all that can be.")] = None,
    dry_run: options.DryRun = False,
    loosen: options.Loosen = False,
    background: Annotated[
        bool, typer.Option("--background", help="Queue the sync, and do not wait for it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Read sources again, and show what changed."""
    from toolcrib.client.connection import Local
    from toolcrib.client.importing import followed
    from toolcrib.errors import ToolcribError
    from toolcrib.formats.refusal import Refusal
    from toolcrib.operations.sources import SyncRequest, sync_source
    from toolcrib.sources.report import Report

    report = Report(dry_run=dry_run)
    with connection() as c:
        # However small a source was, its document may now take longer than a request may.
        queued = background or not isinstance(c, Local)
        body = SyncRequest(dry_run=dry_run, loosen=loosen, background=queued)
        for name in names or _syncable(c):
            try:
                reply = c.send(sync_source, name, body)
                report.add(reply if background else followed(c, reply))
            except ToolcribError as exc:
                report.refused.append(Refusal(name=name, reason=f"{exc} Nothing was removed."))
        finish(c, report, as_json)


@commands.command("set")
@options.with_settings
def set_(name: str, as_json: AsJson = False, **settings: Any) -> None:
    """Change a source's settings. An empty value clears a filter or the base URL."""
    from toolcrib.client.connection import Local
    from toolcrib.operations.sources import get_source, set_source
    from toolcrib.sources.source import SourceSettings

    stated = options.settings_in(settings)
    with connection() as c:
        source = c.send(set_source, name, SourceSettings(**stated))
        while source.unfinished == "change":
            time.sleep(_POLL_S)
            source = c.send(get_source, name)
        if "auth" in stated:
            if source.origin:
                note(f"The credentials go only to {source.origin}.")
            if isinstance(c, Local) and (gap := c.app.imports.missing_secret(source)):
                note(gap)
    print_reply(source, f"Changed {name}: {', '.join(stated) or 'nothing'}.", as_json)
    if stated.keys() & {"base_url", "include", "exclude", "tags", "read_only"}:
        note("Filters and the base URL apply from the next sync or import.")


@commands.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a source with its tools."""
    from toolcrib.client.importing import followed
    from toolcrib.operations.sources import delete_source

    with connection() as c:
        report = followed(c, c.send(delete_source, name))
    print_reply(report, f"Removed {name} and {count(len(report.removed))}.", as_json)


def _syncable(c: Connection) -> list[str]:
    from toolcrib.client.connection import Local
    from toolcrib.operations.sources import list_sources

    names = []
    for source in c.read_all(list_sources).sources:
        if source.server and source.server.type == "stdio" and not isinstance(c, Local):
            note(f"{source.name} is a command, so sync it with no key and TOOLCRIB_URL unset.")
        elif source.location or source.server:
            names.append(source.name)
    return names


def _row(source: Source) -> tuple[object, ...]:
    synced = f"unfinished {source.unfinished or 'import'}"
    if source.synced_at and not source.unfinished:
        synced = f"{datetime.fromtimestamp(source.synced_at):%Y-%m-%d %H:%M}"
    server = getattr(source.server, "url", getattr(source.server, "command", ""))
    return (
        source.name,
        source.kind,
        source.tool_count if source.enabled else f"{source.tool_count} (disabled)",
        source.approval,
        synced,
        f"{source.sync_minutes} min" if source.sync_minutes else "-",
        source.location or source.uploaded_from or server,
    )


def count(number: int) -> str:
    return f"{number:,} tool{'' if number == 1 else 's'}"


def finish(c: Connection, report: Report, as_json: bool) -> None:
    """Wait until the tools can be found, and print the report. A refusal makes the status 1."""
    if report.stored and not report.dry_run:
        wait_for_index(c)
    if as_json:
        print_json(report)
    else:
        _print_diff(report)
        for text in report.notes:
            note(text)
    for refusal in report.refused:
        note(f"Refused {refusal.name or 'a definition'}: {refusal.reason}")
    if report.refused:
        raise typer.Exit(1)


def _print_diff(report: Report) -> None:
    was = {name: f" (was {given})" for name, given in report.renamed.items()}
    for lines in (
        [f"+ {name}{was.get(name, '')}" for name in report.added],
        [f"~ {name} ({', '.join(fields)})" for name, fields in report.changed.items()],
        [f"- {name}" for name in report.removed],
        [f"! {name} still needs approval; --loosen accepts its new policy" for name in report.held],
    ):
        shown = lines if report.dry_run else lines[:_MAX_LINES]
        for line in shown:
            say(line)
        if len(lines) > len(shown):
            say(f"{lines[0][0]} and {len(lines) - len(shown):,} more")
    touched = {*report.added, *report.changed}
    counts = {
        "added": len(report.added),
        "changed": len(report.changed),
        "removed": len(report.removed),
        "unchanged": sum(name not in touched for name in report.stored),
        "refused": len(report.refused),
    }
    summary = ", ".join(f"{number:,} {what}" for what, number in counts.items())
    say(f"{'Dry run, nothing stored: ' if report.dry_run else ''}{summary}.")
    if report.stored:
        say(
            f"{report.without_approval:,} of {count(len(report.stored))} will run without approval."
        )
    if report.waiting_gets:
        say(
            "These GETs wait, because nothing shows that they only read. If one does, run "
            f"`toolcrib tools set NAME --read-only`: {', '.join(report.waiting_gets)}"
        )
