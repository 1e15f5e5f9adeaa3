"""Claude's scripts. This function has no rights to data or secrets, and no settings."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import toolcrib
from toolcrib.scripts.local import LocalSandbox
from toolcrib.scripts.remote import serve


def _program() -> Path:
    """Return Monty's program, which the layer's build puts beside the package."""
    program = Path(toolcrib.__file__).parents[1] / "bin/monty"
    # Some ways of zipping or unzipping a layer lose its files' modes, and a layer is read-only.
    if not os.access(program, os.X_OK):
        program = Path(shutil.copy(program, tempfile.mkdtemp()))
        program.chmod(0o700)
    return program


_sandbox = LocalSandbox(_program())


def handle(event: dict[str, Any], context: object) -> Any:
    return json.loads(serve(_sandbox, json.dumps(event)))
