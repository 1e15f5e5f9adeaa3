"""Reading: from a document or a server's list to the definitions that an import plans with."""

import json
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from toolcrib.catalog.admit import storable
from toolcrib.catalog.anthropic_tools import entry_name, is_entry
from toolcrib.catalog.literals import check_literals
from toolcrib.catalog.names import is_tool_name, possible_names
from toolcrib.catalog.target import SECRET_REFERENCE
from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import whole_text
from toolcrib.errors import Invalid, TooLarge
from toolcrib.formats.definitions import definitions_in, from_any
from toolcrib.formats.documents import is_url, read
from toolcrib.formats.refusal import Refusal
from toolcrib.sources.about import About
from toolcrib.sources.filters import idle_globs, parts_of, tags_of
from toolcrib.sources.source import Kind, SourceSettings

# Twice the catalog that search is measured with.
MAX_DEFINITIONS = 200_000
MAX_GIVEN_NAME = 1000


@dataclass
class Listing:
    """Definitions in toolcrib's form that can travel as JSON, by the names they were given."""

    tools: dict[str, Json] = field(default_factory=dict)
    refused: list[Refusal] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    about: About = field(default_factory=About)
    # The filters that match nothing, as they are written on a command line.
    idle_filters: list[str] = field(default_factory=list)

    def check_filters(self) -> None:
        """A mistyped filter would let in the very tools that it was meant to keep out."""
        if self.idle_filters:
            raise Invalid(
                f"No tool matches {', '.join(self.idle_filters)}, so nothing was changed. "
                "Correct that or leave it out. An empty value clears a stored filter."
            )

    def possible_names(self, source: str | None, skip: Container[str] = ()) -> set[str]:
        """Return every name that the definitions, even refused ones, may have in the catalog."""
        given = [name for name in self.tools if name not in skip]
        given += [each.name for each in self.refused if each.name]
        # A tool that was repaired before may come back with its first name in `original`.
        given += filter(None, (name_of(raw.get("original")) for raw in self.tools.values()))
        return {name for each in given for name in possible_names(each, source)}


def kind_of(document: Any) -> Kind:
    match document:
        case {"openapi": str() | int() | float()} | {"swagger": str() | int() | float()}:
            return "openapi"
    return "definitions"


def list_document(
    document: Any, location: str | None, settings: SourceSettings, read: Callable[[str], Any] = read
) -> Listing:
    """`location` is the document's path or URL, if it has one. `read` gets those it refers to."""
    if kind_of(document) == "openapi":
        from toolcrib.formats.openapi import convert, credentials_option, self_description

        offered: list[Json] = []

        def selects(raw: Json) -> bool:
            offered.append(raw)
            return settings.selects(raw)

        found = convert(
            document, location, settings.base_url, auth=settings.auth, selects=selects, read=read
        )
        listing = select(found, settings, offered=offered)
        listing.about = About.of(self_description(document))
        if not settings.auth and (option := credentials_option(document)):
            listing.notes.append(
                whole_text(f"The API asks for credentials. Import it again with {option}.")
            )
        return listing
    if len(entries := definitions_in(document)) > MAX_DEFINITIONS:
        raise TooLarge(f"The document has over {MAX_DEFINITIONS:,} definitions. Split it.")
    given = [from_any(entry) for entry in entries]
    raws = [_based(raw, settings.base_url) for raw in given]
    listing = select(list(map(_without_keys, raws)), settings, foreign=is_url(location or ""))
    if settings.base_url and not settings.auth and raws == given:
        listing.notes.append("--base-url is not used, because no tool's URL starts with `/`.")
    return listing


def select(
    found: list[Any],
    settings: SourceSettings,
    *,
    foreign: bool = False,
    offered: Sequence[Json] = (),
) -> Listing:
    """Apply the filters. Nothing left is an error, so that it removes nothing.

    `offered` has the names and tags of any tools that a reader has left out already.
    """
    raws = [each for each in found if not isinstance(each, Refusal)]
    chosen = [raw for raw in raws if not isinstance(raw, dict) or settings.selects(raw)]
    listing = _listing(chosen, foreign)
    _disable(listing, settings, {str(name_of(raw)) for raw in raws})
    for each in found:
        if isinstance(each, Refusal) and (each.name is None or settings.selects_name(each.name)):
            listing.refused.append(each)
    listing.idle_filters = _idle_filters([*offered, *found], settings)
    if not listing.tools and not listing.refused:
        filtered = settings.include or settings.exclude or settings.tags or settings.read_only
        idle = ", ".join(listing.idle_filters)
        cause = f" No tool matches {idle}." if idle else ""
        raise Invalid(
            f"The filters leave none of its tools, so nothing was changed.{cause}"
            if filtered
            else "It lists no tools, so nothing was changed."
        )
    return listing


def _idle_filters(found: list[Any], settings: SourceSettings) -> list[str]:
    raws = [each for each in found if isinstance(each, dict)]
    names = {str(raw.get("name")) for raw in raws}
    names |= {each.name for each in found if isinstance(each, Refusal) and each.name}
    idle = [
        f"--{option} {glob!r}"
        for option, globs in (("include", settings.include), ("exclude", settings.exclude))
        for glob in idle_globs(globs, names, settings.source_name)
    ]
    for tag in parts_of(settings.tags):
        if not any(tag.lower() in tags_of(raw) for raw in raws):
            idle.append(f"--tag {tag!r}")
    return idle


def listing_of(entries: list[Any], kind: Kind = "definitions") -> Listing:
    """List definitions that an admin has sent, in any format."""
    raws = [from_any(entry) for entry in entries]
    found = list(map(_without_keys, raws)) if kind == "definitions" else raws
    listing = _listing([each for each in found if not isinstance(each, Refusal)], foreign=False)
    listing.refused += [each for each in found if isinstance(each, Refusal)]
    return listing


def _without_keys(raw: Any) -> Any:
    """Return a hand-written definition, or its refusal if its target may hold a key."""
    try:
        if isinstance(raw, dict):
            check_literals(raw.get("target"), raw.get("x-public"))
    except Invalid as exc:
        return Refusal(name=name_of(raw), reason=str(exc))
    return raw


def _disable(listing: Listing, settings: SourceSettings, known: set[str]) -> None:
    """Apply a client's lists of tools. A name that fits none may be a slip, so it is reported."""
    allowed, denied = settings.enabled_tools, settings.disabled_tools
    if allowed is None and not denied:
        return

    def fits(name: str, globs: list[str]) -> bool:
        return any(name == glob or fnmatchcase(name, glob) for glob in globs)

    for name, raw in listing.tools.items():
        if fits(name, denied) or (allowed is not None and not fits(name, allowed)):
            listing.tools[name] = {**raw, "enabled": False}
    for glob in [*denied, *(allowed or [])]:
        if not any(fits(name, [glob]) for name in known):
            listing.notes.append(
                whole_text(f"{glob!r} is listed to enable or disable, but is no tool.")
            )


def _listing(raws: list[Any], foreign: bool) -> Listing:
    """`foreign` definitions come from a URL, so an admin has not seen them."""
    tools: dict[str, Json] = {}
    refused = []
    for place, raw in enumerate(raws, 1):
        name = name_of(raw)
        try:
            raw = storable(raw)
            if name is None:
                raise Invalid(
                    f"A tool needs a `name`: text of up to {MAX_GIVEN_NAME:,} characters."
                )
            if foreign and (power := _power_of(raw)):
                raise Invalid(
                    f"A definition from a URL cannot name {power}. Download and read the file, "
                    "then import it."
                )
            if tools.setdefault(name, raw) != raw:
                raise Invalid("An earlier definition has this name. That one is kept.")
        except Invalid as exc:
            reason = str(exc) if name else f"Definition {place}: {exc}"
            refused.append(Refusal(name=name, reason=reason))
    # A name that needs no repair has the first claim to itself.
    in_order = sorted(tools, key=lambda name: not is_tool_name(name))
    return Listing({name: tools[name] for name in in_order}, refused)


def name_of(raw: Any) -> str | None:
    if not isinstance(raw, dict):
        return None
    name = entry_name(raw) if is_entry(raw) else raw.get("name")
    fits = isinstance(name, str) and name.strip() and len(name) <= MAX_GIVEN_NAME
    return whole_text(str(name)) if fits else None


def _power_of(raw: Json) -> str | None:
    target = raw["target"] if isinstance(raw.get("target"), dict) else {}
    if raw.get("auth") or SECRET_REFERENCE.search(json.dumps(target)):
        return "a secret"
    if target.get("file"):
        return "a file"
    return {"stdio": "a command", "lambda": "a Lambda function"}.get(str(target.get("type")))


def _based(raw: Any, base_url: str | None) -> Any:
    match raw:
        case {"target": {"url": str(url)} as target} if base_url and url.startswith("/"):
            return {**raw, "target": {**target, "url": base_url.rstrip("/") + url}}
    return raw
