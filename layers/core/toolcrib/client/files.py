"""Write a file so that a failure leaves the earlier one whole."""

import os
import secrets
import shutil
from pathlib import Path


def replace_file(path: Path, data: bytes, mode: int = 0o666) -> None:
    """`mode` is for a new file, and the umask applies to it. An existing one keeps its own."""
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        path.write_bytes(data)
        return
    path = path.resolve()  # A link goes on pointing to the file.
    draft = path.with_name(f".toolcrib-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as exc:
        raise OSError(exc.errno, exc.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
