"""The limits of a search, which are those of Anthropic's tool search."""

from typing import Literal

Mode = Literal["hybrid", "bm25", "regex"]

MAX_QUERY_CHARS: dict[str, int] = {"hybrid": 500, "bm25": 500, "regex": 200}
MAX_LIMIT = 10_000
