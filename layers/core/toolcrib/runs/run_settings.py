"""The settings that a run was accepted with. Whichever process works it goes by these."""

from pydantic import BaseModel, ConfigDict

from toolcrib.claude.usage import Usage


class RunSettings(BaseModel):
    """Each field is a copy of the setting with its name."""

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

    def overtime(self, worked_s: float) -> str | None:
        """Say why a run may take no further step, if its time is up."""
        return _used_up("seconds", worked_s, self.run_max_seconds)

    def overspent(self, usage: Usage) -> str | None:
        """Say why a run may make no further model call, if it may not."""
        calls = _used_up("model_calls", usage.model_calls, self.run_max_model_calls)
        return calls or _used_up("tokens", usage.budget_tokens, self.run_max_tokens)


def _used_up(unit: str, amount: float, limit: int) -> str | None:
    if amount < limit:
        return None
    return (
        f"The run has used its budget of {limit:,} {unit.replace('_', ' ')} "
        f"(TOOLCRIB_RUN_MAX_{unit.upper()})."
    )
