"""What a `Loop` knows of its conversation: how that begins, and how it is read back."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Literal

from pydantic import BaseModel, ValidationError

from toolcrib.catalog.anthropic_tools import entry_name
from toolcrib.catalog.tool import READ_RESULT_TOOL, SEARCH_TOOL, Json
from toolcrib.client.connection import Connection
from toolcrib.client.functions import Function, definition_of
from toolcrib.errors import Invalid, explain
from toolcrib.operations.loop import open_loop
from toolcrib.operations.tools import list_entries

# Of the results that were cut, the latest are kept up to this size.
_KEPT_CHARS = 4_000_000


class State(BaseModel):
    format: Literal[1] = 1
    system: str
    tools: dict[str, Json]
    # The names that never lead to the catalog, even if it has such a tool.
    own: list[str]
    long_results: dict[str, str] = {}
    # For the calls of the latest reply, so that none is made twice.
    results: dict[str, Json] = {}
    remarks: dict[str, str] = {}

    def put(self, key: str, data: bytes) -> None:
        kept = self.long_results
        kept.pop(key, None)
        kept[key] = data.decode()
        while len(kept) > 1 and sum(map(len, kept.values())) > _KEPT_CHARS:
            del kept[next(iter(kept))]

    def get(self, key: str) -> bytes | None:
        return self.long_results[key].encode() if key in self.long_results else None


def begin(connection: Connection, tools: Iterable[Function | Json], entries: bool) -> State:
    own: dict[str, Json] = {}
    for definition in map(definition_of, tools):
        if (name := entry_name(definition)) in (*own, SEARCH_TOOL, READ_RESULT_TOOL):
            raise Invalid(f"The name {name!r} is taken. Give one of your tools another.")
        own[name] = deepcopy(definition)
    if entries:
        kept = [tool.entry for tool in connection.read_all(list_entries).tools]
        own = {entry_name(entry): entry for entry in kept if entry} | own
    opening = connection.send(open_loop)
    merged = {tool["name"]: tool for tool in opening.tools} | own
    in_order = sorted(merged.items(), key=lambda item: bool(item[1].get("defer_loading")))
    return State(system=opening.system, tools=dict(in_order), own=list(own))


def resume(saved: str) -> State:
    try:
        return State.model_validate_json(saved)
    except ValidationError as exc:
        raise Invalid(f"That is not what `Loop.save` gives. {explain(exc.errors())}") from None
