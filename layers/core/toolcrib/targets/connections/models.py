"""What a connection is for, whose it is, and what it holds."""

import hashlib
from typing import Annotated, Self
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.catalog.target import Auth, ConnectedAuth, connected_in, credentials_in, origin_of
from toolcrib.catalog.tool import Tool

# It has to fit in a header.
Token = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$", max_length=16_000, repr=False)]

# A token is renewed this long before it ends, so that it does not end on the way.
_MARGIN_S = 60


class Service(BaseModel):
    """What a user connects to: a source, or a tool that has none."""

    model_config = ConfigDict(frozen=True)

    name: str
    # An MCP server's address, or an API's origin.
    url: str
    is_mcp: bool
    credential: ConnectedAuth
    # Whether requests carry no other credential, so that a 401 can only mean this one.
    is_alone: bool

    @classmethod
    def at(cls, name: str, url: str | None, is_mcp: bool, auth: Auth | None) -> Self | None:
        """Return None unless the credentials need a connection."""
        credential = connected_in(auth)
        if credential is None or url is None:
            return None
        return cls(
            name=name,
            url=url if is_mcp else origin_of(url),
            is_mcp=is_mcp,
            credential=credential,
            is_alone=len(credentials_in(auth)) == 1,
        )

    @classmethod
    def of(cls, tool: Tool) -> Self | None:
        is_mcp = tool.target is not None and tool.target.type == "mcp"
        return cls.at(
            tool.source or tool.name, getattr(tool.target, "url", None), is_mcp, tool.auth
        )

    @property
    def digest(self) -> str:
        """A connection counts only while this stays, so its token follows no source elsewhere."""
        return _digest(self.model_dump_json(include={"url", "credential"}, exclude_defaults=True))


class Holder(BaseModel):
    """Whose a connection is: a caller, by its id, and one of its users."""

    model_config = ConfigDict(frozen=True)

    caller: str
    user: str | None = None

    def key(self, service: str) -> str:
        return f"{caller_prefix(self.caller)}{_digest(self.user or '')}/{service}"


# Holds the connections that an admin has made for a source itself. No caller has this id.
SOURCE = Holder(caller="@source")


class Grant(BaseModel):
    """The secret part of a connection, which is stored only encrypted."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    token: Token
    renew_at: float | None = None
    # The MCP SDK's record of an OAuth grant, as JSON. It has the refresh token.
    oauth: str | None = Field(None, repr=False)


class Connection(BaseModel):
    holder: Holder
    source: str
    # Of the service that it was made for.
    digest: str
    sealed_grant: str
    connected_at: float
    # Until then, one worker is refreshing it.
    leased_until: float = 0

    @property
    def key(self) -> str:
        return self.holder.key(self.source)


def renew_after_s(life_s: float) -> float:
    """Return how long to use a token that lasts this long. It is at least half of its life."""
    return max(life_s - _MARGIN_S, life_s / 2)


def caller_prefix(caller_id: str) -> str:
    return f"{quote(caller_id, safe='@')}/"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
