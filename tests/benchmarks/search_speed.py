"""Search time beside the peers, from a cold process, and at 100,000 tools."""

import json
import random
import re
import subprocess
import sys
import time
from collections import defaultdict
from statistics import median

from tests.benchmarks import peers
from tests.benchmarks.catalogs import ROOT, SETS, all_definitions, loaded, queries
from tests.benchmarks.invented import RandomVectors, invented_query, invented_tools
from toolcrib import Client
from toolcrib.catalog.tool import Tool
from toolcrib.search.embedding import DEFAULT_MODEL, find_model

MODES = ("hybrid", "bm25", "regex")
ROUNDS, QUERIES_PER_SET = 5, 15


def milliseconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return (time.perf_counter() - started) * 1000


def pattern_for(query, chance):
    """Write a pattern of a kind that Anthropic's guide shows, from the query's longest words."""
    words = sorted(re.findall(r"[A-Za-z]+", query), key=len, reverse=True)
    first, second = [*words, "get", "list"][:2]
    return chance.choice([first, f"{first}|{second}", f"{first}.*{second}|{second}.*{first}"])


def speed_table(home):
    chance, rows = random.Random(0), all_definitions()
    texts = [row.query for each in SETS for row in chance.sample(queries(*each), QUERIES_PER_SET)]
    patterns = [pattern_for(text, chance) for text in texts]
    times = defaultdict(list)
    with (
        Client(home=home) as client,
        peers.fastmcp(rows) as fast_words,
        peers.fastmcp(rows, "regex") as fast_regex,
        peers.pydantic_ai(rows) as keywords,
    ):
        systems = {
            "hybrid": (client.search, texts),
            "bm25": (lambda text: client.search(text, "bm25"), texts),
            "regex": (lambda text: client.search(text, "regex"), patterns),
            "FastMCP": (fast_words, texts),
            "FastMCP regex": (fast_regex, patterns),
            "pydantic-ai": (keywords, texts),
        }
        for search, _ in systems.values():
            search("warm")
        # In turns, so that a busy machine slows all alike. No system sees a query twice.
        for turn in range(ROUNDS):
            for name, (search, asked) in systems.items():
                times[name] += [milliseconds(search, query) for query in asked[turn::ROUNDS]]
    ms = {name: median(each) for name, each in times.items()}
    table = [[f"Mode, {len(rows):,} tools", "toolcrib", "FastMCP", "Times as fast", "pydantic-ai"]]
    for mode in MODES:
        theirs = ms["FastMCP regex" if mode == "regex" else "FastMCP"]
        other = "–" if mode == "regex" else f"{ms['pydantic-ai']:.0f} ms"
        ratio = f"{theirs / ms[mode]:.0f}"
        table.append([mode, f"{ms[mode]:.2f} ms", f"{theirs:.0f} ms", ratio, other])
    return table


def python(code):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=ROOT).stdout


def cold_table(home):
    network, tokenizer, _ = map(str, find_model(DEFAULT_MODEL))
    programs = {
        "Import the libraries and load the model": f"""
import os; os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime, pydantic, pydantic_settings, sqlite3, Stemmer, tokenizers
onnxruntime.InferenceSession({network!r})
tokenizers.Tokenizer.from_file({tokenizer!r}).compile()""",
        "First hybrid result": f"""
import toolcrib
assert toolcrib.Client(home={home!r}).search("open a pull request")""",
    }
    runs = [[milliseconds(python, code) for code in programs.values()] for _ in range(7)]
    times = [median(each) for each in zip(*runs, strict=True)]
    return [["A new process, 3,410 tools", "Time", "Ratio"]] + [
        [name, f"{ms:.0f} ms", f"{ms / times[0]:.2f}"]
        for name, ms in zip(programs, times, strict=True)
    ]


def measure(home):
    """Print the figures of one size. It runs in a process of its own, for the sake of memory."""
    chance, figures = random.Random(0), {}
    with Client(home=home) as client:
        figures["First search of a process, ms"] = milliseconds(client.search, "refund an order")
        for mode in MODES:
            asked = [invented_query(chance, mode) for _ in range(60)]
            figures[f"{mode}, ms"] = median(milliseconds(client.search, q, mode) for q in asked)
        app, after = client.connection.app, []
        for n in range(9):
            app.catalog.put([Tool(name="changed", description=f"Version {n}", input_schema={})])
            app.indexer.catch_up(app.clock() + 60)
            after.append(milliseconds(client.search, invented_query(chance)))
        figures["hybrid right after a change, ms"] = median(after)
    # Not getrusage, whose peak a child inherits from its parent.
    with open("/proc/self/status") as status:  # noqa: PTH123
        figures["Peak memory, MB"] = int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) / 1024
    print(json.dumps(figures))


def scale_table():
    def tools(count):
        return [Tool(**row) for row in invented_tools(count, "http://127.0.0.1:9")]

    with (
        loaded(tools(10_000), RandomVectors) as small,
        loaded(tools(100_000), RandomVectors) as large,
    ):
        code = "from tests.benchmarks.search_speed import measure; measure({!r})"
        few, many = (json.loads(python(code.format(home))) for home in (small, large))
    table = [["", "10,000 tools", "100,000 tools", "Ratio"]]
    for name in few:
        cells = (f"{v:,.{1 if v < 100 else 0}f}" for v in (few[name], many[name]))
        table.append([name, *cells, f"{many[name] / few[name]:.1f}"])
    return table
