"""A query as the hybrid ranking reads it: its terms, and its tokens' vectors."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

from toolcrib.search.document import terms
from toolcrib.search.embedding import Embedder, Floats, unit

_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|(?<=。)|\n+")


@dataclass(frozen=True)
class Query:
    text: str
    # Each sentence's terms.
    sentences: list[list[str]]
    word_count: int
    # The tag of the model that read it.
    model: str
    # A vector for each token, and the place where each sentence's tokens begin.
    tokens: Floats
    starts: list[int]

    @classmethod
    def read(cls, text: str, embedder: Embedder) -> "Query":
        sentences = _SENTENCE_END.split(unicodedata.normalize("NFKC", text))
        found = [terms(sentence) for sentence in sentences]
        word_count = max(len(text.split()), sum(map(len, found)))
        return cls(text, found, word_count, embedder.tag(), *embedder.read(sentences))

    @cached_property
    def vector(self) -> Floats:
        return unit(self.tokens.sum(axis=0))

    @cached_property
    def terms(self) -> list[str]:
        return list(dict.fromkeys(term for sentence in self.sentences for term in sentence))
