"""`toolcrib apply`."""

from pathlib import Path
from typing import Annotated

import typer

from toolcrib.cli.common import AsJson, connection, print_json, say, wait_for_index
from toolcrib.cli.source_options import Loosen
from toolcrib.cli.sources import finish

commands = typer.Typer()

_SIGNS = {"add": "+", "change": "~", "remove": "-"}


@commands.command()
def apply(
    file: Path,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the plan, and exit with 1 on drift.")
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove sources, agents and destinations that it lacks.")
    ] = False,
    loosen: Loosen = False,
    as_json: AsJson = False,
) -> None:
    """Bring sources, tool overrides, agents and destinations in line with a file."""
    from toolcrib.client.applying import Apply

    with connection() as c:
        applied = Apply(c, file, prune=prune, loosen=loosen).run(dry_run)
        if as_json:
            if not dry_run:
                wait_for_index(c)
            print_json(applied)
        else:
            for change in applied.changes:
                fields = f" ({', '.join(change.fields)})" if change.fields else ""
                say(f"{_SIGNS[change.action]} {change.kind} {change.name}{fields}")
            for tool, keys in applied.tools.overruled.items():
                say(f"~ {tool} (the file replaces its own {', '.join(keys)})")
            for agent, tools in applied.held_rules.items():
                say(f"! agent {agent}: {', '.join(tools)} changed; --loosen renews `allow`")
            finish(c, applied.tools, as_json=False)
    raise typer.Exit(bool(applied.tools.refused) or (dry_run and applied.drift))
