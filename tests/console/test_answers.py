"""Claude's answers: as Markdown, and while they are written."""

import re
import threading

import pytest
from playwright.sync_api import expect

from tests.console.browser import sign_in, write
from tests.console.gateway import Gateway
from tests.console.shop import ask
from tests.standin import cut_stream, held, say

FORMATTED = """# Orders

**Two** are *late* &amp; `a<b`.

3. One
   - [x] Inner

| Item | Cost |
|---|--:|
| Lamp | 64 |

```html
<b>&amp;</b>
```
"""
UNSAFE = [
    "<script>alert(1)</script>",
    '<a href="https://other.example">raw</a>',
    "[run](javascript:alert(1))",
    "[run](JaVa&#83;cript:alert(1))",
    "[data](data:text/html,hello)",
    "[here](#/sources)",
    "[there](//other.example)",
    "[bank](https://bank.example@other.example)",
]


def test_an_answer_is_markdown(page, visit, server, claude):
    claude.script(say(FORMATTED))
    visit(f"runs/{ask(server)['id']}")
    answer = page.locator(".answer")

    expect(answer.get_by_role("heading")).to_have_text("Orders")
    expect(answer.locator("p")).to_have_text("Two are late & a<b.")
    expect(answer.locator("strong, em, code")).to_have_text(["Two", "late", "a<b"])
    expect(answer.locator("ol[start='3'] ul li")).to_have_text("☑ Inner")
    expect(answer.locator("td.right")).to_have_text("64")
    expect(answer.locator("pre")).to_have_text("<b>&amp;</b>")


def test_an_answer_loads_nothing_and_shows_where_its_links_lead(page, visit, server, claude, echo):
    image = f"{echo.url}/chart.png"
    links = f"[https://bank.example](https://other.example/) ![chart]({image}) a@b.example"
    claude.script(say("\n\n".join([*UNSAFE, links])))
    visit(f"runs/{ask(server)['id']}")
    answer = page.locator(".answer")

    addresses = ["https://other.example/", image, "mailto:a@b.example"]
    expect(answer.locator("a")).to_have_text(addresses)
    assert [link.get_attribute("href") for link in answer.locator("a").all()] == addresses
    expect(answer.locator("p")).to_contain_text(UNSAFE)
    expect(answer.locator("img, script")).to_have_count(0)
    assert echo.received == []


def test_json_and_text_that_would_stall_the_tab_stay_as_they_are(page, visit, server, claude):
    as_json = '{"sum": "2*3*4"}'
    extremes = [">" * 100 + " Deep.", ">" * 9000 + " Deeper.", "**Long** " + "_a *" * 5000]
    claude.script(say(as_json), *map(say, extremes))
    ask(server, output_schema={"type": "object"}, thread_id="t")
    for _ in extremes:
        ask(server, thread_id="t")
    visit("chat/t")

    expect(page.locator("[aria-live]")).to_have_text([as_json, *extremes])


@pytest.mark.parametrize("buffers", [False, True])
def test_text_appears_as_it_is_written(page, server, claude, buffers):
    go_on = threading.Event()
    claude.script(held(go_on, say("Grüße **all**, and the rest later.")))
    with Gateway(server.app) as gateway:
        sign_in(page, f"{gateway.url if buffers else server.url}/#/chat", server.admin_key)
        server.app.buffers_replies = buffers
        write(page, "Hello.")

        expect(page.locator(".draft strong")).to_have_text("all")
        expect(page.locator("article")).not_to_contain_text("later")
        go_on.set()
        expect(page.locator("[aria-live]")).to_have_text("Grüße all, and the rest later.")
        expect(page.locator(".draft")).to_be_empty()


def test_a_stream_resumes_after_a_drop_and_forgets_a_reply_that_is_tried_again(
    page, visit, server, claude
):
    page.allowed.append("ERR_FAILED")
    first, second = threading.Event(), threading.Event()
    claude.script(
        held(first, cut_stream(say("Wrong start. Wrong ending."))),
        held(second, say("Right start. Right ending.")),
    )
    server.app.buffers_replies = True  # Each stream then ends after one batch.
    within_text = []

    def drop_once_in_the_text(route):
        cursor = route.request.url.partition("cursor=")[2]
        if re.fullmatch(r"\d+-[1-9]\d*-\d+", cursor):
            within_text.append(cursor)
            if len(within_text) == 1:
                return route.abort()
        return route.continue_()

    page.route("**/events?cursor=*", drop_once_in_the_text)
    visit("chat")
    write(page, "Hello.")
    expect(page.locator(".draft")).to_have_text("Wrong start.")

    first.set()
    expect(page.locator(".draft")).to_have_text("Right start.")
    assert within_text[0] == within_text[1]
    second.set()
    expect(page.locator("[aria-live]")).to_have_text("Right start. Right ending.")
