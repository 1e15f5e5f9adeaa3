"""The command line. Commands import what they need when they run, so that help is instant."""

import gc
import io
import sys
from typing import Annotated

import typer

from toolcrib.cli import (
    agents,
    apply,
    audit,
    catalog,
    connections,
    destinations,
    doctor,
    keys,
    runs,
    search,
    serve,
)
from toolcrib.cli.common import fail
from toolcrib.cli.strict import StrictGroup

app = typer.Typer(
    cls=StrictGroup,
    help="Give Claude any number of tools. Set TOOLCRIB_URL to work on a server.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (
    catalog,
    apply,
    search,
    runs,
    serve,
    keys,
    agents,
    connections,
    destinations,
    audit,
    doctor,
):
    app.add_typer(module.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("toolcrib"))
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    # At Python's default, a quarter of a large import goes to searching for cycles among tools.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a tool's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except Exception as exc:  # noqa: BLE001 - `fail` raises again what it does not know
        fail(exc)
