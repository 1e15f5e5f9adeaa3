"""What Claude reads of a tool."""

import pytest

from toolcrib.catalog.admit import admit
from toolcrib.catalog.prose import title_of


def definition(description="", **schema):
    raw = {"name": "t", "description": description, "input_schema": {"type": "object"} | schema}
    return admit(raw).definition()


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("See [the guide](https://example.com/a_(b)).", "See the guide."),
        ("**[Permissions](#permissions) required:** None.", "Permissions required: None."),
        ("A [`Price`](/docs/prices) object.", "A `Price` object."),
        ('Ask <a href="https://example.com">us</a>.', "Ask us."),
        ("<p>One &amp; <code>two</code>.</p>\n\n<p>Three.</p>", "One & two.\nThree."),
        ("## Use\n\n| a    | b |\n|---|---|\n| 1 | 2 |", "Use\n| a | b |\n| 1 | 2 |"),
    ],
)
def test_markup_and_link_addresses_are_dropped(written, read):
    found = definition(written, properties={"a": {"description": written}})
    assert found["description"] == found["input_schema"]["properties"]["a"]["description"] == read


@pytest.mark.parametrize(
    "text",
    [
        "A glob, such as **/*.py or src/**/test/**.",
        "Write links as [text](url), and bold as `**bold**`.",
        "HTML, such as <p>Hello</p>. Use <br> for a new line.",
        "An address like https://example.com/hook.",
        "Like this:\n```\n## Title\n\n[a](https://example.com)   b\n```",
    ],
)
def test_markup_that_is_the_subject_is_kept(text):
    assert definition(text)["description"] == text


def test_foreign_keywords_go_but_arguments_and_data_of_the_same_name_stay():
    value = {"type": "object", "default": {"x-a": 1, "title": ""}}
    choice = {"oneOf": [{"const": 0, "title": "TEXT"}]}
    properties = {"x-id": {"title": "X Id", "x-go-name": "ID"}, "xml": value, "kind": choice}

    found = definition(properties=properties, xml={}, title="Arguments", required=[])

    kept = {"x-id": {}, "xml": value, "kind": choice}
    assert found["input_schema"] == {"type": "object", "properties": kept}


@pytest.mark.parametrize(
    ("description", "title"),
    [
        ("Get issue\n\nReturns the details.", "Get issue"),
        ("Deprecated. Lists files, e.g. logs. More.", "Lists files, e.g. logs"),
        ("", ""),
    ],
)
def test_a_title_is_the_first_sentence_or_line(description, title):
    assert title_of(description) == title
