import threading

import pytest
from playwright.sync_api import expect

from tests.console import shop
from tests.console.browser import button, go, sign_in, write
from tests.console.gateway import Gateway
from tests.console.shop import ask, search
from tests.standin import call, say
from toolcrib.catalog.tool import Tool

MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'


def fits(page):
    expect(page.locator("[aria-busy]")).to_have_count(0)
    assert page.evaluate("document.body.scrollWidth <= innerWidth")


@pytest.mark.parametrize(("slash", "width"), [("", 1280), ("/", 375)])
def test_every_page_works_under_a_stage(page, server, stocked, claude, echo, slash, width):
    claude.script(search("zebra"), *shop.refund_script())
    page.set_viewport_size({"width": width, "height": 800})
    main = page.locator("main")
    with Gateway(server.app) as gateway:
        sign_in(page, gateway.url + slash, server.admin_key)
        go(page, "Sources")
        expect(page.locator("td.number")).to_have_text(["3", "4", "18", "2"])
        fits(page)
        page.get_by_role("link", name="billing").click()
        expect(page.locator("td.name")).to_contain_text(["refund", "payment", "invoices"])
        expect(page.locator("tbody tr")).to_have_count(3)
        fits(page)
        page.get_by_role("link", name="billing__create_refund").click()
        expect(main).to_contain_text("ApprovalRequired")
        expect(main).to_contain_text('"amount_cents": {')
        fits(page)

        go(page, "Search")
        page.get_by_label("Query").fill("invoices")
        page.keyboard.press("Enter")
        for mode in ("Hybrid", "BM25", "Regex"):
            expect(page.get_by_role("region", name=mode)).to_contain_text("billing__list_invoices")
        fits(page)

        go(page, "Chat")
        write(page, shop.MESSAGE)
        expect(button(page, "Approve")).to_be_visible()
        expect(page.locator(".step.call").last).to_contain_text("not made yet")
        fits(page)

        go(page, "Runs")
        fits(page)
        page.locator("section", has_text="billing__create_refund").first.get_by_role("link").click()
        assert "/create_refund" not in [request.path for request in echo.received]
        button(page, "Approve").click()
        expect(main).to_contain_text(shop.ANSWER)
        assert [r.arguments for r in echo.received if r.path == "/create_refund"] == [shop.REFUND]
        steps = "Claude Search Claude Search Claude Call Call Claude Search Claude Wait Call"
        expect(page.locator(".kind")).to_have_text(f"{steps} Claude Call Claude".split())
        expect(main).to_contain_text("Approved by admin")
        usage = server.admin.get("/v1/runs").json()["runs"][0]["usage"]
        expect(main).to_contain_text(f"Tokens out{usage['output_tokens']:,}")
        fits(page)

        go(page, "What to fix")
        expect(page.locator("section", has_text="found nothing")).to_contain_text("zebra")
        row = page.get_by_role("row").filter(has_text="orders__get_order")
        for label, then, deferred in [("Make hot", "1 hot", False), ("Defer", "0 hot", True)]:
            button(row, label).click()
            expect(main).to_contain_text(then)
            tool = server.admin.get("/v1/tools/orders__get_order").json()
            assert tool["defer_loading"] is deferred
        fits(page)


@pytest.mark.usefixtures("own_tab")
def test_ten_thousand_tools_are_paged_and_filtered(page, visit, app):
    app.catalog.put(
        [
            Tool(name=f"tool_{n:04}", description=f"Bay (no. {n})", input_schema={"type": "object"})
            for n in range(10_000)
        ]
    )
    sizes, names = [], page.locator("td.name")
    page.on("response", lambda response: sizes.append(int(response.headers["content-length"])))

    def shown(start, stop):
        expect(names).to_have_text([f"tool_{n:04}" for n in range(start, stop)])

    visit("tools")
    shown(0, 50)
    button(page, "Next").click()
    shown(50, 100)
    button(page, "Previous").click()
    shown(0, 50)
    page.get_by_label("Filter").fill("TOOL_99")
    shown(9900, 9950)
    button(page, "Next").click()
    shown(9950, 10_000)
    expect(button(page, "Next")).to_be_disabled()
    page.get_by_label("Filter").fill("(no. 7777")
    shown(7777, 7778)
    names.get_by_role("link").click()
    expect(page.get_by_role("heading", name="tool_7777")).to_be_visible()
    page.go_back()
    shown(7777, 7778)
    assert max(sizes) < 100_000


def test_markup_from_outside_stays_text(page, visit, server, claude, echo):
    properties = {"note": {"type": "string", "description": MARKUP}}
    tool = echo.tool("odd", MARKUP, properties) | {"name": MARKUP, "hints": [MARKUP]}
    [name] = server.admin.post("/v1/tools", json={"tools": [tool]}).json()["stored"]
    echo.replies["/odd"] = lambda _: MARKUP
    claude.script(search("<i>(?!)</i>", mode="regex"), call(name, {"note": MARKUP}), say(MARKUP))
    run = ask(server, MARKUP, thread_id="<b>a/b?</b>", user=MARKUP)

    def stays_text(selector, text=MARKUP):
        expect(page.locator(selector).first).to_contain_text(text)
        expect(page.locator("body").locator("img, b, i")).to_have_count(0)

    visit("tools")
    stays_text("td.wide")
    page.get_by_role("link", name=name).click()
    for place in (".lead", "td.wide", "section:has-text('Original name')"):
        stays_text(place)
    page.goto(f"{server.url}/#/search?q=bold")
    stays_text(".hits")
    page.goto(f"{server.url}/#/runs/{run['id']}")
    stays_text(".pending", "<b>bold</b>")
    button(page, "Approve").click()
    for place in (".answer", "h1", ".step.call pre.scroll"):
        stays_text(place)
    go(page, "Runs")
    stays_text("td.wide")
    go(page, "What to fix")
    stays_text("td.wide", "<i>(?!)</i>")
    go(page, "Chat")
    page.get_by_title("<b>a/b?</b>").click()
    stays_text(".said")
    stays_text(".chat nav")


def test_an_approver_sees_the_exact_call_and_can_decline_it(page, visit, server, claude, echo):
    properties = {"id": {"type": "integer"}, "to": {"type": "string"}}
    server.admin.post("/v1/tools", json={"tools": [echo.tool("pay", "Pay.", properties)]})
    claude.script(call("pay", {"id": 2**53 + 1, "to": "a\u202eb\u200b"}), say("Not paid."))
    visit(f"runs/{ask(server)['id']}")

    exact = '{ "id": 9007199254740993, "to": "a\\u202eb\\u200b" }'
    expect(page.locator(".pending pre")).to_have_text(exact)
    button(page, "Decline").press("Enter")

    expect(page.locator(".answer")).to_have_text("Not paid.")
    expect(page.locator(".timeline")).to_contain_text("Declined by admin")
    expect(page.locator(".step.call .badge")).to_have_text("not made")
    assert echo.received == []


def test_a_double_click_approves_one_call(page, visit, server, claude, echo):
    server.admin.post("/v1/tools", json={"tools": [echo.tool("pay"), echo.tool("ship")]})
    claude.script(call("pay"), call("ship"), say("Paid."))
    visit(f"runs/{ask(server)['id']}")

    button(page, "Approve").click()
    expect(page.locator(".pending")).to_contain_text("ship")
    expect(button(page, "Approve")).to_be_enabled()
    button(page, "Approve").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    button(page, "Decline").click()

    expect(page.locator(".answer")).to_have_text("Paid.")
    assert [request.path for request in echo.received] == ["/pay"]


def test_a_direct_call_can_be_approved(page, visit, server, echo):
    server.admin.post("/v1/tools", json={"tools": [echo.tool("pay")]})
    visit(f"runs/{server.admin.post('/v1/tools/pay/call', json={}).json()['run_id']}")

    button(page, "Approve").click()

    expect(page.locator(".step.call")).to_contain_text('"path": "/pay"')


def test_a_chat_shows_steps_as_they_happen_and_remembers(
    page, visit, server, stocked, claude, echo
):
    release = threading.Event()
    echo.replies["/get_ticket"] = lambda _: release.wait(20) and "Open since May."
    claude.script(search("ticket"), call("support__get_ticket"), say("It is open."), say("In May."))
    visit("chat", server.key("bot"))

    write(page, "How is my ticket?")
    expect(page.locator(".step.call")).to_contain_text("support__get_ticket")
    page.locator(".step.call summary").press("Enter")
    release.set()
    expect(page.get_by_text("Open since May.")).to_be_visible()
    expect(page.get_by_text("It is open.")).to_be_visible()
    page.reload()
    write(page, "Since when?")

    expect(page.locator("article")).to_contain_text(["It is open.", "In May."])
    assert "How is my ticket?" in str(claude.requests[-1].messages)


def test_a_message_sent_again_after_a_lost_reply_starts_one_run(page, visit, server, claude):
    page.allowed.append("ERR_FAILED")
    page.route("**/v1/runs", lambda route: (route.fetch(), route.abort()), times=1)
    claude.script(say("Hello to you."))
    visit("chat")

    write(page, "Hello.")
    expect(page.get_by_role("alert")).to_have_text("The server could not be reached.")
    button(page, "Send").click()

    expect(page.get_by_text("Hello to you.")).to_be_visible()
    assert len(server.admin.get("/v1/runs").json()["runs"]) == 1


def test_a_waiting_run_takes_a_result_or_is_cancelled(page, visit, server, claude):
    tool = {"name": "look", "input_schema": {"type": "object"}, "read_only": True}
    server.admin.post("/v1/tools", json={"tools": [tool]})
    claude.script(call("look"), call("look"))
    visit(f"runs/{ask(server)['id']}")

    page.get_by_label("Result").fill("Sunny.")
    button(page, "Send result").click()
    expect(page.locator(".step.wait")).to_have_count(2)
    button(page, "Cancel run").click()

    expect(page.get_by_role("alert")).to_have_text("Cancelled by admin.")
    expect(page.locator(".pending")).to_have_count(0)
    assert claude.requests[-1].result_text == "Sunny."


@pytest.mark.parametrize(
    ("role", "tabs"), [("search", ["Tools", "Search"]), ("agent", ["Tools", "Search", "Chat"])]
)
def test_a_role_sees_only_its_pages(page, visit, server, role, tabs):
    visit("fix", server.key("someone", role))

    expect(page.get_by_label("Pages").get_by_role("link")).to_have_text(tabs)
    expect(page.locator("main")).to_contain_text("This page needs the role admin")


def test_a_key_lasts_until_it_is_refused_or_signed_out(page, visit, server):
    page.allowed.append("401")
    visit("tools", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("key")

    visit("tools", f" {server.key('brief')} ")
    expect(page.locator("main")).to_contain_text("No tools here yet")
    assert page.evaluate("[sessionStorage.length, localStorage.length]") == [1, 0]
    button(page, "Sign out").click()
    assert page.evaluate("sessionStorage.length") == 0

    visit("tools", server.key("revoked"))
    expect(page.locator("main")).to_contain_text("No tools here yet")
    server.admin.delete("/v1/keys/revoked")
    page.get_by_role("link", name="Chat").click()
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_an_error_shows_its_cause_where_it_happened(page, visit, server, stocked):
    page.allowed += ["400", "404", "422"]
    visit("search?q=invoices (")
    expect(page.get_by_role("region", name="Regex").get_by_role("alert")).to_be_visible()
    expect(page.get_by_role("region", name="BM25")).to_contain_text("billing__list_invoices")
    page.goto(f"{server.url}/#/runs/gone")
    expect(page.get_by_role("alert")).to_contain_text("There is no run 'gone'.")
    page.goto(f"{server.url}/#/nowhere")
    expect(page.locator("main")).to_contain_text("There is no such page")


def test_only_the_consoles_own_files_are_served_and_under_its_policy(server):
    anyone = server.http()
    policy = anyone.get("/").headers["content-security-policy"]

    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert anyone.get("/console/main.js").headers["content-type"].startswith("text/javascript")
    assert anyone.get("/console/..%2F__init__.py").status_code == 404
