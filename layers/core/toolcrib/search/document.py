"""What search reads of a tool, and what each mode makes of it."""

import hashlib
import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.tool import Tool
from toolcrib.search.terms import STOP_WORDS, prefix, terms, words

# BM25F. Each field has a weight and a usual length in terms. Fixed lengths, where BM25 takes the
# catalog's averages, let a tool's weights stand whatever else changes.
_K1, _B = 1.0, 0.5
_NAME, _DESCRIPTION, _ARGUMENTS, _CHOICES, _HINTS = (3, 4), (1, 16), (0.6, 24), (0.6, 24), (1, 24)
# A longer enum is a table of codes or time zones, which says little about the tool.
_MAX_CHOICES = 50

# Words that would pull all tools' vectors together.
_FILLER = {"api", "mcp", "plugin", "server", "tool", "tools"}
_KEYWORDS = 24

# Keywords whose values are data, and those that map names of the author's choice to schemas.
_DATA = {"const", "default", "enum", "example", "examples"}
_NAMED = {"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"}

DIGEST_BYTES = 16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Document:
    name: str
    description: str
    arguments: list[str]
    choices: list[str]
    hints: list[str]
    group: str
    hot: bool

    @classmethod
    def of(cls, tool: Tool) -> "Document":
        head, separator, _ = tool.name.partition("__")
        arguments, choices = _read_schema(tool.input_schema)
        return cls(
            name=tool.name,
            description=tool.description,
            arguments=arguments,
            choices=choices,
            hints=tool.hints,
            group=tool.source or (head if separator else ""),
            hot=not tool.defer_loading,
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
            (" ".join(self.choices), _CHOICES),
            (" ".join(self.hints), _HINTS),
        ):
            found = terms(text)
            each = weight / (1 - _B + _B * len(found) / usual)
            for term, count in Counter(found).items():
                counts[term] = counts.get(term, 0) + count * each
        for term, total in list(counts.items()):
            start = prefix(term)
            counts[start] = counts.get(start, 0) + total
        return {term: count * (_K1 + 1) / (count + _K1) for term, count in counts.items()}

    def views(self) -> list[str]:
        """The texts whose embeddings, averaged, are the tool's vector."""
        in_name = words(self.name)
        name = " ".join(dict.fromkeys(w for w in in_name if w not in _FILLER)) or self.name
        keywords = dict.fromkeys(
            word
            for word in in_name + words(self.description[:1000])
            if word.isalpha() and word not in STOP_WORDS and word not in _FILLER
        )
        described = f"{name}: {self.description}"
        arguments = " ".join(self.arguments)[:400]
        return [
            name,
            " ".join(list(keywords)[:_KEYWORDS]) or name,
            described,
            f"{name}: {self.description[:200]} {arguments}" if arguments else described,
            *([" ".join(self.hints)] if self.hints else []),
        ]

    def digest(self) -> bytes:
        """Changes when the text that is embedded does."""
        text = [self.name, self.description, " ".join(self.arguments)[:400], *self.hints]
        return hashlib.sha256("\0".join(text).encode()).digest()[:DIGEST_BYTES]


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


def _read_schema(schema: Any) -> tuple[list[str], list[str]]:
    """Return arguments' names and descriptions at any depth, outermost first, and enums' values."""
    texts: list[str] = []
    choices: list[str] = []
    nodes = [schema]
    for node in nodes:
        if isinstance(node, list):
            nodes += node
        elif isinstance(node, dict):
            if isinstance(description := node.get("description"), str):
                texts.append(description)
            if isinstance(values := node.get("enum"), list):
                choices += [value for value in values[:_MAX_CHOICES] if isinstance(value, str)]
            for keyword, value in node.items():
                if keyword in _NAMED and isinstance(value, dict):
                    texts += value if keyword == "properties" else ()
                    nodes += value.values()
                elif keyword not in _DATA and isinstance(value, dict | list):
                    nodes.append(value)
    return list(dict.fromkeys(texts)), choices
