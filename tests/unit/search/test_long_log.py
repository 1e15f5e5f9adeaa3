"""The catalog's log is bounded, and whoever is further behind than it reaches is still right."""

from dataclasses import replace

import pytest

from tests.unit.search.helpers import OFFICE, WordServer, filler, index, names, tool
from toolcrib.bootstrap import App
from toolcrib.ports import Put
from toolcrib.search.vectors import vectors_partition

SHORT = 10


@pytest.fixture
def short_log(monkeypatch):
    for module in ("catalog.catalog", "search.indexer"):
        monkeypatch.setattr(f"toolcrib.{module}.LOG_LENGTH", SHORT)


def churn(app, times=SHORT + 1):
    for number in range(times):
        app.catalog.put([tool("counter", f"Counts to {number}.")])


def logged(app):
    return len(app.backend.store.scan("catalog/log"))


def test_the_log_is_bounded(crib):
    churn(crib, 1010)
    assert (logged(crib), crib.catalog.revision()) == (1000, 1010)


def test_a_log_that_was_never_trimmed_is(crib, short_log):
    churn(crib, 30)
    crib.backend.store.write([Put("catalog/log", f"{n:012d}", b"[]") for n in range(1, 21)])
    index(crib)
    assert logged(crib) == SHORT


def test_all_who_are_far_behind_catch_up(process, short_log, monkeypatch):
    monkeypatch.setattr("toolcrib.search.indexer._SERVER_BATCH", 40)
    server = WordServer()
    crib, warm = process(server), process(server)
    index(crib, *OFFICE, *filler(110))
    assert names(warm, "email", "bm25") == ["mail__send"]

    crib.catalog.delete(["mail__send", "filler99"])
    crib.catalog.put([tool("zoo__feed", "Give the animals their food.")])
    churn(crib)
    for each in (warm, process(server)):
        assert (names(each, "email", "bm25"), names(each, "food", "bm25")) == ([], ["zoo__feed"])

    while not process(server).indexer.catch_up(0):  # Each takes one step, and the next goes on.
        pass
    tools = {each.name for each in crib.catalog.scan()}
    (generation,) = server.generations.values()
    vectors = crib.backend.store.scan(vectors_partition(crib.embedder.tag()))
    assert {name for name, terms in generation.items() if terms} == tools
    assert {item.key for item in vectors} == tools
    for each in (warm, process(server)):
        assert names(each, "hungry lions")[0] == "zoo__feed"


def test_a_rebuild_needs_no_more_than_the_log_has(process, short_log):
    server = WordServer()
    crib = process(server)
    index(crib, *OFFICE)
    churn(crib)
    crib.indexer.request_rebuild()
    index(crib)

    (generation,) = server.generations.values()
    assert len(generation) == len(OFFICE) + 1 and not crib.indexer.status().rebuilding
    assert names(process(server), "will it rain")[0] == "weather__forecast"


def test_a_writer_that_stalls_takes_no_trimmed_revision(crib, short_log):
    class Stalling:
        def __getattr__(self, name):
            return getattr(crib.backend.store, name)

        def write(self, writes):
            if crib.catalog.revision() == 1:
                churn(crib, 2 * SHORT)
            crib.backend.store.write(writes)

    churn(crib, 1)
    App(crib.settings, replace(crib.backend, store=Stalling())).catalog.put([tool("late")])
    assert crib.catalog.revision() == 2 * SHORT + 2
