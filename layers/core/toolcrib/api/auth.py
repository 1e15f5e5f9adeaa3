"""Who is behind a request."""

from fastapi import Request

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.errors import Unauthenticated


def authenticate(app: App, request: Request) -> Caller:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        raise Unauthenticated("Send a key in the header 'Authorization: Bearer KEY'.")
    return app.keys.authenticate(key.strip())
