"""The machine's Chromium, kept off the network."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

WINDOW = {"width": 1280, "height": 720}
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def installed(*names):
    """Return the path of a browser that has one of these names, or skip the test."""
    if program := next(filter(None, map(shutil.which, names)), None):
        return program
    (pytest.fail if os.environ.get("CI_NEEDS_DATA") else pytest.skip)(f"{names[0]} is missing")


@contextmanager
def chromium(timeout_s=20):
    program = installed("chromium", "chromium-browser")
    expect.set_options(timeout=timeout_s * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


def new_tab(browser):
    return browser.new_context(viewport=WINDOW, timezone_id="Asia/Tokyo").new_page()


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
