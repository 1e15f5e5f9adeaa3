"""Claude's scripts. This function has no rights to data or secrets, and no settings."""

import json
from pathlib import Path
from typing import Any

import toolcrib
from toolcrib.scripts.local import LocalSandbox
from toolcrib.scripts.remote import serve

# The layer's build puts Monty's program beside the package.
_sandbox = LocalSandbox(Path(toolcrib.__file__).parents[1] / "bin/monty")


def handle(event: dict[str, Any], context: object) -> Any:
    return json.loads(serve(_sandbox, json.dumps(event)))
