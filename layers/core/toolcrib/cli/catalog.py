"""Commands that bring tools in, show and change them, and write them out."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolcrib.cli import source_options as options
from toolcrib.cli import sources
from toolcrib.cli.common import AsJson, connection, note, print_listing, print_reply, read_all, send
from toolcrib.cli.connections import sign_in
from toolcrib.cli.sources import count, finish
from toolcrib.text import visible

if TYPE_CHECKING:
    from toolcrib.catalog.tool import Tool

commands = typer.Typer()
tools = typer.Typer(help="List, show, change and remove tools.", invoke_without_command=True)
commands.add_typer(tools, name="tools")
commands.add_typer(sources.commands, name="sources")

OfSource = Annotated[str | None, typer.Option(metavar="NAME", help="Only this source's tools.")]


@commands.command("import")
@options.with_settings
def import_(
    location: Annotated[str, typer.Argument(metavar="FILE|URL", help="`-` is standard input.")],
    source: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Name the tools NAME__tool, and remove any it dropped."),
    ] = None,
    dry_run: options.DryRun = False,
    loosen: options.Loosen = False,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Import definitions, an OpenAPI document, MCP servers or an export."""
    from toolcrib.client.importing import Import
    from toolcrib.sources.source import check_name

    stated = options.settings_in(settings)
    name = None if source is None else check_name(source)
    with connection() as c:
        finish(
            c,
            Import(c, name, stated, dry_run, loosen, sign_in=partial(sign_in, c)).run(location),
            as_json,
        )


@commands.command()
def export(
    file: Annotated[Path | None, typer.Argument(help="Without it, standard output.")] = None,
    source: OfSource = None,
    as_json: Annotated[bool, typer.Option("--json", help="An export is always JSON.")] = False,
) -> None:
    """Write the tools, sources and settings to a file that `import` restores."""
    from toolcrib.client.files import replace_file
    from toolcrib.formats.documents import fits
    from toolcrib.operations.sources import export_tools, get_source, list_sources
    from toolcrib.sources.export import Export

    with connection() as c:
        found = [c.send(get_source, source)] if source else c.read_all(list_sources).sources
        records = c.read_all(export_tools, source=source).tools
    data = Export(sources=found, tools=records).as_file()
    if file is None or str(file) == "-":
        typer.echo(data, nl=False)
    else:
        replace_file(file, data)
        note(f"Wrote {count(sum(r.state == 'listed' for r in records))} to {file}.")
    if not fits(data):
        note("This is more than `import` reads at once. Export each --source by itself.")
        raise typer.Exit(1)


@tools.callback()
def _default(context: typer.Context, source: OfSource = None, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_(source, as_json)


@tools.command("list")
def list_(source: OfSource = None, as_json: AsJson = False) -> None:
    """List tools."""
    from toolcrib.operations.tools import list_tools

    found = read_all(list_tools, source=source)
    rows = [(tool.name, _policy(tool), tool.description[:200]) for tool in found.tools]
    print_listing(found, ["TOOL", "POLICY", "DESCRIPTION"], rows, as_json)


@tools.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Print a tool."""
    from toolcrib.operations.tools import get_tool

    tool = send(get_tool, name)
    fields = {k: v for k, v in tool.model_dump(mode="json").items() if v not in (None, [])}
    print_reply(tool, visible(json.dumps(fields, indent=2, ensure_ascii=False)), as_json)


@tools.command("set")
def set_(
    context: typer.Context,
    name: str,
    enabled: options.Enabled = None,
    defer_loading: options.Deferred = None,
    requires_approval: Annotated[
        bool | None, typer.Option("--approval/--no-approval", help="Whether calls wait.")
    ] = None,
    timeout_seconds: options.Timeout = None,
    read_only: Annotated[
        bool | None, typer.Option("--read-only/--no-read-only", help="It changes nothing.")
    ] = None,
    description: Annotated[str | None, typer.Option(help="What Claude reads.")] = None,
    hints: Annotated[
        list[str] | None, typer.Option("--hint", help="A request that should find it.")
    ] = None,
    reset: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Take an override back.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Override a tool's settings, through syncs and imports."""
    from toolcrib.operations.tools import set_tool
    from toolcrib.sources.stored_tool import ToolSettings

    stated: dict[str, Any] = dict.fromkeys(reset or ())
    for key in ToolSettings.model_fields:
        if context.params.get(key) not in (None, (), []):
            if key in stated:
                raise typer.BadParameter(f"{key} is both set and reset. Use two commands.")
            stated[key] = context.params[key]
    tool = send(set_tool, name, ToolSettings(**stated))
    print_reply(tool, f"Changed {name}: {', '.join(stated) or 'nothing'}.", as_json)


@tools.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a tool. A source's tool stays away until the source is imported again."""
    from toolcrib.operations.tools import delete_tool

    tool = send(delete_tool, name)
    print_reply(tool, f"Removed {name}.", as_json)


def _policy(tool: "Tool") -> str:
    flags = {
        "disabled": not tool.enabled,
        "hot": not tool.defer_loading,
        "read-only": tool.read_only,
        "destructive": tool.destructive,
        "approval": tool.requires_approval and not tool.entry,
        "entry": tool.entry,
    }
    return ",".join(flag for flag, holds in flags.items() if holds) or "-"
