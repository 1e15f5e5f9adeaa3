"""An OpenAPI document as a whole: its references, servers, security schemes and prose."""

import html
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from toolcrib.catalog.target import PLACEHOLDER, check_url, same_origin
from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import at_pointer, objects_in, shorten, whole_text
from toolcrib.errors import Invalid, TooLarge, ToolcribError
from toolcrib.formats.documents import is_url, read

# Room for a file for each operation and schema of a large API.
MAX_FILES = 5_000
# A reference to a reference is rare, so a chain this long is a loop.
MAX_HOPS = 64
# References can make a small document cost any amount of work. A step is about a microsecond, and
# counting steps gives every machine one answer. Microsoft Graph takes 46 for each of its objects.
FREE_STEPS = 2_000_000
STEPS_PER_OBJECT = 100
MAX_STEPS = 50_000_000

# Only real tags: "Bearer <token>" and "List<string>" are text.
_BLOCK = re.compile(r"</?(?:p|br|div|ul|ol|li|h[1-6]|pre|table|tr|td|th)(?:\s[^<>]*)?/?>")
_INLINE = re.compile(r"</?(?:a|b|i|em|strong|code|span|tt|small|sup)(?:\s[^<>]*)?>")

# Past this, a description is a manual. Claude pays for it each time that the tool is loaded.
MAX_DESCRIPTION_CHARS = 2_000


def is_reference(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("$ref"), str)


def mapping(value: Any) -> Json:
    """Real documents have null, or a list, where a mapping belongs."""
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


class Document:
    """Follows `$ref`s within the document's folder or origin, and limits the work they cause."""

    def __init__(
        self, content: Json, location: str | None, read: Callable[[str], Any] = read
    ) -> None:
        version = str(content.get("openapi") or content.get("swagger"))
        if version.partition(".")[0] != ("3" if "openapi" in content else "2"):
            raise Invalid(f"Version {version} is not supported, only OpenAPI 3 and Swagger 2.")
        self.content = content
        self._read_file = read
        self.is_swagger = "swagger" in content
        self.url = location if location and is_url(location) else ""
        self._root = location or ""
        if location and not self.url:
            path = Path(location).absolute()
            self._root = str(path.parent.resolve() / path.name)
        self._spent = 0
        self._objects_in_files = 0
        self._files: dict[str, Any] = {self._root: content}
        # From the `id` of each reference in another file to that file.
        self._homes: dict[int, str] = {}

    def spend(self, steps: int) -> None:
        """Count work, and raise TooLarge if it is out of proportion to the document's size."""
        self._spent += steps
        if self._spent > FREE_STEPS:
            earned = STEPS_PER_OBJECT * (len(self._own_objects) + self._objects_in_files)
            if self._spent > min(FREE_STEPS + earned, MAX_STEPS):
                raise TooLarge(
                    "The document's references expand too far. "
                    "Take fewer operations with --include or --tag."
                )

    def follow(self, node: Any) -> Json:
        """Return the object that a node stands for, with the keys beside `$ref` laid over it."""
        beside: Json = {}
        for _ in range(MAX_HOPS):
            self.spend(15 + len(mapping(node)) // 5)
            if not is_reference(node):
                return {**mapping(node), **beside} if beside else mapping(node)
            beside = {key: value for key, value in node.items() if key != "$ref"} | beside
            node = self.target(node)
        raise Invalid("Its references refer to each other without end.")

    def target(self, node: Json, hops: int = MAX_HOPS) -> Any:
        """Take one step along a reference."""
        address, _, fragment = node["$ref"].partition("#")
        file = self._homes.get(id(node), self._root)
        if address:
            file = self._locate(address, file)
        # Real documents leave out the pointer's first slash, and write the root as `#/`.
        pointer = "/" + unquote(fragment).lstrip("/") if fragment.strip("/") else ""

        def enter(section: Any, key: str) -> Any:
            # A whole section, such as `schemas`, may be a reference to another file.
            if is_reference(section) and key not in section and hops:
                self.spend(15)
                return self.target(section, hops - 1)
            return section

        # A file that was split off often keeps the references that it had in the document.
        for home in [file] if address else [file, self._root]:
            content = self._read(home)
            try:
                return at_pointer(content, pointer, enter)
            except (LookupError, ValueError):
                continue
        if file == self._root and f"#{fragment}" in self._embedded:
            return self._embedded[f"#{fragment}"]
        raise Invalid(f"The reference {node['$ref']!r} leads nowhere.")

    @cached_property
    def _own_objects(self) -> list[Json]:
        return list(objects_in(self.content))

    @cached_property
    def _embedded(self) -> Json:
        """Anchors, and the `$defs` of schemas that were pasted in with their references as is."""
        found: Json = {}
        ambiguous = set()
        for node in self._own_objects:
            named = {f"#/$defs/{name}": each for name, each in mapping(node.get("$defs")).items()}
            if isinstance(node.get("$anchor"), str):
                named[f"#{node['$anchor']}"] = node
            for name, each in named.items():
                if found.setdefault(name, each) != each:
                    ambiguous.add(name)
        return {name: each for name, each in found.items() if name not in ambiguous}

    def _locate(self, address: str, home: str) -> str:
        if self.url:
            url = urljoin(home, address)
            if same_origin(url, self._root):
                return url
            raise Invalid(f"The reference {address!r} is outside the document's origin.")
        if not self._root:
            raise Invalid(f"The reference {address!r} needs the document's folder or URL.")
        if not urlsplit(address).scheme:
            path = (Path(home).parent / unquote(address)).resolve()
            if path.is_relative_to(Path(self._root).parent):
                return str(path)
        raise Invalid(f"The reference {address!r} is outside the document's folder.")

    def _read(self, file: str) -> Any:
        if file not in self._files:
            if len(self._files) > MAX_FILES:
                raise Invalid(f"The document refers to more than {MAX_FILES:,} files.")
            try:
                self._files[file] = self._read_file(file)
            except ToolcribError as exc:
                self._files[file] = exc
            objects = list(objects_in(self._files[file]))
            self._objects_in_files += len(objects)
            self._homes.update({id(each): file for each in objects if is_reference(each)})
        if isinstance(failure := self._files[file], ToolcribError):
            raise type(failure)(f"A file that it refers to cannot be read: {failure}")
        return self._files[file]


def checked_base(url: str) -> str:
    try:
        if any(mark in check_url(url) for mark in "?#{}"):
            raise ValueError("it cannot have a query, a fragment or a placeholder")
    except ValueError as exc:
        raise Invalid(f"The base URL cannot be used: {exc}.") from None
    return url.rstrip("/")


def find_server(document: Document, operation: Json, path_item: Json) -> str | None:
    """Return the first usable server of the innermost object that lists any."""
    owners = (operation, path_item, document.content)
    if document.is_swagger:
        urls = [_swagger_url(document, _first_list(owners, "schemes"))]
    else:
        urls = [_with_defaults(server) for server in _first_list(owners, "servers") or ["/"]]
    for url in urls:
        try:
            return checked_base(_absolute(url, document.url))
        except (Invalid, ValueError):
            continue
    return None


def _first_list(owners: tuple[Json, ...], key: str) -> list[Any]:
    return next((owner[key] for owner in owners if listed(owner.get(key))), [])


def _swagger_url(document: Document, schemes: list[Any]) -> str:
    path = "/" + str(document.content.get("basePath") or "").lstrip("/")
    if not (host := str(document.content.get("host") or "").rstrip("/")):
        return path
    if is_url(host):
        return host + path
    own = urlsplit(document.url)
    # How the document itself was reached shows what that host speaks.
    is_own_host = document.url and same_origin(f"{own.scheme}://{host}", document.url)
    if is_own_host and (own.scheme in schemes or not schemes):
        return f"{own.scheme}://{host}{path}"
    only_http = "http" in schemes and "https" not in schemes
    return f"http://{host}{path}" if only_http else f"https://{host}{path}"


def _with_defaults(server: Any) -> str:
    url = str(server if isinstance(server, str) else mapping(server).get("url") or "/").strip()
    values = {}
    for name, variable in mapping(mapping(server).get("variables")).items():
        choices = [mapping(variable).get("default"), *listed(mapping(variable).get("enum"))]
        values[name] = next((str(each) for each in choices if each is not None), f"{{{name}}}")
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), url)


def _absolute(url: str, home: str) -> str:
    # "api.example.com/v1" is strictly a relative path, but its author means a host.
    host = url.partition("/")[0]
    is_domain = "." in host.strip(".") and host.rpartition(".")[2][:1].isalpha()
    if is_domain and "://" not in url:
        return f"https://{url}"
    return urljoin(home or ("https:" if url.startswith("//") else ""), url)


def security_schemes(content: Json) -> Json:
    modern = mapping(content.get("components")).get("securitySchemes")
    return mapping(content.get("securityDefinitions")) or mapping(modern)


def credentials_option(content: Json) -> str | None:
    """Return the option of `toolcrib import` for the first scheme that the document requires."""
    items = mapping(content.get("paths")).values()
    owners = [content, *(spec for item in items for spec in mapping(item).values())]
    for owner in owners:
        choices = listed(mapping(owner).get("security"))
        # An empty choice makes the others optional.
        if not choices or not all(choices):
            continue
        for name in mapping(choices[0]):
            match security_schemes(content).get(name):
                case {"type": "apiKey", "in": "header" | "query" as place, "name": str(key)}:
                    return f"--{place}-key {key[:100]}=SECRET_NAME"
                case {"type": "basic"} | {"scheme": "basic" | "Basic"}:
                    return "--basic USER=SECRET_NAME"
                case {"type": "http" | "oauth2" | "openIdConnect"}:
                    return "--bearer SECRET_NAME"
    return None


def self_description(content: Json) -> str:
    """Return what a document says of its API, or else its title."""
    info = mapping(content.get("info"))
    return "\n\n".join(plain(info.get(key)) for key in ("summary", "description", "title"))


def plain(text: Any) -> str:
    """Return a description without HTML, and cut to the limit."""
    if not isinstance(text, str):
        return ""
    text = whole_text(text[: 4 * MAX_DESCRIPTION_CHARS])
    if "<" in text and (bare := _BLOCK.sub("\n", _INLINE.sub("", text))) != text:
        text = re.sub(r"\n\s*\n", "\n\n", html.unescape(bare))
    return shorten(text.strip(), MAX_DESCRIPTION_CHARS)
