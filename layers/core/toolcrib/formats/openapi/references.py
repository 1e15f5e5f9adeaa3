"""Follows `$ref`s within the document's own folder or origin, and counts the work they cause."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from toolcrib.catalog.tool import Json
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


def is_reference(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("$ref"), str)


def mapping(value: Any) -> Json:
    """Real documents have null, or a list, where a mapping belongs."""
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


class References:
    def __init__(self, document: Json, location: str | None) -> None:
        self._root = location or ""
        if location and not is_url(location):
            path = Path(location).absolute()
            self._root = str(path.parent.resolve() / path.name)
        self._spent = 0
        self._objects_in_files = 0
        self._files: dict[str, Any] = {self._root: document}
        # The file in which a reference stands, by its `id`, unless that is the document itself.
        self._homes: dict[int, str] = {}

    def spend(self, steps: int) -> None:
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
        steps = unquote(fragment).lstrip("/").split("/") if fragment.strip("/") else []
        # A file that was split off often keeps the references that it had in the document.
        for home in [file] if address else [file, self._root]:
            found = self._read(home)
            try:
                for step in steps:
                    key = step.replace("~1", "/").replace("~0", "~")
                    # A whole section, such as `schemas`, may be a reference to another file.
                    if is_reference(found) and key not in found and hops:
                        self.spend(15)
                        found = self.target(found, hops - 1)
                    found = found[key if isinstance(found, dict) and key in found else int(key)]
                return found
            except (LookupError, ValueError, TypeError):
                continue
        if file == self._root and f"#{fragment}" in self._embedded:
            return self._embedded[f"#{fragment}"]
        raise Invalid(f"The reference {node['$ref']!r} leads nowhere.")

    @cached_property
    def _own_objects(self) -> list[Json]:
        return list(_objects(self._files[self._root]))

    @cached_property
    def _embedded(self) -> Json:
        """Anchors, and the `$defs` of schemas that were pasted in with their references as is."""
        found: Json = {}
        rivals = set()
        for node in self._own_objects:
            named = {f"#/$defs/{name}": each for name, each in mapping(node.get("$defs")).items()}
            if isinstance(node.get("$anchor"), str):
                named[f"#{node['$anchor']}"] = node
            rivals |= {name for name, each in named.items() if found.setdefault(name, each) != each}
        return {name: each for name, each in found.items() if name not in rivals}

    def _locate(self, address: str, home: str) -> str:
        if is_url(self._root):
            url = urljoin(home, address)
            if urlsplit(url)[:2] == urlsplit(self._root)[:2]:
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
                self._files[file] = read(file)
            except ToolcribError as exc:
                self._files[file] = exc
            objects = list(_objects(self._files[file]))
            self._objects_in_files += len(objects)
            self._homes.update({id(each): file for each in objects if is_reference(each)})
        if isinstance(failure := self._files[file], ToolcribError):
            raise type(failure)(f"A file that it refers to cannot be read: {failure}")
        return self._files[file]


def _objects(document: Any) -> Iterator[Json]:
    """Yield each mapping once, however many aliases lead to it."""
    seen, todo = set(), [document]
    while todo:
        node = todo.pop()
        if isinstance(node, dict | list) and id(node) not in seen:
            seen.add(id(node))
            todo.extend(node.values() if isinstance(node, dict) else node)
            if isinstance(node, dict):
                yield node
