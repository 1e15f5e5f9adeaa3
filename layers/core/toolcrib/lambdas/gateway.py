"""API Gateway's events as requests to the HTTP API."""

from mangum import Mangum
from mangum.adapter import DEFAULT_TEXT_MIME_TYPES
from mangum.handlers import APIGateway
from mangum.types import ASGI, Scope


class _Staged(APIGateway):
    """Tells the app the stage, which is in the caller's URL but not in the event's path."""

    @property
    def scope(self) -> Scope:
        scope = super().scope
        context = self.event["requestContext"]
        stage = f"/{context.get('stage')}"
        if f"{context.get('path')}/".startswith(f"{stage}/"):
            scope["root_path"], scope["path"] = stage, stage + scope["path"]
        return scope


def gateway(api: ASGI) -> Mangum:
    return Mangum(
        api,
        lifespan="off",
        custom_handlers=[_Staged],
        text_mime_types=[*DEFAULT_TEXT_MIME_TYPES, "+json"],
    )
