"""Making requests, and reading paged replies."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from toolcrib.client.connection import Connection
from toolcrib.errors import Invalid, explain
from toolcrib.operations import Operation, R


def checked(model: type[R], /, **fields: Any) -> R:
    """Build a request. A bad field raises what a server would."""
    try:
        return model(**fields)
    except ValidationError as exc:
        raise Invalid(explain(exc.errors())) from None


def pages(connection: Connection, operation: Operation[..., R], **arguments: Any) -> Iterator[R]:
    yield (page := connection.send(operation, **arguments))
    while cursor := dict(page)["next_cursor"]:
        yield (page := connection.send(operation, cursor=cursor, **arguments))
