"""Blocks for a tool's result. Claude refuses a whole request for one file that it cannot read."""

import base64
import logging
import re
from io import BytesIO

from toolcrib.catalog.tool import Json

# Claude's limits. The size and the pages are Bedrock's, which are the lowest.
MAX_BASE64_BYTES = 5_000_000
MAX_FILE_BYTES = MAX_BASE64_BYTES // 4 * 3
MAX_IMAGE_SIDE_PX = 8000
MAX_PDF_PAGES = 100

# How a file of each type begins and ends. Checking the end catches a truncated file.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n.*IEND",
    "image/jpeg": rb"\xff\xd8.*\xff\xd9",
    "image/gif": rb"GIF8[79]a.*;\Z",
    "image/webp": rb"RIFF....WEBPVP8",
    "application/pdf": rb"%PDF-.*%%EOF",
}
MEDIA_TYPES = frozenset(_SIGNATURES)
_UNREADABLE = "Claude cannot read it"

# pypdf's warnings quote the file's content, which must stay out of logs.
logging.getLogger("pypdf").setLevel(logging.CRITICAL)


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def media_block(data: bytes, media_type: str) -> Json:
    """Return an image or a PDF by what the bytes are, whatever their label, or else a note."""
    if fault := media_fault(data):
        return text_block(f"[{media_type} of {len(data):,} bytes left out: {fault}]")
    kind = media_type_of(data)
    source = {"type": "base64", "media_type": kind, "data": base64.b64encode(data).decode()}
    return {"type": "image" if kind.startswith("image/") else "document", "source": source}


def media_type_of(data: bytes) -> str:
    """Return the type of an image or a PDF, and an empty string for any other bytes."""
    return next((k for k, sign in _SIGNATURES.items() if re.match(sign, data, re.DOTALL)), "")


def media_fault(data: bytes) -> str | None:
    """Return why Claude would not take these bytes as an image or a PDF, if it would not."""
    if not (kind := media_type_of(data)):
        return _UNREADABLE
    if len(data) > MAX_FILE_BYTES:
        return "it is too large for Claude"
    return _image_fault(data) if kind.startswith("image/") else _pdf_fault(data)


def _image_fault(data: bytes) -> str | None:
    import imagesize

    sides = imagesize.get(BytesIO(data))
    cut_webp = data.startswith(b"RIFF") and int.from_bytes(data[4:8], "little") > len(data) - 8
    if min(sides) < 1 or cut_webp:
        return _UNREADABLE
    return f"a side is over {MAX_IMAGE_SIDE_PX} pixels" if max(sides) > MAX_IMAGE_SIDE_PX else None


def page_count(pdf: bytes) -> int:
    """Return how many pages Claude can read, which is none for a damaged or encrypted file."""
    from pypdf import PdfReader

    try:
        reader = PdfReader(BytesIO(pdf))
        return 0 if reader.is_encrypted else len(reader.pages)
    except Exception:  # noqa: BLE001  pypdf raises all kinds for a damaged file.
        return 0


def _pdf_fault(data: bytes) -> str | None:
    if not (pages := page_count(data)):
        return _UNREADABLE
    return f"it has over {MAX_PDF_PAGES} pages" if pages > MAX_PDF_PAGES else None
