"""Take tokens out of a server's settings, and leave references to secrets in their place.

A setting that is wrongly taken for a token costs its user one variable. A token that is wrongly
taken for a setting can be read with any key. So in doubt it is a token.
"""

import re

from toolcrib.catalog.target import SECRET_REFERENCE

_SECRET_WORDS = re.compile(
    r"token|secret|passw|passphrase|credential|apikey|cookie|bearer|signature|authorization|jwt"
    r"|(key|pass|pwd|auth)s?(?![a-z])|(?<![a-z])(pw|pat|pin|sig|session|creds?)(?![a-z])"
)
# The last word of a name whose value is a setting, whatever the words before it.
_SETTING = re.compile(
    r"(path|file|dir|directory|folder|root|home|url|uri|endpoint|host|hostname|port|region|zone|tz"
    r"|level|mode|type|method|format|encoding|lang|language|locale|version|model|env|profile|user"
    r"|username|email|name|database|db|schema|project|bucket|timeout|limit|ttl|tokens|accept"
    r"|agent|options|toolsets)$"
)
_SWITCH = re.compile(r"|true|false|yes|no|on|off|none|\d{1,2}", re.IGNORECASE)
_PATH = re.compile(r"(~|\.\.?)?/[^=+]*|[A-Za-z]:[\\/].*")
_PLAIN = re.compile(r"[\d.]{1,7}|[A-Za-z ,._*-]{1,60}")
_URL = re.compile(
    r"([a-z][\w+.:-]{0,30}://)(?:([^\s?#/:@]*:\S*|[^\s?#/:@]*)@)?([^\s/?#@;]*)"
    r"((?:/[^\s?#;]*)?)(?:\?([^\s#]*))?(?:#\S*)?",
    re.IGNORECASE,
)
_KNOWN_PREFIX = re.compile(
    r"(?<![A-Za-z0-9])(sk[-_]|[rp]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-"
    r"|ntn_|secret_|sbp_|hf_|tvly-|figd_|lin_api_|AKIA|AIza|eyJ)[\w-]{6}"
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# A name with its value inside a longer text: JSON, a connection string or a shell's command line.
_NAMED = re.compile(r"(?<![\w-])(?:(-[\w-]{1,60})\s+|([\w-]{1,60})\\?[\"']?\s*[=:]\s*)(?=\S)")
_SCHEME = re.compile(r"(bearer|basic|token) +", re.IGNORECASE)
# In a URL, or with no scheme as Go's and Oracle's database drivers take it.
_PASSWORD = re.compile(
    r"://[^\s/:@]*:[^\s/@]+@"
    r"|(?<![\w@/:.-])(?!(?:npm|jsr|github|mailto):)[\w.-]++(?::[^\s/@]++@|/[^\s/@]++@[\w./-]++:\d)"
)


def holds_a_token(text: str) -> bool:
    """Whether the text, with no name to go by, looks as if a token is in it."""
    text = SECRET_REFERENCE.sub(" ", re.sub(r"@sha256:\w+", "", text))
    return bool(
        _KNOWN_PREFIX.search(text)
        or _UUID.search(text)
        or _PASSWORD.search(text)
        or re.search(r"\bbearer +\S", text, re.IGNORECASE)
        or any(_is_random(run) for run in re.findall(r"[A-Za-z0-9]{16,}", text))
        or any(_names_a_secret(flag or name) for flag, name in _NAMED.findall(text))
    )


class Tokens:
    """The secrets of one server. `taken` keeps their names apart from other servers'."""

    def __init__(self, server: str, taken: set[str]) -> None:
        self._server = server
        self._taken = taken
        self.places: dict[str, str] = {}
        self.values: dict[str, str] = {}

    def variable(self, name: str, as_written: str) -> str:
        known = [secret for secret, place in self.places.items() if place == as_written]
        return f"${{secret:{known[0]}}}" if known else self._lift(name, None, as_written)

    def setting(self, name: str, value: str, place: str) -> str:
        """A variable or a header, which is kept only if it is plainly no token."""
        if scheme := _SCHEME.match(value):
            rest = value[scheme.end() :]
            return scheme[0] + self._lift(name, rest, f"what follows {scheme[1]!r} in {place}")
        if _URL.fullmatch(value):
            return self.url(value, place, name)
        rest = SECRET_REFERENCE.sub("", value)
        if _SWITCH.fullmatch(rest) or (_PATH.fullmatch(rest) and _is_a_path(name, rest)):
            return value
        harmless = _SETTING.search(name.lower()) or (
            _PLAIN.fullmatch(rest) and not _SECRET_WORDS.search(rest.lower())
        )
        if harmless and not _names_a_secret(name) and not holds_a_token(rest):
            return value
        return self._lift(name, value, place)

    def url(self, url: str, place: str, name: str = "url") -> str:
        parts = _URL.fullmatch(url)
        if parts is None:
            return self._lift(name, url, place) if holds_a_token(url) else url
        scheme, login, host, path, query = parts.groups()
        if login:
            user, colon, password = login.partition(":")
            if holds_a_token(user) or (not colon and scheme.startswith("http")):
                user = self._lift(f"{name}_user", user, f"the user in {place}")
            password = password and self._lift("password", password, f"the password in {place}")
            host = f"{user}{colon}{password}@{host}"
        segments = [
            self._lift(f"{name}_token", segment, f"part {number} of the path in {place}")
            if holds_a_token(segment) or (len(segment) >= 20 and re.search(r"\d", segment))
            else segment
            for number, segment in enumerate(path.split("/"))
        ]
        pairs = []
        for pair in query.split("&") if query else []:
            key, equals, value = pair.partition("=") if "=" in pair.rstrip("=") else ("", "", pair)
            about = f"the parameter {key} in {place}" if key else f"the query in {place}"
            pairs.append(key + equals + self.setting(key or "query", value, about))
        return scheme + host + "/".join(segments) + ("?" + "&".join(pairs) if pairs else "")

    def arguments(self, args: list[str]) -> tuple[str, ...]:
        pairs = enumerate(zip(["", *args], args, strict=False), 1)
        return tuple(self._argument(before, arg, number) for number, (before, arg) in pairs)

    def _argument(self, before: str, arg: str, number: int) -> str:
        place = f"argument {number}"
        flag = before if re.fullmatch(r"--?[A-Za-z][\w-]*", before) else ""
        if _names_a_secret(flag) and not re.fullmatch(r"--?[a-z][a-z-]*(=.*)?", arg):
            return self.setting(flag, arg, f"the value of {flag}")
        if _URL.fullmatch(arg):
            return self.url(arg, place)
        if option := re.fullmatch(r"(--?[\w.-]+)=(?!-[\w.-]+=)(.+)", arg, re.DOTALL):
            return f"{option[1]}={self._argument(option[1], option[2], number)}"
        separator = ": ?|=" if flag in ("-H", "--header", "--headers") else "="
        if named := re.fullmatch(rf"([\w.-]+)({separator})([^=].*)", arg, re.DOTALL):
            name, between, value = named.groups()
            return name + between + self.setting(name, value, f"{name} in {place}")
        if _PATH.fullmatch(arg) and _is_a_path("", arg):
            return arg
        # `-p` is as often a port or a package as a password.
        doubtful = flag in ("-p", "-k") and not re.fullmatch(r"[\d.:]+|[a-z-]+|.*[/@].*", arg)
        doubtful |= flag in ("-u", "--user") and bool(re.search(r":\d*+\D", arg))
        if doubtful or holds_a_token(arg):
            return self._lift(flag or f"arg_{number}", arg, place)
        return arg

    def _lift(self, label: str, value: str | None, place: str) -> str:
        if value is not None and SECRET_REFERENCE.search(value):
            # Secrets do not nest, so only the text around the references can be lifted.
            pieces = re.split(r"(\$\{secret:[\w-]+\})", value)
            return "".join(
                self._lift(label, piece, f"the text beside the variable in {place}")
                if index % 2 == 0 and holds_a_token(piece.removesuffix("Bearer ").rstrip("=:\"' "))
                else piece
                for index, piece in enumerate(pieces)
            )
        server, label = _identifier(self._server) or "MCP", _identifier(label)
        name = stem = label if label.startswith(f"{server}_") else f"{server}_{label}"
        if name in self._taken:
            name = f"{stem}_{len(self._taken)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        self.places[name] = place
        if value is not None:
            self.values[name] = value
        return f"${{secret:{name}}}"


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", text.upper()).strip("_")[:55]


def _names_a_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if re.match(r"-+(no|skip|disable|enable|use)-", words):
        return False
    return bool(_SECRET_WORDS.search(words)) and not _SETTING.search(words)


def _is_a_path(name: str, text: str) -> bool:
    """Base64 and passwords can start with a slash too."""
    if _names_a_secret(name):
        return bool(re.search(r"/.*\.[a-z]\w{1,5}$|\\", text)) and not holds_a_token(text)
    return not holds_a_token(text) or (text.count("/") > 2 and not re.search(r"[\s=]", text))


def _is_random(run: str) -> bool:
    """Words and version numbers change between letters, capitals and digits far less often."""
    pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", run)
    return len(run) >= 32 or len(pieces) * 4 >= len(run) or sum(map(str.isdigit, run)) >= 5
