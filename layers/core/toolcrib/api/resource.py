"""The metadata by which an MCP client finds where to sign in (RFC 9728)."""

from fastapi import APIRouter

from toolcrib.catalog.tool import Json
from toolcrib.errors import NotFound
from toolcrib.settings import Settings

_PATH = "/.well-known/oauth-protected-resource"


def routes(settings: Settings) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    # A client that gets no header tries the second of these, and then the first.
    @router.get(_PATH)
    @router.get(f"{_PATH}/mcp")
    def metadata() -> Json:
        if not settings.oidc_issuer:
            raise NotFound("This service takes only its own keys.")
        scopes = {"scopes_supported": settings.oidc_scopes} if settings.oidc_scopes else {}
        return scopes | {
            "resource": settings.oidc_audience[0],
            "authorization_servers": [settings.oidc_issuer],
            "bearer_methods_supported": ["header"],
        }

    return router


def challenge(settings: Settings) -> str:
    """Return the header WWW-Authenticate for a reply of 401."""
    if not settings.oidc_issuer:
        return "Bearer"
    base = settings.oidc_audience[0].rstrip("/").removesuffix("/mcp")
    return f'Bearer resource_metadata="{base}{_PATH}"'
