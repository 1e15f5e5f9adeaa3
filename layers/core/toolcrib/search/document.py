"""What search reads of a tool, and what each mode makes of it."""

import hashlib
import logging
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.tool import Tool
from toolcrib.search.terms import as_words, terms

# BM25F. Each field has a weight and a usual length in terms. Fixed lengths, where BM25 takes the
# catalog's averages, let a tool's weights stand whatever else changes.
_K1, _B = 1.2, 0.75
_NAME, _DESCRIPTION, _ARGUMENTS, _HINTS = (3.0, 4), (1.0, 16), (0.4, 24), (1.0, 24)

# Keywords whose values are data, and those that map names of the author's choice to schemas.
_DATA = {"const", "default", "enum", "example", "examples"}
_NAMED = {"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Document:
    name: str
    description: str
    arguments: list[str]
    hints: list[str]
    group: str
    hot: bool

    @classmethod
    def of(cls, tool: Tool) -> "Document":
        prefix, separator, _ = tool.name.partition("__")
        group = tool.source or (prefix if separator else "")
        arguments = list(dict.fromkeys(_argument_texts(tool.input_schema)))
        return cls(
            tool.name, tool.description, arguments, tool.hints, group, not tool.defer_loading
        )

    def fields(self) -> list[str]:
        """The texts that a regular expression is tried on."""
        return [self.name, self.description, *self.arguments, *self.hints]

    def weights(self) -> dict[str, float]:
        """Each term's part of the BM25F score, before the term's rarity is counted."""
        counts: dict[str, float] = {}
        for text, (weight, usual) in (
            (self.name, _NAME),
            (self.description, _DESCRIPTION),
            (" ".join(self.arguments), _ARGUMENTS),
            (" ".join(self.hints), _HINTS),
        ):
            found = terms(text)
            each = weight / (1 - _B + _B * len(found) / usual)
            for term, count in Counter(found).items():
                counts[term] = counts.get(term, 0) + count * each
        return {term: count * (_K1 + 1) / (count + _K1) for term, count in counts.items()}

    def views(self) -> list[str]:
        """The texts whose embeddings, averaged, are the tool's vector."""
        name = as_words(self.name)
        views = [name, f"{name}: {self.description}"]
        if self.arguments:
            views.append(f"{name}: {self.description[:200]} {' '.join(self.arguments)[:400]}")
        if self.hints:
            views.append(" ".join(self.hints))
        return views

    def digest(self) -> bytes:
        """Changes when, and only when, the tool needs a new vector."""
        return hashlib.sha256("\0".join(self.views()).encode()).digest()[:16]


def read_tools(catalog: Catalog, names: Collection[str]) -> dict[str, Tool]:
    """Return those of the tools that may be found. An unreadable record counts as absent."""
    try:
        return {name: tool for name, tool in catalog.get_many(names).items() if tool.callable}
    except ValueError:
        if len(names) == 1:
            log.warning("unreadable tool left out of search", extra={"tool": next(iter(names))})
            return {}
        return {n: tool for name in names for n, tool in read_tools(catalog, [name]).items()}


def read_documents(catalog: Catalog, names: Collection[str]) -> dict[str, Document]:
    return {name: Document.of(tool) for name, tool in read_tools(catalog, names).items()}


def _argument_texts(schema: Any) -> Iterator[str]:
    """Yield the names and descriptions of arguments at any depth, the outermost first."""
    nodes = [schema]
    for node in nodes:
        if isinstance(node, list):
            nodes += node
        elif isinstance(node, dict):
            if isinstance(description := node.get("description"), str):
                yield description
            for keyword, value in node.items():
                if keyword in _NAMED and isinstance(value, dict):
                    yield from value if keyword == "properties" else ()
                    nodes += value.values()
                elif keyword not in _DATA and isinstance(value, dict | list):
                    nodes.append(value)
