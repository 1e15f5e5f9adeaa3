"""The limits on images and PDFs that hold for a whole request."""

import base64
from io import BytesIO

import anthropic
import pytest
from pypdf import PdfWriter

from tests.standin import Standin, say
from tests.standin.samples import assistant, result, send, use, user
from tests.standin.test_rules import png


def pdf(pages):
    writer, file = PdfWriter(), BytesIO()
    for _ in range(pages):
        writer.add_blank_page(10, 10)
    writer.write(file)
    data = base64.b64encode(file.getvalue()).decode()
    source = {"type": "base64", "media_type": "application/pdf", "data": data}
    return {"type": "document", "source": source}


def send_in_two_turns(earlier, later):
    claude = Standin()
    claude.script(say("Seen."))
    return send(claude, messages=[user(*earlier), assistant(use()), user(result(content=later))])


@pytest.mark.parametrize(
    ("earlier", "later", "error"),
    [
        ([png(2001, 1)], [png(1, 1)] * 19, "many-image requests: 2000 pixels"),
        ([png(2000, 2000)], [png(1, 1)] * 99, "101 images"),
        ([pdf(99)], [pdf(1)], "100 PDF pages"),
    ],
)
def test_one_more_than_the_limit_is_refused(earlier, later, error):
    send_in_two_turns(earlier, later)

    with pytest.raises(anthropic.BadRequestError, match=error):
        send_in_two_turns(earlier, [*later, later[0]])


def test_a_pdf_costs_tokens_by_the_page():
    assert 30_000 < send_in_two_turns([pdf(4)], [pdf(6)])["usage"]["input_tokens"] < 30_200
