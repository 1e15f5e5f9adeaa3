"""Where results may be sent, and those that have not arrived."""

from pydantic import BaseModel

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.delivery.deliveries import Delivery
from toolcrib.delivery.destinations import Address, Destination
from toolcrib.operations import operation

# Either kind of record is under 4 KB, so a page is under MAX_PAGE_BYTES.
_PAGE = 200


class DestinationPage(BaseModel):
    destinations: list[Destination]
    next_cursor: str | None


class DeliveryPage(BaseModel):
    deliveries: list[Delivery]
    next_cursor: str | None


@operation("GET", "/v1/destinations", "admin")
def list_destinations(app: App, caller: Caller, cursor: str | None = None) -> DestinationPage:
    """List the reply queues and webhooks that a run may name in `reply_to`."""
    page = app.deliveries.destinations.page(cursor or "", _PAGE)
    last = page[-1].name if len(page) == _PAGE else None
    return DestinationPage(destinations=page, next_cursor=last)


@operation("PUT", "/v1/destinations/{name}", "admin")
def put_destination(app: App, caller: Caller, name: str, body: Address) -> Destination:
    """Add or replace a destination. Unsent deliveries go to the new address."""
    return app.deliveries.destinations.put(name, body)


@operation("DELETE", "/v1/destinations/{name}", "admin")
def delete_destination(app: App, caller: Caller, name: str) -> Destination:
    """Remove a destination. Nothing more is sent to it."""
    return app.deliveries.destinations.delete(name)


@operation("GET", "/v1/deliveries", "admin")
def list_deliveries(app: App, caller: Caller, cursor: str | None = None) -> DeliveryPage:
    """List the deliveries that have not arrived: those still being tried and those that failed."""
    page = app.deliveries.page(cursor or "", _PAGE)
    return DeliveryPage(deliveries=page, next_cursor=page[-1].id if len(page) == _PAGE else None)


@operation("POST", "/v1/deliveries/{id}/retry", "admin")
def retry_delivery(app: App, caller: Caller, id: str) -> Delivery:
    """Send a delivery again, under the same id, with a new round of attempts."""
    return app.deliveries.retry(id)


@operation("DELETE", "/v1/deliveries/{id}", "admin")
def discard_delivery(app: App, caller: Caller, id: str) -> Delivery:
    """Give a delivery up. Its run can still be read."""
    return app.deliveries.discard(id)
