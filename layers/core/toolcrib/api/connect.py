"""The pages of a sign-in. They need no key, since nothing here puts a connection in force."""

from collections.abc import Callable
from html import escape
from typing import Annotated
from urllib.parse import parse_qs, quote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import ValidationError

from toolcrib.bootstrap import App
from toolcrib.catalog.target import ConsentAuth, origin_of
from toolcrib.errors import Invalid, ToolcribError
from toolcrib.targets.connections.models import Grant
from toolcrib.targets.connections.sign_ins import CODE_MINUTES, Link
from toolcrib.text import visible_line

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<body style="font: 1rem/1.5 system-ui; max-width: 34rem; margin: 4rem auto; padding: 0 1rem">
<h1>{title}</h1>
{body}
"""


def routes(app: App) -> APIRouter:
    router = APIRouter(prefix="/connect", include_in_schema=False)

    async def read(request: Request) -> bytes:
        return await request.body()

    @router.get("/{ticket}")
    def open_link(ticket: str) -> Response:
        def answer() -> Response:
            link = app.sign_ins.link(ticket)
            if isinstance(link.service.credential, ConsentAuth):
                return RedirectResponse(app.sign_ins.begin_consent(link), 303, _HEADERS)
            return _token_form(link)

        return _or_problem(answer)

    @router.post("/{ticket}")
    def take_token(ticket: str, body: Annotated[bytes, Depends(read)]) -> Response:
        def answer() -> Response:
            link = app.sign_ins.link(ticket)
            if isinstance(link.service.credential, ConsentAuth):
                raise Invalid("This link takes no token.")
            token = parse_qs(body.decode("latin-1")).get("token", [""])[0].strip()
            try:
                grant = Grant(token=token)
            except ValidationError:
                raise Invalid("A token is one line of ASCII. Go back and paste it again.") from None
            return _code_page(link, app.sign_ins.set_aside(link, grant))

        return _or_problem(answer)

    @router.get("/back/{place}")
    def come_back(request: Request, place: str, state: str = "") -> Response:
        def answer() -> Response:
            query = request.scope["query_string"].decode("latin-1")
            return _code_page(*app.sign_ins.finish_consent(state, quote(place), query))

        return _or_problem(answer)

    return router


def _or_problem(answer: Callable[[], Response]) -> Response:
    try:
        return answer()
    except ToolcribError as exc:
        return _page("Not connected", f"<p>{escape(str(exc))}</p>", exc.status)


def _token_form(link: Link) -> Response:
    return _page(
        f"Connect {link.service.name}",
        f"<p>{_purpose(link)}</p>"
        '<form method="post"><label>Your token '
        '<input name="token" type="password" autocomplete="off" required autofocus></label> '
        "<button>Continue</button></form>",
    )


def _code_page(link: Link, code: str) -> Response:
    return _page(
        "One more step",
        f"<p>{_purpose(link)}</p>"
        f"<p>To finish, enter this code where you got the link, within {CODE_MINUTES} minutes:</p>"
        f'<p><code style="font-size: 1.6rem; user-select: all">{code}</code></p>'
        "<p><strong>Give the code to nobody.</strong> If someone else sent you the link, close "
        "this page: with the code, they could act as you.</p>",
    )


def _purpose(link: Link) -> str:
    who = f"the user {link.holder.user} of {link.caller_name}"
    if link.holder.user is None:
        who = f"the source {link.service.name}"
    return escape(
        visible_line(f"This lets {who} use your account at {origin_of(link.service.url)}.")
    )


def _page(title: str, body: str, status: int = 200) -> Response:
    return HTMLResponse(_PAGE.format(title=escape(title), body=body), status, _HEADERS)
