"""From one import to an answer, through a real FastAPI application and its own document."""

import json
import logging
import re
import socket
import threading
from pathlib import Path
from typing import Annotated

import pytest
import uvicorn
from fastapi import Cookie, Depends, FastAPI, Form, Header, Query, Request, UploadFile
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from tests.e2e.test_mcp_servers import cli
from tests.standin import call, say
from toolcrib.access.caller import LOCAL
from toolcrib.catalog.admit import admit
from toolcrib.operations.direct_call import CallRequest, call_tool
from toolcrib.operations.runs import start_run
from toolcrib.runs.models import RunRequest

pytestmark = pytest.mark.usefixtures("words_only")

TOKEN = "PLANTED/7f3a+9c"
depot = FastAPI(dependencies=[Depends(HTTPBearer())], generate_unique_id_function=lambda r: r.name)


class Bin(BaseModel):
    code: str
    weight: float | None = None
    inside: list["Bin"] = []


@depot.get("/bins/{code}", description="Look up the stock in a storage bin.")
def get_bin(code: str, request: Request, sizes: Annotated[list[int], Query()]):
    return {"stock": 42, "code": code, "sizes": sizes, "headers": dict(request.headers)}


@depot.put("/bins/{code}")
def put_bin(code: str, bin: Bin, x_site: Annotated[str, Header()], shift: Annotated[int, Cookie()]):
    return [code, bin.code, bin.inside[0].inside[0].weight, x_site, shift]


@depot.post("/labels")
def post_label(text: Annotated[str, Form()], copies: Annotated[list[int], Form()]):
    return [text, copies]


@depot.post("/photos")
def post_photo(photo: UploadFile, note: Annotated[str, Form()]):
    return [photo.filename, list(photo.file.read()), note]


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_DEPOT", TOKEN)
    server = uvicorn.Server(uvicorn.Config(depot, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def test_a_run_searches_calls_and_answers_and_the_echoed_secret_is_nowhere(
    url, claude, make_app, home, caplog
):
    caplog.set_level(logging.DEBUG)
    output = cli("import", f"{url}/openapi.json", "--source", "depot", "--bearer", "depot")
    app = make_app(prefetch=False)
    # Past twenty tools, none is loaded until it has been found.
    app.catalog.put([admit({"name": f"f{n}", "input_schema": {}}) for n in range(20)])
    claude.script(
        call("search_tools", {"query": "stock in a storage bin"}),
        call("depot__get_bin", {"code": "A 1", "sizes": [4, 5]}),
        lambda request: say(request.result_text),
    )

    run = start_run(app, LOCAL, RunRequest(message="What is in A 1?", user="ann"))

    assert run.status == "completed", run.error
    assert "depot__get_bin" in claude.requests[1].references
    answer = json.loads(run.text)
    assert (answer["stock"], answer["code"], answer["sizes"]) == (42, "A 1", [4, 5])
    assert answer["headers"]["authorization"] == "Bearer [redacted]"
    assert answer["headers"]["x-toolcrib-user"] == "ann"
    assert "PLANTED" not in output + caplog.text + json.dumps([r.body for r in claude.requests])
    assert not [f for f in home.rglob("*") if f.is_file() and b"PLANTED" in f.read_bytes()]


def test_the_application_reads_each_argument_as_it_was_given(url, server):
    cli(
        "import", f"{url}/openapi.json", "--source", "d", "--bearer", "depot", "--approval", "never"
    )
    inside = [{"code": "c", "inside": [{"code": "d", "weight": 1.5}]}]
    put = {"code_path": "a", "code": "b", "inside": inside, "x-site": "Oslo", "shift": 2}
    photo = {"filename": "a.png", "base64": "AAE="}

    for name, arguments, expected in [
        ("put_bin", put, ["a", "b", 1.5, "Oslo", 2]),
        ("post_label", {"text": "a&b é", "copies": [1, 2]}, ["a&b é", [1, 2]]),
        ("post_photo", {"photo": photo, "note": "é"}, ["a.png", [0, 1], "é"]),
    ]:
        reply = server.admin.post(f"/v1/tools/d__{name}/call", json={"input": arguments}).json()
        assert not reply["is_error"], reply
        assert json.loads(reply["content"]) == expected


def test_the_manuals_tool_can_be_imported_and_called(echo, app, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/targets.md").read_text()
    text = re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "tools.json").write_text(text.replace("https://billing.example.com", echo.url))
    monkeypatch.setenv("TOOLCRIB_SECRET_BILLING", TOKEN)
    cli("import", tmp_path / "tools.json")

    call_tool(app, LOCAL, "get_invoice", CallRequest(input={"id": "7", "lines": True}))

    (seen,) = echo.received
    assert (seen.path, seen.arguments) == ("/invoices/7", {"lines": "true"})
    assert seen.headers["Authorization"] == f"Bearer {TOKEN}"
