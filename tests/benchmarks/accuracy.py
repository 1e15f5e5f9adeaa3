"""Accuracy beside the peers, scored by the code of `toolcrib eval`; then learning and prefetch."""

import hashlib
import itertools
import json
import time
from collections import defaultdict
from importlib.metadata import version

import numpy as np

from tests.benchmarks import apis, peers
from tests.benchmarks.catalogs import CACHE, SETS, definitions, label, queries
from toolcrib import Client
from toolcrib.access.caller import LOCAL
from toolcrib.cli.evaluation import ranker, run_evaluation
from toolcrib.search.evaluation import score

PEERS = {
    "pydantic-ai": ("pydantic-ai-slim", peers.pydantic_ai),
    "FastMCP": ("fastmcp", peers.fastmcp),
}
SMALL_TALK = [
    *["thanks", "Thank you so much!", "hi", "good morning", "how are you?", "ok", "who are you"],
    *["lol that's funny", "have a great weekend", "makes sense", "what's your name?", "no worries"],
    *["thanks, that's exactly what I needed", "merci beaucoup", "I'm tired today", "you are wrong"],
    *["happy birthday", "Thanks, John!", "sorry, my mistake", "nice weather today, isn't it"],
]


def peer_ranker(name, rows, labelled):
    """A peer's answers depend on its version and the data alone, so they are kept between runs."""
    package, start = PEERS[name]
    asked = [row.query for row in labelled]
    key = hashlib.sha256(json.dumps([rows, asked]).encode()).hexdigest()[:16]
    saved = CACHE / f"{package}-{version(package)}-{key}.json"
    if not saved.exists():
        with start(rows) as rank:
            answers = {query: rank(query) for query in asked}
        CACHE.mkdir(exist_ok=True)
        saved.write_text(json.dumps(answers))
    return json.loads(saved.read_text()).__getitem__


def accuracy(homes):
    """Return hit@1 and hit@5 by set and system. seal-tools needs several tools, so recall@5."""
    results = {}
    for catalog, file in SETS:
        labelled = queries(catalog, file)
        with Client(home=homes[catalog]) as client:
            rankers = {name: peer_ranker(name, definitions(catalog), labelled) for name in PEERS}
            for mode in ("bm25", "hybrid"):
                rankers[f"toolcrib {mode}"] = ranker(client.connection, mode, labelled)
            evaluation = run_evaluation(client.connection, rankers, labelled)
        assert not evaluation.unknown_tools
        size = f"{len(definitions(catalog)):,}; {len(labelled):,}"
        results[label(catalog, file), size] = {
            name: (s.hit_at_1, s.recall_at_5 if catalog == "seal-tools" else s.hit_at_5)
            for name, s in evaluation.modes.items()
        }
    return results


def accuracy_table(results):
    systems = list(next(iter(results.values())))
    table = [["Set", "Tools; queries", *systems, "Misses, as a share of FastMCP's"]]
    for (name, size), cells in results.items():
        pairs = zip(cells["toolcrib hybrid"], cells["FastMCP"], strict=True)
        shares = " / ".join(f"{(100 - ours) / (100 - theirs):.2f}" for ours, theirs in pairs)
        table.append([name, size, *(f"{a:.1f} / {b:.1f}" for a, b in cells.values()), shares])
    return table


def apis_table(homes):
    """Each API is searched by itself, and the rates are over all their queries together."""
    table = [["Queries", "FastMCP", "toolcrib bm25", "toolcrib hybrid"]]
    for style in ("search", "request", "foreign"):
        hits, total = defaultdict(float), 0
        for api in apis.HELD_OUT:
            labelled = apis.queries(api, style)
            rows = [
                tool.model_dump(include={"name", "description", "input_schema"})
                for tool in apis.tools(api)
            ]
            with Client(home=homes[api]) as client:
                rankers = [peer_ranker("FastMCP", rows, labelled)]
                rankers += [
                    ranker(client.connection, mode, labelled) for mode in ("bm25", "hybrid")
                ]
                for column, each in enumerate(rankers):
                    result = score(each, labelled)
                    rates = np.array([result.hit_at_1, result.hit_at_5, result.hit_at_25])
                    hits[column] += rates * len(labelled)
            total += len(labelled)
        hits[0] = hits[0][:2]  # FastMCP returns five tools.
        cells = (" / ".join(f"{n / total:.1f}" for n in column) for column in hits.values())
        table.append([style, *cells])
    return table


def learning_table(homes):
    labelled, history = queries("metatool"), queries("metatool", "history")
    used = {row["name"] for row in definitions("metatool")[::2]}
    others = [row for row in labelled if used.isdisjoint(row.relevant)]
    with Client(home=homes["metatool"]) as client:
        # A second passes for each lesson, so that none is dropped for coming too fast.
        client.connection.app.clock = itertools.count(time.time()).__next__
        search, rank = client.connection.app.search, ranker(client.connection, "hybrid", labelled)

        def rates(rows):
            result = score(rank, rows)
            return f"{result.hit_at_1:.1f} / {result.hit_at_5:.1f}"

        def learn(of_used):
            for row in history:
                if (row.relevant[0] in used) == of_used:
                    search.learn(LOCAL, row.query, row.relevant[0])

        before = rates(labelled), rates(others)
        learn(of_used=True)
        half = rates(others)
        learn(of_used=False)
        whole = rates(labelled)
        search.forget(None)
    return [
        ["History", "Queries", "Before", "After"],
        ["Ten searches for every tool", "All", before[0], whole],
        ["Ten searches for every second tool", "Those for the other tools", before[1], half],
    ]


def prefetch_table(homes):
    def count(catalog, labelled):
        with Client(home=homes[catalog]) as client:
            prefetch = client.connection.app.search.prefetch
            found = [(row, prefetch(LOCAL, row.query)) for row in labelled]
            return (
                len(found),
                sum(bool(tools) for _, tools in found),
                sum(any(tool.name in row.relevant for tool in tools) for row, tools in found),
                len(SMALL_TALK),
                sum(bool(prefetch(LOCAL, message)) for message in SMALL_TALK),
            )

    by_api = [count(api, apis.queries(api, "request")) for api in apis.HELD_OUT]
    counts = {"apis, held out": tuple(map(sum, zip(*by_api, strict=True)))}
    for catalog, file in [("metatool", "queries"), ("bfcl-live", "queries"), SETS[1]]:
        counts[label(catalog, file)] = count(catalog, queries(catalog, file))
    table = [["Set", "Fires on", "Right when it fires", "Right, of all", "Fires on small talk"]]
    for name, (total, fired, right, chats, chatty) in counts.items():
        shares = (f"{share:.1%}" for share in (fired / total, right / fired, right / total))
        table.append([name, *shares, f"{chatty} of {chats}"])
    return table


def chart(results, path):
    import matplotlib as mpl

    mpl.use("svg")
    mpl.rcParams.update({"svg.hashsalt": "toolcrib", "svg.fonttype": "none"})
    from matplotlib import pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 4.8), layout="constrained")
    colours = {"pydantic-ai": "#c3c7cd", "FastMCP": "#7c838d", "toolcrib hybrid": "#1769c9"}
    for place, (system, colour) in enumerate(colours.items()):
        missed = [100 - cells[system][1] for cells in results.values()]
        rows = [row + (place - 1) * 0.27 for row in range(len(missed))]
        bars = axes.barh(rows, missed, 0.25, color=colour, label=system)
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.set_yticks(range(len(results)), [name for name, _ in results])
    axes.invert_yaxis()
    axes.set_xlabel("Missed in the first five results, % (lower is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, metadata={"Date": None})
