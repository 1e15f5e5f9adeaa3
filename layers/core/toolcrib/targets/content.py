"""Blocks for a tool's result. Claude refuses a whole request for one image that it cannot read."""

import base64
import struct

from toolcrib.catalog.tool import Json

# Claude's limits: the size is Bedrock's, which is the lowest.
MAX_BASE64_BYTES = 5_000_000
MAX_IMAGE_SIDE_PX = 8000

# The markers that give a JPEG's size. The three left out are tables.
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def media_block(data: bytes, media_type: str) -> Json:
    """Return an image or a PDF by what the bytes are, whatever their label, or else a note."""
    kind, sides = _identify(data)
    if kind is None:
        reason = "Claude cannot read it"
    elif len(data) > MAX_BASE64_BYTES // 4 * 3:
        reason = "it is too large for Claude"
    elif not all(0 < side <= MAX_IMAGE_SIDE_PX for side in sides):
        reason = f"Claude takes up to {MAX_IMAGE_SIDE_PX} pixels a side"
    else:
        source = {"type": "base64", "media_type": kind, "data": base64.b64encode(data).decode()}
        return {"type": "image" if sides else "document", "source": source}
    return text_block(f"[{media_type} of {len(data):,} bytes left out: {reason}]")


def _identify(data: bytes) -> tuple[str | None, tuple[int, ...]]:
    """Return the type and, of an image, the sides. A file that is cut short has no type."""
    try:
        if data.startswith(b"\x89PNG\r\n\x1a\n") and b"IEND" in data:
            return "image/png", struct.unpack_from(">II", data, 16)
        if data.startswith((b"GIF87a", b"GIF89a")) and data.endswith(b";"):
            return "image/gif", struct.unpack_from("<HH", data, 6)
        if data.startswith(b"\xff\xd8") and b"\xff\xd9" in data:
            return "image/jpeg", _jpeg_sides(data)
        if data[8:15] == b"WEBPVP8" and int.from_bytes(data[4:8], "little") <= len(data) - 8:
            return "image/webp", _webp_sides(data)
    except struct.error:
        return None, ()
    if data.startswith(b"%PDF-") and b"%%EOF" in data[-1024:] and b"/Encrypt" not in data:
        return "application/pdf", ()
    return None, ()


def _jpeg_sides(data: bytes) -> tuple[int, ...]:
    at = 2
    while True:
        marker, length = struct.unpack_from(">xBH", data, at)
        if marker in _JPEG_FRAMES:
            return struct.unpack_from(">HH", data, at + 5)
        at += 1 if marker == 0xFF else 2 + length


def _webp_sides(data: bytes) -> tuple[int, ...]:
    match data[15:16]:
        case b" ":  # lossy
            return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
        case b"L":  # lossless
            (bits,) = struct.unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case _:
            sides = struct.unpack_from("3s3s", data, 24)
            return tuple(int.from_bytes(side, "little") + 1 for side in sides)
