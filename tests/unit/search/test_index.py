"""The index follows the catalog: vectors, snapshots, the word server and rebuilds."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.search.helpers import (
    MODES,
    OFFICE,
    WordServer,
    caller,
    filler,
    index,
    modules_after,
    names,
    scores,
    tool,
)
from toolcrib.access.caller import LOCAL
from toolcrib.errors import Unavailable
from toolcrib.ports import Put

RAIN = "will it rain tomorrow"


def reads_of(app):
    """Record the names of the tools that the process reads from the catalog."""
    read, get_many = [], app.catalog.get_many
    app.catalog.get_many = lambda wanted: read.extend(wanted) or get_many(wanted)
    return read


def test_a_tool_is_found_by_its_words_until_it_is_embedded(process):
    api, indexer, asked = process(), process(), []
    api.request_indexing = lambda: asked.append(True)
    index(indexer, *OFFICE[:2])
    indexer.catalog.put(OFFICE[2:])

    found = api.search.find(LOCAL, "temperature for a customer's city")
    assert found.tools[0][0].name == "weather__forecast"
    assert "not embedded yet" in found.note
    assert asked
    assert api.embedder.tools == []
    assert indexer.indexer.status().pending == 3

    index(indexer)
    assert names(api, RAIN) == ["weather__forecast"]
    assert api.search.find(LOCAL, RAIN).note is None


def test_only_a_tool_whose_text_changed_is_embedded_or_read_again(crib, process):
    index(crib, *OFFICE)
    warm = process()
    names(warm, RAIN)
    crib.embedder.tools.clear()
    read = reads_of(warm)

    slower = OFFICE[2].model_copy(update={"timeout_seconds": 99})
    index(crib, slower, tool("mail__send", "Post a letter."))

    assert crib.embedder.tools == ["mail send"]
    assert names(warm, RAIN) == ["weather__forecast"]
    assert set(read) == {"weather__forecast", "mail__send"}


def test_a_cold_process_neither_reads_the_catalog_nor_embeds_it(crib, process):
    index(crib, *OFFICE, *filler(20))
    cold = process()
    read = reads_of(cold)
    assert scores(cold, RAIN, limit=1) == scores(crib, RAIN, limit=1)
    assert (read, cold.embedder.tools) == (["weather__forecast"], [])


def test_a_found_tool_is_read_once_until_another_process_changes_the_catalog(crib, process):
    index(crib, *OFFICE)
    read = reads_of(warm := process())
    assert names(warm, RAIN) == names(warm, RAIN) == read == ["weather__forecast"]
    crib.catalog.delete(["weather__forecast"])
    assert "weather__forecast" not in names(warm, RAIN)


def test_a_search_imports_only_what_it_needs(crib):
    index(crib, *OFFICE)
    start = "import toolcrib\nc = toolcrib.Client()\n"
    by_words = modules_after(f"{start}assert c.search('mail', 'bm25') and c.search('m', 'regex')")
    assert not by_words & {"onnxruntime", "tokenizers", "huggingface_hub", "anthropic"}
    hybrid = modules_after(f"{start}assert c.search({RAIN!r})")
    assert not hybrid & {"anthropic", "httpx2", "boto3"}


def test_a_large_import_is_embedded_in_batches_that_survive_a_restart(crib, process):
    crib.catalog.put(filler(120))
    assert not crib.indexer.catch_up(deadline=0)
    assert 0 < len(crib.embedder.tools) <= 100
    later = process()
    index(later)
    assert len(crib.embedder.tools) + len(later.embedder.tools) == 120


def test_an_indexer_that_was_overtaken_stores_nothing_old(process):
    slow, quick = process(), process()
    slow.catalog.put([tool("a", "Send an email.")])
    embed = slow.embedder.embed

    def overtaken(texts):
        slow.embedder.embed = embed
        index(quick, tool("a", "Tell the weather forecast."))
        return embed(texts)

    slow.embedder.embed = overtaken
    assert not slow.indexer.catch_up(slow.clock() + 600)
    assert names(process(), RAIN) == ["a"]


def test_one_bad_record_blocks_nothing(crib, process):
    crib.catalog.put([tool("broken"), tool("awkward"), *OFFICE])
    crib.backend.store.write([Put("catalog/tools", "broken", b"{not json")])
    embed = crib.embedder.embed
    crib.embedder.embed = lambda texts: 1 / 0 if "awkward" in texts else embed(texts)
    index(crib)
    cold = process()
    assert names(cold, RAIN) == ["weather__forecast"]
    assert names(cold, "awkward or broken")[0] == "awkward"
    assert cold.search.find(LOCAL, RAIN).note is None


@pytest.mark.parametrize("damage", [b"", b"PK\x03\x04 cut", None])
def test_a_damaged_snapshot_is_done_without_and_a_rebuild_mends_it(crib, process, home, damage):
    index(crib, *OFFICE)
    for blob in home.rglob("*.npz"):
        blob.unlink() if damage is None else blob.write_bytes(damage)
    assert names(process(), RAIN) == ["weather__forecast"]

    crib.indexer.request_rebuild()
    index(crib)
    read = reads_of(cold := process())
    assert names(cold, RAIN) == read == ["weather__forecast"]
    assert len(list(home.rglob("*.npz"))) == 2


def test_after_any_changes_a_warm_process_agrees_with_a_cold_one(crib, process):
    texts = st.sampled_from([None, "Send mail.", "Read mail.", "Tell the weather."])
    change = st.dictionaries(st.sampled_from(["x__a", "x__b", "c"]), texts, min_size=1)
    often = process()

    @given(st.lists(st.tuples(change, st.booleans()), max_size=6))
    @settings(max_examples=20)
    def check(steps):
        for tools, indexed in steps:
            crib.catalog.write({name: text and tool(name, text) for name, text in tools.items()})
            names(often, "mail")
            if indexed:
                index(crib)
        index(crib)
        cold = process()
        for mode in MODES:
            expected = pytest.approx(scores(cold, "mail", mode), abs=1e-5)
            assert scores(often, "mail", mode) == expected
            assert scores(crib, "mail", mode) == expected

    check()


def test_searches_stay_right_while_other_threads_write_and_index(crib):
    index(crib, *OFFICE)

    def churn():
        for turn in range(5):
            crib.catalog.put(filler(60))
            index(crib, tool("extra", f"Turn {turn}."))
            crib.catalog.delete([each.name for each in filler(60)][turn:] if turn > 3 else [])

    with ThreadPoolExecutor(4) as pool:
        writing = pool.submit(churn)

        def search(mode):
            while not writing.done():
                assert names(crib, "precipitation", mode)[0] == "weather__forecast"

        list(pool.map(search, MODES))
        writing.result()


def test_without_the_model_words_answer_and_the_note_says_so(process, tmp_path):
    app = process(embedding_model=str(tmp_path))
    index(app, *OFFICE)
    found = app.search.find(LOCAL, "refund")
    assert [each.name for each, _ in found.tools] == ["billing__refund"]
    assert "words alone" in found.note
    assert found.words_only
    assert not app.search.find(LOCAL, "refund", "bm25").words_only
    assert str(tmp_path) in found.note
    assert app.search.find(caller(), "refund").note == (
        "Searched by words alone, for lack of the embedding model."
    )
    assert "model.onnx" in app.indexer.status().model_error
    assert app.search.prefetch(LOCAL, "refund a payment") == []
    app.search.learn(LOCAL, "money back", "billing__refund")


@pytest.fixture
def words():
    return WordServer()


@pytest.mark.parametrize("mode", ["hybrid", "bm25"])
def test_the_word_server_gives_the_scores_of_the_own_index(crib, process, words, mode):
    index(served := process(words), *OFFICE)
    for by in (LOCAL, caller("billing__*")):
        expected = scores(crib, "send the customer an invoice", mode, by=by)
        assert scores(served, "send the customer an invoice", mode, by=by) == pytest.approx(
            expected
        )
    assert words.searches == 2


def test_a_deep_search_is_paged_from_one_ranking_whatever_the_word_server_holds(process, words):
    index(served := process(words), *filler(600))
    whole = names(served, "shelf 7", limit=600)
    pages = [
        served.search.find(LOCAL, "shelf 7", limit=n, offset=o) for o, n in ((0, 510), (510, 90))
    ]
    assert [found.name for page in pages for found, _ in page.tools] == whole


def test_a_word_server_that_lags_is_not_asked(process, words):
    index(served := process(words), *OFFICE)
    served.catalog.write({"billing__refund": None, "shop__refund": tool("shop__refund")})
    assert names(served, "refund", "bm25") == ["shop__refund"]
    assert words.searches == 0


def test_a_dead_word_server_is_asked_once_and_holds_up_no_embedding(process, words):
    index(served := process(words), *OFFICE[:2])
    words.down = True
    for _ in range(3):
        assert names(served, "refund", "bm25") == ["billing__refund"]
    assert words.searches == 1

    with pytest.raises(Unavailable):
        index(served, *OFFICE[2:])
    assert names(served, RAIN) == ["weather__forecast"]
    assert served.indexer.status().behind == 1
    words.down = False
    index(served)
    assert served.indexer.status().behind == 0


def test_a_word_server_that_lost_its_index_is_filled_again(process, words):
    index(served := process(words), *OFFICE[:4])
    words.generations.clear()
    index(served, OFFICE[4])
    assert [len(tools) for tools in words.generations.values()] == [5]


def test_a_rebuild_replaces_the_generation_while_searches_go_on(process, words):
    index(served := process(words), *OFFICE)
    [old] = words.generations
    words.generations[old].pop("mail__send")
    served.indexer.request_rebuild()
    assert served.indexer.status().rebuilding
    done = False
    while not done:
        done = served.indexer.catch_up(deadline=0)
        for app in (served, process(words)):
            assert names(app, "email", "bm25") == ["mail__send"]
            assert names(app, RAIN) == ["weather__forecast"]
    assert old not in words.generations
    assert [len(tools) for tools in words.generations.values()] == [5]
    assert not served.indexer.status().rebuilding
