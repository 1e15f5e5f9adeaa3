"""The same commands against a server."""

import pytest

from tests.unit.catalog.samples import api, by_name, tool
from toolcrib.client.importing import BATCH_TOOLS
from toolcrib.errors import Invalid
from toolcrib.sources.source import Source

pytestmark = pytest.mark.usefixtures("remote")


def test_a_large_import_goes_in_batches_and_reports_as_one(crib, file):
    many = [tool(f"t{number}") for number in range(BATCH_TOOLS + 1)]
    large = [tool(f"large{number}", description="é" * 450_000) for number in range(5)]
    crib("import", file([tool("old"), tool("nan")]), "--source", "s")

    path = file([tool("a.b"), *many, *large, tool("a_b"), tool("nan", hints=[float("nan")])])
    report = crib("import", path, "--source", "s", status=1)
    assert (len(report["added"]), report["removed"]) == (len(many) + 7, ["s__old"])
    assert list(report["renamed"].values()) == ["a.b"] and "s__a_b" not in report["renamed"]
    assert (
        len(crib("tools")["tools"]) == crib("sources", "show", "s")["tool_count"] == len(many) + 8
    )


def test_an_uploaded_file_is_never_read_by_the_server(crib, file):
    crib("import", file(api(a="get")))

    assert "uploaded" in crib("sources", "sync", "shop", status=1)["refused"][0]["reason"]


def test_a_sync_of_all_sources_passes_over_commands(server, crib):
    command = Source(name="time", server={"type": "stdio", "command": "never-run"})
    server.app.sources.update("time", lambda _: command)

    assert "TOOLCRIB_URL unset" in crib("sources", "sync", text=True)


def test_a_source_can_be_managed_over_http_alone(server, site, crib, file):
    http, site.pages["/api"] = server.admin, api(a="get", b="post")
    settings = {"location": f"{site.url}/api", "auth": {"type": "bearer", "secret": "SHOP"}}
    assert http.put("/v1/sources/shop", json={"settings": settings}).json()["without_approval"] == 1
    hot = http.patch("/v1/tools/shop__a", json={"defer_loading": False}).json()
    assert http.put("/v1/tools/shop__a", json=hot).json() == hot
    site.pages["/api"] = api(a="get")
    assert http.post("/v1/sources/shop/sync").json()["removed"] == ["shop__b"]

    export = crib("export")
    http.delete("/v1/sources/shop")
    assert http.get("/v1/tools/shop__a").status_code == 404
    crib("import", file(export))
    assert by_name(http.get("/v1/tools?source=shop").json()) == {"shop__a": hot}


def test_a_url_that_is_no_document_is_tried_as_an_mcp_server(server, crib, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SECRET_CRIB", server.admin.headers["authorization"].split()[1])
    url = str(server.admin.base_url.join("/mcp"))
    with pytest.raises(Invalid, match=r"(?s)As a document.*As an MCP server"):
        crib("import", url)

    added = crib("import", url, "--bearer", "CRIB")["added"]
    assert f"mcp_{server.admin.base_url.port}__call_tool" in added
    assert crib("sources", "sync")["stored"] == added
