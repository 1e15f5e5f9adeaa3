"""The settings that a run was accepted with. Whichever process works it goes by these."""

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.claude.usage import Usage
from toolcrib.runs.agents import SavedAgent


class RunSettings(BaseModel):
    """Each field but `agent` is a copy of the setting with its name, or the agent's own."""

    model_config = ConfigDict(frozen=True, from_attributes=True)

    model: str
    instructions: str
    prefetch: bool
    run_max_model_calls: int
    run_max_tokens: int
    run_max_seconds: int
    segment_tokens: int
    approval_seconds: int
    thread_days: float
    agent: SavedAgent | None = Field(None, exclude_if=lambda agent: agent is None)

    def with_agent(self, agent: SavedAgent) -> "RunSettings":
        instructions = "\n\n".join(filter(None, [self.instructions, agent.instructions]))
        # Every run stores this, so it leaves out what only serves to choose the agent.
        kept = agent.model_copy(update={"callers": [], "slack_channels": [], "instructions": ""})
        fields = {"model": agent.model or self.model, "instructions": instructions, "agent": kept}
        return self.model_copy(update=fields)

    @property
    def out_of_tokens(self) -> str:
        return _used_up("tokens", self.run_max_tokens)

    def overtime(self, worked_s: float) -> str | None:
        """Say why a run may take no further step, if its time is up."""
        limit = self.run_max_seconds
        return _used_up("seconds", limit) if worked_s >= limit else None

    def overspent(self, usage: Usage, input_tokens: int) -> str | None:
        """Say why a run may not make a model call with this much input, if it may not."""
        if usage.model_calls >= self.run_max_model_calls:
            return _used_up("model_calls", self.run_max_model_calls)
        has_room = usage.budget_tokens + input_tokens < self.run_max_tokens
        return None if has_room else self.out_of_tokens


def _used_up(unit: str, limit: int) -> str:
    return (
        f"The run has used its budget of {limit:,} {unit.replace('_', ' ')} "
        f"(TOOLCRIB_RUN_MAX_{unit.upper()})."
    )
