"""What an import or a sync did."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.catalog.tool import Tool
from toolcrib.errors import Forbidden, Invalid
from toolcrib.formats.refusal import Refusal


class Report(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    stored: list[str] = []
    """Every tool that was taken, whether or not it changed."""
    refused: list[Refusal] = []
    added: list[str] = []
    changed: dict[str, list[str]] = {}
    """The fields that changed, by tool."""
    removed: list[str] = []
    renamed: dict[str, str] = {}
    """The given name of each tool whose name was repaired, by its new one."""
    held: list[str] = []
    """Tools that still wait for approval, although their new definitions would not."""
    waiting_gets: list[str] = []
    """GET operations that wait for approval, because nothing shows that they only read."""
    without_approval: int = 0
    """How many of the stored tools run without approval."""
    overruled: dict[str, list[str]] = Field({}, exclude_if=lambda tools: not tools)
    """By tool: the settings in which its own overrides contradict its source's."""
    shown: dict[str, Tool] = Field({}, exclude_if=lambda tools: not tools)
    """The new and changed tools that the request's `show` names."""
    notes: list[str] = []
    dry_run: bool = False
    task_id: str | None = None
    """Set if the work was left to the worker. The task's own report then says what was done."""

    @contextmanager
    def refusing(self, name: str) -> Iterator[None]:
        """Report what is wrong with one tool or source, so that the others can go on."""
        try:
            yield
        except (Invalid, Forbidden) as exc:
            self.refused.append(Refusal(name=name, reason=str(exc)))

    def add(self, other: "Report") -> None:
        self.stored += other.stored
        self.refused += other.refused
        self.added += other.added
        self.changed |= other.changed
        self.removed += other.removed
        self.renamed |= other.renamed
        self.overruled |= other.overruled
        self.shown |= other.shown
        self.held += other.held
        self.waiting_gets += other.waiting_gets
        self.without_approval += other.without_approval
        self.notes = list(dict.fromkeys(self.notes + other.notes))
