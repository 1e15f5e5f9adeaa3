"""API Gateway's events as requests to the HTTP API."""

import time
from typing import Any

from mangum import Mangum
from mangum.adapter import DEFAULT_TEXT_MIME_TYPES
from mangum.handlers import APIGateway
from mangum.types import ASGI, LambdaContext, LambdaEvent, Scope

from toolcrib.operations.arrival import arrived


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


class _Timed(Mangum):
    """API Gateway's 29 s began when it took the request, which was before any cold start."""

    def __call__(self, event: LambdaEvent, context: LambdaContext) -> dict[str, Any]:
        epoch_ms = event.get("requestContext", {}).get("requestTimeEpoch")
        with arrived(epoch_ms / 1000 if epoch_ms else time.time()):
            return super().__call__(event, context)


def gateway(api: ASGI) -> Mangum:
    return _Timed(
        api,
        lifespan="off",
        custom_handlers=[_Staged],
        text_mime_types=[*DEFAULT_TEXT_MIME_TYPES, "+json"],
    )
