"""Calls a tool over HTTP."""

from collections.abc import Callable

import httpx2

from toolcrib.catalog.tool import Tool
from toolcrib.errors import ToolcribError
from toolcrib.targets.content import media_block
from toolcrib.targets.credentials import Authorize
from toolcrib.targets.download import MAX_DOWNLOAD_BYTES, Download, download
from toolcrib.targets.http.encoding import essence, is_text
from toolcrib.targets.http.headers import shown_headers
from toolcrib.targets.redaction import Redaction
from toolcrib.targets.result import RawFile, ToolResult, doubt, timed_out, turned_away
from toolcrib.targets.text import text_in

MAX_REDIRECTS = 5
# A cut download may end in part of a secret, which redaction would miss. So this much of its end
# is dropped, which is more than any secret's length.
CUT_MARGIN_CHARS = 16_384
_HEAD_HEADERS = ("Content-Type", "Content-Length", "Last-Modified", "ETag")
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)


def send(
    client: httpx2.Client,
    tool: Tool,
    request: httpx2.Request,
    authorize: Authorize | None,
    redaction: Callable[[], Redaction],
    deadline: float,
) -> ToolResult:
    """Send the request. It goes again only where the server says that it did not take it."""
    if authorize:
        authorize(request, False)
    redirects = 0
    try:
        reply = download(client, request, deadline)
        if authorize and reply.response.status_code == 401 and _renewed(request, authorize):
            reply = download(client, request, deadline)
        while redirects < MAX_REDIRECTS and (onward := _redirected(reply.response)):
            redirects += 1
            if authorize:
                authorize(onward, False)
            reply = download(client, onward, deadline)
    except (httpx2.HTTPError, ToolcribError) as exc:
        cause, host = str(exc).rstrip(".") or type(exc).__name__, request.url.netloc.decode()
        if isinstance(exc, _NOT_SENT) and not redirects:
            return ToolResult.error(f"Could not connect to {host} ({cause}). Nothing was sent.")
        if isinstance(exc, httpx2.TimeoutException):
            return timed_out(tool)
        return ToolResult.error(f"The exchange with {host} broke off ({cause}).{doubt(tool)}")
    result = _result(tool, reply, redaction, redirected=redirects > 0)
    headers = shown_headers(reply.response.headers, tool.result_headers)
    return result.model_copy(update={"headers": headers})


def _renewed(request: httpx2.Request, authorize: Authorize) -> bool:
    """Put fresh credentials on the request, and say whether they differ from the refused ones."""
    before = request.url, dict(request.headers)
    authorize(request, True)
    return before != (request.url, dict(request.headers))


def _redirected(response: httpx2.Response) -> httpx2.Request | None:
    request, onward = response.request, response.next_request
    if not onward or not onward.url.host or onward.url.origin != request.url.origin:
        return None
    # A 301 or 302 does not say whether a write was done, and a GET in its place would hide that.
    if response.status_code in (301, 302) and request.method not in ("GET", "HEAD"):
        return None
    if "Cookie" in request.headers:
        onward.headers["Cookie"] = request.headers["Cookie"]
    onward.url = onward.url.copy_with(userinfo=b"")
    onward.read()
    return onward


def _result(
    tool: Tool, reply: Download, redaction: Callable[[], Redaction], redirected: bool
) -> ToolResult:
    response = reply.response
    status = f"HTTP {response.status_code} {response.reason_phrase}".rstrip()
    media_type = essence(response.headers.get("Content-Type", ""))
    text = _text(reply, media_type)
    if reply.cut:
        start = redaction().text(text or "")[:-CUT_MARGIN_CHARS]
        limit = f"{MAX_DOWNLOAD_BYTES // 2**20} MB"
        text = f"[The reply is larger than {limit}, where the download stopped.]\n{start}"

    if response.is_success:
        if text is None:
            block = media_block(reply.body, media_type)
            others = [RawFile(media_type, reply.body)] if block["type"] == "text" else []
            return ToolResult(content=[block], other_files=others)
        if not text.strip():
            shown = _HEAD_HEADERS if response.request.method == "HEAD" else ("Location",)
            lines = [f"{name}: {value}" for name in shown if (value := response.headers.get(name))]
            text = "\n".join([f"{status}. The reply has no content.", *lines])
        return ToolResult(content=text)
    if response.has_redirect_location:
        status += f", to {response.headers['Location']}, which was not followed"
    elif redirected:
        status += ", after a redirect"
    if "Retry-After" in response.headers:
        status += f" (Retry-After: {response.headers['Retry-After']})"
    # A server may redirect once it has done a write, and may fail in the middle of one.
    unsure = redirected or not turned_away(response.status_code)
    return ToolResult.error(f"{status}.{doubt(tool) if unsure else ''}\n{text or ''}".rstrip())


def _text(reply: Download, media_type: str) -> str | None:
    """Return the body as text, or None if it is a file."""
    if not is_text(media_type) and (b"\0" in reply.body or reply.body.startswith(b"%PDF-")):
        return None
    return text_in(reply.body, reply.response.headers.get("Content-Type", ""))
