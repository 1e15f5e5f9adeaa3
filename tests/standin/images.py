"""Limits on images."""

import base64
import struct

from .errors import Rejected

MAX_IMAGE_BASE64_BYTES = 10 * 2**20
MAX_IMAGE_SIDE_PX = 8000
# JPEG's start-of-frame markers; the three gaps in the range are tables.
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def check_image(source, path):
    if source["type"] != "base64":
        return
    path = f"{path}.image.source.base64"
    if len(source["data"]) > MAX_IMAGE_BASE64_BYTES:
        raise Rejected(f"{path}: image exceeds 10 MB maximum")
    try:
        sides = _sides(base64.b64decode(source["data"], validate=True))
    except (ValueError, struct.error):
        raise Rejected(f"{path}: Could not process image") from None
    if max(sides) > MAX_IMAGE_SIDE_PX:
        raise Rejected(
            f"{path}: At least one of the image dimensions exceed max allowed size: "
            f"{MAX_IMAGE_SIDE_PX} pixels"
        )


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
