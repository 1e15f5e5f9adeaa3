"""How a source's globs and tags match, and which of them match nothing."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from toolcrib.catalog.names import prefix_of, tool_name
from toolcrib.catalog.tool import Json


def parts_of(filters: Iterable[str]) -> list[str]:
    """Split each filter at its commas."""
    return [part.strip() for each in filters for part in each.split(",") if part.strip()]


def matches(glob: str, name: str, source: str | None) -> bool:
    """Match a tool's own name or its name in the catalog, in any case."""
    glob, prefix = glob.lower(), prefix_of(source)
    spellings = [name, tool_name(name, source).removeprefix(prefix)]
    # The prefix counts only where it is meant, or `s*` would match every tool of the source `shop`.
    if prefix and glob.startswith((prefix.lower(), "*__")):
        spellings += [prefix + each for each in spellings]
    return any(fnmatchcase(each.lower(), glob) for each in spellings)


def tags_of(raw: Json) -> set[str]:
    tags = raw.get("tags")
    return {part.lower() for part in parts_of(map(str, tags))} if isinstance(tags, list) else set()


def idle_globs(globs: Iterable[str], names: Collection[str], source: str | None) -> list[str]:
    """Return the globs that match none of the names."""
    return [g for g in parts_of(globs) if not any(matches(g, name, source) for name in names)]
