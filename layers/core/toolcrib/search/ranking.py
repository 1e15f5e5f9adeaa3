"""The hybrid ranking. docs/benchmarks.md says how its weights were chosen.

A search multiplies with `np.vecdot` and never with `@`. A matrix product starts threads, which cost
more than they save at these sizes, and stall when requests run side by side.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from toolcrib.search import siblings
from toolcrib.search.document import prefix, terms
from toolcrib.search.embedding import Floats, unit
from toolcrib.search.index import Rows, Scope
from toolcrib.search.query import Query
from toolcrib.search.vectors import VectorTable

# BM25's weight beside the cosine for a query of five terms. It falls with the square root of their
# number, because a long message piles up chance matches.
_WORDS = 0.03
# The part of a term's weight that goes to terms that begin alike, and a synonym's weight.
_PREFIX, _SYNONYM = 0.25, 0.25
# The weights of the query's closest tokens, and of the tool's group.
_TOKENS, _GROUP = 0.3, 0.2
_CLOSEST_TOKENS = 3
# How many of the best rows get those two bonuses, and among how many a sentence picks its tool.
_RERANKED, _POOL = 25, 100
# How far a sentence's best tool is lifted toward the first place.
_LIFT = 0.9

# A tool that shares no word with the query needs this cosine, and this part of the best one.
_MIN_COSINE, _MIN_PART = 0.1, 0.35
# If no tool shares a word, the best needs this cosine, or the query is about something else.
_MIN_BEST = 0.2
# A query with this many tokens a word is gibberish to the model. Its vector lands near some tool
# by chance, so the best tool needs a higher cosine.
_SPELLED_TOKENS, _MIN_BEST_SPELLED = 2.5, 0.5

_VERBS = (
    "get fetch retrieve read show view see look check obtain",
    "create add make new generate write start",
    "delete remove drop clear erase",
    "update edit modify change set",
    "search find query lookup",
    "list enumerate",
    "run execute",
    "send post",
)
_SYNONYMS = {verb: terms(verbs) for verbs in _VERBS for verb in terms(verbs)}

# A tool's odds against another grow e-fold with each twelfth of a point that it leads by.
_LOG_ODDS_PER_POINT = 12


@dataclass(frozen=True)
class Ranked:
    scores: Floats
    closest_cosine: float
    # For the best tool and its rivals, in any order: the logarithm of its odds of being right.
    log_odds: Floats


def expand(found: Sequence[str]) -> dict[str, float]:
    """Return a query's terms with their prefixes and synonyms, weighted to go beside a cosine."""
    scale = _WORDS * (5 / max(len(set(found)), 1)) ** 0.5
    weights = {other: scale * _SYNONYM for term in found for other in _SYNONYMS.get(term, ())}
    weights |= dict.fromkeys(map(prefix, found), scale * _PREFIX)
    return weights | dict.fromkeys(found, scale * (1 - _PREFIX))


def rank(table: VectorTable, scope: Scope, query: Query, words: Floats, cosines: Floats) -> Ranked:
    """Score each row. An unrelated tool gets 0, as does a hidden one, whose cosine must be 0."""
    shares_word = scope.having(query.terms)
    closest = float(cosines.max())
    unembedded = shares_word & (cosines == 0)
    if unembedded.any():
        # Such a tool is taken to be as close as its words suggest.
        guess = max(closest, _MIN_BEST) * words / max(float(words.max()), 1e-9)
        cosines = np.where(unembedded, guess, cosines)
    related = shares_word
    spelled = len(query.tokens) - 2 >= _SPELLED_TOKENS * query.word_count
    if closest >= (_MIN_BEST_SPELLED if spelled else _MIN_BEST) or shares_word.any():
        related = related | (cosines >= max(_MIN_COSINE, _MIN_PART * closest))
    scores: Floats = np.maximum(cosines + words, np.float32(1e-3)) * related

    pool = best(scores, _POOL, table.index.names)
    if not len(pool):
        return Ranked(scores, closest, scores[pool])
    top = pool[:_RERANKED]
    vectors = table.matrix[top]
    to_tokens = np.vecdot(vectors[:, None], unit(query.tokens))
    closest_tokens = np.sort(to_tokens)[:, -_CLOSEST_TOKENS:].mean(axis=1)
    centres = np.array([table.centre(scope, row) for row in top.tolist()])
    bonus = _TOKENS * closest_tokens + _GROUP * np.vecdot(centres - vectors, query.vector)
    bonus = np.where(unembedded[top], _TOKENS * cosines[top], bonus)
    # No bonus is negative, so these rows stay ahead of the rest.
    scores[top] += bonus - min(float(bonus.min()), 0)
    log_odds = _LOG_ODDS_PER_POINT * scores[top]

    traits = table.index.columns.traits
    operations = np.array([row for row in pool.tolist() if traits[row]], np.intp)
    if len(operations):
        signals = siblings.signals_of(table, scope, query, operations, words, cosines)
        fit = siblings.fit_of(table, query, operations, signals)
        siblings.reorder(table, operations, fit, scores)
        if traits[pool[scores[pool].argmax()]]:
            log_odds = fit
    _lift_sentences(table, scope, query, pool, scores)
    return Ranked(scores, closest, log_odds)


def _lift_sentences(
    table: VectorTable, scope: Scope, query: Query, pool: Rows, scores: Floats
) -> None:
    """A query of several sentences may ask for several tools: bring the best for each forward."""
    spans = zip(query.sentences, query.starts, [*query.starts[1:], None], strict=True)
    parts = [(found, query.tokens[start:end]) for found, start, end in spans if len(found) > 1]
    if len(parts) < 2:
        return
    vectors, first = table.matrix[pool], scores[pool].max()
    winners = set()
    for found, tokens in parts:
        words = scope.bm25(scope.weigh(expand(found)))[pool]
        winners.add(pool[np.argmax(np.vecdot(vectors, unit(tokens.sum(axis=0))) + words)])
    for row in winners:
        scores[row] += _LIFT * (first - scores[row])


def best(scores: Floats, most: int, names: Sequence[str]) -> Rows:
    """Return the rows with the highest positive scores. Ties go by name, in every process alike."""
    # Partitioning is slow on many equal values, so the zeros go first.
    rows = np.flatnonzero(scores > 0)
    found = scores[rows]
    if len(rows) > most:
        kept = found >= np.partition(found, -most)[-most]
        rows, found = rows[kept], found[kept]
    if len(set(found.tolist())) < len(rows):
        rows = np.array(sorted(rows.tolist(), key=names.__getitem__), np.intp)
    return rows[np.argsort(-scores[rows], kind="stable")[:most]]
