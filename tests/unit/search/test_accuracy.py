"""Accuracy on two small public sets. The floors leave a point for other processors' rounding."""

import pytest

from tests.unit.search.helpers import index, names
from toolcrib.catalog.admit import admit
from toolcrib.formats.documents import read
from toolcrib.search.evaluation import read_queries, score


@pytest.mark.parametrize(
    ("name", "hit_at_1", "hit_at_5"), [("metatool-haiku", 65, 84), ("livemcp-claude", 50, 83)]
)
def test_hybrid_search_keeps_its_accuracy(crib, shared, name, hit_at_1, hit_at_5):
    folder = shared / "retrieval" / name
    index(crib, *map(admit, read(str(folder / "tools.jsonl"))))
    queries = read_queries(read(str(folder / "queries.jsonl")))
    result = score(lambda query: names(crib, query), queries)
    assert result.hit_at_1 >= hit_at_1
    assert result.hit_at_5 >= hit_at_5
