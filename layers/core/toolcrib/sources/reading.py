"""Read a source's documents, with its credentials where they may go."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from toolcrib.catalog.target import Auth, check_url, origin_of
from toolcrib.formats import documents
from toolcrib.sources.source import Source

if TYPE_CHECKING:
    import httpx2

AddCredentials = Callable[[Auth, "httpx2.Request"], None]


def read_for(
    source: Source, authorize: AddCredentials | None, location: str, *, by_line: bool = False
) -> Any:
    """Without `authorize`, as in a client of a server, no credentials are at hand."""
    read = partial(documents.read, location, by_line=by_line)
    if not (source.auth and authorize and documents.is_url(location)):
        return read()
    login = partial(authorize, source.auth)
    if source.origin:
        return read(login if _origin(location) == source.origin else None)
    # A first import has yet to learn the origin. The admin named this one, and it has to ask.
    try:
        return read()
    except documents.LoginNeeded:
        return read(login)


def _origin(url: str) -> str | None:
    try:
        return origin_of(check_url(documents.without_login(url)))
    except ValueError:
        return None
