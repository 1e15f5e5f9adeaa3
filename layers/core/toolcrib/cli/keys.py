"""`toolcrib keys`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolcrib.cli.common import (
    AsJson,
    connection,
    note,
    print_listing,
    print_reply,
    read_all,
    send,
)

if TYPE_CHECKING:
    from toolcrib.operations.keys import NewKey

commands = typer.Typer()
keys = typer.Typer(help="Make, list, edit, rotate and revoke API keys.", no_args_is_help=True)
commands.add_typer(keys, name="keys")


@keys.command()
def create(
    name: str,
    role: Annotated[Literal["admin", "agent", "search"], typer.Option()],
    tools: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only these tools. May be repeated.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="Let it act only for this person.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it, this once."""
    from toolcrib.errors import NotFound
    from toolcrib.operations.keys import KeyRequest, create_key
    from toolcrib.operations.tools import get_tool

    with connection() as service:
        request = KeyRequest(name=name, role=role, tools=tools or ["*"], user=user)
        _print_key(service.send(create_key, request), as_json)
        if role == "admin" and tools:
            note("--tools does not confine an admin, who can make another key.")
        exact_names = [glob for glob in request.tools if not set(glob) & set("*?!")]
        for tool in exact_names:
            try:
                service.send(get_tool, tool)
            except NotFound:
                note(f"No tool is named {tool} yet. A source's tools are '{tool}__*'.")


@keys.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the callers that have keys."""
    from toolcrib.operations.keys import list_keys

    reply = read_all(list_keys)
    rows = [(key.name, key.role, " ".join(key.tools), key.user or "") for key in reply.keys]
    print_listing(reply, ["NAME", "ROLE", "TOOLS", "USER"], rows, as_json)


@keys.command()
def edit(
    name: str,
    tools: Annotated[
        list[str], typer.Option(metavar="GLOB", help="Only these tools. May be repeated.")
    ],
    as_json: AsJson = False,
) -> None:
    """Replace a key's globs, for the runs that it has started too."""
    from toolcrib.operations.keys import KeyChange, edit_key

    reply = send(edit_key, name, KeyChange(tools=tools))
    print_reply(reply, f"{name} may now use {' '.join(reply.tools)}", as_json)


@keys.command()
def rotate(
    name: str,
    overlap_seconds: Annotated[int, typer.Option(help="How long the old key still works.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Replace a key and print the new one. Its threads stay, and its runs go on."""
    from toolcrib.operations.keys import Rotation, rotate_key

    _print_key(send(rotate_key, name, Rotation(overlap_seconds=overlap_seconds)), as_json)


@keys.command()
def revoke(name: str, as_json: AsJson = False) -> None:
    """Stop a key, and the runs that it has started."""
    from toolcrib.operations.keys import revoke_key

    print_reply(send(revoke_key, name), f"Revoked the key of {name}.", as_json)


def _print_key(reply: NewKey, as_json: bool) -> None:
    if not as_json:
        note(f"The key for {reply.name} ({reply.role}). It is not stored, so keep it now.")
    print_reply(reply, reply.key, as_json)
