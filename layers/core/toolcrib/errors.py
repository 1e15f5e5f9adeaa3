"""Every error that toolcrib reports, with the HTTP status that stands for it."""

from collections.abc import Iterable, Mapping
from typing import Any


class ToolcribError(Exception):
    """The message names the cause and, where there is one, the way out."""

    status = 500


class Unauthenticated(ToolcribError):
    status = 401


class Forbidden(ToolcribError):
    status = 403


class NotFound(ToolcribError):
    status = 404


class TooSlow(ToolcribError):
    status = 408


class Conflict(ToolcribError):
    """The thing has changed since it was read, or its state does not allow the request."""

    status = 409


class TooLarge(ToolcribError):
    status = 413


class Invalid(ToolcribError):
    status = 422


class RateLimited(ToolcribError):
    status = 429

    def __init__(self, message: str, retry_after_s: int = 1) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class Unavailable(ToolcribError):
    """Something that toolcrib depends on did not answer. Trying again may help."""

    status = 503


def explain(errors: Iterable[Mapping[str, Any]]) -> str:
    """Put pydantic's `errors()` on one line, without the input, which may be large or secret."""
    causes = []
    for error in errors:
        place = ".".join(map(str, error["loc"])).removeprefix("body.")
        cause = error["msg"].removeprefix("Value error, ")
        causes.append(f"{place}: {cause}" if place else cause)
    return "; ".join(causes[:10])
