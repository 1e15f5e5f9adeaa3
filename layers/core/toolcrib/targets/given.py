"""Values of an MCP server's settings that come from a client's file, and are never stored."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import ValidationError

from toolcrib.catalog.target import SECRET_REFERENCE, ClientFile, McpServer, StdioServer
from toolcrib.errors import Invalid, NotFound, explain
from toolcrib.ports import Secrets
from toolcrib.targets.redaction import REDACTED

# A shorter value, such as `-y`, would match all over a message.
_MIN_CHARS = 4

Server = TypeVar("Server", bound=McpServer | StdioServer)


@dataclass(frozen=True)
class GivenValues:
    # By the names of the secrets that stand for them in the catalog.
    values: dict[str, str] = field(default_factory=dict, repr=False)
    # The values, and parts of them, that may be credentials.
    to_redact: list[str] = field(default_factory=list, repr=False)

    def fill(self, server: Server, secrets: Secrets) -> Server:
        """Put the values in place of their references. A secret that is set comes first."""
        unset = _unset(list(self.values), secrets)
        in_json = {name: json.dumps(self.values[name])[1:-1] for name in unset}
        stored = server.model_dump_json(exclude={"file"})
        filled = SECRET_REFERENCE.sub(lambda found: in_json.get(found[1], found[0]), stored)
        try:
            return server.model_validate_json(filled)  # type: ignore[return-value]
        except ValidationError as exc:
            raise Invalid(explain(exc.errors())) from None

    def removed_from(self, message: str) -> str:
        """Take every value out of an error, where even a plain one is not needed."""
        for value in sorted(self.values.values(), key=len, reverse=True):
            if len(value) >= _MIN_CHARS:
                message = message.replace(value, REDACTED)
        return message


ReadValues = Callable[[ClientFile], GivenValues]


def values_for(
    server: McpServer | StdioServer, secrets: Secrets, read: ReadValues | None
) -> GivenValues:
    """Read the server's file, unless secrets stand in for all that it holds."""
    if read and server.file and _unset(list(server.file.secrets), secrets):
        return read(server.file)
    return GivenValues()


def _unset(names: list[str], secrets: Secrets) -> set[str]:
    unset = set(names)
    for name in names:
        with suppress(NotFound):
            secrets.get(name)
            unset.remove(name)
    return unset
