"""Fit the numbers in `toolcrib/search/fitted/`: python -m tests.benchmarks.fit

It records the signals that toolcrib's own search computes, so what is fitted is what runs. It never
reads the held-out APIs. It also prints how each API ranks when it is left out of the fit.
"""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from tests.benchmarks import apis
from tests.benchmarks.catalogs import definitions, loaded, queries
from toolcrib import Client
from toolcrib.access.caller import LOCAL
from toolcrib.search import fitted, prefetch, search, siblings
from toolcrib.search.embedding import DEFAULT_MODEL, Embedder

STYLES = {"search": 2, "request": 1}  # With their weights: Claude's searches matter most.
CANDIDATES, FOLDS, ADAPTER_RANK = 100, 4, 64
# Penalties on the squares of the weights, and of the adapter's entries.
WEIGHT_PENALTY, ADAPTER_PENALTY = 2e-4, 1e-4
# Prefetch must also hold on catalogs of unlike tools.
UNLIKE = [("metatool", "queries"), ("bfcl-live", "queries"), ("mcp-3k", "requests")]
MESSAGES_PER_SET, STRAYS_PER_API = 200, 6


@dataclass
class Examples:
    """A row for each query, and in it a column for each operation that the search considered."""

    names: list
    apis: np.ndarray
    styles: np.ndarray
    queries: np.ndarray
    signals: np.ndarray
    vectors: np.ndarray
    right: np.ndarray
    # Added to the scores: 0, or far below it where a small catalog leaves a column empty.
    padding: np.ndarray


def record(client, api):
    """Yield what `siblings.fit_of` is given for each of the API's queries."""
    for style in STYLES:
        for row in apis.queries(api, style):
            with patch.object(siblings, "fit_of", side_effect=lambda t, q, rows, s: rows) as fit:
                client.search(row.query)
            if fit.called:
                table, query, rows, signals = fit.call_args.args
                right = np.array([table.index.names[each] in row.relevant for each in rows])
                yield api, style, query.vector, signals, table.matrix[rows], right


def gather(recorded):
    def padded(arrays):
        widths = [[(0, CANDIDATES - len(each))] + [(0, 0)] * (each.ndim - 1) for each in arrays]
        return np.array(list(map(np.pad, arrays, widths)), np.float32)

    names, styles, vectors, signals, tools, right = zip(*recorded, strict=True)
    return Examples(
        names=list(signals[0]),
        apis=np.array(names),
        styles=np.array(styles),
        queries=np.array(vectors),
        signals=padded([np.array(list(each.values())).T for each in signals]),
        vectors=padded(tools),
        right=padded(right),
        padding=(padded([np.ones(len(each)) for each in right]) - 1) * 1000,
    )


def softmax(scores):
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def errors(scores, right):
    """Return the gradient, by the scores, of minus the log of the right tools' chance."""
    return softmax(scores) - softmax(scores + (right - 1) * 1000)


def fit_operations(examples, chosen):
    """Return the signals' weights, and an adapter that is fitted to what they leave unexplained."""
    chosen = chosen & examples.right.any(axis=1)
    signals, right = examples.signals[chosen], examples.right[chosen]
    padding, vectors = examples.padding[chosen], examples.vectors[chosen]
    share = np.array([STYLES[style] for style in examples.styles[chosen]], np.float32)
    share = (share / share.sum())[:, None]

    weights, penalty = np.zeros(signals.shape[2]), WEIGHT_PENALTY * signals.var(axis=(0, 1))
    for _ in range(30):  # Newton's method, in half steps.
        scores = signals @ weights + padding
        gradient = np.einsum("qc,qcs->s", errors(scores, right) * share, signals)
        chances = softmax(scores)
        centred = signals - np.einsum("qc,qcs->qs", chances, signals)[:, None]
        scaled = (centred * np.sqrt(chances * share)[..., None]).reshape(-1, len(weights))
        curvature = scaled.T @ scaled + np.diag(penalty)
        weights -= np.linalg.solve(curvature, gradient + penalty * weights) / 2

    asked, known = examples.queries[chosen], (signals @ weights + padding).astype(np.float32)
    adapter = step = np.zeros((asked.shape[1],) * 2, np.float32)
    for _ in range(40):  # Gradient descent with momentum.
        scores = known + (vectors @ (asked @ adapter)[..., None])[..., 0]
        toward = (errors(scores, right)[:, None] @ vectors)[:, 0]
        step = 0.8 * step + asked.T @ toward / len(asked) + ADAPTER_PENALTY * adapter
        adapter = adapter - 180 * step
    left, sizes, up = np.linalg.svd(adapter)
    return weights, np.array([(left * sizes).T[:ADAPTER_RANK], up[:ADAPTER_RANK]])


def scores_of(examples, weights, adapter):
    adapted = examples.queries @ adapter[0].T @ adapter[1]
    by_adapter = (examples.vectors @ adapted[..., None])[..., 0]
    return examples.signals @ weights + by_adapter + examples.padding


def report(examples, scores):
    right = np.take_along_axis(examples.right, np.argsort(-scores, axis=1), axis=1)
    for style in STYLES:
        rows = right[examples.styles == style]
        rates = " / ".join(f"{rows[:, :n].any(axis=1).mean():.1%}" for n in (1, 5, 25))
        print(f"{style}, hit@1 / hit@5 / hit@25 on APIs left out of the fit: {rates}")


def guesses(home, messages):
    """Yield prefetch's signals for each message, and whether a right tool would be loaded."""
    with Client(home=home) as client:
        for text, relevant in messages:
            with patch.object(search, "chance_of", return_value=0) as chance:
                client.connection.app.search.prefetch(LOCAL, text)
            if chance.call_count == 1 and len((ranked := chance.call_args.args[0]).log_odds):
                found = {hit.name for hit in client.search(text, limit=prefetch.PREFETCH_TOOLS)}
                yield prefetch.signals_of(ranked), not found.isdisjoint(relevant)


def messages_for(api):
    """Return the API's requests, and some that were meant for others and so have no right tool."""
    place, names = list(apis.FITTED).index(api), list(apis.FITTED)
    others = (names[place + 1 :] + names[:place])[:STRAYS_PER_API]
    strays = [(apis.queries(other, "request")[n].query, []) for n, other in enumerate(others)]
    return [(row.query, row.relevant) for row in apis.queries(api, "request")] + strays


def fit_prefetch(guessed):
    """Logistic regression, by Newton's method."""
    signals = np.array([list(each.values()) for each, _ in guessed])
    right, weights = np.array([is_right for _, is_right in guessed]), np.zeros(signals.shape[1])
    for _ in range(20):
        chances = 1 / (1 + np.exp(-signals @ weights))
        curvature = (signals.T * chances * (1 - chances)) @ signals
        weights -= np.linalg.solve(curvature, signals.T @ (chances - right))
    return named(guessed[0][0], weights)


def named(names, weights):
    return {name: round(float(weight), 3) for name, weight in zip(names, weights, strict=True)}


def using(names, weights, adapter):
    """Have search run on these numbers, in place of the stored ones."""
    numbers = {"model": Embedder(DEFAULT_MODEL).tag(), "operations": named(names, weights)}
    return patch.multiple(fitted, _weights=lambda: numbers, _adapter=lambda: adapter)


def main(stack):
    homes, recorded = {}, []
    for api in apis.FITTED:
        homes[api] = stack.enter_context(loaded(apis.tools(api)))
        with Client(home=homes[api]) as client:
            recorded += record(client, api)
    examples = gather(recorded)

    scores, guessed = np.zeros_like(examples.right), []
    for fold in range(FOLDS):
        left_out = list(apis.FITTED)[fold::FOLDS]
        rows = np.isin(examples.apis, left_out)
        weights, adapter = fit_operations(examples, ~rows)
        scores[rows] = scores_of(examples, weights, adapter)[rows]
        # Prefetch learns from APIs that the ranking has not seen, or it would be too sure.
        with using(examples.names, weights, adapter):
            guessed += [each for api in left_out for each in guesses(homes[api], messages_for(api))]
    report(examples, scores)
    for catalog, file in UNLIKE:
        rows = queries(catalog, file)
        rows = rows[:: max(len(rows) // MESSAGES_PER_SET, 1)]
        with loaded(definitions(catalog)) as home:
            guessed += guesses(home, [(row.query, row.relevant) for row in rows])

    weights, adapter = fit_operations(examples, np.ones(len(scores), bool))
    numbers = {
        "model": Embedder(DEFAULT_MODEL).tag(),
        "operations": named(examples.names, weights),
        "prefetch": fit_prefetch(guessed),
    }
    fitted.WEIGHTS.write_text(json.dumps(numbers, indent=2) + "\n", "utf-8")
    np.save(fitted.ADAPTER, adapter.astype(np.float16))


if __name__ == "__main__":
    with ExitStack() as stack:
        main(stack)
