"""The word index, on a real OpenSearch."""

import json
import secrets
import time
from dataclasses import replace

import httpx2
import pytest

from tests.standin.server import Server
from toolcrib.access.caller import LOCAL
from toolcrib.backends.aws.words import OpenSearchWords
from toolcrib.bootstrap import App
from toolcrib.catalog.admit import admit
from toolcrib.errors import NotFound, Unavailable

pytestmark = pytest.mark.on_ministack


@pytest.fixture
def prefix():
    return f"test{secrets.token_hex(4)}"


@pytest.fixture
def words(opensearch_url, prefix):
    words = OpenSearchWords(opensearch_url, prefix)
    words.create("a1")
    words.create("a1")
    yield words
    words.drop("a1")


def found(words, term, globs=("*",)):
    return set(words.search("a1", {term: 1}, [globs], 10))


def test_a_score_is_the_sum_of_weight_times_weight(words):
    words.update("a1", 1, {"a": {"refund": 2, "注文": 0.5}, "b": {"注文": 1}, "c": {"other": 1}})

    assert words.search("a1", {"refund": 3, "注文": 2}, [], 10) == {"a": 7, "b": 2}
    assert words.search("a1", {"refund": 3, "注文": 2}, [], 1) == {"a": 7}


def test_globs_filter_before_the_limit(words):
    words.update("a1", 1, {"hr__pay": {"pay": 9}, "shop__pay": {"pay": 1}})

    assert list(words.search("a1", {"pay": 1}, [["sh?p__*", "none"]], 1)) == ["shop__pay"]


def test_exclusions_and_an_agents_globs_filter_too(words):
    words.update("a1", 1, {name: {"pay": 1} for name in ("shop__pay", "shop__void", "bank__pay")})

    assert found(words, "pay", ["*", "!*void"]) == {"shop__pay", "bank__pay"}
    assert found(words, "pay", ["!shop__*"]) == {"bank__pay"}
    assert list(words.search("a1", {"pay": 1}, [["shop__*"], ["!*void"]], 10)) == ["shop__pay"]
    assert found(words, "pay", []) == found(words, "pay", ["\\hr__pay"]) == set()


def test_a_replayed_or_late_update_brings_nothing_old_back(words):
    words.update("a1", 5, {"changed": {"new": 1}, "deleted": {}})
    words.update("a1", 5, {"changed": {"new": 1}, "deleted": {}})
    words.update("a1", 4, {"changed": {"old": 1}, "deleted": {"old": 1}, "other": {"old": 1}})

    assert (found(words, "new"), found(words, "old")) == ({"changed"}, {"other"})


def test_a_document_that_is_refused_blocks_no_other(words, caplog):
    words.update("a1", 1, {"bad": {"word": -1}, "good": {"word": 1}})

    assert found(words, "word") == {"good"}
    assert [record.tool for record in caplog.records if record.levelname == "ERROR"] == ["bad"]


def test_a_lost_index_is_not_made_anew_in_part(words):
    words.drop("a1")

    with pytest.raises(NotFound):
        words.update("a1", 2, {"a": {"word": 1}})
    with pytest.raises(Unavailable):
        found(words, "word")


def test_requests_are_signed_and_what_a_bulk_reply_rejects_is_sent_again(
    words, opensearch_url, prefix
):
    bulks = []

    def too_busy_at_first(method, path, headers, body):
        assert "/us-east-1/es/aws4_request" in headers["authorization"]
        if path.endswith("_bulk"):
            bulks.append(body.splitlines(keepends=True))
            body = b"".join(bulks[-1][:2])
        json_type = {"content-type": "application/json"}
        reply = httpx2.request(method, opensearch_url + path, content=body, headers=json_type)
        if path.endswith("_bulk") and len(bulks[-1]) > 2:
            rejected = {"index": {"_id": "second", "status": 429}}
            items = {"errors": True, "items": [*reply.json()["items"], rejected]}
            return 200, json_type, json.dumps(items).encode()
        return reply.status_code, json_type, reply.content

    proxy = Server(too_busy_at_first)
    proxy.RequestHandlerClass = type(
        "WithHead", (proxy.RequestHandlerClass,), {"do_HEAD": proxy.RequestHandlerClass.do_POST}
    )
    OpenSearchWords(proxy.url, prefix).update("a1", 1, {"first": {"w": 1}, "second": {"w": 1}})
    proxy.stop()

    assert [len(lines) // 2 for lines in bulks] == [2, 1]
    assert found(words, "w") == {"first", "second"}


def test_opensearch_ranks_within_a_point_of_the_local_index(app, shared, opensearch_url, prefix):
    def rows(name):
        return map(json.loads, (shared / "retrieval/mcp-3k" / name).read_text().splitlines())

    def hit_rates(app, mode, queries):
        ranked = [
            [t.name for t, _ in app.search.find(LOCAL, q["query"], mode).tools] for q in queries
        ]
        return [
            100
            * sum(
                bool({*names[:k]} & {*q["relevant"]})
                for names, q in zip(ranked, queries, strict=True)
            )
            / len(queries)
            for k in (1, 5)
        ]

    words = OpenSearchWords(opensearch_url, prefix)
    remote = App(app.settings, replace(app.backend, word_index=words))
    remote.catalog.put([admit(row) for row in rows("tools.jsonl")])
    assert remote.indexer.catch_up(time.time() + 500)

    asked = 0
    for name in ("queries.jsonl", "requests.jsonl"):
        for mode in ("bm25", "hybrid"):
            queries = list(rows(name))
            local, served = hit_rates(app, mode, queries), hit_rates(remote, mode, queries)
            print(f"{name} {mode}: local {local}, OpenSearch {served}")
            assert served == pytest.approx(local, abs=1)
            assert served[1] > 30
            asked += len(queries)
    stats = httpx2.get(f"{opensearch_url}/{prefix}-*/_stats/search").json()
    assert stats["_all"]["total"]["search"]["query_total"] >= asked
