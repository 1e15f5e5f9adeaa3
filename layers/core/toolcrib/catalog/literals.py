"""Tell plain settings, such as `json` or `us-east-1`, from values that may be credentials.

A value counts as a credential unless it is shown to be plain. Nothing here decides what is stored
of a client's file, whose values all stay out of the catalog.
"""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

from toolcrib.catalog.target import PLACEHOLDER, SECRET_REFERENCE
from toolcrib.errors import Invalid

_CREDENTIAL_NAME = re.compile(
    r"secret|passw|passc|passph|credential|cookie|bearer|signature|authoriz|jwt|(?<!max.)token"
    r"|(key|pass|pwd|auth|session)s?(?![a-z])|(?<![a-z])(pw|pat|pin|sig|code|appid)(?![a-z])"
)
# The last word of a name whose value says what or where, and lets nobody in.
_SETTING_NAME = re.compile(
    r"(?<![a-z])(accept|agent|type|version|language|url|host|user|username|email|name|owner|org"
    r"|project|region|path|dir|file|model|bucket|database|fields|action)$"
)
_SWITCH = re.compile(r"|true|false|yes|no|on|off|none|\d{1,2}", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+|(?:[A-Z][a-z]{2,})+|[A-Z]+|v?\d{1,5}|")
_MAX_PHRASE_CHARS = 16
# `user:password@host`, `https://key@host`, or Oracle's `user/password@host`.
_LOGIN = re.compile(
    r"(?:://[^\s/:@]*:|https?://(?=[\w-]+@)|(?<![\w@/:.-])[\w.-]++[:/](?!/))(\S{1,200})@"
)
# A name with its value, inside an option, a query, JSON or a connection string.
_PAIR = re.compile(r"(?<![\w-])([\w-]++)[\"']?\s*+[=:]\s*+[\"']?(?!//)([^\"'&;]+)")


def is_plain(name: str, value: str) -> bool:
    """Whether the value is a switch, a few short words and numbers, or named as a setting."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _SWITCH.fullmatch(value):
        return True
    if _CREDENTIAL_NAME.search(name) or _LOGIN.search(value):
        return False
    if any(_CREDENTIAL_NAME.search(inner.lower()) for inner, _ in _PAIR.findall(value)):
        return False
    if _SETTING_NAME.search(name):
        return not any(map(looks_random, re.split(r"[/.,;=?& ]", value)))
    if re.search("secret|passw|token", value, re.IGNORECASE):
        return False
    return all(
        len(phrase) <= _MAX_PHRASE_CHARS and all(map(_WORD.fullmatch, re.split("[-_]", phrase)))
        for phrase in re.split(r"[/.,@*~ ]|:(?=[\d/])", value)
    )


def looks_random(text: str) -> bool:
    """Whether a name, or one segment of a path, is more like a generated token than like words."""
    if len(text) < 16:
        return False
    # Words change between capitals, small letters and digits far less often.
    return any(
        len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d", run)) * 3 >= len(run) and not run.isdecimal()
        for run in re.findall(r"[A-Za-z0-9]{8,}", text)
        if not _is_camel_case(run)
    )


def looks_like_secret_value(name: str) -> bool:
    """Whether a secret's value was given in place of its name. One in capitals is a name."""
    return looks_random(name) and not name.isupper()


def _is_camel_case(run: str) -> bool:
    """Whether it is words of three letters on average, with at most one number: `top100Songs`."""
    has_form = re.fullmatch(r"[A-Z]?[a-z]+(?:[A-Z][a-z]+)*(?:\d{1,4}(?:[A-Z][a-z]+)*)?", run)
    return bool(has_form) and len(re.findall(r"[A-Z]?[a-z]+|\d+", run)) * 3 <= len(run)


def parts_to_redact(name: str, value: str) -> list[str]:
    """Return what must not come back in a result. Redacting plain words would garble it."""
    if is_plain(name, value):
        return []
    inner = [part for key, part in _PAIR.findall(value) if not is_plain(key, part)]
    return [value, *_LOGIN.findall(value), *inner]


def query_of(url: str) -> list[tuple[str, str]]:
    """Return a URL's parameters. A token that stands where a name would is a value."""
    pairs = parse_qsl(url.partition("?")[2].partition("#")[0], keep_blank_values=True)
    return [("", name) if looks_random(name) else (name, value) for name, value in pairs]


def check_literals(target: Any, public: Any = None, *, is_tool: bool = True) -> None:
    """Raise Invalid if a hand-written target may hold a key. `public` names values that do not."""
    if not isinstance(target, dict):
        return
    for place, name in _doubtful(target):
        if not (isinstance(public, list) and name in public):
            or_else = f' If it is no credential, add "x-public": ["{name}"] to the tool.'
            raise Invalid(
                f"The {place} may be a credential, and would be stored in the catalog. Name a "
                "secret instead, in `auth` or as ${secret:NAME}." + (or_else if is_tool else "")
            )


def _doubtful(target: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the place and the name of each value that may be a key."""
    url = PLACEHOLDER.sub("", SECRET_REFERENCE.sub("", str(target.get("url", ""))))
    named = [("query parameter", name, value) for name, value in query_of(url)]
    for key, kind in (("headers", "header"), ("env", "variable")):
        if isinstance(target.get(key), dict):
            named += [(kind, name, str(value)) for name, value in target[key].items()]
    for kind, name, value in named:
        if not SECRET_REFERENCE.search(value) and not is_plain(name, value):
            yield f"{kind} {name}".strip(), name
    segments = url.partition("?")[0].split("/")[3:]
    if any(map(looks_random, segments)):
        yield "long segment of the URL's path", "path"
    args = target["args"] if isinstance(target.get("args"), list | tuple) else []
    # Arguments are mostly paths, packages and code, so only what is marked as a key is refused.
    line = SECRET_REFERENCE.sub(" - ", " ".join(map(str, args)))
    options = re.findall(r"(?<!\S)(--?[\w-]+)[= ](?=[^\s/-])", line)
    if _LOGIN.search(line) or any(_CREDENTIAL_NAME.search(each.lower()) for each in options):
        yield "command's argument", "args"
