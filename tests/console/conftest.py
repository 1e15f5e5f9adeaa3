import os
from urllib.parse import urlsplit

import pytest

from tests.console import shop
from tests.console.browser import CHROMIUM, chromium, sign_in


# Not the whole session: Playwright keeps an event loop running in this thread.
@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI_NEEDS_DATA") else pytest.skip)("Chromium is missing")
    from playwright.sync_api import expect

    expect.set_options(timeout=20_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def app(words_only, claude, make_app):
    return make_app(prefetch=False)


@pytest.fixture
def stocked(server, echo):
    shop.stock(server, echo)


@pytest.fixture
def page(browser, server):
    """Fails its test on a request to another origin, or an error that is not in `page.allowed`."""
    page = browser.new_page()
    page.allowed, errors, origins = [], [], set()
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda m: m.type in ("error", "warning") and errors.append(m.text))
    page.on("request", lambda request: origins.add(urlsplit(request.url).netloc))
    yield page
    own = urlsplit(page.url).netloc
    page.close()
    assert [error for error in errors if not any(text in error for text in page.allowed)] == []
    assert origins == {own}


@pytest.fixture
def visit(page, server):
    def visit(address, key=server.admin_key):
        sign_in(page, f"{server.url}/#/{address}", key)

    return visit
