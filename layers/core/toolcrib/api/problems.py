"""Every error leaves as an RFC 9457 problem document, or in OpenAI's form on its routes."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid, RateLimited, ToolcribError, Unauthenticated, explain

MEDIA_TYPE = "application/problem+json"
_OPENAI_PATHS = ("/v1/chat/", "/v1/models")
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}

log = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


def answer_errors(api: FastAPI, challenge: str) -> None:
    @api.exception_handler(ToolcribError)
    async def known(request: Request, exc: ToolcribError) -> Response:
        headers = {}
        if isinstance(exc, RateLimited):
            headers["Retry-After"] = str(exc.retry_after_s)
        if isinstance(exc, Unauthenticated):
            headers["WWW-Authenticate"] = challenge
        return _problem(request, exc.status, str(exc), headers)

    @api.exception_handler(RequestValidationError)
    async def malformed(request: Request, exc: RequestValidationError) -> Response:
        return _problem(request, Invalid.status, explain(exc.errors()))

    @api.exception_handler(HTTPException)
    async def unrouted(request: Request, exc: HTTPException) -> Response:
        detail = f"{exc.detail}: {request.method} {request.url.path}"
        return _problem(request, exc.status_code, detail, exc.headers)

    @api.exception_handler(ClientDisconnect)
    async def hung_up(request: Request, exc: ClientDisconnect) -> Response:
        log.info("client hung up")
        return _problem(request, 400, "The request was cut short.")

    # Starlette raises the exception again afterwards, which is how it reaches the log.
    @api.exception_handler(Exception)
    async def unexpected(request: Request, exc: Exception) -> Response:
        return _problem(request, 500, "An internal error. The service's log has its cause.")


def openai_error(status: int, message: str) -> Json:
    kind = _OPENAI_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def _problem(
    request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    if path.startswith(_OPENAI_PATHS):
        status = 400 if status == Invalid.status else status
        return JSONResponse(openai_error(status, detail), status, headers)
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)
