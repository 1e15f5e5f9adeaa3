"""`toolcrib sources`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from toolcrib.cli import source_options as options
from toolcrib.cli.common import AsJson, connection, note, print_json, print_table, say
from toolcrib.cli.import_report import count, finish

if TYPE_CHECKING:
    from toolcrib.client.connection import Connection
    from toolcrib.sources.source import Source

commands = typer.Typer(help="List, sync, change and remove sources.", invoke_without_command=True)


@commands.callback()
def _default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_(as_json)


@commands.command("list")
def list_(as_json: AsJson = False) -> None:
    """List sources."""
    from datetime import datetime

    from toolcrib.operations.sources import SourcePage

    with connection() as c:
        sources = all_sources(c)
    if as_json:
        print_json(SourcePage(sources=sources))
        return
    rows = [
        (
            s.name,
            s.kind,
            s.tool_count if s.enabled else f"{s.tool_count} (disabled)",
            s.approval,
            f"{datetime.fromtimestamp(s.synced_at):%Y-%m-%d %H:%M}"
            if s.synced_at
            else "unfinished",
            f"{s.sync_minutes} min" if s.sync_minutes else "-",
            s.location
            or s.uploaded_from
            or getattr(s.server, "url", getattr(s.server, "command", "")),
        )
        for s in sources
    ]
    print_table(["SOURCE", "KIND", "TOOLS", "APPROVAL", "SYNCED", "EVERY", "FROM"], rows)
    for source in sources:
        if source.sync_error:
            note(f"The last sync of {source.name}: {source.sync_error}")


@commands.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Print a source's settings."""
    from toolcrib.operations.sources import get_source

    with connection() as c:
        source = c.send(get_source, name)
    print_json(source) if as_json else say(source.model_dump_json(indent=2, exclude_none=True))


@commands.command()
def sync(
    names: Annotated[list[str] | None, typer.Argument(help="Without any, all that can be.")] = None,
    dry_run: options.DryRun = False,
    loosen: options.Loosen = False,
    background: Annotated[
        bool, typer.Option("--background", help="Leave a large source to the server's worker.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Read sources again, and show what changed."""
    from toolcrib.errors import ToolcribError
    from toolcrib.formats.refusal import Refusal
    from toolcrib.operations.sources import SyncRequest, sync_source
    from toolcrib.sources.report import Report

    report = Report(dry_run=dry_run)
    body = SyncRequest(dry_run=dry_run, loosen=loosen, background=background)
    with connection() as c:
        for name in names or _syncable(c):
            try:
                report.add(c.send(sync_source, name, body))
            except ToolcribError as exc:
                report.refused.append(Refusal(name=name, reason=f"{exc} Nothing was removed."))
        finish(c, report, as_json)


@commands.command("set")
def set_(
    context: typer.Context,
    name: str,
    approval: options.Approval = None,
    enabled: options.Enabled = None,
    defer_loading: options.Deferred = None,
    timeout_seconds: options.Timeout = None,
    base_url: options.BaseUrl = None,
    include: options.Include = None,
    exclude: options.Exclude = None,
    tags: options.Tags = None,
    read_only: options.ReadOnly = None,
    sync_minutes: options.SyncMinutes = None,
    bearer: options.Bearer = None,
    header_key: options.HeaderKey = None,
    query_key: options.QueryKey = None,
    basic: options.Basic = None,
    auth: options.AuthJson = None,
    as_json: AsJson = False,
) -> None:
    """Change a source's settings. An empty value clears a filter or the base URL."""
    from toolcrib.client.connection import Local
    from toolcrib.operations.sources import set_source
    from toolcrib.sources.source import SourceSettings

    stated = options.settings_in(context.params)
    with connection() as c:
        source = c.send(set_source, name, SourceSettings(**stated))
        if source.origin and "auth" in stated:
            note(f"The credentials go only to {source.origin}.")
        if (
            isinstance(c, Local)
            and "auth" in stated
            and (gap := c.app.imports.missing_secret(source))
        ):
            note(gap)
    print_json(source) if as_json else say(f"Changed {name}: {', '.join(stated) or 'nothing'}.")
    if stated.keys() & {"base_url", "include", "exclude", "tags", "read_only"}:
        note("Filters and the base URL apply from the next sync or import.")


@commands.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a source with its tools."""
    from toolcrib.operations.sources import delete_source

    with connection() as c:
        report = c.send(delete_source, name)
    print_json(report) if as_json else say(f"Removed {name} and {count(len(report.removed))}.")


def _syncable(c: Connection) -> list[str]:
    from toolcrib.client.connection import Local

    names = []
    for source in all_sources(c):
        if source.server and source.server.type == "stdio" and not isinstance(c, Local):
            note(f"{source.name} is a command, so it is synced only with TOOLCRIB_URL unset.")
        elif source.location or source.server:
            names.append(source.name)
    return names


def all_sources(c: Connection) -> list[Source]:
    from toolcrib.operations.sources import list_sources

    return c.read_all(list_sources).sources
