"""Commands for destinations and deliveries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from toolcrib.cli.common import AsJson, connection, print_json, print_table, say

if TYPE_CHECKING:
    from pydantic import BaseModel

commands = typer.Typer()
destinations = typer.Typer(help="Name the places that results may go to.", no_args_is_help=True)
deliveries = typer.Typer(help="See and resend results that did not arrive.", no_args_is_help=True)
commands.add_typer(destinations, name="destinations")
commands.add_typer(deliveries, name="deliveries")


@destinations.command("add")
def add_destination(
    name: str,
    webhook: Annotated[str | None, typer.Option(metavar="URL", help="Where to POST.")] = None,
    secret: Annotated[
        str | None, typer.Option(metavar="NAME", help="The secret with the webhook's whsec_ key.")
    ] = None,
    queue: Annotated[str | None, typer.Option(metavar="URL", help="An SQS queue.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add or replace a webhook or a reply queue."""
    from toolcrib.delivery.destinations import Address
    from toolcrib.operations.destinations import put_destination

    if (webhook is None) == (queue is None):
        raise typer.BadParameter("Give either --webhook or --queue.")
    address = {"type": "queue" if queue else "webhook", "url": queue or webhook, "secret": secret}
    with connection() as c:
        reply = c.send(put_destination, name, Address.model_validate(address))
    _show(reply, f'Runs with "reply_to": "{name}" now go to {reply.url}', as_json)


@destinations.command("list")
def list_destinations(as_json: AsJson = False) -> None:
    """List the destinations."""
    from toolcrib.operations import destinations as operations

    with connection() as c:
        whole = c.read_all(operations.list_destinations)
    if as_json:
        print_json(whole)
    else:
        rows = [(d.name, d.type, d.secret or "", d.url) for d in whole.destinations]
        print_table(("NAME", "TYPE", "SECRET", "URL"), rows)


@destinations.command("remove")
def remove_destination(name: str, as_json: AsJson = False) -> None:
    """Remove a destination."""
    from toolcrib.operations.destinations import delete_destination

    with connection() as c:
        _show(c.send(delete_destination, name), f"Removed {name}.", as_json)


@deliveries.command("list")
def list_deliveries(as_json: AsJson = False) -> None:
    """List the deliveries that are still being tried or have failed."""
    from toolcrib.operations import destinations as operations

    with connection() as c:
        whole = c.read_all(operations.list_deliveries)
    if as_json:
        print_json(whole)
    else:
        rows = [
            (d.id, d.destination, d.run_id, d.status, d.attempts, d.error or "")
            for d in whole.deliveries
        ]
        print_table(("ID", "DESTINATION", "RUN", "STATUS", "ATTEMPTS", "ERROR"), rows)


@deliveries.command("retry")
def retry(id: str, as_json: AsJson = False) -> None:
    """Send a delivery again."""
    from toolcrib.operations.destinations import retry_delivery

    with connection() as c:
        _show(c.send(retry_delivery, id), f"Queued {id} again.", as_json)


@deliveries.command("discard")
def discard(id: str, as_json: AsJson = False) -> None:
    """Give a delivery up."""
    from toolcrib.operations.destinations import discard_delivery

    with connection() as c:
        _show(c.send(discard_delivery, id), f"Discarded {id}.", as_json)


def _show(reply: BaseModel, text: str, as_json: bool) -> None:
    if as_json:
        print_json(reply)
    else:
        say(text)
