"""Commands for sources, and the options and report that `import` shares with them."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from toolcrib.cli.common import AsJson, connection, note, print_json, print_table, read_all, say

if TYPE_CHECKING:
    from toolcrib.client.connection import Connection
    from toolcrib.sources.report import Report
    from toolcrib.sources.source import Source

commands = typer.Typer(help="List, sync, change and remove sources.", invoke_without_command=True)

# Lines of one kind in a report, unless it is a dry run.
_MAX_LINES = 20


def _text(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


BaseUrl = Annotated[str | None, _text("URL", "Where calls go, in place of the document's servers.")]
Approval = Annotated[
    Literal["writes", "destructive", "never"] | None,
    typer.Option(help="Which tools wait for approval. At first: writes."),
]
Enabled = Annotated[bool | None, typer.Option("--enabled/--disabled", help="Can be found and run.")]
Deferred = Annotated[
    bool | None, typer.Option("--deferred/--hot", help="Hot tools are always in Claude's context.")
]
Timeout = Annotated[float | None, _text("SECONDS", "The time limit for a call.", "--timeout")]
Include = Annotated[list[str] | None, _text("GLOB", "Take only tools with such a name.")]
Exclude = Annotated[list[str] | None, _text("GLOB", "Leave out tools with such a name.")]
Tags = Annotated[list[str] | None, _text("TAG", "Take only tools with such a tag.", "--tag")]
ReadOnly = Annotated[
    bool | None, typer.Option("--read-only/--no-read-only", help="Take only read-only tools.")
]
SyncMinutes = Annotated[int | None, _text("N", "Sync every N minutes. 0 ends the schedule.")]
Bearer = Annotated[str | None, _text("SECRET", "The name of the secret with a bearer token.")]
HeaderKey = Annotated[str | None, _text("HEADER=SECRET", "Send a secret in this header.")]
QueryKey = Annotated[str | None, _text("PARAMETER=SECRET", "Send a secret in the query.")]
Basic = Annotated[str | None, _text("USER=SECRET", "A user, and the secret with the password.")]
AuthJson = Annotated[str | None, _text("JSON", "Any `auth`, such as OAuth 2 or SigV4, or null.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the changes without making them.")]
Loosen = Annotated[
    bool, typer.Option("--loosen", help="Accept definitions that stop a tool needing approval.")
]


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
    dry_run: DryRun = False,
    loosen: Loosen = False,
    background: Annotated[
        bool, typer.Option("--background", help="Leave a large source to the server's worker.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Read sources again, and show what changed."""
    from toolcrib.errors import ToolcribError
    from toolcrib.operations.sources import SyncRequest, sync_source
    from toolcrib.sources.report import Refusal, Report

    report = Report(dry_run=dry_run)
    body = SyncRequest(dry_run=dry_run, loosen=loosen, background=background)
    with connection() as c:
        for name in names or [s.name for s in all_sources(c) if s.location or s.server]:
            try:
                report.add(c.send(sync_source, name, body))
            except ToolcribError as exc:
                report.refused.append(Refusal(name=name, reason=f"{exc} Nothing was removed."))
        finish(c, report, as_json)


@commands.command("set")
def set_(
    context: typer.Context,
    name: str,
    approval: Approval = None,
    enabled: Enabled = None,
    defer_loading: Deferred = None,
    timeout_seconds: Timeout = None,
    base_url: BaseUrl = None,
    include: Include = None,
    exclude: Exclude = None,
    tags: Tags = None,
    read_only: ReadOnly = None,
    sync_minutes: SyncMinutes = None,
    bearer: Bearer = None,
    header_key: HeaderKey = None,
    query_key: QueryKey = None,
    basic: Basic = None,
    auth: AuthJson = None,
    as_json: AsJson = False,
) -> None:
    """Change a source's settings. An empty value clears a filter or the base URL."""
    from toolcrib.operations.sources import set_source
    from toolcrib.sources.source import SourceSettings

    stated = settings_in(context.params)
    with connection() as c:
        source = c.send(set_source, name, SourceSettings(**stated))
    print_json(source) if as_json else say(f"Changed {name}: {', '.join(stated) or 'nothing'}.")
    if source.origin and "auth" in stated:
        note(f"The credentials go only to {source.origin}.")
    if stated.keys() & {"base_url", "include", "exclude", "tags", "read_only"}:
        note("Filters and the base URL apply from the next sync or import.")


@commands.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a source with its tools."""
    from toolcrib.operations.sources import delete_source

    with connection() as c:
        report = c.send(delete_source, name)
    print_json(report) if as_json else say(f"Removed {name} and {count(len(report.removed))}.")


def all_sources(c: Connection) -> list[Source]:
    from toolcrib.operations.sources import list_sources

    return read_all(lambda cursor: c.send(list_sources, cursor), "sources").sources


def settings_in(options: dict[str, Any]) -> dict[str, Any]:
    """Return the source's settings that a command's options state."""
    from toolcrib.sources.source import SourceSettings

    stated: dict[str, Any] = {}
    for key, value in options.items():
        if key not in SourceSettings.model_fields or key in ("auth", "location"):
            continue
        if isinstance(value, list | tuple):
            stated |= {key: [item for item in value if item]} if value else {}
        elif value is not None:
            stated[key] = (value or None) if key in ("base_url", "sync_minutes") else value
    return stated | _auth_in(options)


def _auth_in(options: dict[str, Any]) -> dict[str, Any]:
    from toolcrib.errors import Invalid
    from toolcrib.sources.mcp_tokens import holds_a_token

    keys = ("bearer", "header_key", "query_key", "basic", "auth")
    given = [(key, options[key]) for key in keys if options[key] is not None]
    if not given:
        return {}
    if len(given) > 1:
        raise Invalid("Give one of --bearer, --header-key, --query-key, --basic and --auth.")
    [(key, value)] = given
    if key == "auth":
        try:
            return {"auth": json.loads(value)}
        except ValueError as exc:
            raise Invalid(f"--auth takes JSON: {exc}.") from None
    label, _, secret = value.rpartition("=")
    if holds_a_token(secret) and not secret.isupper():
        raise Invalid(
            "Give the secret's name, not its value, which goes in TOOLCRIB_SECRET_<NAME>."
        )
    if key in ("header_key", "query_key") and not label:
        raise Invalid(f"--{key.replace('_', '-')} takes NAME=SECRET.")
    named = {"username" if key == "basic" else "name": label} if label else {}
    return {"auth": {"type": key.removesuffix("_key"), "secret": secret, **named}}


def count(number: int) -> str:
    return f"{number:,} tool{'' if number == 1 else 's'}"


def finish(c: Connection, report: Report, as_json: bool) -> None:
    """Wait until the tools can be found, and print the report. A refusal makes the status 1."""
    if report.stored and not report.dry_run:
        from toolcrib.cli.search import wait_for_index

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
