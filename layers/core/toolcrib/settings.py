"""The settings. No other module reads the environment."""

import json
import logging
import os
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from toolcrib.errors import Invalid

_PREFIX = "TOOLCRIB_"
SECRET_PREFIX = "TOOLCRIB_SECRET_"

# How alike, from 0 to 1, a name must be to a setting's to count as a slip for it. The second
# figure is for a name whose prefix is misspelt too, since that may be another program's.
_NEAR_MISS, _NEAR_MISS_OF_PREFIX = 0.6, 0.9

_T = TypeVar("_T")
Words = Annotated[
    tuple[_T, ...],
    NoDecode,
    BeforeValidator(lambda v: v.replace(",", " ").split() if isinstance(v, str) else v),
]
# A glob for tools' names, in which only `*` and `?` are special. A leading `!` excludes.
Glob = Annotated[str, Field(pattern=r"^!?[A-Za-z0-9_*?-]{1,128}$")]
SLACK_MEMBER_ID = r"^[UW][A-Z0-9]+$"
_SlackMemberId = Annotated[str, Field(pattern=SLACK_MEMBER_ID)]

log = logging.getLogger(__name__)


class Group(BaseModel):
    """What the members of one of the issuer's groups may do."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    role: Literal["search", "agent", "admin"] = "agent"
    tools: tuple[Glob, ...] = ()
    agents: tuple[str, ...] = ()


_Groups = Annotated[
    dict[str, Group] | None,
    NoDecode,
    BeforeValidator(lambda v: json.loads(v or "null") if isinstance(v, str) else v),
]


class Settings(BaseSettings):
    """Each field is read from `TOOLCRIB_` and its name in capitals."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX,
        frozen=True,
        use_attribute_docstrings=True,
    )

    home: Annotated[Path, BeforeValidator(os.path.expanduser)] = Path("~/.toolcrib")
    """The folder for local data."""
    url: str | None = None
    """A server for the CLI and `Client` to use in place of local data."""
    api_key: SecretStr | None = None
    """The key to act with, on that server or on local data."""
    public_url: str = Field("", pattern=r"^(https?://[^\s?#{}]+)?$")
    """Where browsers reach toolcrib. By default it is the stack's address, or else loopback."""

    model: str = "claude-sonnet-5-6"
    """The Claude model for runs."""
    provider: Literal["anthropic", "bedrock", "vertex"] = "anthropic"
    """Who serves Claude: `anthropic`, [`bedrock` or `vertex`](providers.md)."""
    bedrock_geography: str = Field("global", pattern=r"^[a-z-]+$")
    """Where Bedrock may work on a request: `global`, or a geography such as `us` or `eu`."""
    vertex_project: str = Field("", pattern=r"^[a-z0-9.:-]*$")
    """The id of the Google Cloud project, for Vertex AI."""
    vertex_region: str = Field("global", pattern=r"^[a-z0-9-]+$")
    """Vertex AI's region."""
    anthropic_workspace_id: str = Field("", pattern=r"^[\w-]*$")
    """The workspace to act in, for a Claude key that is not scoped to one."""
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
    user_tokens_per_day: int = Field(10_000_000, ge=1)
    """The part of those that one `user` of a caller may have."""
    segment_tokens: int = Field(150_000, ge=2000)
    """The size at which a thread is summarised. Keep it well under the model's context window."""
    approval_seconds: int = Field(86_400, ge=1)
    """How long a call waits for approval, or for its result from the caller."""
    thread_days: float = Field(30, gt=0, le=36_500)
    """How long a thread is kept after its last run."""
    audit_days: float = Field(400, gt=0, le=36_500)
    """How long audit records and usage are kept."""

    oidc_issuer: str = Field(
        "", pattern=r"^$|^https://|^http://(localhost|127\.0\.0\.1)(:\d+)?(/|$)"
    )
    """An OpenID provider whose access tokens work as keys do."""
    oidc_audience: Words[str] = ()
    """The public URL of `/mcp`, and then any other audience that a token may have."""
    oidc_scopes: Words[str] = ()
    """The scopes that a token must have."""
    oidc_groups: _Groups = None
    """A JSON object with each group's `tools`, `agents` and `role`."""
    oidc_groups_claim: str = "groups"
    """The claim that lists a person's groups."""

    event_bus: str = ""
    """An EventBridge bus that hears of each run that ends or waits."""
    queue_tools: Words[Glob] = ("*",)
    """Globs for the tools that runs from the jobs queue may use."""
    slack_tools: Words[Glob] = ("*",)
    """Globs for the tools that runs from Slack may use."""
    slack_approvers: Words[_SlackMemberId] = ()
    """Ids of the Slack users who may approve any call."""
    slack_allow_guests: bool = False
    """Also answer guests and people from other workspaces."""
    slack_api_url: str = "https://slack.com/api/"
    """Slack's API, which GovSlack has at another address."""

    @property
    def thread_s(self) -> float:
        """How long a thread is kept, and so whatever is of use only with its thread."""
        return self.thread_days * 86_400

    @model_validator(mode="after")
    def _sign_in_is_whole(self) -> Self:
        needed = {
            "ISSUER": self.oidc_issuer,
            "AUDIENCE": self.oidc_audience,
            "GROUPS": self.oidc_groups,
        }
        missing = [f"{_PREFIX}OIDC_{name}" for name, value in needed.items() if not value]
        if missing and (any(needed.values()) or self.oidc_scopes):
            raise Invalid(f"To take an issuer's tokens, set {' and '.join(missing)} too.")
        if self.oidc_audience and not self.oidc_audience[0].startswith(("https://", "http://")):
            raise Invalid(f"{_PREFIX}OIDC_AUDIENCE must begin with the public URL of /mcp.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _nothing_is_dropped(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Refuse what would leave a default in force, which may be to allow everything."""
        for variable, meant in unread_variables(cls).items():
            if meant:
                raise Invalid(f"{variable} is not a setting. Did you mean {meant}?")
            _warn_once(variable)
        for name, field in cls.model_fields.items():
            is_empty = isinstance(values.get(name), str) and not values[name].strip()
            # Empty means "none" for a list, and for a setting that has none by default.
            may_be_none = isinstance(field.default, tuple) or field.default in ("", None)
            # Without a key the caller is the local admin, so a key that got lost must be noticed.
            if is_empty and (name == "api_key" or not may_be_none):
                raise Invalid(f"{_PREFIX}{name.upper()} is empty. Give it a value, or unset it.")
        return values

    @model_validator(mode="after")
    def _fit_the_provider(self) -> Self:
        """A provider's setting without that provider would send requests to another one."""
        for name, field in Settings.model_fields.items():
            provider = name.partition("_")[0]
            is_of_another = provider in {"anthropic", "bedrock", "vertex"} - {self.provider}
            if is_of_another and getattr(self, name) != field.default:
                raise Invalid(f"{_PREFIX}{name.upper()} needs TOOLCRIB_PROVIDER={provider}.")
        if self.provider == "vertex" and not self.vertex_project:
            raise Invalid("TOOLCRIB_PROVIDER=vertex needs TOOLCRIB_VERTEX_PROJECT.")
        return self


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
    connections_key: str = ""
    sandbox_function: str = ""
    # Where Lambda Web Adapter looks for the streaming function's server.
    stream_port: int = 8080
    claude_workspace_id: str = ""
    opensearch_url: str = ""
    opensearch_index: str = "toolcrib"


def read_settings(**overrides: object) -> Settings:
    try:
        return Settings(**overrides)  # type: ignore[arg-type]
    except ValidationError as exc:
        causes = (f"TOOLCRIB_{str(e['loc'][0]).upper()}: {e['msg']}" for e in exc.errors())
        raise Invalid("; ".join(causes)) from None


def unread_variables(settings: type[Settings] = Settings) -> dict[str, str | None]:
    """Return each variable that is meant for toolcrib but not read, with its near miss."""
    is_deployed = issubclass(settings, AwsSettings)
    names = [name.upper() for name in settings.model_fields]
    own_secrets = ["SLACK_BOT_TOKEN", "SLACK_SIGNING_SECRET"]
    if not is_deployed:  # A stack's secrets are in Secrets Manager.
        names += own_secrets
    unread: dict[str, str | None] = {}
    for variable in os.environ:
        upper = variable.upper()  # Settings are read in either case.
        name = upper.removeprefix(_PREFIX)
        is_secret = variable.startswith(SECRET_PREFIX) or name in own_secrets
        if not upper.startswith(_PREFIX):
            known = [_PREFIX + each for each in names] if upper.startswith("TO") else []
            for meant in get_close_matches(upper, known, 1, _NEAR_MISS_OF_PREFIX):
                unread[variable] = meant
        elif name in names or (is_secret and not is_deployed):
            continue
        elif name.lower() in AwsSettings.model_fields or is_secret:
            unread[variable] = None
        else:
            near = get_close_matches(name, names, 1, _NEAR_MISS)
            unread[variable] = _PREFIX + near[0] if near else None
    return unread


@cache
def _warn_once(variable: str) -> None:
    log.warning("%s has no effect: it is not a setting here.", variable)


def wants_traces() -> bool:
    """Whether OpenTelemetry's own variables name a place to send spans to."""
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "")
    return "otlp" in exporters if exporters else any(map(os.environ.get, endpoints))


def read_secret(variable: str) -> str | None:
    return os.environ.get(variable)
