from urllib.parse import urlsplit

import pytest

from tests.console import shop
from tests.console.browser import WINDOW, chromium, new_tab, sign_in


# Not the whole session: Playwright keeps an event loop running in this thread.
@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def shared_tab(browser):
    """A new tab costs a process and cold caches, which is more than most tests take."""
    return new_tab(browser)


@pytest.fixture
def own_tab(browser):
    """Becomes `page`, for a test that adds a listener, a script or a clock, since those stay."""
    tab = new_tab(browser)
    yield tab
    tab.context.close()


@pytest.fixture
def app(words_only, claude, make_app):
    return make_app(prefetch=False)


@pytest.fixture
def stocked(server, echo):
    shop.stock(server, echo)


@pytest.fixture
def page(request, server):
    """Fails its test on a request to another origin, or an error that is not in `page.allowed`."""
    page = request.getfixturevalue("own_tab" if "own_tab" in request.fixturenames else "shared_tab")
    page.allowed, errors, origins = [], [], set()
    listeners = {
        "pageerror": lambda error: errors.append(str(error)),
        "console": lambda m: m.type in ("error", "warning") and errors.append(m.text),
        "request": lambda request: origins.add(urlsplit(request.url).netloc),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield page
    own = urlsplit(page.url).netloc
    page.evaluate("origin === 'null' || sessionStorage.clear()")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    _reset(page)
    assert [error for error in errors if not any(text in error for text in page.allowed)] == []
    assert origins == {own}


def _reset(page):
    page.goto("about:blank")
    page.unroute_all()
    page.set_viewport_size(WINDOW)
    page.context.set_offline(False)
    for popup in page.context.pages[1:]:
        popup.close()


@pytest.fixture
def visit(page, server):
    def visit(address, key=server.admin_key):
        sign_in(page, f"{server.url}/#/{address}", key)

    return visit
