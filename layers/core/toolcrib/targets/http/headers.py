"""Chooses the headers of a reply that go into its result."""

import re
from collections.abc import Iterable

import httpx2

# APIs name these headers freely, so they are told by their words, as in `X-Total-Count`,
# `X-HasMore`, `x-ms-continuation`, `Content-Range`, `Operation-Location`.
_WORD = (
    "page|paging|pagination|next|prev|previous|cursor|offset|limit|marker|continuation|continue"
    "|scroll|more|truncated|range|total|count|record|result|item|row"
    "|link|location|locator|url|uri|asyncoperation|entityid"
)
_FILLER = "has|is|per|max|num|number|of|size|token|key|id|partition|current|first|last|element"
_TELLING_WORD = re.compile(f"(?:{_FILLER})*(?:{_WORD})(?:{_WORD}|{_FILLER}|s)*")
# These have such a word, and come with every reply of a server whatever was asked.
_ROUTINE = re.compile(r"rate-?limit|call-limit|accept-ranges|cache|^x-envoy-|^x-amz-cf-")
_CREDENTIAL = re.compile(r"cookie|authorization")


def shown_headers(headers: httpx2.Headers, declared: Iterable[str]) -> dict[str, str]:
    """Return those that page, count or locate, and the declared ones, but never a cookie."""
    wanted = {"retry-after", *(name.lower() for name in declared)}
    return {
        name: value
        for name, value in headers.items()
        if (name in wanted or _is_telling(name)) and not _CREDENTIAL.search(name)
    }


def _is_telling(name: str) -> bool:
    words = re.split("[-_]", name)
    return any(map(_TELLING_WORD.fullmatch, words)) and not _ROUTINE.search(name)
