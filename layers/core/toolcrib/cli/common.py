"""What every command shares: the connection, output and errors."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from toolcrib.text import visible

if TYPE_CHECKING:
    from pydantic import BaseModel

    from toolcrib.client.connection import Connection
    from toolcrib.operations import Operation, P, R
    from toolcrib.search.status import IndexStatus

AsJson = Annotated[bool, typer.Option("--json", help="Print the HTTP API's reply.")]

# Escape sequences and direction overrides, with which outside text could redraw the terminal.
# Prose keeps the other hidden characters, which emoji and some scripts need.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def connection() -> closing[Connection]:
    from toolcrib.client.connection import connect
    from toolcrib.settings import read_settings

    return closing(connect(read_settings()))


def send(operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Run one operation, on a connection of its own."""
    with connection() as service:
        return service.send(operation, *args, **kwargs)


def read_all(operation: Operation[..., R], /, **arguments: Any) -> R:
    """Read a whole listing, on a connection of its own."""
    with connection() as service:
        return service.read_all(operation, **arguments)


def plain(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(text.split())


def say(text: str) -> None:
    """Print a result, on standard output."""
    typer.echo(plain(text))


def note(text: str) -> None:
    """Print anything that is not the result, on standard error."""
    typer.secho(visible(text), err=True, dim=True)


def print_json(reply: BaseModel) -> None:
    typer.echo(visible(reply.model_dump_json(indent=2)).encode())  # UTF-8, whatever the locale.


def print_reply(reply: BaseModel, text: str, as_json: bool) -> None:
    """Print the reply itself under --json, and otherwise the text."""
    if as_json:
        print_json(reply)
    else:
        say(text)


def print_listing(
    reply: BaseModel, headers: Sequence[str], rows: Iterable[Sequence[object]], as_json: bool
) -> None:
    """Print the reply itself under --json, and otherwise a table."""
    if as_json:
        print_json(reply)
    else:
        print_table(headers, rows)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Only the last is cut to fit a terminal, so names stay whole."""
    import shutil

    lines = [headers, *([visible(one_line(str(cell))) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(headers))]
    room = max(shutil.get_terminal_size().columns, sum(widths[:-1]) + 2 * len(widths) + 20)
    for line in lines:
        text = "  ".join(map(str.ljust, line, widths)).rstrip()
        if len(text) > room and sys.stdout.isatty():
            text = f"{text[: room - 1]}…"
        typer.echo(text)


def wait_for_index(connection: Connection) -> IndexStatus:
    """Show progress until all tools are embedded, or say why they will not be."""
    from rich.console import Console

    from toolcrib.client.progress import follow_index, progress

    statuses, console = follow_index(connection), Console(stderr=True)
    status = next(statuses)
    total = status.pending
    if total > 500 and not console.is_terminal:
        note(f"Indexing {total:,} tools.")
    with progress("Indexing", "Indexed", total, as_bar=console.is_terminal) as reach:
        for status in statuses:
            reach(max(total - status.pending, 0))
    if status.behind or status.rebuilding:
        note("The indexer has stalled; see its log. Search finds the tools by their words.")
    if status.model_error:
        note(f"Search goes by words alone, for lack of the embedding model: {status.model_error}.")
    return status


def fail(exc: Exception) -> NoReturn:
    """End with the cause of an error that the user can act on. A bug keeps its traceback."""
    from pydantic import ValidationError

    from toolcrib.errors import ToolcribError, explain

    if not isinstance(exc, ToolcribError | ValidationError | OSError):
        raise exc
    cause = explain(exc.errors()) if isinstance(exc, ValidationError) else str(exc)
    sys.exit(visible(f"Error: {cause}"))
