"""Replace the values in a server's settings with references, so that none enters the catalog."""

import re
from dataclasses import dataclass, field

from toolcrib.catalog.literals import is_plain, looks_random, parts_to_redact

_REFERENCE = re.compile(r"(\$\{secret:[\w-]+\})")
_SCHEME = re.compile(r"(bearer|basic|token) +", re.IGNORECASE)


@dataclass
class Values:
    """The values of one server. `taken` keeps their names apart from other servers'."""

    source: str
    taken: set[str]
    # Each secret that the settings now refer to, and the place that it stands for.
    places: dict[str, str] = field(default_factory=dict)
    given: dict[str, str] = field(default_factory=dict, repr=False)
    to_redact: list[str] = field(default_factory=list, repr=False)

    def variable(self, name: str, as_written: str) -> str:
        """Return the reference for a variable that the client would have filled in."""
        known = [secret for secret, place in self.places.items() if place == as_written]
        return f"${{secret:{known[0] if known else self._new_secret(name, as_written)}}}"

    def setting(self, name: str, value: str, place: str) -> str:
        """Return the text to store for a header or an environment variable."""
        if scheme := _SCHEME.match(value):
            place = f"what follows {scheme[1]!r} in {place}"
            return scheme[0] + self._lift(name, value[scheme.end() :], place, "token")
        return self._lift(name, value, place, name)

    def arguments(self, args: list[str]) -> tuple[str, ...]:
        return tuple(
            self._lift(f"arg_{number}", arg, f"argument {number}", _name_of(before, arg))
            for number, (before, arg) in enumerate(zip(["", *args], args, strict=False), 1)
        )

    def url(self, url: str, *, keep_plain: bool) -> str:
        """Return the URL to store. Its host and the words of its path show where calls go."""
        address, _, query = url.partition("#")[0].partition("?")
        segments = address.split("/")
        for number, segment in enumerate(segments[3:], 1):
            if looks_random(segment) or (len(segment) >= 20 and re.search(r"\d", segment)):
                place = f"part {number} of the URL's path"
                segments[number + 2] = self._lift("url_token", segment, place, "token")
        pairs = []
        for pair in filter(None, query.split("&")):
            name, equals, value = pair.partition("=") if "=" in pair.rstrip("=") else ("", "", pair)
            if not (keep_plain and is_plain(name, value)):
                place = f"the parameter {name} in the URL" if name else "the URL's query"
                value = self._lift(name or "query", value, place, name)
            pairs.append(name + equals + value)
        return "/".join(segments) + ("?" + "&".join(pairs) if pairs else "")

    def _lift(self, label: str, value: str, place: str, known_as: str) -> str:
        """Secrets do not nest, so references stay, and each text between them becomes another."""
        pieces = _REFERENCE.split(value)
        if len(pieces) > 1:
            place, known_as = f"the text beside the variable in {place}", ""
        for index in range(0, len(pieces), 2):
            if piece := pieces[index]:
                secret = self._new_secret(label, place)
                self.given[secret] = piece
                self.to_redact += parts_to_redact(known_as, piece)
                pieces[index] = f"${{secret:{secret}}}"
        return "".join(pieces)

    def _new_secret(self, label: str, place: str) -> str:
        source, label = _identifier(self.source) or "MCP", _identifier(label)
        name = stem = label if label.startswith(f"{source}_") else f"{source}_{label}"
        number = 1
        while name in self.taken:
            number += 1
            name = f"{stem}_{number}"
        self.taken.add(name)
        self.places[name] = place
        return name


def _name_of(before: str, arg: str) -> str:
    """Return the name under which an argument is judged for redaction."""
    if arg.startswith(("/", "~/", "./")) and " -" not in arg and is_plain(before, "word"):
        return "path"
    return before if before.startswith("-") and not arg.startswith("--") else ""


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", text.upper()).strip("_")[:55]
