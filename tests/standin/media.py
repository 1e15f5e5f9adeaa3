"""Limits on images and PDFs. Where models differ, the lower limit holds for all."""

import base64
import struct
from functools import lru_cache
from io import BytesIO

from .errors import Rejected

MAX_IMAGE_BASE64_BYTES = 10 * 2**20
MAX_IMAGE_SIDE_PX = 8000
# These hold for the whole request, earlier turns included.
MAX_IMAGES = 100
MANY_IMAGES, MAX_SIDE_OF_MANY_PX = 20, 2000
MAX_PDF_PAGES = 100
# JPEG's start-of-frame markers; the three gaps in the range are tables.
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def check_media(located):
    """Judge all of a request's blocks, each given with its path."""
    images = [(path, block["source"]) for path, block in located if block["type"] == "image"]
    if len(images) > MAX_IMAGES:
        raise Rejected(f"Too much media: {len(images)} images > {MAX_IMAGES}")
    for path, source in images:
        if source["type"] == "base64":
            _check_image(source["data"], f"{path}.image.source.base64", len(images))
    if sum(pdf_pages(block) for _, block in located) > MAX_PDF_PAGES:
        raise Rejected(f"A maximum of {MAX_PDF_PAGES} PDF pages may be provided.")


def pdf_pages(block):
    is_pdf = block["type"] == "document" and block["source"]["type"] == "base64"
    return _count_pages(block["source"]["data"]) if is_pdf else 0


@lru_cache(maxsize=128)
def _count_pages(data):
    from pypdf import PdfReader
    from pypdf.errors import PyPdfError

    try:
        return len(PdfReader(BytesIO(base64.b64decode(data, validate=True))).pages)
    except (ValueError, PyPdfError):
        raise Rejected("The PDF specified was not valid.") from None


def _check_image(data, path, count):
    if len(data) > MAX_IMAGE_BASE64_BYTES:
        raise Rejected(f"{path}: image exceeds 10 MB maximum")
    try:
        side = max(_sides(base64.b64decode(data, validate=True)))
    except (ValueError, struct.error):
        raise Rejected(f"{path}: Could not process image") from None
    too_large = f"{path}: At least one of the image dimensions exceed max allowed size"
    if side > MAX_IMAGE_SIDE_PX:
        raise Rejected(f"{too_large}: {MAX_IMAGE_SIDE_PX} pixels")
    if count > MANY_IMAGES and side > MAX_SIDE_OF_MANY_PX:
        raise Rejected(f"{too_large} for many-image requests: {MAX_SIDE_OF_MANY_PX} pixels")


def _sides(data):
    """Read the size from the header. Other bytes pass, so that a test needs no real picture."""
    if data[12:16] == b"IHDR":
        return struct.unpack_from(">II", data, 16)
    if data.startswith(b"GIF8"):
        return struct.unpack_from("<HH", data, 6)
    if data[8:16] == b"WEBPVP8 ":
        return [side & 0x3FFF for side in struct.unpack_from("<HH", data, 26)]
    if data[8:16] == b"WEBPVP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if data[8:16] == b"WEBPVP8X":
        return [int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27)]
    at = 2
    while data.startswith(b"\xff\xd8") and at + 9 <= len(data):
        marker, length = struct.unpack_from(">xBH", data, at)
        if marker in _JPEG_FRAMES:
            return struct.unpack_from(">HH", data, at + 5)
        at += 2 + length
    return 0, 0
