"""The authorization code flow with PKCE. The MCP SDK takes each step, for any kind of source."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import httpx2
from mcp.client import oauth as sdk

from toolcrib.background import in_background
from toolcrib.catalog.target import ConsentAuth, origin_of
from toolcrib.errors import Invalid, Unavailable
from toolcrib.ports import Secrets
from toolcrib.targets.connections.models import Grant, Service, renew_after_s
from toolcrib.targets.download import tls_context

T = TypeVar("T")

TIMEOUT_S = 12

# Returns the client that is kept under a name, or else keeps and returns a new one.
KeepClient = Callable[[str, Callable[[], str]], str]


class Flow:
    """One service's flow. It stores nothing: its state goes in and out as JSON."""

    def __init__(
        self, service: Service, secrets: Secrets, clock: Callable[[], float], back_url: str = ""
    ) -> None:
        """`back_url` is the folder of the addresses to which a browser is sent back."""
        assert isinstance(service.credential, ConsentAuth)
        self._auth = auth = service.credential
        self._service = service
        self._clock = clock
        self._steps = sdk.OAuthSteps()
        # Only MCP has tokens asked for by resource (RFC 8707). Other servers may refuse that.
        self._params: dict[str, str | None] = {} if service.is_mcp else {"resource": None}
        self._issuer = auth.issuer or (auth.authorization_url and origin_of(auth.authorization_url))
        client = None
        if auth.client_id and self._issuer:
            secret = secrets.get(auth.secret) if auth.secret else None
            client = sdk.RegisteredClient(
                issuer=self._issuer, client_id=auth.client_id, client_secret=secret
            )
        # No two authorization servers share an address, or one could get the other's codes
        # (RFC 9700, section 4.4).
        place = service.name if client else "{issuer_hash}"
        settings = sdk.ServerSettings(
            client=client,
            issuer=self._issuer,
            scopes=auth.scopes or None,
            redirect_uri=back_url and f"{back_url}/{place}",
            allow_fixed_redirect_uri=client is not None,
            token_timeout=TIMEOUT_S,
        )
        self._context = sdk.StepContext(
            server_url=service.url,
            settings=settings,
            client_name="toolcrib",
            http_client_factory=lambda: httpx2.AsyncClient(verify=tls_context()),
        )

    def discover(self) -> sdk.Discovery:
        auth = self._auth
        if self._issuer and auth.token_url:
            server = sdk.AuthorizationServerMetadata(
                issuer=self._issuer,
                authorization_endpoint=auth.authorization_url,
                token_endpoint=auth.token_url,
                code_challenge_methods_supported=("S256",),
            )
            return sdk.Discovery(authorization_server=server, resource=self._service.url)
        if not self._service.is_mcp:
            raise Invalid(
                f"{self._service.name} is no MCP server, so its `auth` needs `authorization_url`, "
                "`token_url` and `client_id`."
            )
        return self._run(self._steps.discover(self._context))

    def begin(self, keep_client: KeepClient) -> tuple[str, str, str]:
        """Return the address for the browser, its `state`, and what `finish` needs."""
        steps, context, found = self._steps, self._context, self.discover()
        scopes = self._run(steps.select_scopes(context, found))

        def register() -> str:
            return self._run(steps.get_client(context, found, scopes)).model_dump_json()

        name = " ".join([found.authorization_server.issuer, context.settings.redirect_uri or ""])
        client = context.settings.client or sdk.RegisteredClient.model_validate_json(
            keep_client(" ".join([name, *scopes]), register)
        )
        begun = self._run(steps.start_authorization(context, found, client, scopes, **self._params))
        return begun.url, begun.state, begun.model_dump_json()

    def finish(self, begun: str, came_back_to: str) -> Grant:
        """Check the state, the issuer and the path of the answer, and redeem its code."""
        pending = sdk.PendingAuthorization.model_validate_json(begun)
        step = self._steps.finish_authorization
        return self._grant(self._run(step(self._context, pending, came_back_to, **self._params)))

    def refresh(self, oauth: str) -> Grant | None:
        """Return the next grant, or None if only a new consent can give one."""

        async def refreshed() -> Grant | None:
            tokens = sdk.Tokens.model_validate_json(oauth)
            try:
                return self._grant(await self._steps.refresh(self._context, tokens, **self._params))
            except sdk.AuthorizationRequiredError:
                return None

        return self._run(refreshed())

    def _grant(self, tokens: sdk.Tokens) -> Grant:
        renew_at = None
        if tokens.expires_at is not None:
            renew_at = self._clock() + renew_after_s(tokens.expires_at - tokens.issued_at)
        return Grant(token=tokens.access_token, renew_at=renew_at, oauth=tokens.model_dump_json())

    def _run(self, step: Coroutine[Any, Any, T]) -> T:
        name = self._service.name
        try:
            # In a thread of its own, since this one may have an event loop running.
            return in_background(lambda: asyncio.run(step)).result()
        except sdk.PreRegistrationRequiredError as exc:
            back_url = exc.redirect_uri.rpartition("/")[0]
            raise Invalid(
                f"{exc.issuer} takes only clients that were registered with it. Register one that "
                f"returns to {back_url}/{name}, and put its `issuer` and `client_id` in `auth`."
            ) from None
        except sdk.OAuthUnavailableError as exc:
            raise Unavailable(f"The sign-in of {name} is not available. {exc}.") from None
        except sdk.OAuthError as exc:
            raise Invalid(f"The sign-in of {name} failed. {exc}.") from None
