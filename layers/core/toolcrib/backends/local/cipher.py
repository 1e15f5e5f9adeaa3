"""Encryption with a key in a file that only its owner can read. The first use makes it."""

import os
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from toolcrib.backends.sealing import KEY_BYTES, seal, unseal


class FileCipher:
    def __init__(self, path: Path) -> None:
        self._path = path

    def encrypt(self, text: str, context: str) -> str:
        return seal(self._key, text, context)

    def decrypt(self, sealed: str, context: str) -> str:
        return unseal(self._key, sealed, context)

    @cached_property
    def _key(self) -> bytes:
        if not self._path.exists():
            with tempfile.NamedTemporaryFile(dir=self._path.parent, buffering=0) as draft:
                draft.write(os.urandom(KEY_BYTES))
                os.fsync(draft.fileno())
                # A link never replaces a file, so processes that race end up with one key.
                with suppress(FileExistsError):
                    os.link(draft.name, self._path)
        return self._path.read_bytes()
