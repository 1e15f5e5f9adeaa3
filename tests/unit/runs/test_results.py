"""Whatever the sizes, each result is shown to Claude or has an id that Claude was given."""

import json
import random
import re
from functools import cache
from io import BytesIO

import pytest
from PIL import Image
from pypdf import PdfWriter

from tests.standin import call, calls, say
from toolcrib.targets.content import media_block, text_block
from toolcrib.targets.result import ToolResult

ISSUES = [{"number": n, "title": f"Issue {n}", "body": "Text. " * 200} for n in range(1, 51)]


class Canned:
    """Stands for the targets: the call with the argument `n` gets the result at that place."""

    def __init__(self, results):
        self.results = results

    def call(self, tool, arguments, context):
        return self.results[arguments["n"]]


def serve(crib, results, **settings):
    crib.deploy(**settings)
    crib.app.targets = Canned(results)
    target = {"type": "http", "method": "GET", "url": "http://tools.invalid/"}
    tool = {"name": "fetch", "input_schema": {"type": "object"}, "target": target}
    crib.add(tool | {"read_only": True}, others=0)


def fetch(numbers):
    return calls(*(("fetch", {"n": n}) for n in numbers))


def image(n, side=8, padding=0):
    file = BytesIO()
    Image.new("1", (side, 8 + n)).save(file, "PNG")
    return media_block(file.getvalue() + b"\0" * padding, "image/png")


@cache
def pdf(n, pages):
    file, writer = BytesIO(), PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(100 + n, 100)
    writer.write(file)
    return media_block(file.getvalue(), "application/pdf")


def texts_and_files(requests):
    """Return all the text and all the files that Claude has been shown, outside summaries."""
    texts, files = set(), set()
    for request in requests:
        for message in request.messages if "tools" in request.body else ():
            for block in message["content"] if message["role"] == "user" else ():
                content = block.get("content", [block])
                for part in [text_block(content)] if isinstance(content, str) else content:
                    if "source" in part:
                        files.add(part["source"]["data"])
                    else:
                        texts.add(part["text"])
    return "\n".join(texts), files


def random_result(chance, n):
    """Each text ends in a mark, so that to see the mark is to have seen all of it."""
    size = chance.choice([10, 10, 900, 9000, 30_000, 47_000, 70_000])
    match chance.choices(["text", "json", "image", "pdf"], [4, 4, 2, 1]):
        case ["text"]:
            return ToolResult(content=f"{'word ' * (size // 5)}<end {n}>")
        case ["json"]:
            rows = [{"text": "x" * 90}] * (size // 100)
            return ToolResult(content=json.dumps([*rows, {"text": f"<end {n}>"}]))
        case ["image"]:
            file = image(n, chance.choice([8, 2500]))
            return ToolResult(content=[text_block(f"<end {n}>"), file])
        case _:
            return ToolResult(
                content=[text_block(f"<end {n}>"), pdf(n, chance.choice([1, 30, 60]))]
            )


@pytest.mark.parametrize("seed", range(25))
def test_every_result_is_shown_or_can_be_read(crib, claude, home, seed):
    chance = random.Random(seed)
    sizes = [chance.choice([1, 3, 10, 25]) for _ in range(chance.choice([1, 2, 3]))]
    results = [random_result(chance, n) for n in range(sum(sizes))]
    serve(crib, results, segment_tokens=chance.choice([2000, 20_000, 150_000]))
    turns = [range(sum(sizes[:n]), sum(sizes[: n + 1])) for n in range(len(sizes))]

    def reply(request):
        if "tools" not in request.body:
            return say("A summary that keeps nothing.")
        return fetch(turns.pop(0)) if turns else say("Done.")

    claude.policy = reply
    assert crib.ask().text == "Done."

    shown, files = texts_and_files(claude.requests)
    ids = set(re.findall(r'id "([0-9a-f]{16})"', shown))
    stored = "".join(
        path.read_text() for path in home.glob("blobs/results/*/*") if path.stem in ids
    )
    for n, result in enumerate(results):
        assert f"<end {n}>" in shown or f"<end {n}>" in stored
        for block in result.content[1:] if isinstance(result.content, list) else ():
            assert block["source"]["data"] in files or block["source"]["data"] in stored


def test_ten_pages_in_one_turn_can_all_be_read_after_a_new_segment(crib, claude):
    pages = [ToolResult(content=f"{'word ' * 9400}<end {n}>") for n in range(10)]
    serve(crib, pages, segment_tokens=30_000)
    claude.script(fetch(range(10)), say("Done."))
    crib.ask()
    ids = re.findall(r'id "([0-9a-f]{16})"', claude.requests[-1].result_text)
    assert len(ids) == 10 and len(claude.requests[-1].result_text) < 32_000

    crib.deploy(model="claude-opus-5-6")
    read = calls(*(("read_result", {"id": id, "find": "<end"}) for id in ids))
    claude.script(say("A summary that keeps nothing."), read, say("Done."))
    crib.ask()

    assert all(id.encode() in claude.requests[-2].raw for id in ids)
    assert all(f"<end {n}>" in claude.requests[-1].result_text for n in range(10))


def test_a_result_that_fills_the_segment_is_shown_and_not_summarised(crib, claude):
    results = [ToolResult(content=f"{'word ' * 3500}<end {n}>") for n in range(4)]
    serve(crib, results, segment_tokens=18_000)
    claude.script(*(fetch([n]) for n in range(4)), say("A summary."), say("Done."))

    assert crib.ask().text == "Done."

    *_, summary, last = claude.requests
    assert b"<end 2>" in summary.raw and b"<end 3>" not in summary.raw
    assert b"<end 3>" in last.raw and b"<end 2>" not in last.raw


@pytest.mark.parametrize(
    "files",
    [
        lambda: [image(n, padding=1_900_000) for n in range(16)],
        lambda: [image(n, side=2500) for n in range(45)],
        lambda: [pdf(n, 40) for n in range(4)],
    ],
    ids=["large images", "many wide images", "many pages"],
)
def test_files_beyond_a_requests_limits_are_shown_in_later_turns(crib, claude, files):
    files = files()
    serve(crib, [ToolResult(content=[file]) for file in files])

    def read_the_rest(request):
        if "tools" not in request.body:
            return say("A summary.")
        shown, _ = texts_and_files([request])
        waiting = re.findall(r'shows it with id "(\w+)"', request.result_text or shown)
        return calls(*(("read_result", {"id": id}) for id in waiting)) if waiting else say("Done.")

    claude.script(fetch(range(len(files))))
    claude.policy = read_the_rest

    assert crib.ask().text == "Done."
    assert texts_and_files(claude.requests)[1] == {file["source"]["data"] for file in files}
    assert max(len(request.raw) for request in claude.requests) < 20_000_000


def test_long_json_comes_as_its_shape_and_is_read_in_whole_records(crib, claude):
    page = {"total": 300, "issues": [*ISSUES, {"number": 51, "locked": True}], "next": "abc"}
    serve(crib, [ToolResult(content=json.dumps(page), headers={"x-total-count": "300"})])

    def read(request):
        result_id = re.search(rb"id ..([0-9a-f]{16})", request.raw)[1].decode()
        offset = re.search(r"to (\d+) of", request.result_text)
        return call("read_result", {"id": result_id, "offset": int(offset[1]) if offset else 0})

    claude.script(fetch([0]), read, read, say("Done."))
    crib.ask()

    outline, first, second = (request.result_text for request in claude.requests[1:])
    assert len(outline) < 2000
    assert "issues: [51 × {number: int, title: str, body: str, locked: bool}]" in outline
    assert '"total":300' in outline and '"next":"abc"' in outline and "Issue 1" in outline
    assert "x-total-count: 300" in outline
    first, second = first.rpartition("\n")[0], second.rpartition("\n")[0]
    assert first.endswith("},") and json.loads(first + second) == page


def test_a_short_list_is_shown_whole(crib, claude):
    serve(crib, [ToolResult(content=json.dumps(ISSUES[:15]))])
    claude.script(fetch([0]), say("Done."))

    crib.ask()

    assert json.loads(claude.requests[1].result_text) == ISSUES[:15]
