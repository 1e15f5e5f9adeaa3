"""The child process that runs callers' patterns.

Only `re` matches exactly as `re` does, and only the end of its process can stop it. This file runs
as a script with nothing but the standard library. Requests and replies are `marshal` values.
"""

import faulthandler
import marshal
import re
import sys
from contextlib import suppress
from re import _parser  # type: ignore[attr-defined]
from typing import Any

# A repeat of a repeat can fill memory faster than the time runs out.
_MAX_MEMORY_BYTES = 512 * 2**20
# A leading `.*` changes no search's outcome, but makes one that fails take quadratic time.
_LEADING_ANY = re.compile(r"^(\(\?[is]+\))?\.\*\??(?![*+?{])")


def main() -> None:
    with suppress(ImportError, OSError, ValueError):  # Not every system has this limit.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    while size := sys.stdin.buffer.read(4):
        pattern, texts, seconds = marshal.loads(sys.stdin.buffer.read(int.from_bytes(size)))
        # Its timer needs no GIL, and ends this process even if the parent is gone.
        faulthandler.dump_traceback_later(seconds, exit=True)
        reply = marshal.dumps(answer(pattern, texts))
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write(len(reply).to_bytes(4) + reply)
        sys.stdout.buffer.flush()


def answer(pattern: str, texts: list[bytes] | None) -> Any:
    """Return which texts match in some field; or with no texts, the clues; or why it is invalid."""
    try:
        re.compile(pattern, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError, ValueError) as exc:
        return str(exc)
    if texts is None:
        return clues(_parser.parse(pattern, re.IGNORECASE))
    search = re.compile(_LEADING_ANY.sub(r"\1", pattern), re.IGNORECASE).search
    return [
        place
        for place, text in enumerate(texts)
        if any(map(search, map(bytes.decode, text.split(b"\xff"))))
    ]


def clues(sequence: Any) -> list[list[bytes]]:
    """Return sets of lowercase ASCII strings. A field that matches has one from every set."""
    found: list[list[bytes]] = []
    run = b""
    nodes: list[Any] = [*sequence, (None, None)]
    for operator, value in nodes:
        if operator is _parser.LITERAL and value < 128:
            run += bytes([value]).lower()
            continue
        if run:
            found.append([run])
            run = b""
        if operator in (_parser.SUBPATTERN, _parser.ASSERT):
            found += clues(value[-1])
        elif operator in (_parser.MAX_REPEAT, _parser.MIN_REPEAT) and value[0] > 0:
            found += clues(value[2])
        elif operator is _parser.BRANCH and all(branches := [clues(b) for b in value[1]]):
            found.append([string for branch in branches for string in branch[0]])
    # The set whose shortest string is longest rules out the most.
    return sorted(found, key=lambda strings: -min(map(len, strings)))


if __name__ == "__main__":
    main()
