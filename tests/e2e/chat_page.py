"""The page object and fixtures for the chat tests. Tests share one server, and each creates its own user."""

import secrets
from functools import cache

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.contrib.auth.hashers import make_password
from playwright.sync_api import expect

from agents.testing.model_server import ModelServer
from tests.support.browser import sign_in
from tests.support.client import PASSWORD
from tests.support.postgres import exit_stack
from tests.support.server import ROOT, Server

MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script><b>bold</b>'
MOBILE_OPTIONS = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
SERVER_ENVIRONMENT = {
    "PYTHONPATH": ROOT,
    "MATRIX_SETTINGS": "tests.e2e.chat_site.settings",
    "MATRIX_ACTORS": "tests.e2e.chat_site.actors",
    "MATRIX_EMBEDDER": "none",
    "MATRIX_EXTRACT_FACTS": "false",
    "MATRIX_GRACE_SECONDS": "0",
}

expect.set_options(timeout=30_000)


@cache
def get_shared_servers():
    model = exit_stack.enter_context(ModelServer())
    return model, exit_stack.enter_context(Server(model.environment | SERVER_ENVIRONMENT))


class ChatPage:
    """Page object for the chat, with a signed-in user."""

    def __init__(self, page, server, model=None, name="", prefix="/help/"):
        self.page, self.server, self.model, self.username = page, server, model, name
        self.url = server.url + prefix
        self.message_input = page.get_by_role("textbox", name="Message", exact=True)
        self.turns = page.locator(".turn")
        self.prompts = page.locator(".bubble")
        self.replies = page.locator("matrix-markdown")
        self.sessions = page.locator("matrix-sessions a")

    @classmethod
    def sign_in_new_user(cls, page, name="", superuser=False, servers=None):
        model, server = servers or get_shared_servers()
        name = name or f"user-{secrets.token_hex(4)}"
        server.create_user(name, superuser=superuser)
        password_hash = make_password(PASSWORD, hasher="md5")
        server.database.sql("UPDATE auth_user SET password = %s WHERE username = %s", [password_hash, name])
        sign_in(page, server, name)
        expect(page.get_by_text("How can I help?")).to_be_visible()
        return cls(page, server, model, name)

    def visit(self, path=""):
        self.page.goto(self.url + path)

    def open_new_tab(self):
        tab = ChatPage(self.page.context.new_page(), self.server, self.model, self.username)
        tab.page.goto(self.page.url)
        return tab

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def get_by_text(self, text):
        return self.page.get_by_text(text)

    def select_actor(self, mount):
        self.page.get_by_label("Actor").select_option(mount)

    def send(self, prompt):
        self.message_input.fill(prompt)
        self.get_button("Send").click()

    def send_and_wait(self, prompt, *replies):
        """Script the model with `replies`, send `prompt`, and return the turn's locator once it has ended."""
        self.model.follow(list(replies) or ["OK."])
        ended_turns = self.page.locator(".turn[aria-busy=false]")
        previous_count = ended_turns.count()
        self.send(prompt)
        expect(ended_turns).to_have_count(previous_count + 1)
        self.page.wait_for_function("() => document.querySelector('matrix-chat').session")
        return self.turns.last

    @property
    def session_id(self):
        return self.page.locator("matrix-chat").evaluate("chat => chat.sessionId")

    @property
    def clipboard(self):
        self.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        return self.page.evaluate("navigator.clipboard.readText()")

    def call_api(self, method, path, **body):
        """Call the HTTP API with the user's cookies, and return the JSON response."""
        token = next(cookie["value"] for cookie in self.page.context.cookies() if cookie["name"] == "csrftoken")
        url = f"{self.url}api/v1/{path}"
        response = self.page.request.fetch(url, method=method, data=body or None, headers={"X-CSRFToken": token})
        assert response.ok, response.text()
        return response.json()

    def assert_markup_is_text(self, locator):
        expect(locator).to_contain_text(MARKUP)
        expect(self.page.locator("img[src=x], b, main script, nav script")).to_have_count(0)

    def assert_accessible(self):
        assert_accessible(self.page)


def assert_accessible(page):
    # With `preload`, axe creates inline styles, which the content security policy blocks.
    violations = Axe().run(page, options={"preload": False, "resultTypes": ["violations"]}).response["violations"]
    serious = [
        (violation["id"], [node["html"] for node in violation["nodes"]])
        for violation in violations
        if is_serious(violation)
    ]
    assert not serious


def is_serious(violation):
    return violation["impact"] in ("serious", "critical")


@pytest.fixture
def chat(new_page):
    return ChatPage.sign_in_new_user(new_page(permissions=["clipboard-write"]))
