"""The sidebar, session URLs, branches and history pagination."""

import re

from playwright.sync_api import expect

from agents.testing.model import Pause
from tests.e2e.chat_page import MARKUP, MOBILE_OPTIONS, ChatPage
from tests.e2e.chat_page import chat as chat


def test_chat_page_resumes_the_latest_session_and_supports_history_navigation(chat):
    chat.send_and_wait("About apples")
    apples_url = chat.page.url
    assert apples_url == f"{chat.url}chat/{chat.session_id}"
    chat.page.get_by_role("link", name="New chat").click()
    chat.page.reload()
    chat.send_and_wait("About pears")
    expect(chat.sessions).to_have_text(["About pears", "About apples"])

    chat.visit()
    expect(chat.prompts).to_have_text(["About pears"])
    chat.sessions.last.click()
    expect(chat.page).to_have_url(apples_url)
    expect(chat.page).to_have_title("About apples · Matrix")
    chat.page.go_back()
    expect(chat.prompts).to_have_text(["About pears"])
    chat.page.go_forward()
    expect(chat.prompts).to_have_text(["About apples"])


def test_search_finds_words_in_messages(chat):
    chat.send_and_wait("First", "Quinces are sour.")
    chat.get_button("New chat").click()
    chat.send_and_wait("Second")
    chat.page.keyboard.press("Control+k")
    chat.page.keyboard.type("quinces")
    expect(chat.sessions).to_have_text(["First"])
    chat.page.keyboard.type(" plums")
    expect(chat.get_by_text("No chat has those words.")).to_be_visible()
    expect(chat.prompts).to_have_text(["Second"])


def test_rename_and_delete_by_keyboard_propagate_to_another_tab(chat):
    chat.send_and_wait("Hello")
    tab = chat.open_new_tab()
    expect(tab.prompts).to_have_text(["Hello"])
    chat.sessions.focus()
    for key in ("Tab", "Enter"):
        chat.page.keyboard.press(key)
    chat.page.get_by_role("textbox", name="Title").fill(MARKUP)
    chat.page.keyboard.press("Enter")
    tab.assert_markup_is_text(tab.sessions)

    expect(chat.sessions).to_be_focused()
    for key in ("Tab", "Tab", "Enter"):
        chat.page.keyboard.press(key)
    chat.assert_markup_is_text(chat.page.get_by_role("dialog"))
    chat.assert_accessible()
    chat.page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    for item in (chat, tab):
        expect(item.sessions).to_have_count(0)
        expect(item.page).to_have_url(f"{chat.url}new")
        expect(item.turns).to_have_count(0)


def test_session_created_by_api_with_special_characters_in_its_id_is_listed_and_opens(chat):
    chat.model.follow(["From afar."])
    chat.call_api("POST", "prompt", target="shop.orders", prompt="By curl", sessionId="a b?#%é$&", blocking=True)
    chat.sessions.click()
    chat.page.reload()
    expect(chat.replies).to_have_text(["From afar."])
    expect(chat.page.get_by_label("Actor")).to_have_value("shop.orders")


def test_two_tabs_show_the_same_turns(chat):
    chat.send_and_wait("One", "Uno.")
    tab, pause = chat.open_new_tab(), Pause()
    expect(tab.replies).to_have_text(["Uno."])
    chat.model.follow([["Dos", pause, " y tres."]])
    tab.send("Two")
    expect(chat.replies).to_have_text(["Uno.", "Dos"])
    pause.release()
    for item in (chat, tab):
        expect(item.prompts).to_have_text(["One", "Two"])
        expect(item.replies).to_have_text(["Uno.", "Dos y tres."])


def test_another_users_session_returns_404(chat, new_page, expected_errors):
    expected_errors.append("404")
    chat.send_and_wait("A secret")
    outsider = ChatPage.sign_in_new_user(new_page())
    assert outsider.page.goto(chat.page.url).status == 404
    expect(outsider.page.get_by_role("heading", name="No such chat")).to_be_visible()
    expect(outsider.get_by_text("A secret")).to_have_count(0)


def test_changing_the_profile_starts_a_new_session(chat):
    chat.select_actor("shop.orders")
    chat.send_and_wait("Hello")
    chat.page.get_by_label("Profile").select_option("explain")
    expect(chat.turns).to_have_count(0)
    chat.send_and_wait("Why?")
    session_keys = [(item["targetKey"], item["profileKey"]) for item in chat.call_api("GET", "sessions")["items"]]
    assert session_keys == [("shop.orders", "explain"), ("shop.orders", "default")]


def test_regenerate_edit_and_fork_preserve_the_original_session(chat):
    chat.send_and_wait("One", "Uno.")
    chat.send_and_wait("Two", "Dos.")
    chat.model.follow(["Zwei.", "Trois."])
    chat.get_button("Regenerate").last.click()
    expect(chat.replies).to_have_text(["Uno.", "Zwei."])
    expect(chat.get_button("Regenerate")).to_have_count(2)

    chat.message_input.press("ArrowUp")
    chat.page.get_by_label("Edit your message").fill("Three")
    chat.page.keyboard.press("Enter")
    expect(chat.prompts).to_have_text(["One", "Three"])
    expect(chat.replies).to_have_text(["Uno.", "Trois."])

    chat.get_button("Fork from here").first.click()
    expect(chat.replies).to_have_text(["Uno."])
    expect(chat.sessions).to_have_count(4)
    for replies in (["Uno.", "Trois."], ["Uno.", "Zwei."], ["Uno.", "Dos."]):
        chat.get_by_text("Open the original chat").click()
        expect(chat.replies).to_have_text(replies)


def add_messages(chat, count):
    chat.server.database.sql(
        "INSERT INTO matrix_conversation_message (session_id, position, request_key, role, content, created_at)"
        " SELECT id, 1000 + 10 * n, 'old-' || n / 2, (ARRAY['user', 'assistant'])[n %% 2 + 1], 'Message ' || n, now()"
        " FROM matrix_conversation_session, generate_series(0, %s - 1) AS n WHERE key = %s",
        [count, chat.session_id],
    )


def test_a_long_session_opens_with_one_page_and_loads_more_on_scroll(chat):
    chat.send_and_wait("Hello")
    add_messages(chat, 5000)
    chat.send_and_wait("Still there?")
    chat.page.reload()
    expect(chat.prompts.last).to_be_in_viewport()
    expect(chat.turns).to_have_count(20)
    chat.page.locator(".pane").evaluate("pane => pane.scrollTo(0, 0)")
    expect(chat.turns).to_have_count(40)
    expect(chat.get_by_text("Message 4962")).to_be_in_viewport()
    expect(chat.prompts).to_have_text([*(f"Message {n}" for n in range(4922, 5000, 2)), "Still there?"])


def test_on_mobile_the_sidebar_is_a_drawer_and_enter_inserts_a_newline(new_page):
    chat = ChatPage.sign_in_new_user(new_page(**MOBILE_OPTIONS, color_scheme="dark"))
    chat.send_and_wait("Hello", "```\n" + "wide " * 60 + "\n```")
    assert chat.page.locator(".pane").evaluate("pane => pane.scrollWidth <= innerWidth")
    chat.message_input.fill("a")
    chat.message_input.press("Enter")
    expect(chat.message_input).to_have_value("a\n")
    chat.get_button("Edit message").click()
    editor = chat.page.get_by_label("Edit your message")
    editor.fill("b")
    editor.press("Enter")
    expect(editor).to_have_value("b\n")
    chat.get_button("Cancel").click()
    chat.assert_accessible()

    expect(chat.sessions).to_be_hidden()
    chat.get_button("Open the sidebar").click()
    chat.assert_accessible()
    chat.page.get_by_role("link", name="New chat").click()
    expect(chat.sessions).to_be_hidden()
    expect(chat.page).to_have_url(re.compile("/new$"))
