"""Making, listing and removing connections. No reply holds a token."""

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.access.caller import Caller
from toolcrib.access.keys import ID_MARK
from toolcrib.audit.changes import recorded
from toolcrib.bootstrap import App
from toolcrib.catalog.target import Auth, ConsentAuth, McpServer, Url, is_personal
from toolcrib.errors import Invalid, NotFound
from toolcrib.operations import operation
from toolcrib.runs.models import Label
from toolcrib.sources.source import check_name
from toolcrib.targets.connections.models import (
    SOURCE,
    Connection,
    Grant,
    Holder,
    Service,
    Token,
    caller_prefix,
)
from toolcrib.targets.connections.sign_ins import Link

_A_PAGE = 500
_LINK_S = 3600


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class LinkRequest(_Request):
    user: Label


class SourceLinkRequest(_Request):
    url: Url | None = None
    """With `auth`: an MCP server that is yet to be imported as this source."""
    auth: Auth | None = None


class Confirmation(_Request):
    code: str = Field(max_length=100)
    """What the page showed after the sign-in. Take it from the user, and never from a model."""
    user: Label | None = None
    """Who gave you the code. An admin leaves it out for a source's own sign-in."""


class TokenRequest(_Request):
    user: Label
    token: Token
    owner: Label | None = None
    """For an admin: the caller whose user it is."""


class SignInLink(BaseModel):
    url: str
    # Whether there is a connection already, which a sign-in would replace.
    connected: bool


class ConnectionInfo(BaseModel):
    source: str
    # The caller's id, or "@source" for a source's own.
    owner: str
    user: str | None
    connected_at: float


class ConnectionList(BaseModel):
    connections: list[ConnectionInfo]
    next_cursor: str | None


@operation("POST", "/v1/connections/{source}/link", "agent")
def new_link(app: App, caller: Caller, source: str, body: LinkRequest) -> SignInLink:
    """Get a link at which a user signs in, before any run needs it."""
    service = _service(app, caller, source)
    if not is_personal(service.credential):
        raise Invalid(f"{source} has one sign-in for everyone, which an admin makes.")
    holder = Holder(caller=caller.id, user=body.user)
    return _link(app, caller, holder, holder, service)


@operation("POST", "/v1/sources/{name}/link", "admin")
def new_source_link(
    app: App,
    caller: Caller,
    name: str,
    body: SourceLinkRequest = SourceLinkRequest(),  # noqa: B008
) -> SignInLink:
    """Get a link for the source's own sign-in, which lists its tools or serves `shared_oauth`."""
    if body.url or body.auth:
        service = Service.at(check_name(name), body.url, True, body.auth)
    else:
        service = _service(app, caller, name)
    if service is None:
        raise Invalid("Give both `url` and an `auth` that has a sign-in, or neither.")
    if isinstance(service.credential, ConsentAuth):
        app.connections.flow(service).discover()  # So that no admin is sent to a dead link.
    return _link(app, caller, Holder(caller=caller.id, user=caller.user), SOURCE, service)


@operation("POST", "/v1/connections", "agent")
def confirm_connection(app: App, caller: Caller, body: Confirmation) -> ConnectionInfo:
    """Hand in the code that ends a sign-in. The runs that wait for it go on."""
    connection = app.sign_ins.confirm(Holder(caller=caller.id, user=body.user), body.code)
    what = {"source": connection.source, "user": connection.holder.user}
    with recorded(app.audit, caller, "confirm_connection", None, what):
        app.sign_in_waits.connect(connection)
    return _info(connection)


@operation("PUT", "/v1/connections/{source}", "agent")
def put_token(app: App, caller: Caller, source: str, body: TokenRequest) -> ConnectionInfo:
    """Store a user's token for a source with `user_token`. The runs that wait for it go on."""
    service = _service(app, caller, source)
    if isinstance(service.credential, ConsentAuth):
        raise Invalid(f"{source} gets its tokens from a sign-in, so it takes none.")
    holder = Holder(caller=_owner(app, caller, body.owner), user=body.user)
    connection = app.connections.new(holder, service, Grant(token=body.token))
    app.sign_in_waits.connect(connection)
    return _info(connection)


@operation("GET", "/v1/connections", "agent")
def list_connections(
    app: App,
    caller: Caller,
    user: str | None = None,
    owner: str | None = None,
    cursor: str | None = None,
) -> ConnectionList:
    """List a caller's connections, or one user's. An admin who names neither gets everyone's."""
    if user is not None:
        prefix = Holder(caller=_owner(app, caller, owner), user=user).key("")
    elif owner is None and caller.role == "admin":
        prefix = ""
    else:
        prefix = caller_prefix(_owner(app, caller, owner))
    if cursor and not (cursor.startswith(prefix) and cursor.isascii() and cursor.isprintable()):
        raise Invalid("That cursor is not one that this list gave.")
    rows = list(app.connections.scan(prefix, (cursor or "")[:1000], _A_PAGE))
    next_cursor = rows[-1].key if len(rows) == _A_PAGE else None
    return ConnectionList(connections=[_info(row.value) for row in rows], next_cursor=next_cursor)


@operation("DELETE", "/v1/connections/{source}", "agent")
def delete_connection(
    app: App, caller: Caller, source: str, user: str | None = None, owner: str | None = None
) -> ConnectionInfo:
    """Remove a user's connection. An admin removes a source's own with the owner `@source`."""
    holder = Holder(caller=_owner(app, caller, owner), user=user)
    if connection := app.connections.remove(holder, source[:200]):
        return _info(connection)
    raise NotFound(f"That user has no connection to {source[:200]!r}.")


def _service(app: App, caller: Caller, name: str) -> Service:
    """Return what a source, or else a tool that has none, has its users connect to."""
    service = None
    if source := app.sources.find(name):
        server = source.server if isinstance(source.server, McpServer) else None
        url = server.url if server else source.origin
        service = Service.at(name, url, server is not None, source.auth)
    elif (tool := app.catalog.current([name]).get(name)) and caller.may_use(name):
        service = Service.of(tool)
    if service is None:
        raise NotFound(f"There is no source {name[:200]!r} whose `auth` has a sign-in.")
    return service


def _owner(app: App, caller: Caller, owner: str | None) -> str:
    """Return the caller's id that `owner` is, or else that of the latest key with that name."""
    if owner in (None, caller.name, caller.id):
        return caller.id
    caller.require("admin")
    assert owner
    return owner.removesuffix(ID_MARK) if ID_MARK in owner else app.keys.ids_of(owner)[0]


def _link(app: App, caller: Caller, asker: Holder, holder: Holder, service: Service) -> SignInLink:
    link = Link(
        asker=asker,
        caller_name=caller.name,
        holder=holder,
        service=service,
        expires_at=app.clock() + _LINK_S,
    )
    connected = app.connections.is_connected(holder, service)
    return SignInLink(url=app.sign_ins.new_link(link), connected=connected)


def _info(connection: Connection) -> ConnectionInfo:
    return ConnectionInfo(
        source=connection.source,
        owner=connection.holder.caller,
        user=connection.holder.user,
        connected_at=connection.connected_at,
    )
