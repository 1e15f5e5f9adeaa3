"""`toolcrib connections`, and signing in at the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from toolcrib.cli.common import AsJson, connection, note, print_listing, print_reply, read_all, send

if TYPE_CHECKING:
    from toolcrib.client.connection import Connection
    from toolcrib.operations.connections import ConnectionInfo

commands = typer.Typer()
connections = typer.Typer(help="Sign users in to sources, and out.", no_args_is_help=True)
commands.add_typer(connections, name="connections")

User = Annotated[str | None, typer.Option(metavar="ID", help="The person to act for.")]
Owner = Annotated[str | None, typer.Option(help="Another caller's name, for an admin.")]


@connections.command()
def add(source: str, user: User = None, as_json: AsJson = False) -> None:
    """Sign a user in to a source. Without --user, sign in for the source itself."""
    from toolcrib.operations.connections import LinkRequest, new_link, new_source_link

    with connection() as c:
        if user is None:
            link = c.send(new_source_link, source)
        else:
            link = c.send(new_link, source, LinkRequest(user=user))
        print_reply(sign_in(c, source, link.url, user), f"Connected {source}.", as_json)


@connections.command()
def confirm(code: str, user: User = None, as_json: AsJson = False) -> None:
    """Hand in the code that a sign-in has shown. The runs that wait for it go on."""
    from toolcrib.operations.connections import Confirmation, confirm_connection

    made = send(confirm_connection, Confirmation(code=code, user=user))
    print_reply(made, f"Connected {made.source}.", as_json)


@connections.command("list")
def list_(user: User = None, owner: Owner = None, as_json: AsJson = False) -> None:
    """List connections, without their tokens."""
    from toolcrib.operations.connections import list_connections

    reply = read_all(list_connections, user=user, owner=owner)
    rows = [
        (
            f"{datetime.fromtimestamp(c.connected_at):%Y-%m-%d %H:%M}",
            c.source,
            c.owner,
            c.user or "",
        )
        for c in reply.connections
    ]
    print_listing(reply, ["CONNECTED", "SOURCE", "OWNER", "USER"], rows, as_json)


@connections.command()
def remove(source: str, user: User = None, owner: Owner = None, as_json: AsJson = False) -> None:
    """Remove a user's connection, or with `--owner @source` the source's own."""
    from toolcrib.operations.connections import delete_connection

    print_reply(send(delete_connection, source, user, owner), f"Disconnected {source}.", as_json)


def sign_in(c: Connection, source: str, url: str, user: str | None = None) -> ConnectionInfo:
    """Show a link, and hand in the code that the person at the terminal comes back with."""
    from toolcrib.errors import Invalid
    from toolcrib.operations.connections import Confirmation, confirm_connection

    with _pages_served(c):
        note(f"Sign in to {source} at {url}")
        try:
            code = typer.prompt("The code that the page then shows", err=True)
        except typer.Abort:
            raise Invalid(
                f"No code was given, so {source} is not connected. While a server runs, the link "
                "still works, and `toolcrib connections confirm` takes its code."
            ) from None
    return c.send(confirm_connection, Confirmation(code=code, user=user))


@contextmanager
def _pages_served(c: Connection) -> Iterator[None]:
    """On local data, serve the sign-in's pages meanwhile, unless `toolcrib serve` has the port."""
    import socket
    import threading
    from urllib.parse import urlsplit

    from toolcrib.client.connection import Local

    address = urlsplit(c.app.public_url() if isinstance(c, Local) else "")
    listener = None
    if address.scheme == "http" and address.hostname in ("127.0.0.1", "localhost"):
        try:
            listener = socket.create_server(("127.0.0.1", address.port or 80))
        except OSError:
            note(f"If what serves {address.netloc} is not toolcrib, set TOOLCRIB_PUBLIC_URL.")
    if listener is None or not isinstance(c, Local):
        yield
        return

    import uvicorn
    from fastapi import FastAPI

    from toolcrib.api import connect

    pages = FastAPI(openapi_url=None)
    pages.include_router(connect.routes(c.app))
    server = uvicorn.Server(uvicorn.Config(pages, log_config=None, access_log=False))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
