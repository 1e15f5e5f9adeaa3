"""Every error leaves as an RFC 9457 problem document."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from toolcrib.errors import Invalid, RateLimited, ToolcribError, Unauthenticated, explain

MEDIA_TYPE = "application/problem+json"

log = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


def answer_errors(api: FastAPI) -> None:
    @api.exception_handler(ToolcribError)
    async def known(request: Request, exc: ToolcribError) -> Response:
        headers = {}
        if isinstance(exc, RateLimited):
            headers["Retry-After"] = str(exc.retry_after_s)
        if isinstance(exc, Unauthenticated):
            headers["WWW-Authenticate"] = "Bearer"
        return _problem(exc.status, str(exc), headers)

    @api.exception_handler(RequestValidationError)
    async def malformed(request: Request, exc: RequestValidationError) -> Response:
        return _problem(Invalid.status, explain(exc.errors()))

    @api.exception_handler(HTTPException)
    async def unrouted(request: Request, exc: HTTPException) -> Response:
        detail = f"{exc.detail}: {request.method} {request.url.path}"
        return _problem(exc.status_code, detail, exc.headers)

    @api.exception_handler(ClientDisconnect)
    async def hung_up(request: Request, exc: ClientDisconnect) -> Response:
        log.info("client hung up")
        return _problem(400, "The request was cut short.")

    # Starlette raises the exception again afterwards, which is how it reaches the log.
    @api.exception_handler(Exception)
    async def unexpected(request: Request, exc: Exception) -> Response:
        return _problem(500, "An internal error. The service's log has its cause.")


def _problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)
