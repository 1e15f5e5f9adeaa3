"""Where a document's operations are served."""

from typing import Any
from urllib.parse import urljoin, urlsplit

from toolcrib.catalog.target import PLACEHOLDER, check_url
from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid
from toolcrib.formats.documents import is_url
from toolcrib.formats.openapi.references import listed, mapping

NO_SERVER = (
    "The document names no server that can be used. Give the API's address with --base-url, "
    "with the path that comes before each operation's own."
)


def checked_base(url: str) -> str:
    try:
        if any(mark in check_url(url) for mark in "?#{}"):
            raise ValueError("it cannot have a query, a fragment or a placeholder")
    except ValueError as exc:
        raise Invalid(f"The base URL cannot be used: {exc}.") from None
    return url.rstrip("/")


def find_server(document: Json, location: str | None, *overrides: Json) -> str | None:
    """Return the first usable server. `overrides` are an operation and its path item."""
    home = location if location and is_url(location) else ""
    if "swagger" in document:
        urls = [_swagger_url(document, home, *overrides)]
    else:
        lists = (listed(each.get("servers")) for each in (*overrides, document))
        urls = [_filled(server) for server in next(filter(None, lists), ["/"])]
    for url in urls:
        try:
            return checked_base(_absolute(url, home))
        except (Invalid, ValueError):
            continue
    return None


def _swagger_url(document: Json, home: str, *overrides: Json) -> str:
    schemes = next(filter(None, (listed(x.get("schemes")) for x in (*overrides, document))), [])
    path = "/" + str(document.get("basePath") or "").lstrip("/")
    if not (host := str(document.get("host") or "").rstrip("/")):
        return path
    if is_url(host):
        return host + path
    own = urlsplit(home)
    # How the document itself was reached shows what that host speaks.
    if own.netloc == host and (own.scheme in schemes or not schemes):
        return f"{own.scheme}://{host}{path}"
    return f"{'http' if 'http' in schemes and 'https' not in schemes else 'https'}://{host}{path}"


def _filled(server: Any) -> str:
    url = str(server if isinstance(server, str) else mapping(server).get("url") or "/").strip()
    values = {}
    for name, variable in mapping(mapping(server).get("variables")).items():
        choices = [mapping(variable).get("default"), *listed(mapping(variable).get("enum"))]
        values[name] = next((str(each) for each in choices if each is not None), f"{{{name}}}")
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), url)


def _absolute(url: str, home: str) -> str:
    # "api.example.com/v1" is a relative path by the letter, but nobody means that.
    host = url.partition("/")[0]
    if "://" not in url and "." in host.strip(".") and host.rpartition(".")[2][:1].isalpha():
        return f"https://{url}"
    return urljoin(home or ("https:" if url.startswith("//") else ""), url)
