"""Read a file or URL as JSON, JSON Lines or YAML, within limits. The content tells which."""

import gzip
import io
import json
import re
import time
import zlib
from pathlib import Path
from typing import Any

from toolcrib.catalog.values import deeper_than
from toolcrib.errors import Invalid, NotFound, TooLarge, Unavailable
from toolcrib.formats.mcp_tokens import holds_a_token

# Room for 100,000 tools of 2 kB. A document past a limit is refused in under 1 GB of memory.
MAX_DOCUMENT_BYTES = 200_000_000
MAX_VALUES = 10_000_000
MAX_NESTING = 128
MAX_FETCH_S = 60
_MAX_REDIRECTS = 5

_LOGIN = re.compile(r"^(\w+://)[^/?#]*@")
# A comment or a bracket. YAML can open with a bracket too, but then a word without quotes follows.
_STARTS_AS_JSON = re.compile(r"\s*+(?:/[/*]|[\[{][\s\[{]*+(?![A-Za-z'&#$_]))")
# Files that are joined keep their byte-order marks.
_SPACE = re.compile(r"[\s\ufeff]*")
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")
# Relaxed reading is for files that people edit, such as VS Code's `mcp.json`.
_MAX_RELAXED_CHARACTERS = 4_000_000


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def holds_login(url: str) -> bool:
    """Whether the URL has a password or a token, which must not be stored."""
    return bool(_LOGIN.match(url)) or holds_a_token(url.partition("?")[2])


def without_login(location: str) -> str:
    return _LOGIN.sub(r"\1", location).partition("?")[0] if is_url(location) else location


def read(location: str) -> Any:
    return parse(fetch(location) if is_url(location) else read_file(Path(location)))


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_DOCUMENT_BYTES + 1)
    except FileNotFoundError:
        fix = " A URL starts with http:// or https://." if re.search(r":\d+\b", str(path)) else ""
        raise NotFound(f"There is no file {path}.{fix}") from None
    except (OSError, ValueError) as exc:
        raise Invalid(f"Cannot read {path}: {getattr(exc, 'strerror', exc)}.") from None


def fetch(url: str) -> bytes:
    """Download a document. Redirects are followed only within its origin."""
    import httpx2

    deadline = time.monotonic() + MAX_FETCH_S
    # Compressed bytes are unpacked by `parse`, which stops at the limit.
    headers = {"Accept": "application/json, application/yaml, */*", "Accept-Encoding": "gzip"}
    try:
        with httpx2.Client(headers=headers, timeout=20) as http:
            address = httpx2.URL(url)
            shown = address.copy_with(query=None, userinfo=b"")
            for _ in range(_MAX_REDIRECTS + 1):
                with http.stream("GET", address) as response:
                    if response.next_request:
                        address = response.next_request.url
                        if (address.scheme, address.netloc) != (shown.scheme, shown.netloc):
                            raise Invalid(f"{shown} redirects to {address}. Import that address.")
                        continue
                    if not response.is_success:
                        raise Unavailable(f"{shown} answered {response.status_code}.")
                    if "text/event-stream" in response.headers.get("content-type", ""):
                        raise Invalid(f"{shown} is a stream of events, not a document.")
                    data = bytearray()
                    for chunk in response.iter_raw():
                        data += chunk
                        _within_size(data)
                        if time.monotonic() > deadline:
                            raise Unavailable(f"{shown} took over {MAX_FETCH_S} s to download.")
                    packed = response.headers.get("content-encoding") == "gzip"
                    return _unzip(bytes(data)) if packed else bytes(data)
    except (httpx2.InvalidURL, UnicodeError) as exc:
        raise Invalid(f"That is not a URL: {exc}") from None
    except httpx2.HTTPError as exc:
        raise Unavailable(f"No answer from {shown}: {str(exc).rstrip('.')}.") from None
    raise Unavailable(f"{shown} redirects more than {_MAX_REDIRECTS} times.")


def parse(data: bytes) -> Any:
    """Return the document, or a list if the file holds several, as JSON Lines does."""
    _within_size(data)
    if data.startswith(b"\x1f\x8b"):
        data = _unzip(data)
    _within_values(_most_values(data))
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as exc:
        raise Invalid(f"Byte {exc.start} is not valid {exc.encoding}. Save it as UTF-8.") from None
    del data
    if re.match(r"\s*<", text):
        raise Invalid("This is HTML or XML, not JSON or YAML.")
    if _STARTS_AS_JSON.match(text):
        documents = _json(text)
    else:
        from toolcrib.formats.yaml import load_all

        _within_values(text.count("\n"))
        documents = load_all(text, MAX_VALUES, MAX_NESTING)
    if not documents:
        raise Invalid("The document is empty.")
    if deeper_than(documents, MAX_NESTING + 1):
        raise _too_deep()
    return documents[0] if len(documents) == 1 else documents


def fits(data: bytes) -> bool:
    """Whether a JSON document is within the limits of size."""
    return len(data) <= MAX_DOCUMENT_BYTES and _most_values(data) <= MAX_VALUES


def _most_values(data: bytes) -> int:
    """At most one value follows each of these, and counting them is far quicker than parsing."""
    return sum(map(data.count, b",[{"))


def _json(text: str, *, relaxed: bool = False) -> list[Any]:
    decode = json.JSONDecoder(strict=False).raw_decode
    documents, end = [], 0
    try:
        while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            document, end = decode(text, start)
            documents.append(document)
            _within_values(len(documents))
    except RecursionError:
        raise _too_deep() from None
    except ValueError as exc:
        if relaxed or len(text) > _MAX_RELAXED_CHARACTERS:
            raise Invalid(f"Not valid JSON: {exc}.") from None
        for pattern in (_COMMENT, _LAST_COMMA):
            # Strings stay. The rest becomes spaces, so that errors name the right line and column.
            text = pattern.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
        return _json(text, relaxed=True)
    return documents


def _unzip(data: bytes) -> bytes:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_DOCUMENT_BYTES + 1)
    except (OSError, EOFError, zlib.error) as exc:
        raise Invalid(f"Not valid gzip: {exc}.") from None
    _within_size(data)
    return data


def _within_size(data: bytes | bytearray) -> None:
    if len(data) > MAX_DOCUMENT_BYTES:
        raise TooLarge(f"The document is larger than {MAX_DOCUMENT_BYTES // 1_000_000} MB.")


def _within_values(count: int) -> None:
    if count > MAX_VALUES:
        raise TooLarge(f"The document has over {MAX_VALUES:,} values.")


def _too_deep() -> TooLarge:
    return TooLarge(f"The document is nested more than {MAX_NESTING} levels deep.")
