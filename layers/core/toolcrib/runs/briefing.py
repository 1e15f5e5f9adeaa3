"""What Claude is told of the sources: a line on each, and more with a source's first tool."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence

from pydantic import BaseModel

from toolcrib.catalog.target import credentials_in, is_personal
from toolcrib.catalog.tool import Tool
from toolcrib.ports import Store
from toolcrib.tables import Table

# The system prompt may not grow with the catalog. The largest sources are described, as far as
# this room lasts, and some more are only named.
_DESCRIPTIONS_CHARS = 600
_NAMES_CHARS = 400
_SOURCES_READ = 12
# Every new thread needs the same few rows, which are in one partition.
_KEEP_S = 60

_SHARED_ACCOUNT = (
    "Its calls are made as one shared account, not as the person who is speaking. "
    'So its "me" or "my" is that account: look the person up by name, or ask.'
)
_OWN_ACCOUNT = (
    'Its calls are made as the person who is speaking, so its "me" or "my" is that person.'
)


class _About(BaseModel):
    """The part of a stored source that is for Claude."""

    description: str | None = None
    instructions: str = ""


class Briefing:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._sources = Table(store, "sources", _About)
        self._clock = clock
        self._kept: tuple[float, dict[str, _About]] = (0, {})

    def list_sources(self, sources: Sequence[tuple[str, int]]) -> str:
        """Describe sources, which come with their sizes, the largest first."""
        names = [name for name, _ in sources]
        about = self._about(names[:_SOURCES_READ])
        lines, named = [], []
        description_room, name_room = _DESCRIPTIONS_CHARS, _NAMES_CHARS
        for name in names:
            description = about[name].description if name in about else None
            if description and len(line := f"- {name}: {description}") <= description_room:
                lines.append(line)
                description_room -= len(line)
            elif len(name) <= name_room:
                named.append(name)
                name_room -= len(name) + 2
            else:
                break
        if unnamed := len(names) - len(lines) - len(named):
            named.append(f"and {unnamed} more")
        if not lines:
            return f"The catalog has tools from: {', '.join(named)}." if named else ""
        others = [f"- {', '.join(named)}"] if named else []
        return "\n".join(["The catalog has tools from:", *lines, *others])

    def introduce(self, new: Iterable[Tool], loaded: Collection[str] = ()) -> str:
        """Tell of each source of which Claude gets tools now, and has had none before."""
        known = {name.partition("__")[0] for name in loaded if "__" in name}
        firsts = {tool.source: tool for tool in new if tool.source and tool.source not in known}
        notes = []
        for name, about in self._about(list(firsts)).items():
            facts = _on_account(firsts[name])
            if about.instructions:
                # They are quoted, so that they cannot pass for the operator's or the user's words.
                quoted = json.dumps(about.instructions, ensure_ascii=False)
                facts.append(f"Its server gives this guide to its own tools: {quoted}")
            if facts:
                notes.append(f"[On the source {name}. {' '.join(facts)}]")
        return "\n".join(notes)

    def _about(self, names: list[str]) -> dict[str, _About]:
        read_at, kept = self._kept
        if self._clock() - read_at > _KEEP_S:
            kept = {}
            self._kept = (self._clock(), kept)
        if unread := [name for name in names if name not in kept]:
            rows = self._sources.rows(unread)
            kept.update({name: rows[name].value if name in rows else _About() for name in unread})
        return {name: kept[name] for name in names}


def _on_account(tool: Tool) -> list[str]:
    """Say whom the tool's calls are made as, if they carry a credential."""
    if is_personal(tool.auth):
        return [_OWN_ACCOUNT]
    target = tool.target.model_dump_json() if tool.target else ""
    return [_SHARED_ACCOUNT] if credentials_in(tool.auth) or "${" in target else []
