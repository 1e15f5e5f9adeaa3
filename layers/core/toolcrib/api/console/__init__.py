"""The console's files. They hold no data, so they need no key."""

import base64
import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Response

from toolcrib.bootstrap import App
from toolcrib.errors import NotFound

_STATIC = Path(__file__).parent / "static"
# Text alone, which API Gateway passes unchanged.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def routes(app: App) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    def console() -> Response:
        return _serve("index.html")

    @router.get("/console/{name:path}")
    def console_file(name: str) -> Response:
        return _serve(name)

    return router


def _serve(name: str) -> Response:
    if name not in _files():
        raise NotFound("The console has no such file.")
    return Response(_files()[name], headers=_headers(), media_type=_TYPES[Path(name).suffix])


@cache
def _files() -> dict[str, str]:
    return {
        path.relative_to(_STATIC).as_posix(): path.read_text("utf-8")
        for path in _STATIC.rglob("*")
        if path.suffix in _TYPES
    }


@cache
def _headers() -> dict[str, str]:
    loader = _files()["index.html"].partition("<script>")[2].partition("</script>")[0]
    digest = base64.b64encode(hashlib.sha256(loader.encode()).digest()).decode()
    policy = [
        "default-src 'none'",
        f"script-src 'self' 'sha256-{digest}'",
        "style-src 'self'",
        "connect-src 'self'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        # The browser then refuses to parse any string as markup.
        "require-trusted-types-for 'script'",
        "trusted-types 'none'",
    ]
    return {
        "Content-Security-Policy": "; ".join(policy),
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }
