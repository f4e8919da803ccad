"""Headless Chromium, as a fixture."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

PATIENCE = 120_000  # milliseconds


@contextmanager
def chromium():
    """For synchronous tests only: Playwright runs an event loop of its own until it is closed."""
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@pytest.fixture
def page():
    with chromium() as browser, guarded_page(browser) as page:
        yield page


@contextmanager
def guarded_page(browser, **options):
    """A page that may ask only for the origin it was first sent to; for a file, only for that file.

    Anything else is blocked, and fails the test, as do console errors, exceptions and dialogs.
    """
    faults, home = [], []

    def guard(route):
        url = route.request.url
        origin = url if url.startswith("file:") else urlsplit(url)[:2]
        home[:] = home or [origin]
        if origin == home[0]:
            route.continue_()
        else:
            faults.append(f"request for {url}")
            route.abort()

    def dismiss(dialog):
        faults.append(f"dialog {dialog.message!r}")
        dialog.dismiss()

    with browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | options) as page:
        page.set_default_timeout(PATIENCE)
        page.route("**/*", guard)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", dismiss)
        yield page
        page.unroute_all(behavior="ignoreErrors")
    assert not faults, faults
