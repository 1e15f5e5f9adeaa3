"""`toolcrib audit` and `toolcrib usage`."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolcrib.cli.common import AsJson, connection, note, print_listing, read_all

if TYPE_CHECKING:
    from toolcrib.audit.trail import Record

commands = typer.Typer()

_TIME = "A date, an ISO 8601 time or Unix seconds. UTC unless it says otherwise."
_USAGE = {
    "MODEL CALLS": "model_calls",
    "INPUT": "input_tokens",
    "CACHE WRITES": "cache_creation_input_tokens",
    "CACHE READS": "cache_read_input_tokens",
    "OUTPUT": "output_tokens",
}


@commands.command()
def audit(
    user: str | None = None,
    caller: str | None = None,
    tool: str | None = None,
    kind: Literal["call", "change"] | None = None,
    writes: Annotated[bool, typer.Option("--writes", help="Leave out reads.")] = False,
    since: Annotated[str | None, typer.Option(help=_TIME)] = None,
    until: Annotated[str | None, typer.Option(help=_TIME)] = None,
    limit: Annotated[int, typer.Option(min=1)] = 100,
    as_json: AsJson = False,
) -> None:
    """List tool calls and admins' changes, newest first."""
    from itertools import islice

    from toolcrib.operations.audit import AuditPage, list_audit

    filters = {"user": user, "caller": caller, "tool": tool, "kind": kind, "writes": writes}
    with connection() as service:
        pages = service.pages(list_audit, **filters, since=since, until=until)
        found = list(islice((record for page in pages for record in page.records), limit + 1))
    records, has_more = found[:limit], len(found) > limit
    reply = AuditPage(records=records, next_cursor=records[-1].id if has_more else None)
    headers = ["TIME (UTC)", "CALLER", "USER", "TOOL OR CHANGE", "OUTCOME", "BY", "ARGUMENTS"]
    print_listing(reply, headers, map(_row, records), as_json)
    if has_more:
        note(f"These are the latest {limit:,}. For more, raise --limit.")


@commands.command()
def usage(
    by: Annotated[str, typer.Option(help="Any of day,agent,caller,user,model.")] = "day",
    since: Annotated[str | None, typer.Option(help="The first day. 30 days back if none.")] = None,
    until: Annotated[str | None, typer.Option(help="The day after the last.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add up runs and tokens by day, agent, caller, user or model."""
    from toolcrib.operations.usage import get_usage
    from toolcrib.runs.ledger import grouped

    labels, reply = by.split(","), read_all(get_usage, by=by, since=since, until=until)
    reply.totals = grouped(reply.totals, labels)
    rows = []
    for total in reply.totals:
        counts = [total.runs, *(getattr(total.usage, field) for field in _USAGE.values())]
        rows.append([getattr(total, label) or "-" for label in labels] + [f"{n:,}" for n in counts])
    print_listing(reply, [*map(str.upper, labels), "RUNS", *_USAGE], rows, as_json)


def _row(record: Record) -> list[str]:
    from pydantic_core import to_json

    return [
        f"{datetime.fromtimestamp(record.at, UTC):%Y-%m-%d %H:%M:%S}",
        record.caller,
        record.user or "",
        record.action or record.tool or "",
        record.outcome,
        record.decided_by_user or record.decided_by or record.rule or "",
        "" if record.arguments is None else to_json(record.arguments).decode(),
    ]
