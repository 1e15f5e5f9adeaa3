"""Serves each operation as a route, to a caller whose key has its role."""

import inspect
import json
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, get_type_hints

from fastapi import APIRouter, Header, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic_core import from_json
from starlette.concurrency import run_in_threadpool
from starlette.convertors import PathConvertor, register_url_convertor

from toolcrib.access.caller import Caller
from toolcrib.api import sse
from toolcrib.api.problems import MEDIA_TYPE, Problem
from toolcrib.bootstrap import App
from toolcrib.errors import Invalid, Unauthenticated
from toolcrib.operations import Operation, all_operations
from toolcrib.operations.runs import run_events
from toolcrib.runs.files import File
from toolcrib.runs.models import Run

_PROBLEM = {
    "description": "A problem",
    "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
}


class _Text(PathConvertor):
    """Takes line breaks as well as slashes, since a thread's id is any text."""

    regex = r"[\s\S]*"


register_url_convertor("text", _Text())


def routes(app: App) -> APIRouter:
    router = APIRouter(dependencies=[Security(HTTPBearer(auto_error=False))])
    # A fixed path must come before one with a parameter in its place, and "~" sorts last.
    for operation in sorted(all_operations(), key=lambda op: op.path.replace("{", "~")):
        result = get_type_hints(operation.function)["return"]
        responses: dict[int | str, Any] = {"4XX": _PROBLEM}
        if result is Run and operation.method == "POST":
            responses[202] = {"model": Run, "description": "The run goes on"}
        if operation is run_events:
            responses[200] = {"content": {sse.MEDIA_TYPE: {}}}
        if result is File:
            responses[200] = {"content": {"*/*": {}}, "description": "The file's bytes"}
        router.add_api_route(
            operation.path.replace("{thread_id}", "{thread_id:text}"),
            _endpoint(app, operation),
            methods=[operation.method],
            operation_id=operation.function.__name__,
            name=operation.function.__name__,
            description=f"{inspect.getdoc(operation.function)}\n\nRole: `{operation.role}`.",
            response_model=None if result is File else result,
            responses=responses,
            route_class_override=_guarded(app, operation),
        )
    return router


def authenticate(app: App, request: Request) -> Caller:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        raise Unauthenticated("Send a key in the header 'Authorization: Bearer KEY'.")
    return app.keys.authenticate(key.strip())


def _guarded(app: App, operation: Operation[..., Any]) -> type[APIRoute]:
    class Guarded(APIRoute):
        """Checks the key and the role before anything is read."""

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guard(request: Request) -> Response:
                request.state.caller = await run_in_threadpool(authenticate, app, request)
                request.state.caller.require(operation.role)
                _refuse_unread(request, operation)
                request = await _as_json(request, operation)
                if operation is run_events and sse.is_wanted(request):
                    return await sse.run_events(app, request)
                return await handle(request)

            return guard

    return Guarded


def _refuse_unread(request: Request, operation: Operation[..., Any]) -> None:
    """Refuse the query parameters and the idempotency key that the operation would not read."""
    elsewhere = {"body", "idempotency_key", *request.path_params}
    known = [name for name in operation.parameters if name not in elsewhere]
    for name in request.query_params:
        if name not in known:
            takes = ", ".join(known) or "none"
            raise Invalid(f"Unknown query parameter {name[:100]!r}. This route takes {takes}.")
        if len(request.query_params.getlist(name)) > 1:
            raise Invalid(f"The query parameter {name!r} is given more than once.")
    # Other methods, and all that the role `search` may do, are safe to repeat without a key.
    may_act_twice = operation.method == "POST" and operation.role != "search"
    keys = request.headers.getlist("idempotency-key")
    if keys and may_act_twice and "idempotency_key" not in operation.parameters:
        raise Invalid("This route does not take the header Idempotency-Key.")
    if len(set(keys)) > 1:
        raise Invalid("The header Idempotency-Key is given more than once.")


def _refuse_repeats(fields: list[tuple[str, object]]) -> None:
    for name, count in Counter(name for name, _ in fields).items():
        if count > 1:
            raise Invalid(f"The body has the field {name[:100]!r} more than once in one object.")


async def _as_json(request: Request, operation: Operation[..., Any]) -> Request:
    """Read the body as strict JSON whatever its declared type, which `curl -d` gets wrong.

    Python's own parser lets in NaN and half surrogate pairs, which could be stored but not sent.
    """
    body = await request.body()
    try:
        parsed = from_json(body.removeprefix(BOM_UTF8), allow_inf_nan=False) if body else None
    except ValueError as exc:
        raise Invalid(f"The body is not JSON: {exc}.") from exc
    if parsed and "body" not in operation.parameters:
        fields = f", so not {', '.join(parsed)[:200]}" if isinstance(parsed, dict) else ""
        raise Invalid(f"This route takes no body{fields}.")
    if parsed:
        json.loads(body, object_pairs_hook=_refuse_repeats)  # `from_json` keeps the last.
    headers = [header for header in request.scope["headers"] if header[0] != b"content-type"]
    typed = Request(
        {**request.scope, "headers": [*headers, (b"content-type", b"application/json")]}
    )
    typed._body, typed._json = body, parsed
    return typed


def _download(file: File) -> Response:
    headers = {
        "Content-Disposition": f'attachment; filename="{file.name}"',
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Response(file.content, media_type=file.media_type, headers=headers)


def _endpoint(app: App, operation: Operation[..., Any]) -> Callable[..., Response]:
    def endpoint(request: Request, **arguments: Any) -> Response:
        result = operation(app, request.state.caller, **arguments)
        if isinstance(result, File):
            return _download(result)
        goes_on = isinstance(result, Run) and operation.method == "POST" and not result.settled
        content = result.model_dump_json(by_alias=True)
        return Response(content, 202 if goes_on else 200, media_type="application/json")

    # FastAPI reads the route's parameters from this signature: the operation's own, which follow
    # `app` and `caller`, and the request.
    hints = get_type_hints(operation.function, include_extras=True)
    hints["idempotency_key"] = Annotated[str | None, Header(max_length=256)]
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter("request", keyword, annotation=Request)]
    for own in operation.parameters.values():
        parameters.append(own.replace(kind=keyword, annotation=hints[own.name]))
    endpoint.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return endpoint
