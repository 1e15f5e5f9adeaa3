"""Where a tool runs, and the credentials that go with it."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

# A reference to a secret. The value itself never enters the catalog.
SecretName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")]


class _Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class HttpTarget(_Spec):
    type: Literal["http"]
    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] = "POST"
    url: str


class McpTarget(_Spec):
    """A tool of an MCP server that is reached over Streamable HTTP."""

    type: Literal["mcp"]
    url: str
    tool: str
    secret_headers: dict[str, SecretName] = {}


class StdioTarget(_Spec):
    """A tool of an MCP server that runs as a command. Only the local CLI can register one."""

    type: Literal["stdio"]
    command: str
    args: tuple[str, ...] = ()
    cwd: str | None = None
    secret_env: dict[str, SecretName] = {}
    tool: str


class LambdaTarget(_Spec):
    type: Literal["lambda"]
    function: str


Target = Annotated[HttpTarget | McpTarget | StdioTarget | LambdaTarget, Field(discriminator="type")]


class BearerAuth(_Spec):
    type: Literal["bearer"]
    secret: SecretName


Auth = BearerAuth
