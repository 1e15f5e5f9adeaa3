"""search, eval, enrich, reindex and forget, as typed."""

import json

import pytest
from typer.testing import CliRunner

from tests.standin import fail, say
from tests.unit.search.helpers import OFFICE, filler, index, names, tool
from toolcrib import cli
from toolcrib.access.caller import LOCAL

ROWS = [
    {"id": 1, "query": "will it rain", "relevant": ["weather__forecast"]},
    {"query": "refund", "relevant": ["billing__refund", "gone"]},
    {"query": "email (", "relevant": "mail__send"},
    {"query": "meeting room", "relevant": ["mail__send"]},
]


def run(*arguments, **options):
    return CliRunner().invoke(cli.app, list(map(str, arguments)), **options)


def test_search_prints_a_table_or_the_api_reply(crib):
    index(crib, *OFFICE)
    assert run("search", "will it rain").stdout.splitlines()[1].startswith("weather__forecast")
    reply = json.loads(run("search", "^mail", "--mode", "regex", "--json").stdout)
    assert reply == {
        "tools": [{**OFFICE[3].definition(), "score": 1}],
        "next_cursor": None,
        "note": None,
    }


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(map(json.dumps, ROWS)).encode(),
        "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig"),
        json.dumps({"queries": ROWS}, indent=2).encode("utf-16"),
        "".join(f"- query: {r['query']}\n  relevant: {r['relevant']}\n" for r in ROWS).encode(),
    ],
)
def test_eval_scores_each_mode_and_lists_the_misses(crib, tmp_path, content):
    index(crib, *OFFICE)
    (tmp_path / "queries").write_bytes(content)
    result = json.loads(run("eval", tmp_path / "queries", "--json").stdout)
    rates = {
        m: (s["hit_at_1"], s["hit_at_5"], s["recall_at_5"]) for m, s in result["modes"].items()
    }
    assert rates == {"hybrid": (75, 75, 62.5), "bm25": (50, 50, 37.5), "regex": (25, 25, 12.5)}
    assert result["modes"]["bm25"]["misses"][1]["returned"] == ["calendar__book"]
    assert "not valid" in result["modes"]["regex"]["misses"][1]["error"]
    assert result["unknown_tools"] == ["gone"]
    assert (
        "wanted: mail__send\n  got:    calendar__book" in run("eval", tmp_path / "queries").stdout
    )


def test_eval_names_the_row_that_it_cannot_read(tmp_path):
    (tmp_path / "queries").write_text(json.dumps([ROWS[0], {"query": "x", "relevant": []}]))
    assert "Row 2: relevant" in str(run("eval", tmp_path / "queries").exception)


def write_hints(request):
    asked = [each["name"] for each in json.loads(request.user_text)]
    hints = {name: ["do a bluebird" if name == "mail__send" else "other"] for name in asked}
    return say(f"```json\n{json.dumps({**hints, 'hinted': ['not asked for']})}\n```")


def test_enrich_shows_the_cost_and_spends_nothing_unless_told_to(crib, claude):
    index(crib, *OFFICE)
    result = run("enrich", input="n\n")
    assert "5 tools" in result.stderr
    assert "$0.01" in result.stderr
    assert (result.exit_code, claude.requests) == (1, [])


def test_enrich_writes_hints_for_tools_that_lack_them(crib, claude):
    index(crib, *OFFICE, tool("hinted", hints=["mine"]))
    claude.policy = write_hints
    assert json.loads(run("enrich", "--yes", "--json").stdout) == {"enriched": 5, "left": 0}
    assert names(crib, "bluebird", "bm25") == ["mail__send"]
    assert crib.catalog.get("hinted", LOCAL).hints == ["mine"]
    assert "bluebird" not in str(crib.catalog.get("mail__send", LOCAL).definition())
    assert run("enrich").exit_code == 0
    assert len(claude.requests) == 1


@pytest.mark.parametrize("fault", [fail(403), say("I would rather not.")])
def test_enrich_keeps_what_it_got_and_the_next_run_does_the_rest(words_only, app, claude, fault):
    app.catalog.put(filler(25))
    claude.policy = lambda request: (
        fault if "filler9" in request.user_text else write_hints(request)
    )
    assert "5 tools are left" in str(run("enrich", "--yes").exception)
    claude.policy = write_hints
    assert run("enrich", "--yes").stdout == "Enriched 5 tools.\n"


def test_reindex_returns_when_the_index_is_whole(crib):
    assert run("reindex").exit_code == 0
    crib.catalog.put(OFFICE)
    assert run("reindex").stdout == "The index is rebuilt.\n"
    assert names(crib, "will it rain")[0] == "weather__forecast"


def test_forget_clears_everyone_only_when_told_to(crib):
    crib.search.learn(LOCAL, "write to Kim", "mail__send")
    assert run("forget").exit_code == 2
    assert json.loads(run("forget", "--all", "--json").stdout) == {"callers": 1}
