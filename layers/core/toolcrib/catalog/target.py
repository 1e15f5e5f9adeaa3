"""Where a tool runs, and the credentials that go with it."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    RootModel,
    Tag,
    model_validator,
)

from toolcrib.errors import Invalid

# A reference to a secret. The value itself never enters the catalog.
SecretName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")]
# In a target, `${secret:NAME}` stands for that secret's value.
SECRET_REFERENCE = re.compile(r"\$\{secret:([A-Za-z0-9_-]{1,128})\}")
# In an HTTP target's URL, `{name}` stands for an argument.
PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")

# RFC 9110, section 5.
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$")]
PathStyle = Literal["simple", "label", "matrix"]
FormStyle = Literal["form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject"]
_CREDENTIAL = re.compile(r"(?i).*(authorization|api[-_]?key|secret|password|-token)")


def check_url(url: str) -> str:
    """Raise ValueError unless the URL names one fixed host. No message repeats the URL."""
    if re.search(r"[\x00-\x1f\x7f\\]", url) or url != url.strip():
        raise ValueError("a URL cannot hold control characters or backslashes, or end in a space")
    try:
        parts = urlsplit(url)
        if "{" not in parts.netloc:
            parts.port  # noqa: B018  Reading it checks it.
    except ValueError:
        raise ValueError("the URL's host or port is malformed") from None
    if parts.scheme not in ("http", "https") or not parts.hostname or " " in parts.netloc:
        raise ValueError("the URL must start with http:// or https:// and a host")
    if "@" in parts.netloc:
        raise ValueError("a URL cannot hold credentials: name a secret in `auth` instead")
    if "{" in parts.netloc or "}" in parts.netloc:
        raise ValueError("a URL's host cannot hold a placeholder: arguments never choose the host")
    return url


Url = Annotated[str, AfterValidator(check_url)]


def origin_of(url: str) -> str:
    """Return a URL's scheme, host and port, spelt one way. A malformed port is a ValueError."""
    parts = urlsplit(url)
    default_port = {"http": 80, "https": 443}.get(parts.scheme)
    port = "" if parts.port in (None, default_port) else f":{parts.port}"
    host = f"[{parts.hostname}]" if ":" in str(parts.hostname) else parts.hostname
    return f"{parts.scheme}://{host}{port}"


def same_origin(url: str, other: str) -> bool:
    try:
        return origin_of(url) == origin_of(other)
    except ValueError:
        return False


def check_headers(target: object) -> None:
    """A target's headers are stored and exported, so none may be a credential itself."""
    for name, value in getattr(target, "headers", {}).items():
        if _CREDENTIAL.fullmatch(name) and value and not SECRET_REFERENCE.search(value):
            raise Invalid(
                f"The header {name} would put a credential in the catalog. Name a secret instead: "
                '"auth": {"type": "bearer", "secret": "NAME"}, or "type": "header" with a "name".'
            )


def _optional(default: Any = None) -> Any:
    """A field that is written out only when it is set, which keeps plain targets plain."""
    return Field(default, exclude_if=lambda value: value == default)


class _Spec(BaseModel):
    """Input with an unknown field is refused. A `Table` ignores such fields in stored rows."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Encoding(_Spec):
    """How one value is written, in OpenAPI's terms and with its defaults."""

    style: Literal[PathStyle, FormStyle] | None = _optional()
    explode: bool | None = _optional()
    # Write the value as this type, in place of a style.
    media_type: HeaderValue | None = _optional()
    # The value is the content of a file.
    file: bool = _optional(False)


class Parameter(Encoding):
    place: Literal["path", "query", "header", "cookie"]
    # Its name in the request, if that is not the argument's.
    name: str | None = _optional()
    # In a path: the value may span segments, so its slashes are not encoded.
    slashes: bool = _optional(False)
    # In a path: values that would reach another operation, and so are refused. "me" is a whole
    # value, "/keys" is a segment after a slash in the value, "/keys$" is the last one, and "/*"
    # is any.
    routes: tuple[str, ...] = _optional(())


class Body(_Spec):
    media_type: HeaderValue = "application/json"
    # The argument that is the whole body. Without it, each argument that is left is a field.
    argument: str | None = _optional()
    # Whether to send the body even when it has no fields.
    required: bool = _optional(False)
    # The argument is sent as it is, or is bytes in base64.
    raw: Literal["text", "base64"] | None = _optional()
    fields: dict[str, Encoding] = _optional({})


class HttpTarget(_Spec):
    """Arguments that fill no placeholder and are no parameter go to the body.

    Without `body` that is a JSON object, or the query for GET, HEAD and DELETE.
    """

    type: Literal["http"]
    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"] = "POST"
    url: Url
    headers: dict[HeaderName, HeaderValue] = _optional({})
    parameters: dict[str, Parameter] = _optional({})
    body: Body | None = _optional()


class ClientFile(_Spec):
    """The entry of a client's file that holds a server's values. Only the local CLI names one."""

    path: str
    # The folder against which the entry is read.
    folder: str
    # The keys that lead from the top of the file to the entry.
    keys: tuple[str | int, ...]
    # The secrets that the entry's values stand in for, in their order.
    secrets: tuple[SecretName, ...]
    # A password hash of the entry as it was imported. An entry that differs is not used.
    digest: str


class _Server(_Spec):
    file: ClientFile | None = _optional()

    @property
    def is_local(self) -> bool:
        """Whether it starts a command or reads a file on toolcrib's own machine."""
        return self.file is not None or isinstance(self, StdioServer)


class McpServer(_Server):
    """An MCP server that is reached over Streamable HTTP."""

    type: Literal["mcp"]
    url: Url
    headers: dict[HeaderName, HeaderValue] = {}


class StdioServer(_Server):
    """An MCP server that runs as a command. Only the local CLI can register one."""

    type: Literal["stdio"]
    command: str
    args: tuple[str, ...] = ()
    cwd: str | None = None
    env: dict[str, str] = {}


class McpTarget(McpServer):
    tool: str


class StdioTarget(StdioServer):
    tool: str


class LambdaTarget(_Spec):
    type: Literal["lambda"]
    function: str


Target = Annotated[HttpTarget | McpTarget | StdioTarget | LambdaTarget, Field(discriminator="type")]


class BearerAuth(_Spec):
    type: Literal["bearer"]
    secret: SecretName


class HeaderAuth(_Spec):
    type: Literal["header"]
    name: HeaderName
    secret: SecretName
    # What comes before the secret, such as "Bot ".
    prefix: HeaderValue = _optional("")


class QueryAuth(_Spec):
    type: Literal["query"]
    name: str = Field(min_length=1)
    secret: SecretName


class BasicAuth(_Spec):
    """The secret is the password or, without `username`, the whole of `user:password`."""

    type: Literal["basic"]
    username: str | None = _optional()
    secret: SecretName


class OAuth2Auth(_Spec):
    """The client credentials grant. The secret is the client's."""

    type: Literal["oauth2"]
    token_url: Url
    client_id: str
    secret: SecretName
    scopes: tuple[str, ...] = _optional(())
    audience: str | None = _optional()


class SigV4Auth(_Spec):
    type: Literal["sigv4"]
    role_arn: str = Field(pattern=r"^arn:[\w-]+:iam::\d{12}:role/\S+$")
    region: str = Field(pattern=r"^[a-z0-9-]+$")
    service: str = Field("execute-api", pattern=r"^[a-z0-9-]+$")


class UserHeaderAuth(_Spec):
    """Names the user in a header, beside the source's own credential, as Gitea's `Sudo` does."""

    type: Literal["user_header"]
    name: HeaderName


class UserTokenAuth(_Spec):
    """A token that was stored for the user."""

    type: Literal["user_token"]
    name: HeaderName = _optional("Authorization")
    # Without one, it is "Bearer " in Authorization, and nothing in any other header.
    prefix: HeaderValue | None = _optional()


class ConsentAuth(_Spec):
    """A token from the authorization code flow: each user's own, or one admin's for everyone.

    For an MCP server, whatever is left out is discovered. The secret is the client's.
    """

    type: Literal["user_oauth", "shared_oauth"]
    issuer: Url | None = _optional()
    authorization_url: Url | None = _optional()
    token_url: Url | None = _optional()
    client_id: str | None = _optional()
    secret: SecretName | None = _optional()
    scopes: tuple[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")], ...] = _optional(())

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        urls = (self.authorization_url, self.token_url)
        if any(urls) and not (all(urls) and self.client_id):
            raise ValueError("authorization_url and token_url need each other, and a client_id")
        if self.secret and not self.client_id:
            raise ValueError("a secret needs a client_id")
        # Or the MCP server would choose who gets the client's secret.
        if self.client_id and not (self.issuer or self.token_url):
            raise ValueError("a client_id needs its issuer, or authorization_url and token_url")
        return self


# These take their token from a connection.
ConnectedAuth = UserTokenAuth | ConsentAuth

Credential = Annotated[
    BearerAuth
    | HeaderAuth
    | QueryAuth
    | BasicAuth
    | OAuth2Auth
    | SigV4Auth
    | UserHeaderAuth
    | UserTokenAuth
    | ConsentAuth,
    Field(discriminator="type"),
]


def _place_of(credential: Credential) -> str:
    """Name the part of a request that a credential fills."""
    if isinstance(credential, QueryAuth):
        return f"the query parameter {credential.name}"
    if isinstance(credential, UserHeaderAuth | UserTokenAuth):
        return f"the header {credential.name.lower()}"
    if not isinstance(credential, HeaderAuth):
        return "the header authorization"
    if credential.name.lower() == "cookie":
        return f"the cookie {credential.prefix.partition('=')[0] or credential.secret}"
    return f"the header {credential.name.lower()}"


class CredentialList(RootModel[tuple[Credential, ...]], frozen=True):
    """Credentials that all go with each request."""

    root: tuple[Credential, ...] = Field(min_length=1, max_length=10)


def _checked_list(credentials: CredentialList) -> CredentialList | Credential:
    """A list of one is stored as that one, so that both spellings are the same credentials."""
    places = [_place_of(credential) for credential in credentials.root]
    if taken := [place for place in places if places.count(place) > 1]:
        raise ValueError(f"two credentials fill {taken[0]}, so only one would be sent")
    if sum(isinstance(each, ConnectedAuth) for each in credentials.root) > 1:
        raise ValueError("a user has one connection to a source, so only one credential can use it")
    return credentials.root[0] if len(places) == 1 else credentials


def _form_of(auth: object) -> str:
    return "list" if isinstance(auth, list | tuple | CredentialList) else "credential"


# One credential or several. `credentials_in` reads either form.
Auth = Annotated[
    Annotated[Credential, Tag("credential")]
    | Annotated[CredentialList, AfterValidator(_checked_list), Tag("list")],
    Discriminator(_form_of),
]


def credentials_in(auth: Auth | None) -> tuple[Credential, ...]:
    if auth is None:
        return ()
    return auth.root if isinstance(auth, CredentialList) else (auth,)


def is_personal(auth: Auth | None) -> bool:
    """Whether calls with these credentials are made as their user."""
    personal = ("user_header", "user_token", "user_oauth")
    return any(each.type in personal for each in credentials_in(auth))


def connected_in(auth: Auth | None) -> ConnectedAuth | None:
    """Return the credential that needs a connection, if there is one."""
    return next((each for each in credentials_in(auth) if isinstance(each, ConnectedAuth)), None)


def secret_names(target: BaseModel | None, auth: Auth | None) -> set[str]:
    """Return the name of every secret that must be set for a call."""
    names = set(SECRET_REFERENCE.findall(target.model_dump_json())) if target else set()
    for credential in credentials_in(auth):
        names.update(SECRET_REFERENCE.findall(credential.model_dump_json()))
        if secret := getattr(credential, "secret", None):
            names.add(secret)
    return names - secrets_in_file(target)


def secrets_in_file(target: BaseModel | None) -> set[str]:
    """Return the names of the secrets that need not be set, since a client's file has them."""
    return set(target.file.secrets) if isinstance(target, _Server) and target.file else set()
