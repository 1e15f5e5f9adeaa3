"""Split text into terms. Tools and queries, on either backend, all come through here."""

import re
import threading
import unicodedata
from functools import lru_cache

import Stemmer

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

STOP_WORDS = frozenset(
    """a about also am an and any are as at be been being but by can could did do does for from had
    has have he her here him his how i if in into is it its just me my of on or our please s she
    should so some such t than that the their them then there these they this those to us very was
    we were what when where which who will with would you your""".split()  # noqa: SIM905
)

_stemmer = Stemmer.Stemmer("english", 0)
_stemming = threading.Lock()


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
        return tuple(_stemmer.stemWords([w for w in folded if w not in STOP_WORDS]))
