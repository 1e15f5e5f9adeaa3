"""Order the operations of one API, which are too much alike for words and meaning alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolcrib.search import fitted
from toolcrib.search.document import words
from toolcrib.search.embedding import Floats
from toolcrib.search.index import Rows, Scope
from toolcrib.search.query import Query
from toolcrib.search.traits import (
    AS_TITLED,
    IN_NAME,
    IN_PATH,
    IN_TITLE,
    TRAITS,
    Verb,
    verb_of_query,
)
from toolcrib.search.vectors import VectorTable

Signals = dict[str, NDArray[Any]]


def signals_of(
    table: VectorTable, scope: Scope, query: Query, rows: Rows, bm25: Floats, cosines: Floats
) -> Signals:
    """Return what speaks for or against each of these operations. `fitted` has the weights."""
    packed = b"".join(map(table.index.columns.traits.__getitem__, rows.tolist()))
    traits, asked = np.frombuffer(packed, TRAITS), verb_of_query(query.text)
    verbs = traits["verb"]
    reads = verbs <= Verb.LIST
    # A long message has many words by chance.
    plain = dict.fromkeys(query.terms, min(5 / max(len(query.terms), 1), 1) ** 0.5)
    by_rarity, spelled = scope.weigh(plain), dict.fromkeys(words(query.text), 1.0)

    def share(mark: str, weights: dict[str, float]) -> Floats:
        return scope.sums({mark + term: weight for term, weight in weights.items()}, rows)

    return {
        "cosine": cosines[rows],
        "bm25": bm25[rows],
        "share of the name": share(IN_NAME, plain),
        "share of the name, by rarity": share(IN_NAME, by_rarity),
        "share of the title": share(IN_TITLE, plain),
        "share of the title, as spelled": share(AS_TITLED, spelled),
        "share of the path": share(IN_PATH, plain),
        "deprecated": traits["deprecated"],
        "length of the name": traits["name_length"],
        "number of arguments": traits["arguments"],
        "has the query's verb": (verbs == asked) & (asked != Verb.OTHER),
        "deletes unasked": (verbs == Verb.DELETE) & (asked != Verb.DELETE),
        "reads, for a verb of reading": reads & (asked in (Verb.GET, Verb.LIST)),
        "reads, for a verb of writing": reads & (asked in (Verb.CREATE, Verb.UPDATE, Verb.DELETE)),
        "reads, for a question": reads & (asked == Verb.QUESTION),
        "reads, for another command": reads & (asked == Verb.COMMAND),
        "reads, for anything else": reads & (asked == Verb.OTHER),
    }


def fit_of(table: VectorTable, query: Query, rows: Rows, signals: Signals) -> Floats:
    """Score each operation as the logarithm of its odds against its siblings."""
    adapted = np.vecdot(table.matrix[rows], fitted.adapt(query.vector, query.model))
    fit: Floats = fitted.weigh("operations", signals) + adapted
    return fit


def reorder(table: VectorTable, rows: Rows, fit: Floats, scores: Floats) -> None:
    """Deal out each source's scores again, the highest to the operation that fits best.

    Operations only trade places with their siblings, so that the fit, which says nothing of other
    sources or other kinds of tool, is never compared with theirs.
    """
    groups = table.index.columns.groups
    by_source: dict[str, list[int]] = {}
    for row in rows[np.argsort(-fit, kind="stable")].tolist():
        by_source.setdefault(groups[row], []).append(row)
    for siblings in by_source.values():
        scores[siblings] = np.sort(scores[siblings])[::-1]
