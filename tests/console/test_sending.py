"""What goes with a message, and the files that come back."""

import base64

from playwright.sync_api import expect

from tests.console.browser import button, write
from tests.console.shop import ask, picture
from tests.standin import call, say


def attach(page, name, media_type, content):
    with page.expect_file_chooser() as chooser:
        button(page, "Attach").click()
    chooser.value.set_files({"name": name, "mimeType": media_type, "buffer": content})


def test_a_message_has_the_time_zone_and_a_thread_keeps_its_agent(page, visit, server, claude):
    for name, callers in [("triage", ["bot"]), ("private", [])]:
        agent = {"callers": callers, "instructions": "Label new issues."}
        server.admin.put(f"/v1/agents/{name}", json=agent).raise_for_status()
    claude.script(say("Labelled."))
    visit("chat", server.key("bot"))

    expect(page.get_by_label("Agent").locator("option")).to_have_text(["No agent", "triage"])
    page.get_by_label("Agent").select_option("triage")
    write(page, "Hello.")
    expect(page.locator("[aria-live]")).to_have_text("Labelled.")
    page.reload()

    expect(page.get_by_label("Agent")).to_have_value("triage")
    assert server.admin.get("/v1/runs").json()["runs"][0]["agent"] == "triage"
    assert "Asia/Tokyo" in str(claude.requests[-1].messages)


def test_files_are_sent_and_a_bad_one_can_be_taken_back(page, visit, claude):
    page.allowed.append("422")
    claude.script(say("Read."))
    visit("chat")
    attach(page, "costs.csv", "application/vnd.ms-excel", b"item,cost\nlamp,64\n")
    attach(page, "lamp.png", "image/png", picture())

    bad = [("big.txt", b"a" * 2_900_000, "Too large"), ("a.zip", b"PK\0", "cannot be attached")]
    for name, content, cause in bad:
        attach(page, name, "", content)
        button(page, "Send").click()
        expect(page.get_by_role("alert")).to_contain_text(cause)
        button(page, f"Remove {name}").click()
    button(page, "Send").click()

    expect(page.locator("[aria-live]")).to_have_text("Read.")
    assert "lamp,64" in str(claude.requests[-1].messages)
    expect(page.locator(".tray")).to_be_empty()
    expect(page.get_by_role("img", name="lamp.png")).to_have_js_property("naturalWidth", 40)
    with page.expect_download() as download:
        button(page, "costs.csv").click()
    assert download.value.path().read_bytes() == b"item,cost\nlamp,64\n"


def test_an_image_that_a_tool_returns_is_shown(page, visit, server, claude):
    tool = {"name": "plot", "input_schema": {"type": "object"}, "read_only": True}
    server.admin.post("/v1/tools", json={"tools": [tool]})
    claude.script(call("plot"), say("Here."))
    run = ask(server)
    data = base64.b64encode(picture()).decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    result = {"call_id": run["pending"][0]["call_id"], "content": [image]}
    server.admin.post(f"/v1/runs/{run['id']}/tool-results", json=result).raise_for_status()

    visit(f"runs/{run['id']}")

    expect(page.locator(".files img")).to_have_js_property("naturalWidth", 40)
