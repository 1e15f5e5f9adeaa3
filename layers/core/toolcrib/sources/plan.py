"""The writes that bring tools in line with their records, and the report of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.names import prefix_of
from toolcrib.catalog.tool import Tool
from toolcrib.errors import Conflict
from toolcrib.ports import Write
from toolcrib.sources.report import Report
from toolcrib.sources.source import Source
from toolcrib.sources.stored_tool import StoredTool

T = TypeVar("T")
_ATTEMPTS = 5


def retrying(work: Callable[[], T]) -> T:
    """Read and write again if another admin changed the same tool meanwhile."""
    for _ in range(_ATTEMPTS):
        try:
            return work()
        except Conflict:
            continue
    raise Conflict("Others keep changing the same tools. Try again.")


@dataclass
class Plan:
    stored: dict[str, Tool]
    report: Report = field(default_factory=Report)
    tools: dict[str, Tool] = field(default_factory=dict)
    records: dict[str, Write] = field(default_factory=dict)

    def set(self, tool: Tool) -> None:
        """Write the tool, unless it is stored as it is."""
        if (old := self.stored.get(tool.name)) is None:
            self.report.added.append(tool.name)
        elif old.model_dump_json() != tool.model_dump_json():
            self.report.changed[tool.name] = differences(old, tool)
        else:
            return
        self.tools[tool.name] = tool

    def rebuild(self, record: StoredTool, source: Source) -> None:
        """Bring a stored tool in line with its source's settings."""
        self.set(record.tool(source))
        if record.name in self.tools:
            self.records[record.name] = record.put()

    def report_stored(self, record: StoredTool, source: Source | None) -> None:
        self.report.stored.append(record.name)
        self.report.without_approval += record.runs_unasked(source)
        if record.name != prefix_of(record.source) + record.own_name:
            self.report.renamed[record.name] = record.own_name

    def keep(self, record: StoredTool, earlier: StoredTool | None) -> None:
        if earlier is None or earlier.model_dump_json() != record.model_dump_json():
            self.records[record.name] = record.put_over(earlier)

    def apply(self, catalog: Catalog) -> None:
        catalog.write(self.tools, self.records)


def differences(old: Tool, new: Tool) -> list[str]:
    """Compared as text, since Python holds 1, 1.0 and true equal and ignores the order of keys."""
    return [
        name
        for name in Tool.model_fields
        if old.model_dump_json(include={name}) != new.model_dump_json(include={name})
    ]
