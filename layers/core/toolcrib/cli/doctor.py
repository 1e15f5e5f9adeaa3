"""`toolcrib doctor`."""

from typing import Annotated

import typer

from toolcrib.cli.common import AsJson, print_json, say

commands = typer.Typer()


@commands.command()
def doctor(
    live: Annotated[
        bool, typer.Option("--live", help="Also spend a few cents on checks of Claude's API.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check the settings, the models, the index and each source, and say what to fix."""
    from toolcrib.cli.checks import all_checks
    from toolcrib.operations.checks import Checks

    done = Checks(checks=[])
    for check in all_checks(live):
        done.checks.append(check)
        if not as_json:
            say(f"{check.status:<8} {check.name}: {check.detail}")
    if as_json:
        print_json(done)
    raise typer.Exit(any(check.status == "failed" for check in done.checks))
