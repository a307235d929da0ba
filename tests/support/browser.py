"""Chromium fixtures: `page`, and `new_page` for a second user or device."""

import pytest
from playwright.sync_api import sync_playwright

from tests.support.client import PASSWORD
from tests.support.programs import require_program


@pytest.fixture
def browser():
    """Launch Chromium for one test.

    It is not shared: while Playwright is open, its event loop counts as running in this thread, which breaks
    pytest-asyncio and Django's ORM.
    """
    chromium = require_program("Chromium", "chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def expected_errors():
    """Return a list to which the test adds a substring of each console error that it expects."""
    return []


@pytest.fixture
def new_page(browser, expected_errors):
    """Yield a function that opens a page with separate cookies. It takes the options of Playwright's `new_context`."""
    errors = []

    def open_page(**options):
        context = browser.new_context(**options)
        context.on("console", lambda message: message.type == "error" and errors.append(message.text))
        context.on("weberror", lambda web_error: errors.append(str(web_error.error)))
        return context.new_page()

    yield open_page
    unexpected = [error for error in errors if not any(substring in error for substring in expected_errors)]
    assert not unexpected, f"Errors in the browser's console: {unexpected}"


@pytest.fixture
def page(new_page):
    return new_page()


def sign_in(page, server, name, password=PASSWORD):
    """Sign in as the user `name` through the login form."""
    page.goto(f"{server.url}/accounts/login/")
    page.fill("[name=username]", name)
    page.fill("[name=password]", password)
    with page.expect_navigation():
        page.press("[name=password]", "Enter")
