"""What a search finds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.search.helpers import MODES, OFFICE, caller, filler, index, names, scores, tool
from toolcrib.access.caller import LOCAL
from toolcrib.errors import Invalid
from toolcrib.operations import MAX_PAGE_BYTES
from toolcrib.operations.search import SearchRequest, search


@pytest.mark.parametrize("mode", ["hybrid", "bm25"])
@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("merge lead", "crm__mergeLead"),
        ("merging leads", "crm__mergeLead"),
        ("crm__mergeDeal", "crm__mergeDeal"),
        ("http header", "getHTTPHeaders"),
        ("url", "listURLs"),
        ("github", "repos"),
        ("快递", "parcel"),
        ("счёт", "invoice"),
        ("СЧЕТ", "invoice"),
        ("cafe", "coffee"),
        ("ｃａｆé", "coffee"),
        ("मौसम", "mausam"),
    ],
)
def test_identifiers_and_every_script_are_split_into_words(crib, mode, query, first):
    index(
        crib,
        *map(tool, ["crm__mergeLead", "crm__mergeDeal", "getHTTPHeaders", "listURLs"]),
        tool("repos", "Browse GitHub."),
        tool("parcel", "查询快递状态"),
        tool("invoice", "Создать счёт"),
        tool("coffee", "Order at the café."),
        tool("mausam", "आज का मौसम"),
    )
    assert names(crib, query, mode)[0] == first


@pytest.mark.parametrize("mode", MODES)
def test_an_exact_name_ranks_first(crib, mode):
    index(crib, tool("get"), tool("do"), tool("a_get", "Get, get and get."), tool("a_do"))
    assert names(crib, "get", mode)[0] == "get"
    assert names(crib, "do", mode)[0] == "do"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("query", ["zipcode", "walrus", "platypus", "description", "narwhal"])
def test_arguments_at_any_depth_and_hints_are_searched(crib, mode, query):
    row = {"properties": {"zipcode": {"anyOf": [{"description": "Ask a walrus."}]}}}
    schema = {
        "properties": {"rows": {"items": row}, "description": {"$ref": "#/$defs/enum"}},
        "$defs": {"enum": {"properties": {"platypus": True}}},
    }
    index(crib, tool("deep", schema=schema, hints=["feed the narwhal"]), *OFFICE)
    assert names(crib, query, mode)[0] == "deep"


def test_hybrid_finds_by_meaning_and_leaves_out_the_unrelated(crib):
    index(crib, *OFFICE)
    assert names(crib, "will it rain tomorrow", "bm25") == []
    assert names(crib, "will it rain tomorrow") == ["weather__forecast"]


@pytest.mark.parametrize("query", ["xqzzy blorp", "asdfghjkl"])
def test_nonsense_finds_nothing(crib, query):
    index(crib, *OFFICE, tool("qz__xlsx"), tool("fgh_jkx"))
    assert names(crib, query) == []


def test_each_sentence_of_a_query_gets_its_tool(crib):
    verbs = ["list", "void", "pay", "print", "copy", "approve"]
    index(crib, *OFFICE, *(tool(f"billing__{v}_invoice", f"{v} a billing invoice") for v in verbs))
    found = names(crib, "Fetch the billing invoice by its invoice number. Then reserve a room.")
    assert found[:2] == ["billing__get_invoice", "calendar__book"]


@pytest.mark.parametrize("mode", MODES)
def test_an_empty_result_says_why(crib, mode):
    assert "no tools" in crib.search.find(LOCAL, "giraffe", mode).note
    index(crib, *OFFICE)
    found = crib.search.find(LOCAL, "quantum chromodynamics", mode)
    assert found.tools == []
    assert found.note.startswith("No tool")


@pytest.mark.parametrize("mode", MODES)
def test_permissions_filter_before_the_cut_and_hidden_tools_leave_no_trace(crib, mode):
    mine = caller("mine__*")
    index(crib, tool("mine__other", "Among much else, it can refund."), tool("mine__x"))
    alone = crib.search.find(mine, "refund", mode)
    crib.catalog.put([tool(f"secret__refund{n}", "Refund.") for n in range(6)])
    assert crib.search.find(mine, "refund", mode) == alone
    index(crib)
    assert crib.search.find(mine, "refund", mode) == alone
    assert alone.tools[0][0].name == "mine__other"
    assert "secret__refund0" not in names(crib, "secret__refund0", mode, by=mine)
    assert crib.search.overview(mine).groups == [("mine", 2)]


@pytest.mark.parametrize("mode", MODES)
def test_a_removed_or_disabled_tool_is_gone_from_a_warm_process(crib, process, mode):
    index(crib, tool("ping"), tool("ping2"), tool("pong"))
    assert "ping" in names(crib, "ping", mode)
    process().catalog.write({"ping": None, "ping2": tool("ping2", enabled=False)})
    assert set(names(crib, "ping", mode)) <= {"pong"}


@pytest.mark.parametrize(
    ("query", "mode", "limit", "cause"),
    [
        (" ", "hybrid", 5, "empty"),
        ("x" * 501, "bm25", 5, "500"),
        ("x" * 201, "regex", 5, "200"),
        ("x", "fuzzy", 5, "mode"),
        ("x", "bm25", 0, "limit"),
        ("x", "bm25", 10_001, "limit"),
        ("\ud800", "hybrid", 5, "Unicode"),
    ],
)
def test_a_search_past_a_limit_is_refused_with_the_cause(crib, query, mode, limit, cause):
    with pytest.raises(Invalid, match=cause):
        crib.search.find(LOCAL, query, mode, limit)


def test_any_text_is_a_query_or_a_message(crib):
    index(crib, *OFFICE)

    @given(st.text(min_size=1, max_size=40).filter(str.strip), st.sampled_from([1, 12]))
    @settings(max_examples=40)
    def check(text, times):
        for mode in ("hybrid", "bm25"):
            found = list(scores(crib, text * times, mode).values())
            assert found == sorted(found, reverse=True)
            assert all(score > 0 for score in found)
        assert len(crib.search.prefetch(LOCAL, text * 100 + "\ud800")) <= 5

    check()
    assert names(crib, "订。" * 247 + "email")


@pytest.mark.parametrize("mode", MODES)
def test_pages_hold_every_tool_once_and_stay_under_the_size_limit(crib, mode):
    crib.catalog.put([tool(f"big{n}", "Report " + "é" * 30_000) for n in range(90)])
    found, cursor, pages = [], None, 0
    while cursor or not pages:
        request = SearchRequest(query="report", mode=mode, limit=10_000, cursor=cursor)
        reply = search(crib, LOCAL, request)
        assert len(reply.model_dump_json().encode()) <= MAX_PAGE_BYTES
        found, cursor, pages = found + reply.tools, reply.next_cursor, pages + 1
    assert pages == 3
    assert sorted(hit.name for hit in found) == sorted(f"big{n}" for n in range(90))
    assert search(crib, LOCAL, SearchRequest(query="report", mode=mode)).next_cursor is None


def test_a_caller_without_tools_is_told_the_fix_and_nothing_of_hidden_tools(crib):
    assert "toolcrib import" in crib.search.find(LOCAL, "refund").note
    note = crib.search.find(caller("billing"), "refund").note
    assert "['billing']" in note
    crib.catalog.put(OFFICE)
    assert crib.search.find(caller("billing"), "refund").note == note


def test_the_overview_counts_groups_and_names_hot_tools(crib):
    crib.catalog.put([*OFFICE, tool("clock", defer_loading=False), tool("off", enabled=False)])
    overview = crib.search.overview(LOCAL)
    assert (overview.count, overview.hot) == (6, ["clock"])
    assert overview.first[:2] == ["billing__get_invoice", "billing__refund"]
    assert overview.groups == [("billing", 2), ("calendar", 1), ("mail", 1), ("weather", 1)]


def test_prefetch_is_quiet_on_small_talk_that_shares_words_with_tools(crib):
    letter = tool("send_thank_you_letter", "Send a thank-you letter to a donor.")
    index(crib, *OFFICE, *filler(200), letter, tool("say_hello", "Say hello, or thanks, or bye."))
    chat = ["", "thanks", "Hello!", "ok, great. Bye", "I love my cat", "great job, thank you Ann"]
    assert [message for message in chat if crib.search.prefetch(LOCAL, message)] == []
    assert crib.search.prefetch(LOCAL, "Thanks! Now send Ann a thank-you letter.")[0] == letter


@pytest.mark.parametrize("layout", ["{ask}", "{ask}\n{pasted}", "{pasted}\n{ask}"])
def test_prefetch_finds_a_clear_request_beside_pasted_text(crib, layout):
    index(crib, *OFFICE)
    pasted = "The customer wrote that the parcel came late and that its box was torn. " * 900
    message = layout.format(ask="Refund this customer's payment.", pasted=pasted)
    assert crib.search.prefetch(LOCAL, message)[0].name == "billing__refund"
    assert crib.search.prefetch(caller("mail__*"), message) == []
