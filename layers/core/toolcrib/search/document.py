"""What search reads of a tool, and how the text of tools and queries is split into terms."""

import hashlib
import logging
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import Stemmer

from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.prose import DEPRECATED, title_of, without_markup
from toolcrib.catalog.target import HttpTarget
from toolcrib.catalog.tool import Tool

# BM25F. Each field has a weight and a usual length in terms. Fixed lengths, where BM25 takes the
# catalog's averages, let a tool's weights stand whatever else changes.
_K1, _B = 1.0, 0.5
_NAME, _DESCRIPTION, _ARGUMENTS, _CHOICES, _HINTS = (3, 4), (1, 16), (0.6, 24), (0.6, 24), (1, 24)
# A longer enum is a table of codes or time zones, which says little about the tool.
_MAX_CHOICES = 50

# Words that would pull all tools' vectors together.
_FILLER = {"api", "mcp", "plugin", "server", "tool", "tools"}
_KEYWORDS = 24
# What is embedded of an operation, which sets an import's time. Its description gets half of the
# summary, and more if the arguments leave room.
_SUMMARY_CHARS = 200
_TITLE_WORDS, _NESTED_CHARS = 12, 40

# Keywords whose values are data, and those that map names of the author's choice to schemas.
_DATA = {"const", "default", "enum", "example", "examples"}
_NAMED = {"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"}

DIGEST_BYTES = 16

# Longer runs are keys, hashes and the like.
_MAX_WORD_CHARS = 48

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: a space does not end a word in these.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003134f"
)
# `\w` leaves out the vowel signs of Indic scripts, which would break their words apart.
_WORD = re.compile(f"[{_UNSPACED}]+|(?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_ACCENTS = re.compile("[\u0300-\u036f]")
# Where a word ends inside an identifier, over its letters' cases: getHTTPHeaders, listURLs.
_PART = re.compile("U{2,}s(?![ls])|U+(?![ls])|U?[ls]+")

_STOP_WORDS = frozenset(
    """a about also am an and any are as at be been being but by can could did do does for from had
    has have he her here him his how i if in into is it its just me my of on or our please s she
    should so some such t than that the their them then there these they this those to us very was
    we were what when where which who will with would you your""".split()  # noqa: SIM905
)

_stemmer = Stemmer.Stemmer("english", 0)
_stemming = threading.Lock()

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Document:
    name: str
    # The name that the tool came with.
    own_name: str
    description: str
    title: str
    # The names of the outermost arguments, of those at any depth, and then with descriptions too.
    argument_names: list[str]
    nested_names: list[str]
    arguments: list[str]
    choices: list[str]
    hints: list[str]
    group: str
    hot: bool
    # Both are empty unless the tool is an HTTP operation.
    method: str
    url: str

    @classmethod
    def of(cls, tool: Tool) -> "Document":
        head, separator, _ = tool.name.partition("__")
        nested_names, arguments, choices = _read_schema(tool.input_schema)
        http = tool.target if isinstance(tool.target, HttpTarget) else None
        return cls(
            name=tool.name,
            own_name=tool.own_name,
            description=tool.description,
            title=title_of(tool.description),
            argument_names=list(tool.input_schema.get("properties", ())),
            nested_names=nested_names,
            arguments=arguments,
            choices=choices,
            hints=tool.hints,
            group=tool.source or (head if separator else ""),
            hot=not tool.defer_loading,
            method=http.method if http else "",
            url=http.url if http else "",
        )

    @property
    def short_name(self) -> str:
        """The name without its source's prefix."""
        return self.name.partition("__")[2] or self.name

    def fields(self) -> list[str]:
        """The texts that a regular expression is tried on."""
        return [self.name, self.description, *self.arguments, *self.hints]

    def names(self) -> set[str]:
        """The names by which a query may ask for the tool, in lowercase."""
        return {self.name.lower(), self.short_name.lower(), self.own_name.lower()}

    def spellings(self) -> set[str]:
        """The words to which a slip in a query may be mended."""
        return set(words(f"{self.name} {self.title}"))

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

    def views(self) -> list[tuple[str, float]]:
        """The texts whose embeddings, with these weights, add up to the tool's vector."""
        name = " ".join(dict.fromkeys(w for w in words(self.name) if w not in _FILLER)) or self.name
        views = self._operation_views(name) if self.method else self._general_views(name)
        return [*views, (" ".join(self.hints), 1.0)] if self.hints else views

    def _operation_views(self, name: str) -> list[tuple[str, float]]:
        """An API's operations differ in their names and titles. The rest is mostly boilerplate."""
        # Few outer arguments may only wrap the real ones, as `body` does.
        outer = " ".join(self.argument_names)
        listed = max(outer, " ".join(self.nested_names)[:_NESTED_CHARS], key=len)
        arguments = " ".join(dict.fromkeys(words(listed)))
        room = max(_SUMMARY_CHARS // 2, _SUMMARY_CHARS - len(name) - len(arguments))
        description = without_markup(self.description.removeprefix(DEPRECATED))[:room]
        summary = f"{name}: {description} {arguments}"[:_SUMMARY_CHARS]
        title = " ".join(words(self.title)[:_TITLE_WORDS])
        return [(name, 1.0), (title or name, 1.0), (summary, 1.5)]

    def _general_views(self, name: str) -> list[tuple[str, float]]:
        keywords = dict.fromkeys(
            word
            for word in words(self.name) + words(self.description[:1000])
            if word.isalpha() and word not in _STOP_WORDS and word not in _FILLER
        )
        described = f"{name}: {self.description}"
        arguments = " ".join(self.arguments)[:400]
        texts = [
            name,
            " ".join(list(keywords)[:_KEYWORDS]) or name,
            described,
            f"{name}: {self.description[:200]} {arguments}" if arguments else described,
        ]
        return [(text, 1.0) for text in texts]

    def digest(self) -> bytes:
        """Changes when the text that is embedded does."""
        text = [self.name, self.description, " ".join(self.arguments)[:400], *self.hints]
        return hashlib.sha256("\0".join(text).encode()).digest()[:DIGEST_BYTES]


def read_tools(
    read: Callable[[Collection[str]], dict[str, Tool]], names: Collection[str]
) -> dict[str, Tool]:
    """Return those of the tools that may be found. An unreadable record counts as absent."""
    try:
        return {name: tool for name, tool in read(names).items() if tool.callable}
    except ValueError:
        if len(names) == 1:
            log.warning("unreadable tool left out of search", extra={"tool": next(iter(names))})
            return {}
    tools: dict[str, Tool] = {}
    for name in names:
        tools |= read_tools(read, [name])
    return tools


def read_documents(catalog: Catalog, names: Collection[str]) -> dict[str, Document]:
    tools = read_tools(catalog.get_many, names)
    return {name: Document.of(tool) for name, tool in tools.items()}


def _read_schema(schema: Any) -> tuple[list[str], list[str], list[str]]:
    """Return arguments' names, outermost first; those with descriptions; and enums' values."""
    names: list[str] = []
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
                    if keyword == "properties":
                        names += value.keys()
                        texts += value.keys()
                    nodes += value.values()
                elif keyword not in _DATA and isinstance(value, dict | list):
                    nodes.append(value)
    return names, list(dict.fromkeys(texts)), choices


def terms(text: str) -> list[str]:
    found = _WORD.findall(unicodedata.normalize("NFKC", text))
    return [term for word in found for term in _terms_of(word)]


def prefix(term: str) -> str:
    """Return the term that stands for all that begin alike, as "rental" and "rent" do."""
    return f"{term[:4]}_"


def words(text: str) -> list[str]:
    """Return the words in lowercase, unstemmed: `crm__mergeLead` has crm, merge and lead."""
    return [part.lower() for word in _WORD.findall(text) for part in _parts(word)]


def _parts(word: str) -> list[str]:
    if word.islower() or word.istitle():
        return [word]
    cases = "".join("U" if c.isupper() else "s" if c == "s" else "l" for c in word)
    return [word[match.start() : match.end()] for match in _PART.finditer(cases)]


def _terms_of(word: str) -> tuple[str, ...]:
    if _IS_UNSPACED(word):
        return (*word, *(word[i : i + 2] for i in range(len(word) - 1)))
    return _stems(word) if len(word) <= _MAX_WORD_CHARS else ()


@lru_cache(maxsize=65_536)
def _stems(word: str) -> tuple[str, ...]:
    parts = _parts(word)
    # The whole word too, so that "github" finds "GitHub".
    forms = [*parts, word] if len(parts) > 1 else parts
    folded = (_ACCENTS.sub("", unicodedata.normalize("NFD", w.casefold())) for w in forms)
    with _stemming:
        return tuple(_stemmer.stemWords([w for w in folded if w not in _STOP_WORDS]))
