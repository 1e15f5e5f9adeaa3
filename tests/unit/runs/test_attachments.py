"""Files that are attached to a message."""

import base64
import gzip
import re

import pytest
from pydantic import ValidationError

from tests.standin import call, say
from tests.unit.runs.test_results import image, pdf, texts_and_files
from tests.unit.targets import test_content
from toolcrib.errors import Invalid
from toolcrib.operations import threads
from toolcrib.runs.files import File
from toolcrib.runs.models import RunRequest


def file(name, media_type, content):
    return {"name": name, "media_type": media_type, "data": base64.b64encode(content).decode()}


def attach(block, name="scan"):
    source = block["source"]
    return {"name": name, "media_type": source["media_type"], "data": source["data"]}


def ids_in(request):
    return re.findall(r'reads it with id "([0-9a-f]{16})"', str(request.messages))


PNG = base64.b64decode(image(1)["source"]["data"])
PDF = base64.b64decode(pdf(1, 2)["source"]["data"])
CSV = file("orders.csv", "text/csv", "\ufeffitem,total\ncafé,3\ntea,4\n".encode())


def test_claude_sees_an_image_a_pdf_and_text(crib, claude):
    claude.policy = lambda request: say("Seen.")
    files = [attach(image(1)), attach(pdf(1, 2)), CSV]

    run = crib.ask("What are these?", attachments=files)

    text, shown = texts_and_files(claude.requests)
    assert run.text == "Seen."
    assert shown == {files[0]["data"], files[1]["data"]}
    assert ">\nitem,total\ncafé,3\ntea,4\n" in text
    [message] = crib.events(run, "message")
    assert [each.name for each in message.files] == ["scan", "scan", "orders.csv"]


def test_a_file_needs_no_words(crib, claude):
    claude.policy = lambda request: say("Seen.")
    crib.deploy(prefetch=True)
    crib.add()

    assert crib.ask("", attachments=[attach(image(1))]).text == "Seen."
    with pytest.raises(ValidationError, match="must not be blank"):
        RunRequest(message=" ")


def test_a_script_reads_all_of_a_long_csv_and_an_image(crib, claude):
    rows = "".join(f"item {n},{n}\n" for n in range(20_000))

    def reply(request):
        if len(claude.requests) > 1:
            return say("Done.")
        table, picture = ids_in(request)
        code = (
            f"import csv\nrows = csv.DictReader((await stored('{table}')).splitlines())\n"
            f"print(sum(int(row['total']) for row in rows))\n"
            f"print((await stored('{picture}'))['source']['data'])"
        )
        return call("run_script", {"code": code})

    claude.policy = reply
    files = [file("all.csv", "text/csv", f"item,total\n{rows}".encode()), attach(image(1))]
    run = crib.ask(attachments=files)

    assert "item 19999" not in texts_and_files(claude.requests)[0]
    assert crib.events(run, "result")[-1].text.split() == ["199990000", files[1]["data"]]


def test_a_document_that_does_not_fit_is_read_by_its_id(crib, claude):
    files = [attach(pdf(1, 60)), attach(pdf(2, 60))]
    steps = [
        lambda request: call("read_result", {"id": ids_in(request)[1]}),
        lambda request: say("Done."),
    ]
    claude.policy = lambda r: steps.pop(0)(r) if "tools" in r.body else say("A summary.")

    assert crib.ask(attachments=files).text == "Done."
    assert texts_and_files(claude.requests[:1])[1] == {files[0]["data"]}
    assert files[1]["data"] in texts_and_files(claude.requests)[1]


def test_files_that_fill_a_thread_are_not_summarised_before_claude_sees_them(crib, claude):
    claude.policy = lambda request: say("Seen.")
    for turn in range(3):
        files = [attach(image(15 * turn + n)) for n in range(15)]

        assert crib.ask(attachments=[*files, CSV]).text == "Seen."

        text, shown = texts_and_files(claude.requests[-1:])
        assert shown == {each["data"] for each in files}
        assert "café,3\ntea,4" in text


def test_the_files_of_a_run_that_failed_unseen_leave_room_for_the_next(crib, claude):
    claude.policy = lambda request: say("Seen.")
    crib.deploy(run_max_tokens=10_000)
    assert crib.ask(attachments=[attach(image(n)) for n in range(15)]).status == "failed"

    crib.deploy()
    assert crib.ask(attachments=[attach(image(n)) for n in range(15, 30)]).text == "Seen."


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (file("a.zip", "application/zip", b"PK\3\4\0\0"), "its type is 'application/zip'"),
        (file("a.png", "image/png", PNG[:-20]), "cannot read it"),
        (file("a.png", "image/png", b"only words"), "cannot read it"),
        (file("a.pdf", "application/pdf", PDF[:20] + b"%%EOF"), "cannot read it"),
        (file("a.pdf", "application/pdf", test_content.pdf(101)), "over 100 pages"),
        (file("a.png", "image/png", PNG[:16] + (8001).to_bytes(4) + PNG[20:]), "over 8000 pixels"),
        (file("a.csv", "text/csv", b"x" * 3_750_001), "the limit is 3,750,000"),
        (file("a.csv", "text/csv", gzip.compress(b"a,b\n" * 50, mtime=0)), "it is not text"),
        (file("a.csv", "text/csv; charset=utf-7", b"+2AA-"), "it is not text"),
        (file("a.csv", "text/csv", b""), "it is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name_and_the_thread_goes_on(crib, claude, bad, cause):
    claude.policy = lambda request: say("Hello.")

    with pytest.raises(Invalid, match=f"'{bad['name']}' cannot be attached: .*{cause}"):
        crib.start(attachments=[CSV, bad])

    assert crib.ask().text == "Hello."


@pytest.mark.parametrize("label", ["application/vnd.ms-excel", "application/octet-stream"])
def test_text_is_taken_whatever_a_browser_calls_it(crib, claude, label):
    claude.script(say("Seen."))

    run = crib.ask(attachments=[CSV | {"media_type": label}])

    assert run.text == "Seen."
    assert "item,total\ncafé,3" in texts_and_files(claude.requests)[0]


@pytest.mark.parametrize(
    ("label", "encoding", "text"),
    [
        ("text/csv", "cp1252", "item,total\ncafé crème,3 €"),
        ("application/vnd.ms-excel", "utf-16", "item\ttotal\ncafé\t3"),
        ("text/csv; charset=windows-1250", "cp1250", "město\nPlzeň"),
    ],
)
def test_text_is_read_in_its_own_encoding(crib, claude, label, encoding, text):
    claude.script(say("Seen."))

    crib.ask(attachments=[file("orders.csv", label, text.encode(encoding))])

    assert f">\n{text}\n<" in texts_and_files(claude.requests)[0]


def test_data_must_be_base64():
    with pytest.raises(ValidationError, match="must be base64"):
        File(name="a.txt", media_type="text/plain", data="data:text/plain;base64,YQ==")


def test_an_idempotency_key_covers_the_files(crib):
    run = crib.start(attachments=[CSV], idempotency_key="k")

    assert crib.start(attachments=[CSV], idempotency_key="k").id == run.id
    with pytest.raises(Invalid, match="another body"):
        crib.start(attachments=[CSV | {"data": "YQ=="}], idempotency_key="k")


def test_files_go_with_their_thread(crib, claude, home):
    claude.policy = lambda request: say("Seen.")
    crib.ask(attachments=[CSV, attach(image(1))])
    assert list(home.glob("blobs/results/*/*"))

    crib.do(threads.delete_thread, "chat")

    assert not list(home.glob("blobs/results/*"))
