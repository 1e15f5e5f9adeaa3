"""One HTTP exchange, within a deadline and a size."""

import time
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

# Counted after decompression. It holds the largest image that Claude takes.
MAX_DOWNLOAD_BYTES = 10 * 2**20
# Many servers close an idle connection after 5 s. A write that meets that moment is lost.
KEEPALIVE_S = 4


@dataclass(frozen=True)
class Download:
    response: httpx2.Response
    body: bytes
    # The body went on past MAX_DOWNLOAD_BYTES.
    cut: bool


class TooLate(httpx2.ConnectTimeout):
    """The deadline passed before anything was sent."""


def new_client() -> httpx2.Client:
    """Return a client that all callers can share: it pools connections and keeps no cookies."""
    return httpx2.Client(
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
        limits=httpx2.Limits(
            max_connections=None, max_keepalive_connections=100, keepalive_expiry=KEEPALIVE_S
        ),
    )


def download(client: httpx2.Client, request: httpx2.Request, deadline: float) -> Download:
    """Send the request once. `deadline` is on the monotonic clock."""
    left_s = deadline - time.monotonic()
    if left_s <= 0:
        raise TooLate("no time was left")
    request.extensions = {"timeout": httpx2.Timeout(left_s).as_dict()}
    response = client.send(request, stream=True)
    try:
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_DOWNLOAD_BYTES:
                return Download(response, bytes(body[:MAX_DOWNLOAD_BYTES]), cut=True)
            # The client's timeout starts again with every byte.
            if time.monotonic() > deadline:
                raise httpx2.ReadTimeout("the reply did not end")
        return Download(response, bytes(body), cut=False)
    finally:
        response.close()
