"""From the bytes of a reply to its text."""

from contextlib import suppress
from email.message import Message

# What text with no charset may be in. Given other Latin code pages too, chardet takes short
# Windows-1252 text for one of them.
_UNDECLARED = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp932", "cp949", "gb18030"),
)


def text_in(data: bytes, content_type: str) -> str:
    """Return the text in the charset that its type declares, or else in the likeliest one."""
    import webencodings  # type: ignore[import-untyped]

    header = Message()
    header["Content-Type"] = " ".join(content_type.split())
    if label := header.get_content_charset():
        # The web's labels differ from Python's, which has no `Windows-31J`.
        if encoding := webencodings.lookup(label):
            return str(webencodings.decode(data, encoding)[0])
        with suppress(LookupError, ValueError):
            return data.decode(label, "replace")
    if data.isascii() and b"\0" not in data:
        return data.decode()  # Most replies end here, and save chardet's import.

    import chardet

    found = chardet.detect(data, include_encodings=_UNDECLARED, max_bytes=len(data))
    return data.decode(found["encoding"] or "utf-8", "replace")
