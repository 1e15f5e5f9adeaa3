"""A tool in the catalog is made of three layers: its source's settings, its definition, and an
admin's overrides. A record keeps the last two apart, so that either can change without the other.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.catalog.names import prefix_of
from toolcrib.catalog.policy import tightened
from toolcrib.catalog.tool import Json, Tool
from toolcrib.sources.overrides import Overrides, overrides_for
from toolcrib.sources.source import Source, needs_approval, origin_in

# These only make sense together, so overriding one overrides all.
SCHEMA_FIELDS = {"input_schema", "input_examples", "original", "entry"}


class ToolSettings(Overrides):
    """Overrides for one tool. They outlast syncs and imports; null takes one back."""

    # These are overridden by replacing the tool, and can only be taken back here.
    input_schema: None = None
    target: None = None
    auth: None = None


class StoredTool(BaseModel):
    """Each tool of a source has one. Any other tool gets one with its first override."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # The tool as admitted, with only the fields that were stated.
    definition: Json
    overrides: Json = {}
    # A tool that its source dropped, or an admin deleted, keeps its record in case it returns.
    state: Literal["listed", "dropped", "deleted"] = "listed"
    # A hash of the definition and settings that the last import used. While it fits, an import
    # passes over the tool.
    digest: str = Field("", exclude_if=lambda digest: not digest)
    # The operation came after the source's first import, and no admin has accepted it with
    # --loosen. So the source's overrides by glob may tighten it, but not loosen it.
    unvouched: bool = Field(False, exclude_if=lambda unvouched: not unvouched)

    @classmethod
    def of(cls, tool: Tool) -> "StoredTool":
        """Make the record of a stored tool that has none."""
        definition = tool.model_dump(mode="json", exclude_defaults=True)
        definition["requires_approval"] = tool.requires_approval
        if tool.requires_approval != tool.read_only:
            del definition["requires_approval"]  # It goes on following `read_only`.
        judged = tightened(definition, tool.own_name, from_openapi=False)
        if judged.get("destructive") and not tool.destructive and not tool.read_only:
            definition["destructive"] = False  # Its author's word is not to be taken for silence.
        return cls(definition=definition)

    @property
    def name(self) -> str:
        return str(self.definition.get("name"))

    @property
    def source(self) -> str | None:
        return self.definition.get("source")

    @property
    def own_name(self) -> str:
        original = self.definition.get("original")
        return original["name"] if original else self.name.removeprefix(prefix_of(self.source))

    def but(self, **changes: object) -> "StoredTool":
        """Return a changed copy. It has no digest, so the next import looks at the tool afresh."""
        return self.model_copy(update={"digest": "", **changes})

    def tool(self, source: Source | None) -> Tool:
        # A later release may have stored fields that this one does not know.
        return Tool.model_validate(self._fields(source), extra="ignore")

    def runs_unasked(self, source: Source | None) -> bool:
        """Whether `tool` can be called without approval, which is quicker to say than to build."""
        fields = self._fields(source)
        asks = fields.get("requires_approval", not fields.get("read_only"))
        return not asks and fields.get("enabled", True) and not fields.get("entry")

    def judged(self, source: Source | None) -> Json:
        """Return the definition under today's rules, whichever release stored it."""
        from_openapi = source is not None and source.kind == "openapi"
        return tightened(self.definition, self.own_name, from_openapi=from_openapi)

    def by_glob(self, source: Source | None) -> Json:
        """Return the source's overrides for this tool. The tool's own come on top of them."""
        if not source or not source.overrides:
            return {}
        may_loosen = not self.unvouched
        return overrides_for(
            source.overrides, self.own_name, self.definition, may_loosen=may_loosen
        )

    def _fields(self, source: Source | None) -> Json:
        by_glob = self.by_glob(source)
        fields = {**self.judged(source), **by_glob, **self.overrides}
        if "hints" in self.overrides or "hints" in by_glob:
            layers = (self.definition, by_glob, self.overrides)
            fields["hints"] = list(
                dict.fromkeys(h for each in layers for h in each.get("hints", ()))
            )
        if fields.get("read_only") and fields.get("destructive"):
            del fields["destructive" if "read_only" in self.overrides else "read_only"]
        if source:
            fields.setdefault("requires_approval", needs_approval(source.approval, fields))
            fields.setdefault("defer_loading", source.defer_loading)
            fields.setdefault("timeout_seconds", source.timeout_seconds)
            if not source.enabled and "enabled" not in self.overrides:
                fields["enabled"] = False
            if source.auth and source.origin and origin_in(fields) == source.origin:
                fields.setdefault("auth", source.auth)
        return fields
