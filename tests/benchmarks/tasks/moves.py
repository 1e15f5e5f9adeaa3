"""What the model-written solutions are made of.

A solution is a generator. It yields the calls of one reply, each as (name, arguments), is sent the
text of their results, and returns its answer. So it knows only what a model would have read.
"""

import json
import math
import re

from tests.benchmarks.tasks.service import PREFIX

PAGE = 50
# `read_result` shows this many characters before each place that it finds.
_AROUND = 150
# The text that marks a field, as the abridged first record shows it, and the value that follows.
_MARKS = {
    "number": ('"number":', r"\d+"),
    "title": ('"original_author_id":0,"title":"', r'[^"]+'),
    "hours": ("Estimate: ", r"\d+"),
    "due": ('"due_date":"', r"[\d-]{10}"),
    "unassigned": ('"assignee":null', ""),
}


def use(operation, **arguments):
    return PREFIX + operation, {"owner": "acme", "repo": "shop", **arguments}


def parsed(text):
    return json.JSONDecoder().raw_decode(text)[0]


def one(operation, **arguments):
    """Make one call and return its whole result, reading it from the store if it is not shown."""
    [text] = yield [use(operation, **arguments)]
    if not (stored := _stored_id(text)):
        return parsed(text)
    whole = ""
    while True:
        [text] = yield [("read_result", {"id": stored, "offset": len(whole)})]
        part, _, note = text.rpartition("\n")
        whole += part
        if note.endswith(f" {len(whole)} of {len(whole)}.]"):
            return json.loads(whole)


def counts(*filters):
    """Count issues from the reply's headers, at the price of one record for each count."""
    texts = yield [use("issueListIssues", limit=1, **each) for each in filters]
    return [_total(text) for text in texts]


def scan(fields, **filters):
    """Return some fields of all matching issues, for as few tokens as direct calls allow.

    After the first page, the others are fetched together. Stored pages are searched for the
    fields and not read, and places are matched to their issues by offset.
    """
    listing = {"limit": PAGE, **filters}
    pages = yield [use("issueListIssues", page=1, **listing)]
    if others := range(2, math.ceil(_total(pages[0]) / PAGE) + 1):
        pages += yield [use("issueListIssues", page=page, **listing) for page in others]
    places, searches = [], []
    for index, text in enumerate(pages):
        for field in fields:
            if _stored_id(text):
                searches.append((index, field, 0))
            else:
                places += [(index, m.start(), field, m[1]) for m in _pattern(field).finditer(text)]
    while searches:
        texts = yield [
            (
                "read_result",
                {"id": _stored_id(pages[index]), "find": _MARKS[field][0], "offset": at},
            )
            for index, field, at in searches
        ]
        asked, searches = searches, []
        for (index, field, _), text in zip(asked, texts, strict=True):
            for at, around in re.findall(r"^At (\d+): (.*)", text, re.MULTILINE):
                value = _pattern(field).match(around, min(int(at), _AROUND))[1]
                places.append((index, int(at), field, value))
            if more := re.search(r"There are more, from offset (\d+)", text):
                searches.append((index, field, int(more[1])))
    records = []
    for _, _, field, value in sorted(places):
        if field == fields[0]:
            records.append({})
        records[-1][field] = int(value) if value.isdigit() else value
    return records


def _pattern(field):
    mark, value = _MARKS[field]
    return re.compile(f"{re.escape(mark)}({value})")


def _stored_id(text):
    found = re.search(r'with id "([0-9a-f]{16})"', text)
    return found and found[1]


def _total(text):
    return int(re.search(r"x-total-count: (\d+)", text)[1])
