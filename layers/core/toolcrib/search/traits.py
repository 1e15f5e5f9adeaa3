"""What an API's operation does, and what a query wants done, in the same few words."""

import math
import re
from enum import IntEnum
from urllib.parse import urlsplit

import numpy as np

from toolcrib.search.document import Document, terms, words


class Verb(IntEnum):
    GET = 0
    LIST = 1
    CREATE = 2
    UPDATE = 3
    DELETE = 4
    OTHER = 5
    # Only queries are of these kinds: "who is …", and "archive the …" with a verb not listed below.
    QUESTION = 6
    COMMAND = 7


_VERBS = {
    word: verb
    for verb, listed in {
        Verb.GET: "get fetch retrieve read show view see look check obtain download inspect "
        "describe return info details lookup",
        Verb.LIST: "list enumerate search find query browse",
        Verb.CREATE: "create add make new generate write start send post upload insert submit open "
        "schedule invite register",
        Verb.UPDATE: "update edit modify change set patch put rename replace",
        Verb.DELETE: "delete remove drop clear erase destroy revoke cancel",
    }.items()
    for word in listed.split()
}
_VERB_TERMS = frozenset(terms(" ".join(_VERBS)))
_ASKING = frozenset(
    """what which who whom whose when where why how is are was were did does do has have any
    anything""".split()  # noqa: SIM905
)
_OBJECTS = frozenset("a an the my this that our me everyone someone all".split())  # noqa: SIM905
_COURTESY = re.compile(r"\s*((can|could|would|will) you |please,? |i (want|need) to )*", re.I)
# The steps of a path that name no resource: a version, or an argument.
_NO_RESOURCE = re.compile(r"v?[\d.-]*|api|rest|.*\{.*")

# What the index keeps of an operation. Counts are logarithms, since the first few matter most.
TRAITS = np.dtype(
    [("verb", "<f4"), ("deprecated", "<f4"), ("name_length", "<f4"), ("arguments", "<f4")]
)
# The marks under which the index keeps each term's share of a name, a title and a path. The last is
# for a title's words as they are spelled, which tells "issue" from "issues".
IN_NAME, IN_TITLE, IN_PATH, AS_TITLED = "<", "^", "/", "="


def verb_of_query(text: str) -> Verb:
    first, second, *_ = [*words(_COURTESY.sub("", text, count=1)), "", ""]
    if first in _ASKING:
        return Verb.QUESTION
    return _VERBS.get(first, Verb.COMMAND if second in _OBJECTS else Verb.OTHER)


def traits_of(document: Document) -> bytes:
    """Return one record of TRAITS, or nothing for a tool that is no HTTP operation."""
    if not document.method:
        return b""
    deprecated = "deprecated" in f"{document.name} {document.description[:200]}".lower()
    name_length = math.log1p(len(_parts(document.short_name)))
    record = _verb_of(document), deprecated, name_length, math.log1p(len(document.argument_names))
    return np.array(record, TRAITS).tobytes()


def shares_of(document: Document) -> dict[str, float]:
    """Return marked terms. A query that has all of a field's terms gets 1 for that field."""
    if not document.method:
        return {}
    steps = urlsplit(document.url).path.removesuffix(".json").split("/")
    resources = " ".join(step for step in steps if not _NO_RESOURCE.fullmatch(step))
    fields = {
        IN_NAME: _parts(document.short_name),
        IN_TITLE: _parts(document.title) - _VERB_TERMS,
        IN_PATH: _parts(resources),
        AS_TITLED: {word for word in words(document.title) if terms(word)},
    }
    return {mark + term: 1 / len(found) for mark, found in fields.items() for term in found}


def _parts(text: str) -> set[str]:
    return set(terms(" ".join(words(text))))


def _verb_of(document: Document) -> Verb:
    """Go by the method. Where that allows several things, go by the title or the name."""
    title = words(document.title)
    candidates = [word.removesuffix("s") for word in title[:1]]
    # A generated name begins with the method, which says nothing new.
    candidates += [word for word in words(document.own_name) if word not in ("post", "put")]
    said = next((_VERBS[word] for word in candidates if word in _VERBS), Verb.OTHER)
    match document.method:
        case "GET" | "HEAD":
            names_one = urlsplit(document.url).path.rstrip("/").removesuffix(".json").endswith("}")
            says_one = said == Verb.GET and not "".join(title).endswith("s")
            return Verb.GET if said != Verb.LIST and (names_one or says_one) else Verb.LIST
        case "DELETE":
            return Verb.DELETE
        case "PUT" | "PATCH":
            return said if said in (Verb.CREATE, Verb.DELETE) else Verb.UPDATE
        case _:
            return said
