"""Headless Chromium, as a fixture."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

PATIENCE = 120_000  # milliseconds


@pytest.fixture
def page():
    """A page that may ask only for the origin it was first sent to; for a file, only for that file.

    Anything else is blocked, and fails the test, as do console errors, exceptions and dialogs.
    For synchronous tests only: Playwright runs an event loop of its own until the test ends.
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

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(PATIENCE)
        page.route("**/*", guard)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", dismiss)
        yield page
        page.unroute_all(behavior="ignoreErrors")
    assert not faults, faults
