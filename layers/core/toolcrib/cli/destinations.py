"""Commands for destinations and deliveries."""

from typing import Annotated

import typer

from toolcrib.cli.common import AsJson, print_listing, print_reply, read_all, send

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
    reply = send(put_destination, name, Address.model_validate(address))
    print_reply(reply, f'Runs with "reply_to": "{name}" now go to {reply.url}', as_json)


@destinations.command("list")
def show_destinations(as_json: AsJson = False) -> None:
    """List the destinations."""
    from toolcrib.operations.destinations import list_destinations

    reply = read_all(list_destinations)
    rows = [(d.name, d.type, d.secret or "", d.url) for d in reply.destinations]
    print_listing(reply, ("NAME", "TYPE", "SECRET", "URL"), rows, as_json)


@destinations.command("remove")
def remove_destination(name: str, as_json: AsJson = False) -> None:
    """Remove a destination."""
    from toolcrib.operations.destinations import delete_destination

    print_reply(send(delete_destination, name), f"Removed {name}.", as_json)


@deliveries.command("list")
def show_deliveries(as_json: AsJson = False) -> None:
    """List the deliveries that are still being tried or have failed."""
    from toolcrib.operations.destinations import list_deliveries

    reply = read_all(list_deliveries)
    rows = [
        (d.id, d.destination, d.run_id, d.status, d.attempts, d.error or "")
        for d in reply.deliveries
    ]
    print_listing(reply, ("ID", "DESTINATION", "RUN", "STATUS", "ATTEMPTS", "ERROR"), rows, as_json)


@deliveries.command("retry")
def retry(id: str, as_json: AsJson = False) -> None:
    """Send a delivery again."""
    from toolcrib.operations.destinations import retry_delivery

    print_reply(send(retry_delivery, id), f"Queued {id} again.", as_json)


@deliveries.command("discard")
def discard(id: str, as_json: AsJson = False) -> None:
    """Give a delivery up."""
    from toolcrib.operations.destinations import discard_delivery

    print_reply(send(discard_delivery, id), f"Discarded {id}.", as_json)
