"""Regex search is Python's `re`, with a time limit."""

import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.unit.search.helpers import names, tool
from toolcrib.errors import Invalid

TEXTS = [
    *["", "ab", "AB", "a\nb", "b\n", "aab ba", "a{1}", "[a]", "a:b", "a_b-1", "sik", "x\x1cy"],
    *["İ", "ı", "ſ", "\u212a", "ß", "SS", "é", "e\u0301", "Σς", "²", "٣", "查询", "aſık"],
]
PIECES = [
    *"abAsSikKxy1 .^$|()*+?-:éßİıſσ查",
    *[r"\b", r"\B", r"\w", r"\W", r"\s", r"\d", r"\Z", r"\A", r"\1", r"\n", r"\x41", r"\p{L}"],
    *["[a-k]", "[^a]", "[[:alpha:]]", "{0}", "{2}", "{,1}", "{e<=1}", "*+", "(a|ab)", "(b|)"],
    *["(?:", "(?=", "(?!", "(?<=a)", "(?<!a)", "(?>", "(?-i:", "(?a)", "(?x)", "(?m)", "(?#"],
    *[".*", ".*?", "(?i).*", "(?s).*", "(?=.*a)", "(?!.*b)"],
]


def test_a_pattern_finds_exactly_what_re_finds_in_some_field(crib):
    fields = {f"t{n}": (f"t{n}", text, "y", TEXTS[n - 7]) for n, text in enumerate(TEXTS)}
    crib.catalog.put(
        [
            tool(name, text, {"properties": {argument: {"description": about}}})
            for name, text, argument, about in fields.values()
        ]
    )

    @given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join))
    @example("asik")
    @example("ab.y")
    @example(r"b\sy")
    @example("(?x)a b#c")
    @example("(si|ab)k?")
    @example("a{99999999999}")
    @example("(?a)(?u)a")
    @settings(max_examples=1000)
    def check(pattern):
        try:
            with warnings.catch_warnings(action="ignore"):
                search = re.compile(pattern, re.IGNORECASE).search
        except (re.error, OverflowError, ValueError):
            with pytest.raises(Invalid, match="not valid"):
                names(crib, pattern, "regex")
        else:
            expected = {name for name, texts in fields.items() if any(map(search, texts))}
            assert set(names(crib, pattern, "regex", 100)) == expected

    check()


def test_every_letter_that_re_takes_for_an_ascii_one_is_found(crib):
    letters = re.findall("(?i)[a-z]", "".join(map(chr, range(128, sys.maxunicode + 1))))
    crib.catalog.put([tool(f"t{ord(letter)}", f"<{letter}>") for letter in letters])
    assert len(names(crib, "<i>|<k>|<s>", "regex", 100)) == len(letters)


def test_name_matches_rank_first(crib):
    crib.catalog.put([tool("a", "the weather"), tool("z_weather"), tool("b")])
    assert names(crib, "wea.her", "regex") == ["z_weather", "a"]


def test_endless_backtracking_is_stopped_in_any_thread_and_harms_no_other_search(crib):
    crib.catalog.put([tool("long", "a" * 60 + "!")])
    with ThreadPoolExecutor() as pool:
        endless = [pool.submit(names, crib, p, "regex") for p in ["(a+)+$", r"(a|aa)*\d"]]
        assert names(crib, "a+!", "regex") == ["long"]
        for search in endless:
            with pytest.raises(Invalid, match="took too long"):
                search.result()
    assert names(crib, "a+!", "regex") == ["long"]


@pytest.mark.parametrize("pattern", [r".*\d{9}", r"(?i).*?\d{9}.*", "(?=.*call)(?=.*555)"])
def test_usual_wildcards_do_not_run_out_of_time_on_long_descriptions(crib, pattern):
    long = [tool(f"long{n}", "Reads a page. " * 700) for n in range(100)]
    crib.catalog.put([*long, tool("phone", "Call 555123456.")])
    assert names(crib, pattern, "regex") == ["phone"]


def test_huge_counted_repeats_cost_nothing_to_compile(crib):
    crib.catalog.put([tool("long", "a" * 60)])
    assert names(crib, "(((a{1000}){1000}){1000}){1000}", "regex") == []
