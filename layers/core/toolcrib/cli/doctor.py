"""`toolcrib doctor`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from toolcrib.cli.common import AsJson, connection, print_json, say

if TYPE_CHECKING:
    from toolcrib.client.connection import Connection
    from toolcrib.operations.checks import Check
    from toolcrib.sources.source import Source

commands = typer.Typer()


@commands.command()
def doctor(
    live: Annotated[
        bool, typer.Option("--live", help="Also spend a few cents on checks of Claude's API.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check the settings, the models, the index and each source, and say what to fix."""
    from toolcrib.operations.checks import Checks

    done = Checks(checks=[])
    for check in _checks(live):
        done.checks.append(check)
        if not as_json:
            say(f"{check.status:<8} {check.name}: {check.detail}")
    if as_json:
        print_json(done)
    raise typer.Exit(any(check.status == "failed" for check in done.checks))


def _checks(live: bool) -> Iterator[Check]:
    from toolcrib.errors import ToolcribError
    from toolcrib.operations.checks import Check, run_checks
    from toolcrib.operations.keys import whoami
    from toolcrib.operations.sources import list_sources
    from toolcrib.settings import read_settings, unknown_variables

    for variable, meant in unknown_variables().items():
        detail = f"{variable} is not a setting." + (f" Did you mean {meant}?" if meant else "")
        yield Check(name="settings", status="warning", detail=detail)
    try:
        settings = read_settings()
        with connection() as service:
            me = service.send(whoami)
            detail = f"Using {settings.url or settings.home} as {me.name} ({me.role})."
            yield Check(name="settings", status="ok", detail=detail)
            if me.role == "admin":
                yield from service.send(run_checks).checks
                listed = service.read_all(list_sources)
                yield from (_source(service, source) for source in listed.sources)
            else:
                detail = "It was not checked, because that takes an admin's key."
                yield Check(name="server", status="warning", detail=detail)
    except (ToolcribError, OSError) as exc:
        yield Check(name="settings", status="failed", detail=str(exc))
        return
    if live:
        from toolcrib.cli.live_checks import live_checks

        yield from live_checks()


def _source(service: Connection, source: Source) -> Check:
    from toolcrib.errors import Forbidden, ToolcribError, Unavailable
    from toolcrib.operations.checks import Check
    from toolcrib.operations.sources import SyncRequest, sync_source

    name, tools = f"source {source.name}", f"{source.tool_count:,} tools"
    if not (source.location or source.server):
        return Check(name=name, status="ok", detail=f"{tools}, uploaded. Import again to update.")
    try:
        report = service.send(sync_source, source.name, SyncRequest(dry_run=True))
    except Forbidden:
        detail = f"{tools}, not checked. Run this on the server, with TOOLCRIB_URL unset."
        return Check(name=name, status="warning", detail=detail)
    except ToolcribError as exc:
        fix = " If it has moved, import it again." if isinstance(exc, Unavailable) else ""
        return Check(name=name, status="failed", detail=f"{str(exc).rstrip('.')}.{fix}")
    if differing := len(report.added) + len(report.changed) + len(report.removed):
        detail = f"{differing:,} tools have changed. Run `toolcrib sources sync {source.name}`."
        return Check(name=name, status="warning", detail=detail)
    return Check(name=name, status="ok", detail=f"{tools}, as the source lists them now.")
