"""Large values as files."""

import errno
import os
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path

from toolcrib.errors import Unavailable

# Room that is left for the store, so that a run can still end and a key can be revoked.
_RESERVE_BYTES = 2_000_000
# No write takes this long, so an older draft is that of a process that was killed.
_ABANDONED_S = 600


class FileBlobs:
    def __init__(self, root: Path) -> None:
        self._root = root
        # A value is written here first, and moved to its place once it is whole.
        self._drafts = root / "drafts"
        with suppress(FileNotFoundError):
            root.chmod(0o700)
            for draft in self._drafts.iterdir():
                if draft.stat().st_mtime < time.time() - _ABANDONED_S:
                    draft.unlink()

    def get(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, key: str, value: bytes) -> None:
        path, draft = self._root / key, self._drafts / secrets.token_hex(8)
        try:
            self._root.mkdir(0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(self._root).free < len(value) + _RESERVE_BYTES:
                raise OSError(errno.ENOSPC, "the disk is full")
            self._drafts.mkdir(exist_ok=True)
            draft.touch(0o600)
            with draft.open("wb") as file:
                file.write(value)
                file.flush()
                os.fsync(file.fileno())
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(path)
        except OSError as exc:
            cause = f"Cannot store {len(value):,} bytes in {self._root}: {exc.strerror}."
            raise Unavailable(cause) from exc
        finally:
            draft.unlink(missing_ok=True)

    def delete(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root / folder)
