"""The limits of a search, which are those of Anthropic's tool search."""

from typing import Literal

from toolcrib.errors import Invalid

Mode = Literal["hybrid", "bm25", "regex"]

MAX_QUERY_CHARS: dict[str, int] = {"hybrid": 500, "bm25": 500, "regex": 200}
MAX_LIMIT = 10_000


def check_search(query: str, mode: str, limit: int) -> None:
    if mode not in MAX_QUERY_CHARS:
        raise Invalid(f"The mode must be one of {', '.join(MAX_QUERY_CHARS)}.")
    if not 1 <= limit <= MAX_LIMIT:
        raise Invalid(f"The limit must be from 1 to {MAX_LIMIT:,}.")
    if len(query) > (most := MAX_QUERY_CHARS[mode]):
        raise Invalid(f"The query has {len(query):,} characters, and {mode} search takes {most}.")
    if not (query if mode == "regex" else query.strip()):
        raise Invalid("The query is empty.")
    try:
        query.encode()
    except UnicodeEncodeError:
        raise Invalid("The query is not valid Unicode.") from None
