"""A script's rounds in their compressed form, in which they are measured, compared and sent."""

import zlib

from pydantic import TypeAdapter

from toolcrib.scripts.script import MAX_HISTORY_BYTES, MAX_PACKED_BYTES, Round

TOO_MUCH = (
    f"The script's calls and results are over {MAX_HISTORY_BYTES // 10**6} MB, or "
    f"{MAX_PACKED_BYTES // 10**6} MB compressed. Ask for fewer records or fields."
)

_ROUND = TypeAdapter(Round)


def pack(answered: Round) -> bytes:
    # JSON in UTF-8 cannot hold half of a surrogate pair, which a tool's text may have.
    whole = [
        (call, answer.model_copy(update={"text": answer.text.encode(errors="replace").decode()}))
        for call, answer in answered
    ]
    return zlib.compress(_ROUND.dump_json(whole), level=3)


def unpack(packed: bytes) -> tuple[Round, int]:
    """Return the round, and its size in bytes when it is not compressed."""
    data = zlib.decompress(packed)
    return _ROUND.validate_json(data), len(data)
