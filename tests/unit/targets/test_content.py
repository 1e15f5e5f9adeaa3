from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pypdf import PdfWriter

from toolcrib.targets.content import media_block

FORMATS = ["PNG", "JPEG", "GIF", "WEBP"]


def picture(format, size=(3, 3)):
    Image.new("RGB", size).save(file := BytesIO(), format)
    return file.getvalue()


def pdf(pages, password=None):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(10, 10)
    if password:
        writer.encrypt(password)
    writer.write(file := BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("format", FORMATS)
def test_an_image_passes_up_to_the_longest_side_and_only_whole(format):
    assert media_block(picture(format, (8000, 1)), "x")["type"] == "image"
    assert "over 8000 pixels" in media_block(picture(format, (1, 8001)), "x")["text"]
    assert "cannot read" in media_block(picture(format)[:-12], "x")["text"]


@pytest.mark.parametrize(
    ("data", "note"),
    [
        (pdf(101), "over 100 pages"),
        (pdf(0), "cannot read"),
        (pdf(1, "password"), "cannot read"),
        (pdf(1)[:-20], "cannot read"),
        (b"%PDF-1.4 nothing %%EOF", "cannot read"),
        (pdf(1) + b" " * 3_750_000, "too large"),
    ],
    ids=["long", "empty", "encrypted", "cut", "damaged", "large"],
)
def test_a_pdf_that_claude_would_refuse_becomes_a_note(data, note):
    assert note in media_block(data, "application/pdf")["text"]


def test_a_pdf_of_the_most_pages_is_a_document():
    assert media_block(pdf(100), "x")["source"]["media_type"] == "application/pdf"


@given(
    data=st.sampled_from([*map(picture, FORMATS), pdf(1)]).map(bytearray),
    changes=st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=4),
)
def test_a_damaged_file_never_raises(data, changes):
    for place, byte in changes:
        data[place % len(data)] = byte
    assert media_block(bytes(data), "x")["type"] in ("text", "image", "document")
