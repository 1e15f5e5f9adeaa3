"""A source's overrides by glob, which reach its tools of today and those that it gains later."""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from toolcrib.catalog.policy import WRITING_METHODS
from toolcrib.catalog.tool import MAX_TIMEOUT_S, Json
from toolcrib.sources.filters import matches

MAX_HINTS = 100
# The overrides with which an admin vouches for an operation.
LOOSENINGS = {
    "read_only": True,
    "idempotent": True,
    "destructive": False,
    "requires_approval": False,
    "allow_slashes": True,
}


class Overrides(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: bool | None = None
    defer_loading: bool | None = None
    requires_approval: bool | None = None
    timeout_seconds: float | None = Field(None, gt=0, le=MAX_TIMEOUT_S)
    read_only: bool | None = None
    idempotent: bool | None = None
    destructive: bool | None = None
    allow_slashes: bool | None = None
    description: str | None = Field(None, max_length=100_000)
    # These are added to the hints that the tool has.
    hints: list[Annotated[str, Field(max_length=1000)]] | None = Field(None, max_length=MAX_HINTS)


class GlobOverride(Overrides):
    """Overrides for the source's tools whose names match one of the globs in `tools`."""

    tools: list[Annotated[str, Field(pattern=r"^[^!,\s][^,]{0,199}$")]] = Field(
        min_length=1, max_length=100
    )

    @model_validator(mode="after")
    def _one_effect(self) -> Self:
        if self.read_only and self.destructive:
            raise ValueError("a tool cannot be both read_only and destructive")
        return self

    @property
    def stated(self) -> Json:
        return {key: value for key, value in self if value is not None and key != "tools"}

    @property
    def loosens(self) -> bool:
        return any(getattr(self, key) is value for key, value in LOOSENINGS.items())


def overrides_for(
    rules: Iterable[GlobOverride], name: str, definition: Json, *, may_loosen: bool
) -> Json:
    """Join the rules that match a tool's own name. Of two that disagree, the later one wins."""
    joined: Json = {}
    is_write = (definition.get("target") or {}).get("method") in WRITING_METHODS
    for rule in rules:
        if not any(matches(glob, name, definition.get("source")) for glob in rule.tools):
            continue
        for key, value in rule.stated.items():
            is_withheld = not may_loosen and LOOSENINGS.get(key) is value
            if is_withheld or (key == "read_only" and value and is_write):
                continue
            if key in ("read_only", "destructive") and value:
                joined |= {"read_only": False, "destructive": False}
            joined[key] = [*joined.get(key, ()), *value] if key == "hints" else value
    if definition.get("entry"):  # One of Anthropic's own entries is deferred inside `entry`.
        joined.pop("defer_loading", None)
    return joined
