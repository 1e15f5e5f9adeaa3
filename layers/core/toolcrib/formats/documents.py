"""Read a file or URL as JSON, JSON Lines, YAML or TOML, within limits. The content tells which."""

import gzip
import io
import json
import re
import time
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolcrib.catalog.literals import is_plain, query_of
from toolcrib.catalog.values import deeper_than
from toolcrib.errors import Invalid, NotFound, TooLarge, Unavailable
from toolcrib.formats import json_text
from toolcrib.formats.refusal import Refusal

if TYPE_CHECKING:
    import httpx2

# Adds credentials to a request.
Login = Callable[["httpx2.Request"], None]

# Room for 100,000 tools of 2 kB. A document past a limit is refused in under 1 GB of memory.
MAX_DOCUMENT_BYTES = 200_000_000
# One character beyond U+FFFF, such as an emoji, makes Python keep the whole text in 4 bytes each.
MAX_BYTES_WITH_EMOJI = 100_000_000
MAX_VALUES = 10_000_000
MAX_NESTING = 128
MAX_FETCH_S = 60
_MAX_REDIRECTS = 5
_MAX_SNIPPETS = 100

_LOGIN = re.compile(r"^(\w+://)[^/?#]*@")
# A comment or a bracket. YAML can open with a bracket too, but then a word without quotes follows.
_STARTS_AS_JSON = re.compile(r"\s*+(?:/[/*]|[\[{][\s\[{]*+(?![A-Za-z'&#$_]))")
# After any comments comes a `[table]` or a `key =`.
_STARTS_AS_TOML = re.compile(
    r"(?:\s*+#.*+)*+\s*+(?:\[\[?[ \t]*[A-Za-z_][^\n,\]]*\]\]?[ \t\r]*(?:#.*)?$|[\w.-]+[ \t]*=)",
    re.MULTILINE,
)
# Members of a JSON object that were copied without its braces.
_STARTS_AS_MEMBERS = re.compile(r'\s*+"[^"\n]*"\s*:\s*[\[{]')
_FENCE = re.compile(r"^(?:```|~~~)[`~]*+[ \t]*(\w*).*$", re.MULTILINE)
_FENCED_LANGUAGES = ("", "json", "jsonc", "json5", "jsonl", "yaml", "yml", "toml")


class LoginNeeded(Unavailable):
    """A document's server answered 401 or 403."""


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def holds_login(url: str) -> bool:
    """Whether the URL may have a password or a token, which must not be stored."""
    query = query_of(url) if is_url(url) else []
    return bool(_LOGIN.match(url)) or not all(is_plain(*pair) for pair in query)


def without_login(location: str) -> str:
    return _LOGIN.sub(r"\1", location).partition("?")[0] if is_url(location) else location


def read(location: str, login: Login | None = None, *, by_line: bool = False) -> Any:
    """With `by_line`, a broken line of JSON Lines becomes a `Refusal`, and the rest are read."""
    # The bytes get no name here, so that `parse` can free them.
    return parse(
        fetch(location, login) if is_url(location) else read_file(Path(location)), by_line=by_line
    )


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_DOCUMENT_BYTES + 1)
    except FileNotFoundError:
        fix = " A URL starts with http:// or https://." if re.search(r":\d+\b", str(path)) else ""
        raise NotFound(f"There is no file {path}.{fix}") from None
    except (OSError, ValueError) as exc:
        raise Invalid(f"Cannot read {path}: {getattr(exc, 'strerror', exc)}.") from None


def fetch(url: str, login: Login | None = None) -> bytes:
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
                request = http.build_request("GET", address)
                if login:
                    login(request)
                with closing(http.send(request, stream=True)) as response:
                    if response.next_request:
                        address = response.next_request.url
                        if (address.scheme, address.netloc) != (shown.scheme, shown.netloc):
                            moved = without_login(str(address))
                            raise Invalid(f"{shown} redirects to {moved}. Import that address.")
                        continue
                    if response.status_code in (401, 403):
                        fix = "Check" if login else "Give"
                        raise LoginNeeded(
                            f"{shown} answered {response.status_code}. {fix} its credentials, "
                            "which go only to the origin of the source's tools."
                        )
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


def parse(data: bytes, *, by_line: bool = False) -> Any:
    """Return the document, or a list if the file holds several, as JSON Lines does."""
    try:
        _within_size(data)
        if data.startswith(b"\x1f\x8b"):
            data = _unzip(data)
        _within_values(_most_values(data))
        text = _decoded(data)
        del data
        documents = _documents_or_snippets(text)
        del text
        if deeper_than(documents, MAX_NESTING + 1):
            raise _too_deep()
    except RecursionError:
        raise _too_deep() from None
    except MemoryError:
        raise TooLarge("The document needs more memory than this process has. Split it.") from None
    if not documents:
        raise Invalid("The document is empty.")
    if not by_line and (broken := [each for each in documents if isinstance(each, Refusal)]):
        raise Invalid(broken[0].reason)
    return documents[0] if len(documents) == 1 else documents


def fits(data: bytes) -> bool:
    """Whether a JSON document is within the limits of size."""
    is_small = len(data) <= MAX_DOCUMENT_BYTES and not _is_too_wide(data)
    return is_small and _most_values(data) <= MAX_VALUES


def _most_values(data: bytes) -> int:
    """At most one value follows each of these, and counting them is far quicker than parsing."""
    return sum(map(data.count, b",[{"))


def _is_too_wide(utf8: bytes) -> bool:
    return len(utf8) > MAX_BYTES_WITH_EMOJI and any(lead in utf8 for lead in range(0xF0, 0xF5))


def _decoded(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8") and _is_too_wide(data):
        raise TooLarge(
            f"The document is larger than {MAX_BYTES_WITH_EMOJI // 1_000_000} MB and holds an "
            "emoji or a like character, with which it takes four times the memory. Split it, or "
            "write such characters as \\u escapes."
        )
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as exc:
        raise Invalid(f"Byte {exc.start} is not valid {exc.encoding}. Save it as UTF-8.") from None


def _documents_or_snippets(text: str) -> list[Any]:
    """Text that is no document may be Markdown, with documents between its fences."""
    if len(text) > json_text.MAX_RELAXED_CHARACTERS or not _FENCE.search(text):
        return _documents(text)
    with suppress(Invalid):
        found = _documents(text)
        if all(isinstance(each, dict | list) for each in found):
            return found
    fences, found = list(_FENCE.finditer(text)), []
    if len(fences) > 2 * _MAX_SNIPPETS:
        raise TooLarge(f"The text has over {_MAX_SNIPPETS} fenced blocks.")
    ends = [fence.start() for fence in fences[1::2]] + [len(text)]
    for opening, end in zip(fences[::2], ends, strict=False):
        if opening[1].lower() in _FENCED_LANGUAGES:
            # Blank lines stand for the text before, so that errors name the right line.
            found += _documents(
                "\n" * text.count("\n", 0, opening.end()) + text[opening.end() : end]
            )
    return found


def _documents(text: str) -> list[Any]:
    if re.match(r"\s*<(?!<)", text):
        raise Invalid("This is HTML or XML, not JSON or YAML.")
    is_small = len(text) <= json_text.MAX_RELAXED_CHARACTERS
    if is_small and _STARTS_AS_TOML.match(text):
        import tomllib

        try:
            return [tomllib.loads(text)]
        except ValueError as exc:
            raise Invalid(f"Not valid TOML: {exc}.") from None
    if _STARTS_AS_JSON.match(text):
        return json_text.load_all(text, MAX_VALUES)
    if is_small and _STARTS_AS_MEMBERS.match(text):
        with suppress(Invalid):  # YAML can start so too, and its error names the line as well.
            members = json_text.load_all("{" + text + "\n}", MAX_VALUES)
            if len(members) == 1:
                return members
    from toolcrib.formats.yaml import load_all

    _within_values(text.count("\n"))
    return load_all(text, MAX_VALUES, MAX_NESTING)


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
