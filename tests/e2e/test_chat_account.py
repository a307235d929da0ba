"""The account page."""

from playwright.sync_api import expect

from conversation.entries import Usage
from tests.e2e.chat_page import MARKUP, ChatPage
from tests.e2e.chat_page import chat as chat
from tests.support.browser import sign_in
from tests.support.client import PASSWORD, Client


def test_a_token_is_shown_once_and_works_until_revoked(chat):
    chat.visit("account")
    chat.page.get_by_label("Name of the new token").fill(MARKUP)
    chat.get_button("Create token").click()
    client = Client(chat.url.rstrip("/"), chat.page.locator(".secret").inner_text())
    assert client.get("/me").json()["username"] == chat.username
    chat.assert_markup_is_text(chat.page.locator("matrix-tokens li"))
    chat.assert_accessible()

    chat.page.reload()
    chat.get_button("Revoke").click()
    expect(chat.page.locator(".secret")).to_have_count(0)
    chat.page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(chat.page.locator("matrix-tokens li")).to_have_count(0)
    assert client.get("/me").status_code == 401


def test_usage_shows_the_token_count(chat):
    chat.send_and_wait("Hello", ["Hi.", Usage(1200, 34)])
    chat.visit("account")
    expect(chat.page.locator(".metrics dd")).to_have_text(["1,234", "1,234"])


def test_password_change_requires_the_old_password_and_takes_effect(chat, new_page):
    def change_password(old_password):
        chat.page.wait_for_load_state("networkidle")  # a call in flight would carry the old session's cookie
        chat.page.get_by_label("Old password").fill(old_password)
        for field in chat.page.get_by_label("New password").all():
            field.fill("a longer pass phrase")
        chat.get_button("Change password").click()

    chat.visit("account")
    change_password("not this one")
    expect(chat.get_by_text("Your old password was entered incorrectly")).to_be_in_viewport()
    change_password(PASSWORD)
    expect(chat.get_by_text("Your password has been changed.")).to_be_visible()
    page = new_page()
    sign_in(page, chat.server, chat.username, "a longer pass phrase")
    expect(page.get_by_text("How can I help?")).to_be_visible()


def test_selected_theme_persists_and_applies_to_the_chat(chat):
    def get_background_color():
        return chat.page.locator(".chat").evaluate("node => getComputedStyle(node).backgroundColor")

    assert get_background_color() == "rgb(255, 255, 255)"
    chat.visit("account")
    chat.get_button("Dark theme").click()
    chat.assert_accessible()
    chat.visit()
    chat.send_and_wait("Hello", "```js\nconst n = f(1, 'a'); // one\n```")
    assert get_background_color() == "rgb(24, 26, 27)"
    chat.assert_accessible()


def import_file(chat, name, text):
    file = {"name": name, "mimeType": "text/plain", "buffer": text.encode()}
    chat.page.get_by_label("Import a file").set_input_files(file)


def test_an_export_imports_into_another_account(chat, new_page):
    chat.send_and_wait("I keep bees")
    chat.visit("account")
    with chat.page.expect_download() as download:
        chat.page.get_by_role("link", name="Export everything").click()

    other = ChatPage.sign_in_new_user(new_page())
    other.visit("account")
    import_file(other, "mine.jsonl", download.value.path().read_text())
    expect(other.page.locator("matrix-transfer dl")).to_contain_text("Messages added2")
    other.sessions.click()
    expect(other.prompts).to_have_text(["I keep bees"])


def test_import_reports_malformed_files_skipped_rows_and_duplicates(chat):
    chat.visit("account")
    import_file(chat, "broken.json", '[{"memory": "I keep bees"}, {"memory": ')
    expect(chat.page.get_by_role("alert")).to_contain_text("broken.json")
    for expected_text in ("Memories added1", "The file had nothing new."):
        import_file(chat, "facts.csv", "content,date\nI keep bees,2026-03-01\n,2026-03-02\n")
        expect(chat.page.locator("matrix-transfer")).to_contain_text(expected_text)
        expect(chat.get_by_text("Skipped 1").first).to_be_visible()
