"""Commands for search."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated

import typer

from toolcrib.cli.common import AsJson, connection, note, print_json, print_table
from toolcrib.search.limits import Mode

if TYPE_CHECKING:
    from toolcrib.client.connection import Connection
    from toolcrib.search.status import Status

commands = typer.Typer()

# An indexer that has not moved for this long is stuck, and waiting on would hang the command.
_PATIENCE_S = 180


@commands.command()
def search(
    query: str,
    mode: Annotated[Mode, typer.Option(help="Words and meaning, words, or a pattern.")] = "hybrid",
    limit: Annotated[int, typer.Option(help="The most tools to show, up to 10,000.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Find tools."""
    from toolcrib.operations.search import SearchRequest, search_all

    with connection() as c:
        reply = search_all(c, SearchRequest(query=query, mode=mode, limit=limit))
    if as_json:
        print_json(reply)
        return
    if reply.tools:
        rows = [(hit.name, f"{hit.score:.2f}", hit.description[:200]) for hit in reply.tools]
        print_table(["TOOL", "SCORE", "DESCRIPTION"], rows)
    if reply.note:
        note(reply.note)


def wait_for_index(connection: Connection) -> Status:
    """Show progress until all tools are embedded, or say why they will not be."""
    from rich.console import Console
    from rich.progress import Progress

    from toolcrib.operations.search import index_status

    status = connection.send(index_status)
    total, moved_at, pause = status.pending, time.monotonic(), 0.02
    console = Console(stderr=True)
    if total > 500 and not console.is_terminal:
        note(f"Indexing {total:,} tools.")
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task(f"Indexing {total:,} tools", total=total or None)
        while status.pending or status.rebuilding:
            if time.monotonic() - moved_at > _PATIENCE_S:
                note("The indexer has stalled; see its log. Search finds the tools by their words.")
                break
            time.sleep(pause := min(pause * 1.5, 1))
            if status != (status := connection.send(index_status)):
                moved_at = time.monotonic()
            progress.update(bar, completed=max(total - status.pending, 0))
    if status.model_error:
        note(f"Search goes by words alone, for lack of the embedding model: {status.model_error}.")
    return status
