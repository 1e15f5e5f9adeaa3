"""One HTTP exchange, within a deadline and a size."""

import time
from collections.abc import Callable
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2

# Counted after decompression. It holds the largest image that Claude takes.
MAX_DOWNLOAD_BYTES = 10 * 2**20
# Many servers close an idle connection after 5 s. A write that meets that moment is lost.
POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=4)
# Loading the certificates is slow, so clients that come and go share one context.
tls_context = cache(httpx2.create_ssl_context)

_deadline: ContextVar[float] = ContextVar("deadline")


@dataclass(frozen=True)
class Download:
    response: httpx2.Response
    body: bytes
    # The body went on past MAX_DOWNLOAD_BYTES.
    cut: bool


def new_client() -> httpx2.Client:
    """Return a client that all callers can share: it pools connections and keeps no cookies."""
    return httpx2.Client(cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())), limits=POOL)


def send(
    client: httpx2.Client, request: httpx2.Request, deadline: float
) -> closing[httpx2.Response]:
    """Send the request once, and not after `deadline`, which is on the monotonic clock.

    The reply's body is left unread, and reading it has the same deadline.
    """
    _deadline.set(deadline)
    timeout = httpx2.Timeout(_left_s(httpx2.ConnectTimeout))
    request.extensions = {"timeout": timeout.as_dict(), "trace": _bind_to_deadline}
    return closing(client.send(request, stream=True))


def download(client: httpx2.Client, request: httpx2.Request, deadline: float) -> Download:
    with send(client, request, deadline) as response:
        accept_coding(response)
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_DOWNLOAD_BYTES:
                return Download(response, bytes(body[:MAX_DOWNLOAD_BYTES]), cut=True)
        return Download(response, bytes(body), cut=False)


def accept_coding(response: httpx2.Response) -> None:
    """Let httpx2 unpack `x-gzip`, which is gzip's older name (RFC 9110, section 8.4.1.3)."""
    if coding := response.headers.get("Content-Encoding"):
        response.headers["Content-Encoding"] = coding.lower().replace("x-gzip", "gzip")


def _bind_to_deadline(event: str, info: dict[str, Any]) -> None:
    """Give each read and write on a new connection only the time that its exchange has left.

    httpx2's own timeout starts again with every byte, and after the name lookup. A server could
    drip its reply for ever, and a write could go out after Claude was told that it had timed out.
    """
    if event.endswith(("connect_tcp.complete", "start_tls.complete")):
        stream = info["return_value"]
        stream.read, stream.write = partial(_in_time, stream.read), partial(_in_time, stream.write)


def _in_time(transfer: Callable[[Any, float], Any], what: Any, timeout: object = None) -> Any:
    return transfer(what, _left_s(httpx2.ReadTimeout))


def _left_s(too_late: type[httpx2.TimeoutException]) -> float:
    if (left_s := _deadline.get() - time.monotonic()) <= 0:
        raise too_late("no time was left")
    return left_s
