"""Making requests, and reading paged replies."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from toolcrib.client.connection import Connection
from toolcrib.errors import Invalid, explain
from toolcrib.operations import Operation, R


def checked(model: type[R], /, **fields: Any) -> R:
    """Build a request by way of JSON, so that local data and a server get and refuse the same."""
    try:
        return model(**from_json(to_json(fields), allow_inf_nan=False))
    except ValidationError as exc:
        unknown = fields.keys() - model.model_fields.keys()
        known = f". The fields are {', '.join(model.model_fields)}." if unknown else ""
        raise Invalid(explain(exc.errors()) + known) from None
    except ValueError as exc:
        raise Invalid(f"An argument is not JSON: {exc}") from None


def pages(connection: Connection, operation: Operation[..., R], **arguments: Any) -> Iterator[R]:
    yield (page := connection.send(operation, **arguments))
    while cursor := dict(page)["next_cursor"]:
        yield (page := connection.send(operation, cursor=cursor, **arguments))
