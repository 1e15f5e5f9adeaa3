"""Making, listing, editing, rotating and revoking keys."""

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.access.caller import Caller, Role
from toolcrib.access.keys import NAME_PATTERN, Holder
from toolcrib.bootstrap import App
from toolcrib.operations import operation
from toolcrib.settings import Glob

_KEYS_A_PAGE = 200


class KeyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(pattern=NAME_PATTERN)
    role: Role
    tools: list[Glob] = Field(["*"], min_length=1, max_length=100)
    user: str | None = Field(
        None, min_length=1, max_length=256, description="Pin it to this person."
    )


class KeyChange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tools: list[Glob] = Field(min_length=1, max_length=100)


class Rotation(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    overlap_seconds: int = Field(0, ge=0, le=30 * 86_400)
    """How long the old key goes on working."""


class Identity(BaseModel):
    name: str
    role: Role
    tools: list[str]
    user: str | None = None


class KeyInfo(Identity):
    created_at: float
    rotated_at: float | None


class NewKey(KeyInfo):
    key: str


class KeyList(BaseModel):
    keys: list[KeyInfo]
    next_cursor: str | None


@operation("GET", "/v1/me", "search")
def whoami(app: App, caller: Caller) -> Identity:
    """Say whose key this is, and what it may use."""
    return Identity(**caller.model_dump())


@operation("POST", "/v1/keys", "admin")
def create_key(app: App, caller: Caller, body: KeyRequest) -> NewKey:
    """Make a caller and its key, which is shown this once."""
    holder, key = app.keys.create(Caller(**dict(body)))
    return NewKey(**dict(_info(holder)), key=key)


@operation("GET", "/v1/keys", "admin")
def list_keys(app: App, caller: Caller, cursor: str | None = None) -> KeyList:
    """List the callers that have keys."""
    keys = [_info(holder) for holder in app.keys.page(cursor or "", _KEYS_A_PAGE)]
    return KeyList(keys=keys, next_cursor=keys[-1].name if len(keys) == _KEYS_A_PAGE else None)


@operation("PATCH", "/v1/keys/{name}", "admin")
def edit_key(app: App, caller: Caller, name: str, body: KeyChange) -> KeyInfo:
    """Replace a key's globs. Its runs go by the new ones from their next step."""
    return _info(app.keys.set_tools(name, tuple(body.tools)))


@operation("POST", "/v1/keys/{name}/rotate", "admin")
def rotate_key(app: App, caller: Caller, name: str, body: Rotation = Rotation()) -> NewKey:  # noqa: B008
    """Replace a caller's key. Its threads stay, and its runs go on."""
    holder, key = app.keys.rotate(name, body.overlap_seconds)
    return NewKey(**dict(_info(holder)), key=key)


@operation("DELETE", "/v1/keys/{name}", "admin")
def revoke_key(app: App, caller: Caller, name: str) -> KeyInfo:
    """Revoke a caller's keys. Its runs fail at their next step."""
    return _info(app.keys.revoke(name))


def _info(holder: Holder) -> KeyInfo:
    return KeyInfo(**holder.model_dump(), **holder.caller.model_dump())
