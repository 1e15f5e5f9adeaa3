"""Turns a tool's `auth` into credentials on a request."""

import base64
import json
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar, assert_never
from urllib.parse import quote, quote_plus, unquote_plus

import httpx2

from toolcrib.catalog.target import (
    SECRET_REFERENCE,
    Auth,
    BasicAuth,
    BearerAuth,
    ConnectedAuth,
    ConsentAuth,
    Credential,
    HeaderAuth,
    HttpTarget,
    McpServer,
    OAuth2Auth,
    QueryAuth,
    SigV4Auth,
    UserHeaderAuth,
    UserTokenAuth,
    credentials_in,
    is_personal,
)
from toolcrib.errors import Invalid, Unavailable
from toolcrib.ports import Cloud, Secrets
from toolcrib.targets.connections.connections import Connections
from toolcrib.targets.connections.models import SOURCE, Holder, Service, renew_after_s
from toolcrib.targets.download import Download, download
from toolcrib.targets.redaction import Redactor

# Adds credentials to a request. The flag asks for fresh ones, after a 401.
Authorize = Callable[[httpx2.Request, bool], None]
_Remote = TypeVar("_Remote", HttpTarget, McpServer)

TOKEN_TIMEOUT_S = 20
# `expires_in` is optional (RFC 6749, section 5.1).
DEFAULT_TOKEN_LIFE_S = 300
# A request that is sent again still has these headers from its last signature.
_SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")


@dataclass(frozen=True)
class Actor:
    """Whom requests are made as."""

    # A source reads its document and lists its tools as SOURCE. A tool's call never has that.
    holder: Holder
    service: Service | None = None
    # The latest tokens that its requests have carried. Only its own results are searched for them,
    # so that a call's cost does not grow with the number of users.
    tokens: deque[str] = field(default_factory=lambda: deque(maxlen=4))


@dataclass
class _Token:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: str = ""
    renew_at: float = 0


class Credentials:
    """Everything that it hands out is recorded for redaction first."""

    def __init__(
        self,
        secrets: Secrets,
        cloud: Cloud,
        clock: Callable[[], float],
        redactor: Redactor,
        client: Callable[[], httpx2.Client],
        connections: Connections | None,
    ) -> None:
        self._connections = connections
        self._secrets = secrets
        self._cloud = cloud
        self._clock = clock
        self._redactor = redactor
        self._client = client
        self._tokens: dict[OAuth2Auth, _Token] = {}

    def secret(self, name: str, fresh: bool = False) -> str:
        return self._redactor.remember(self._secrets.get(name, fresh=fresh), name)

    def authorize(self, auth: Auth, actor: Actor, request: httpx2.Request, fresh: bool) -> None:
        # A signature covers the rest of the request, so it is made last.
        for each in sorted(credentials_in(auth), key=lambda each: isinstance(each, SigV4Auth)):
            self._add(each, actor, request, fresh)

    def _add(self, auth: Credential, actor: Actor, request: httpx2.Request, fresh: bool) -> None:
        match auth:
            case BearerAuth():
                _set(request, "Authorization", f"Bearer {self.secret(auth.secret, fresh)}")
            case HeaderAuth():
                prefix = fill(auth.prefix, self.secret)
                _set(request, auth.name, prefix + self.secret(auth.secret, fresh))
            case QueryAuth():
                # Not `copy_set_param`, which would encode the other parameters anew.
                pairs = request.url.query.decode().split("&")
                pairs = [p for p in pairs if p and unquote_plus(p.partition("=")[0]) != auth.name]
                pairs.append(f"{quote(auth.name)}={quote(self.secret(auth.secret, fresh), '')}")
                request.url = request.url.copy_with(query="&".join(pairs).encode())
            case BasicAuth():
                pair = self.secret(auth.secret, fresh)
                if auth.username is not None:
                    pair = f"{fill(auth.username, self.secret)}:{pair}"
                pair = pair if ":" in pair else f"{pair}:"
                _set(request, "Authorization", self._basic(pair, auth.secret))
            case OAuth2Auth():
                _set(request, "Authorization", f"Bearer {self._token(auth, request, fresh)}")
            case SigV4Auth():
                self._sign(auth, request)
            case UserHeaderAuth():
                if actor.holder != SOURCE:
                    _name_user(request, auth.name, actor.holder.user or "")
            case UserTokenAuth() | ConsentAuth():
                self._add_connection(auth, actor, request, fresh)
            case _:
                assert_never(auth)

    def _add_connection(
        self, auth: ConnectedAuth, actor: Actor, request: httpx2.Request, fresh: bool
    ) -> None:
        name, prefix = _header_of(auth)
        holder = actor.holder if is_personal(auth) else SOURCE
        refused = request.headers.get(name, "").removeprefix(prefix) if fresh else None
        token = None
        if self._connections and actor.service:
            token = self._connections.token(holder, actor.service, refused)
        if token:
            if token not in actor.tokens:
                actor.tokens.append(token)
            _set(request, name, prefix + token)
        elif holder != SOURCE:
            raise Invalid(
                "The user's connection has ended, and nothing was done. Make the call again, and "
                "they will be asked to sign in."
            )
        elif actor.holder != SOURCE:  # A list of tools may need no sign-in, but a call does.
            raise Invalid(
                "The source is not signed in, and nothing was done. An admin can sign it in with "
                "`toolcrib connections add`."
            )

    def _basic(self, pair: str, name: str) -> str:
        return f"Basic {self._redactor.remember(base64.b64encode(pair.encode()).decode(), name)}"

    def _sign(self, auth: SigV4Auth, request: httpx2.Request) -> None:
        signed = self._cloud.sign(
            request.method,
            str(request.url),
            {k: v for k, v in request.headers.items() if k not in _SIGNATURE_HEADERS},
            request.content,
            role_arn=auth.role_arn,
            service=auth.service,
            region=auth.region,
        )
        request.headers.update(signed)
        self._redactor.remember(request.headers.get("X-Amz-Security-Token", ""))

    def _token(self, auth: OAuth2Auth, request: httpx2.Request, fresh: bool) -> str:
        token = self._tokens.setdefault(auth, _Token())
        with token.lock:
            # When many calls are refused at once, only the first one fetches a token.
            sent = request.headers.get("Authorization")
            refused = fresh and sent in (None, f"Bearer {token.value}")
            if refused or self._clock() >= token.renew_at:
                token.renew_at = 0
                token.value, life_s = self._fetch_token(auth)
                token.renew_at = self._clock() + renew_after_s(life_s)
            return self._redactor.remember(token.value, auth.secret)

    def _fetch_token(self, auth: OAuth2Auth) -> tuple[str, float]:
        secret = self.secret(auth.secret, fresh=True)
        optional = {"scope": " ".join(auth.scopes), "audience": auth.audience}
        form = {"grant_type": "client_credentials"} | {k: v for k, v in optional.items() if v}
        client_id = fill(auth.client_id, self.secret)
        basic = self._basic(f"{quote_plus(client_id)}:{quote_plus(secret)}", auth.secret)
        reply = self._post(auth, form, {"Authorization": basic})
        # RFC 6749 has every server take Basic, but many read only the body.
        if reply.response.status_code in (400, 401, 403, 422):
            reply = self._post(auth, {**form, "client_id": client_id, "client_secret": secret})
        try:
            answer = dict(json.loads(reply.body))
            life_s = float(answer.get("expires_in") or DEFAULT_TOKEN_LIFE_S)
        except (ValueError, TypeError):
            answer, life_s = {}, 0
        token = answer.get("access_token")
        if reply.response.is_success and token and isinstance(token, str):
            return token, life_s
        # Only the error's code is shown: the rest might hold a token that nothing would redact.
        cause = f"HTTP {reply.response.status_code} {answer.get('error', '')}".rstrip()
        raise Unavailable(
            f"The token endpoint gave no access token: {cause}. "
            f"Check the client id and the secret {auth.secret!r}. The tool was not called."
        )

    def _post(
        self, auth: OAuth2Auth, form: dict[str, str], headers: dict[str, str] | None = None
    ) -> Download:
        headers = {"Accept": "application/json", **(headers or {})}
        url = fill(auth.token_url, self.secret, _in_url)
        request = self._client().build_request("POST", url, data=form, headers=headers)
        try:
            return download(self._client(), request, time.monotonic() + TOKEN_TIMEOUT_S)
        except httpx2.HTTPError as exc:
            raise Unavailable(
                f"The token endpoint did not answer ({exc}). The tool was not called."
            ) from None


def fill(text: str, secret: Callable[[str], str], escape: Callable[[str], str] = str) -> str:
    """Replace each `${secret:NAME}` by its value."""
    return SECRET_REFERENCE.sub(lambda found: escape(secret(found[1])), text)


def filled(target: _Remote, secret: Callable[[str], str]) -> _Remote:
    """Return the target with the secrets in its URL and its headers filled in."""
    headers = {name: fill(value, secret) for name, value in target.headers.items()}
    for name, value in headers.items():
        _check_header(name, value)
    return target.model_copy(update={"url": fill(target.url, secret, _in_url), "headers": headers})


def _in_url(secret: str) -> str:
    # A secret may be percent-encoded already, so `%` stays. Delimiters such as `/`, `?` and `&` are
    # escaped, so that it cannot change the URL's structure.
    return quote(secret, safe="%=+:,!$*")


def _check_header(name: str, value: str) -> None:
    if not (value.isascii() and value.isprintable()):
        raise Invalid(f"The secret for the {name} header holds characters that a header cannot.")


def _header_of(auth: ConnectedAuth) -> tuple[str, str]:
    """Return the header that carries a connection's token, and what comes before the token."""
    if isinstance(auth, ConsentAuth):
        return "Authorization", "Bearer "
    usual_prefix = "Bearer " if auth.name.lower() == "authorization" else ""
    return auth.name, usual_prefix if auth.prefix is None else auth.prefix


def _name_user(request: httpx2.Request, name: str, user: str) -> None:
    # A server trims a header's value. A blank one would leave the shared account in force.
    if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", user):
        raise Invalid(
            f"The user's id cannot go in the {name} header: it must be ASCII, with no space at "
            "either end. The tool was not called."
        )
    # Some servers, such as Gitea, let a field of the same name overrule the header.
    if name.lower() in _field_names(request):
        raise Invalid(f"An argument cannot set {name!r}, which names the user. Nothing was sent.")
    request.headers[name] = user


def _field_names(request: httpx2.Request) -> set[str]:
    """Return the lower-case names in a request's query and form."""
    media_type = request.headers.get("Content-Type", "").lower()
    fields = request.url.query.decode("latin-1")
    names = []
    if "x-www-form-urlencoded" in media_type:
        fields += "&" + request.content.decode("latin-1")
    elif "multipart/" in media_type:
        names = re.findall(r'(?i)\bname="?([^";\s]+)', request.content.decode("latin-1"))
    names += [unquote_plus(pair.partition("=")[0]) for pair in re.split("[&;]", fields)]
    return {name.lower() for name in names}


def _set(request: httpx2.Request, name: str, value: str) -> None:
    _check_header(name, value)
    # Where arguments have set cookies too, the credential's comes first and so wins.
    if name.lower() == "cookie":
        own = value.partition("=")[0]
        cookies = request.headers.get(name, "").split("; ")
        value = "; ".join([value, *(c for c in cookies if c and c.partition("=")[0] != own)])
    request.headers[name] = value
