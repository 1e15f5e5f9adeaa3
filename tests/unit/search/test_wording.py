"""Lists of names, slips and abbreviations in a query, and the runners-up."""

import pytest

from tests.unit.search.helpers import caller, filler, index, names, tool
from toolcrib.access.caller import LOCAL

FORGE = [
    tool("forge__repoSearch", "Search for repositories"),
    tool("forge__repoListPullRequests", "List a repo's pull requests"),
    tool("forge__repoListBranches", "List a repository's branches"),
    tool("forge__listProjects", "List projects"),
    tool("forge__getIssue", "Get an issue"),
    tool("forge__clone", "Clone a repository"),
    tool("desk__getIssue", "Get a ticket"),
    tool("desk__finish", "Close a ticket"),
]


@pytest.fixture
def forge(crib):
    index(crib, *FORGE)
    return crib


def loaded(app, query, limit=5, by=LOCAL):
    return [each.name for each, _ in app.search.find_for_model(by, query, "hybrid", limit).tools]


@pytest.mark.parametrize("mode", ["hybrid", "bm25"])
@pytest.mark.parametrize(
    "query",
    [
        "forge__repoSearch, forge__listProjects",
        "select:forge__repoSearch,listProjects",
        "repoSearch listProjects",
        "`reposearch`, `listprojects`",
        "repoSearch and listProjects",
    ],
)
def test_listed_names_come_first_in_their_order(forge, query, mode):
    assert names(forge, query, mode)[:2] == ["forge__repoSearch", "forge__listProjects"]


def test_a_model_that_lists_names_gets_those_tools_and_no_others(forge):
    every = [each.name for each in FORGE]
    assert loaded(forge, ", ".join(every)) == every
    assert loaded(forge, "select:clone") == ["forge__clone"]
    assert sorted(loaded(forge, "getIssue")) == ["desk__getIssue", "forge__getIssue"]


def test_a_plain_word_that_is_also_a_name_still_finds_other_tools(forge):
    index(forge, tool("desk__copy", "Clone a ticket"))
    assert loaded(forge, "clone")[:2] == ["forge__clone", "desk__copy"]


def test_a_hidden_tool_is_as_unknown_as_one_that_does_not_exist(forge):
    query = "desk__finish, forge__clone, no_such"
    found = forge.search.find_for_model(caller("desk__*"), query, "hybrid", 5)
    assert [each.name for each, _ in found.tools] == ["desk__finish"]
    assert found.unknown == ("forge__clone", "no_such")
    assert set(found.runners_up) <= {"desk__getIssue"}


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("serach repositries", "forge__repoSearch"),
        ("list brnaches", "forge__repoListBranches"),
        ("list PRs", "forge__repoListPullRequests"),
    ],
)
def test_slips_and_abbreviations_find_their_tools(forge, query, first):
    assert names(forge, query)[0] == first


def test_a_real_word_is_not_mended_to_one_of_the_catalog(crib):
    index(crib, tool("copy", "Clone a door"), tool("shut", "Shut a door"))
    assert names(crib, "close a door")[0] == "shut"


@pytest.mark.parametrize("mode", ["hybrid", "bm25", "regex"])
def test_the_next_twenty_tools_are_named_with_their_titles(crib, mode):
    index(crib, *filler(30))
    found = crib.search.find_for_model(LOCAL, "shelf", mode, 5)
    assert list(found.runners_up) == names(crib, "shelf", mode, 25)[5:]
    for name, title in found.runners_up.items():
        assert title == f"Stands in shelf {name.removeprefix('filler')}"
