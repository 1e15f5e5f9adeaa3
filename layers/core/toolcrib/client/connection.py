"""Run operations on the local data or on a server."""

from __future__ import annotations

import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_type_hints
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from toolcrib.access.caller import LOCAL, Caller
from toolcrib.bootstrap import LocalApp
from toolcrib.errors import Invalid, RateLimited, ToolcribError, Unauthenticated, Unavailable
from toolcrib.operations import Operation, P, R
from toolcrib.runs.files import File
from toolcrib.settings import Settings, read_settings

if TYPE_CHECKING:
    from toolcrib.runs.events import LiveEvent

# Above API Gateway's 29 s, with room for a local server that is reading a large source.
_TIMEOUT_S = 120
# The pauses before each new try of a stream that has broken off and brought nothing since.
_RECONNECT_AFTER_S = (0.1, 0.5, 1, 2, 4)
_OR_LOCAL = "To use local data, give no TOOLCRIB_URL or `url`, and no key of that server."
_signature, _type_hints = cache(inspect.signature), cache(get_type_hints)
_ERRORS = {error.status: error for error in ToolcribError.__subclasses__()}


class Connection(ABC):
    @abstractmethod
    def send(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @abstractmethod
    def resume(self, run_id: str) -> None:
        """See that the run goes on even if the process that worked on it has ended."""

    @abstractmethod
    def follow(self, run_id: str, cursor: str | None) -> Generator[list[LiveEvent]]:
        """Yield a run's events as they come, up to `settled`. An empty list means a silence."""

    @abstractmethod
    def close(self) -> None: ...

    def pages(self, operation: Operation[..., R], /, **arguments: Any) -> Iterator[R]:
        """Yield the pages of a listing, and read each only when it is needed."""
        yield (page := self.send(operation, **arguments))
        while cursor := dict(page)["next_cursor"]:
            yield (page := self.send(operation, cursor=cursor, **arguments))

    def read_all(self, operation: Operation[..., R], /, **arguments: Any) -> R:
        """Read every page of a listing, and return them joined into one reply."""
        whole, *later = self.pages(operation, **arguments)
        for page in later:
            for field, items in page:
                if isinstance(items, list):
                    getattr(whole, field).extend(items)
        return whole.model_copy(update={"next_cursor": None})


def settings_for(url: str | None, api_key: str | None, home: Path | str | None) -> Settings:
    """Return the settings with a client's arguments in place of their variables."""
    arguments = {"url": url, "api_key": api_key, "home": home}
    given = {name: value for name, value in arguments.items() if value is not None}
    if empty := [name for name, value in given.items() if not str(value).strip()]:
        raise Invalid(f"`{empty[0]}` is empty. Give it a value, or leave it out.")
    if url and home:
        raise Invalid("Give `url` for a server or `home` for local data, not both.")
    settings = read_settings(**given)
    if home and settings.url:
        # A `home` means local data, and TOOLCRIB_API_KEY belongs to the server that it sets aside.
        own_key = settings.api_key if api_key else None
        return settings.model_copy(update={"url": None, "api_key": own_key})
    return settings


def connect(settings: Settings) -> Connection:
    if settings.url:
        return Remote(settings)
    key = settings.api_key.get_secret_value().strip() if settings.api_key else None
    return Local(LocalApp(settings), key)


class Local(Connection):
    """Acts with the key's rights, or as the local admin if there is no key."""

    def __init__(self, app: LocalApp, key: str | None = None) -> None:
        self.app = app
        self._key = key

    def send(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return operation(self.app, self._caller(), *args, **kwargs)

    def resume(self, run_id: str) -> None:
        self.app.resume(run_id)

    def follow(self, run_id: str, cursor: str | None) -> Generator[list[LiveEvent]]:
        return self.app.follow(self._caller(), run_id, cursor).batches()

    def close(self) -> None:
        self.app.close()

    def _caller(self) -> Caller:
        if self._key is None:
            return LOCAL
        try:
            return self.app.keys.authenticate(self._key)
        except Unauthenticated:
            raise Unauthenticated(
                f"The key is not valid for the local data in {self.app.settings.home}. Name its "
                "server in TOOLCRIB_URL or `url`, or give no TOOLCRIB_API_KEY or `api_key`."
            ) from None


def _segment(value: str) -> str:
    """Quote dots too, since a segment of ".." would climb to another route."""
    return quote(value, safe="").replace(".", "%2E")


class Remote(Connection):
    def __init__(self, settings: Settings) -> None:
        import httpx2

        from toolcrib.targets.download import POOL

        if not settings.url or not settings.url.startswith(("http://", "https://")):
            raise Invalid(
                "A server's address (TOOLCRIB_URL or `url`) starts with http:// or https://. "
                "A folder of local data goes in TOOLCRIB_HOME or `home`."
            )
        if settings.api_key is None:
            raise Invalid(f"A server needs a key: set TOOLCRIB_API_KEY or `api_key`. {_OR_LOCAL}")
        key = settings.api_key.get_secret_value().strip()
        if not (key.isascii() and key.isprintable()):  # The HTTP client's error would quote it.
            raise Invalid(
                "The key (TOOLCRIB_API_KEY or `api_key`) holds a character that none has."
            )
        self._url = settings.url
        self._http = httpx2.Client(
            base_url=settings.url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=_TIMEOUT_S,
            limits=POOL,
        )

    def send(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        import httpx2

        # The two Nones stand for `app` and `caller`, which the server supplies.
        bound = _signature(operation.function).bind(None, None, *args, **kwargs)
        values = {name: value for name, value in bound.arguments.items() if value is not None}
        path, headers = operation.path, {"Content-Type": "application/json"}
        for name in [name for name in values if f"{{{name}}}" in path]:
            path = path.replace(f"{{{name}}}", _segment(values.pop(name)))
        if (key := values.pop("idempotency_key", None)) is not None:
            headers["Idempotency-Key"] = key
        body: BaseModel | None = values.pop("body", None)
        content = body.model_dump_json(exclude_unset=True) if body else None
        try:
            response = self._http.request(
                operation.method, path, params=values, headers=headers, content=content
            )
        except httpx2.HTTPError as exc:
            down = isinstance(exc, httpx2.ConnectError)
            hint = f" Is `toolcrib serve` running? {_OR_LOCAL}" if down else ""
            raise Unavailable(f"No answer from {self._url}: {str(exc).rstrip('.')}.{hint}") from exc
        if not response.is_success:
            raise self._error(response)
        result: type[R] = _type_hints(operation.function)["return"]
        if result is File:
            return cast(R, File.to_download("file", response.content))
        try:
            return result.model_validate_json(response.content)
        except ValidationError:
            raise Unavailable(f"{self._url} does not answer as toolcrib does.") from None

    def resume(self, run_id: str) -> None:
        """The server's sweep does that."""

    def follow(self, run_id: str, cursor: str | None) -> Generator[list[LiveEvent]]:
        pauses_s = iter(_RECONNECT_AFTER_S)
        while True:
            try:
                for event in self._stream(run_id, cursor):
                    yield [event]
                    if event.type == "settled":
                        return
                    cursor, pauses_s = event.cursor, iter(_RECONNECT_AFTER_S)
                yield []
                time.sleep(_RECONNECT_AFTER_S[0])
            except Unavailable:
                if (pause_s := next(pauses_s, None)) is None:
                    raise
                time.sleep(pause_s)

    def _stream(self, run_id: str, cursor: str | None) -> Generator[LiveEvent]:
        import httpx2

        from toolcrib.runs.events import LiveEvent

        path = f"/v1/runs/{_segment(run_id)}/events"
        headers = {"Last-Event-ID": cursor} if cursor else {}
        try:
            with self._http.sse(path, headers=headers, max_event_size=None) as source:
                if not source.response.is_success:
                    source.response.read()
                    raise self._error(source.response)
                for frame in source:
                    if frame.data:
                        yield LiveEvent.model_validate_json(frame.data)
        except (httpx2.HTTPError, ValidationError) as exc:
            raise Unavailable(f"The stream from {self._url} broke off: {exc}") from exc

    def close(self) -> None:
        self._http.close()

    def _error(self, response: Any) -> ToolcribError:
        if response.headers.get("content-type") == "application/problem+json":
            detail = response.json().get("detail", response.text[:200])
        else:
            detail = f"{self._url} answered {response.status_code}: {response.text[:200]}"
        if response.status_code == RateLimited.status:
            wait = response.headers.get("retry-after", "")  # A proxy may give a date.
            return RateLimited(detail, int(wait) if wait.isdecimal() else 1)
        return _ERRORS.get(response.status_code, Unavailable)(detail)
