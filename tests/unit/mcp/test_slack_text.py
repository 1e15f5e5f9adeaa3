import html
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcrib.delivery.slack_questions import approval_request, questions_for
from toolcrib.delivery.slack_text import from_slack, to_slack

RUN = {"id": "run_1", "user": "UASKER"}


def request(arguments, destructive=False, approvers=()):
    call = {"call_id": "c", "tool": "refund", "input": arguments, "destructive": destructive}
    [question] = questions_for([call])
    return approval_request(RUN | {"pending": [call | {"kind": "approval"}]}, question, approvers)


def buttons(message):
    return [button["action_id"] for button in message["blocks"][-1]["elements"]]


@given(
    st.lists(st.sampled_from(["<!here>", "&", "x" * 1299, "😀" * 999, " y\n", "é"]), max_size=30)
)
def test_an_answer_arrives_whole_in_parts_that_fit_and_cannot_ping(pieces):
    parts = to_slack("".join(pieces))
    assert "".join(html.unescape(part) for part in parts) == "".join(pieces)
    assert all(len(part.encode("utf-16-le")) <= 8000 and "<" not in part for part in parts)


def test_a_code_block_that_is_split_stays_code_in_every_part():
    parts = to_slack("```python\n" + "# a ** b **c**\n" * 600 + "```")
    assert len(parts) == 3
    assert all(re.fullmatch(r"```\n(# a \*\* b \*\*c\*\*\n)+```", part) for part in parts)


def test_markdown_becomes_slacks_markup_and_a_link_shows_its_address():
    text = "## Total\n**42** in [the report](https://example.com/r), `**raw**`"
    assert to_slack(text) == ["*Total*\n*42* in the report (https://example.com/r), `**raw**`"]


def test_claude_reads_what_the_person_typed():
    text = "<@UBOT> is a &lt; b &amp;&amp; <mailto:a@b.co|a@b.co> at <https://b.co/?a=1&amp;b=2>?"
    assert from_slack(text, "UBOT") == "is a < b && a@b.co at https://b.co/?a=1&b=2?"


@given(st.dictionaries(st.text(max_size=5), st.text(max_size=20), max_size=3))
def test_an_approval_shows_exactly_the_arguments(arguments):
    arguments["note"] = "``` <!channel> &lt; \\<@U1> Köln \u202e \u200b \U000e0041 \ufe0f"
    shown = request(arguments)["blocks"][1]["elements"][0]["elements"][0]["text"]
    assert json.loads(shown) == arguments
    assert "Köln" in shown
    assert not re.search("<[!@]|&lt;|[\u202e\u200b\U000e0041\ufe0f]", shown)


@pytest.mark.parametrize(
    ("message", "offered"),
    [
        (request({"a": "x" * 7000}), ["approve", "decline", "allow"]),
        (request({"a": "x" * 9000}), ["decline"]),
        (request({}, destructive=True), ["decline"]),
        (request({}, destructive=True, approvers=["U1"]), ["approve", "decline", "allow"]),
    ],
)
def test_approval_is_offered_only_for_a_whole_call_that_someone_may_approve(message, offered):
    assert buttons(message) == offered
