"""The machine's Chromium, kept off the network."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)


def sign_in(page, url, key):
    page.goto(url)
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def go(page, tab):
    page.get_by_label("Pages").get_by_role("link", name=tab).click()
    expect(page).to_have_title(f"{tab} · toolcrib")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def write(page, message):
    page.get_by_label("Message").fill(message)
    page.keyboard.press("Enter")
