"""Gives the tools that an earlier release stored today's policy, as they are read.

Nothing is migrated, so there is no moment after an upgrade at which the old policy holds.
"""

from toolcrib.catalog.policy import tightened
from toolcrib.catalog.target import HttpTarget
from toolcrib.catalog.tool import Tool
from toolcrib.ports import Store
from toolcrib.sources.source import Source
from toolcrib.sources.stored_tool import StoredTool
from toolcrib.tables import Table


def rejudged(store: Store, tools: list[Tool]) -> list[Tool]:
    """Build each doubtful tool again from its record, which knows an admin's overrides."""
    doubtful = [tool for tool in tools if _is_doubtful(tool)]
    if not doubtful:
        return tools
    records = Table(store, "records", StoredTool).rows([tool.name for tool in doubtful])
    sources = Table(store, "sources", Source).rows({t.source for t in doubtful if t.source})
    rebuilt = {}
    for tool in doubtful:
        record = records[tool.name].value if tool.name in records else StoredTool.of(tool)
        source = sources[tool.source].value if tool.source in sources else None
        today = record.tool(source)
        # Only the policy is taken, and never a looser one: the source may be in mid-change.
        rebuilt[tool.name] = tool.model_copy(
            update={
                "read_only": tool.read_only and today.read_only,
                "destructive": tool.destructive or today.destructive,
                "requires_approval": tool.requires_approval or today.requires_approval,
                "allow_slashes": today.allow_slashes,
            }
        )
    return [rebuilt.get(tool.name, tool) for tool in tools]


def _is_doubtful(tool: Tool) -> bool:
    """Whether today's rules could give another policy. This costs no read."""
    if not isinstance(tool.target, HttpTarget):
        return False
    fields = {
        "target": {"type": "http", "method": tool.target.method, "url": tool.target.url},
        "description": tool.description,
        "input_schema": (tool.original or tool).input_schema,
        "read_only": tool.read_only,
    }
    fields |= {flag: True for flag in ("destructive", "allow_slashes") if getattr(tool, flag)}
    return tightened(fields, tool.own_name, from_openapi=bool(tool.source)) != fields
