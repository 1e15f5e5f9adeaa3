"""Files on their way to a run and back, through the HTTP API, `Client` and the CLI."""

import base64
import re

import pytest
from typer.testing import CliRunner

from tests.standin import call, say
from tests.unit.runs.test_attachments import PNG, file
from tests.unit.runs.test_results import image, texts_and_files
from toolcrib import Client, cli
from toolcrib.errors import Invalid, TooLarge
from toolcrib.targets.mcp.results import to_result
from toolcrib.targets.result import RawFile

pytestmark = pytest.mark.usefixtures("words_only")


@pytest.fixture(params=["local", "remote"])
def client(request):
    server = request.getfixturevalue("server") if request.param == "remote" else None
    with Client(server.url, server.admin_key) if server else Client() as client:
        yield client


def test_a_client_attaches_paths_and_fetches_what_a_tool_returned(claude, client, tmp_path):
    (tmp_path / "main.rs").write_text("fn main() {}")
    (tmp_path / "photo").write_bytes(PNG)
    client.add({"name": "plot", "input_schema": {"type": "object"}, "read_only": True})
    claude.script(call("plot"), say("Here."))

    run = client.ask("Plot.", attachments=[tmp_path / "main.rs", str(tmp_path / "photo")])
    run = client.give_result(run.id, run.pending[0].call_id, [image(2)])

    text, shown = texts_and_files(claude.requests[:1])
    assert "fn main() {}" in text and shown == {image(1)["source"]["data"]}
    [plot] = next(event.files for event in client.events(run.id) if event.type == "result")
    assert (plot.name, plot.media_type) == ("plot.png", "image/png")
    assert client.file(run.id, plot.id) == base64.b64decode(image(2)["source"]["data"])


def test_a_client_says_why_it_cannot_attach_a_file(claude, client, tmp_path):
    (tmp_path / "big.csv").write_bytes(b"x" * 3_000_000)
    (tmp_path / "a.zip").write_bytes(b"PK\x03\x04\0\0")
    for name, error, cause in [
        ("big.csv", TooLarge, "too large"),
        ("a.zip", Invalid, "takes PNG"),
        ("gone.csv", Invalid, "No such file"),
    ]:
        with pytest.raises(error, match=cause):
            client.ask("Read.", "chat", attachments=[tmp_path / name])

    claude.script(say("Hello."))
    assert client.ask("Hello.", "chat").text == "Hello."


def test_a_download_is_nothing_that_a_browser_runs_or_a_stranger_gets(claude, server):
    claude.script(say("Seen."), say("Hello."))
    page = file('a".html', "text/html", b"<h1>Hello</h1>")
    run = server.admin.post("/v1/runs", json={"message": "See.", "attachments": [page]}).json()
    other = server.admin.post("/v1/runs", json={"message": "Hi.", "thread_id": run["thread_id"]})
    [info] = server.admin.get(f"/v1/runs/{run['id']}/events").json()["events"][0]["files"]
    path = f"/v1/runs/{run['id']}/files/{info['id']}"

    reply = server.admin.get(path)

    assert reply.content == b"<h1>Hello</h1>"
    assert reply.headers["content-type"] == "text/plain; charset=utf-8"
    assert reply.headers["content-disposition"] == f'attachment; filename="{info["id"]}.txt"'
    assert reply.headers["x-content-type-options"] == "nosniff"
    assert server.http(server.key("stranger")).get(path).status_code == 404
    assert server.admin.get(path.replace(run["id"], other.json()["id"])).status_code == 404


@pytest.mark.parametrize("holds_a_secret", [False, True])
def test_a_file_that_claude_cannot_read_can_be_fetched(
    claude, server, echo, monkeypatch, holds_a_secret
):
    monkeypatch.setenv("TOOLCRIB_SECRET_SHOP", "dummy-secret-of-the-shop")
    archive = b"PK\x03\x04\0\xff" + b"dummy-secret-of-the-shop" * holds_a_secret
    echo.replies["/export"] = lambda _: archive
    tool = echo.tool("export", read_only=True, auth={"type": "bearer", "secret": "shop"})
    claude.script(call("export"), say("Exported."))
    with Client(server.url, server.admin_key) as client:
        client.add(tool)
        run = client.ask("Export.")
        [result] = [event for event in client.events(run.id) if event.type == "result"]

    assert "left out" in result.text
    if holds_a_secret:
        assert result.files is None
    else:
        assert result.files[0].name == "export.zip"
        reply = server.admin.get(f"/v1/runs/{run.id}/files/{result.files[0].id}")
        assert reply.content == archive
        assert reply.headers["content-type"] == "application/octet-stream"


def test_an_mcp_tools_binary_resource_is_kept_beside_its_note():
    resource = {"uri": "file:///a.zip", "mimeType": "application/zip", "blob": "UEsA"}
    result = to_result({"content": [{"type": "resource", "resource": resource}]})

    assert result.other_files == [RawFile("application/zip", b"PK\0")]
    assert "other_files" not in result.model_dump_json()


def test_the_cli_attaches_a_file_and_saves_one(claude, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    claude.script(say("Seen."))

    asked = CliRunner().invoke(cli.app, ["ask", "See.", "--attach", f"{tmp_path}/a.png", "--json"])
    run_id = re.search(r"run_\w+", asked.stdout)[0]
    file_id = re.search(r"file +(\w+) a.png", asked.stderr)[1]
    CliRunner().invoke(cli.app, ["runs", "download", run_id, file_id, f"{tmp_path}/b.png"])

    assert (tmp_path / "b.png").read_bytes() == PNG
