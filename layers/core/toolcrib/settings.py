"""The settings. No other module reads the environment."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from toolcrib.errors import Invalid

SECRET_PREFIX = "TOOLCRIB_SECRET_"

Words = Annotated[
    tuple[str, ...],
    NoDecode,
    BeforeValidator(lambda v: v.replace(",", " ").split() if isinstance(v, str) else v),
]


class Settings(BaseSettings):
    """Each field is read from `TOOLCRIB_` and its name in capitals."""

    model_config = SettingsConfigDict(
        env_prefix="TOOLCRIB_",
        env_ignore_empty=True,
        frozen=True,
        use_attribute_docstrings=True,
    )

    home: Annotated[Path, BeforeValidator(os.path.expanduser)] = Path("~/.toolcrib")
    """The folder for local data."""
    url: str | None = None
    """A server for the CLI and `Client` to use in place of local data."""
    api_key: SecretStr | None = None
    """The key for that server."""

    model: str = "claude-sonnet-5-6"
    """The Claude model for runs."""
    instructions: str = ""
    """The operator's part of each new thread's system prompt."""
    prefetch: bool = True
    """Hand Claude the tools that clearly match a message before it searches."""
    learn: bool = True
    """Let a caller's successful searches improve its later ones."""
    embedding_model: str = "Xenova/all-MiniLM-L6-v2"
    """The model's name on Hugging Face, or a folder that holds its files."""

    run_max_model_calls: int = Field(30, ge=1)
    """Model calls in one run."""
    run_max_tokens: int = Field(2_000_000, ge=1)
    """Tokens in one run. A token read from the prompt cache counts as a tenth."""
    run_max_seconds: int = Field(1800, ge=1)
    """A run's time at work. Time spent waiting for a person or an earlier run is free."""
    caller_starts_per_minute: int = Field(600, ge=1)
    """Runs and direct calls that one caller may start in a minute."""
    caller_tokens_per_day: int = Field(50_000_000, ge=1)
    """Tokens for one caller in a UTC day, counted as for a run."""
    segment_tokens: int = Field(150_000, ge=2000)
    """The size at which a thread is summarised. Keep it well under the model's context window."""
    approval_seconds: int = Field(86_400, ge=1)
    """How long a call waits for approval, or for its result from the caller."""
    thread_days: float = Field(30, gt=0, le=36_500)
    """How long a thread is kept after its last run."""

    event_bus: str = ""
    """An EventBridge bus that hears of each run that ends or waits."""
    queue_tools: Words = ("*",)
    """Globs for the tools that runs from the jobs queue may use."""
    slack_tools: Words = ("*",)
    """Globs for the tools that runs from Slack may use."""
    slack_approvers: Words = ()
    """Ids of the Slack users who may approve any call."""
    slack_allow_guests: bool = False
    """Also answer guests and people from other workspaces."""
    slack_api_url: str = "https://slack.com/api/"
    """Slack's API, which GovSlack has at another address."""


class AwsSettings(Settings):
    """What the template tells its functions."""

    table: str
    catalog_table: str
    bucket: str
    steps_queue_url: str
    batch_queue_url: str
    jobs_queue_url: str
    jobs_dead_letter_url: str
    secrets_prefix: str
    own_secrets_prefix: str
    claude_workspace_id: str = ""
    opensearch_url: str = ""
    opensearch_index: str = "toolcrib"


def read_settings(**overrides: object) -> Settings:
    try:
        return Settings(**overrides)  # type: ignore[arg-type]
    except ValidationError as exc:
        causes = (f"TOOLCRIB_{str(e['loc'][0]).upper()}: {e['msg']}" for e in exc.errors())
        raise Invalid("; ".join(causes)) from None


def unknown_variables() -> dict[str, str | None]:
    """Return each TOOLCRIB_ variable that nothing reads, with the setting that it is closest to."""
    names = [*AwsSettings.model_fields, "slack_bot_token", "slack_signing_secret"]
    known = [f"TOOLCRIB_{name.upper()}" for name in names]
    return {
        variable: next(iter(get_close_matches(variable, known, cutoff=0.8)), None)
        for variable in os.environ
        if variable.startswith("TOOLCRIB_")
        and not variable.startswith(SECRET_PREFIX)
        and variable not in known
    }


def read_secret(variable: str) -> str | None:
    return os.environ.get(variable)
