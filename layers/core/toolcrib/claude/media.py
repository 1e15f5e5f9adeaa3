"""How many images and documents one request to Claude can carry."""

from collections.abc import Iterable
from dataclasses import dataclass

from toolcrib.catalog.tool import Json

# Bedrock takes 20 MB in a request, which is the least of any platform. The rest is for text.
MAX_BASE64_BYTES = 14_000_000
# In a request with more images than this, the API refuses any that is over 2,000 pixels a side.
MAX_FILES = 20
MAX_PAGES = 100
# About the most that an image or a document's page costs.
_TOKENS_EACH = 3000


@dataclass(frozen=True)
class Media:
    """A tally of files."""

    files: int = 0
    # Of all documents. Counting them means parsing, so the journal stores the count.
    pages: int = 0
    size_bytes: int = 0

    @classmethod
    def of(cls, content: str | Iterable[Json], pages: int = 0) -> "Media":
        blocks = () if isinstance(content, str) else content
        sizes = [len(block["source"].get("data", "")) for block in blocks if "source" in block]
        return cls(len(sizes), pages, sum(sizes))

    def __add__(self, other: "Media") -> "Media":
        return Media(
            self.files + other.files, self.pages + other.pages, self.size_bytes + other.size_bytes
        )

    @property
    def tokens(self) -> int:
        return (self.files + self.pages) * _TOKENS_EACH

    @property
    def fits_a_request(self) -> bool:
        within_counts = self.files <= MAX_FILES and self.pages <= MAX_PAGES
        return within_counts and self.size_bytes <= MAX_BASE64_BYTES
