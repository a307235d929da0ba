"""The memories under a reply, the page that manages them, and a chat without them."""

from playwright.sync_api import expect

from tests.e2e.chat_page import MARKUP
from tests.e2e.chat_page import chat as chat


def create_memory(chat, content):
    return chat.call_api("POST", "memories", target="assistant", content=content)["id"]


def test_a_reply_shows_the_memories_it_used_until_they_are_forgotten(chat):
    memory = create_memory(chat, f"My parrot is called Quill {MARKUP}")
    chat.send_and_wait("What is my parrot called?")
    chat.get_button("1 memory").click()
    chat.assert_markup_is_text(chat.page.locator(".recalled"))
    chat.assert_accessible()

    chat.call_api("DELETE", f"memories/{memory}")
    chat.page.reload()
    chat.get_button("1 memory").click()
    expect(chat.page.locator(".recalled li")).to_have_text(["A memory that has since been forgotten"])


def test_a_chat_without_memory_neither_reads_nor_writes_it(chat):
    create_memory(chat, "My parrot is called Quill")
    chat.get_button("Memory on").click()
    expect(chat.get_by_text("A chat without memory")).to_be_visible()
    chat.assert_accessible()
    chat.send_and_wait("My parrot bites")
    assert "Quill" not in str(chat.model.bodies[-1])
    assert [item["content"] for item in chat.call_api("GET", "memories")["items"]] == ["My parrot is called Quill"]
    chat.page.reload()
    expect(chat.get_button("Memory off")).to_be_visible()
    chat.get_button("New chat").click()
    expect(chat.get_button("Memory on")).to_be_visible()


def test_memories_page_searches_edits_shows_history_and_forgets(chat):
    create_memory(chat, "I work at Alder")
    create_memory(chat, MARKUP)
    chat.page.get_by_role("link", name="Memories").click()
    rows = chat.page.locator(".memory")
    chat.assert_markup_is_text(rows.first)

    chat.page.get_by_label("Search memories").fill("work")
    expect(rows.first).to_contain_text("I work at Alder")
    chat.get_button("Edit").first.click()
    chat.page.get_by_role("textbox", name="Memory").fill("I work at Birch")
    chat.get_button("Save").click()
    expect(rows.first.locator("> p")).to_have_text("I work at Birch")
    chat.get_button("History").first.click()
    expect(chat.page.get_by_label("Earlier versions")).to_contain_text("I work at Alder")
    chat.assert_accessible()

    chat.get_button("Forget").first.click()
    chat.get_button("Cancel").click()
    expect(chat.page.get_by_role("dialog")).to_have_count(0)
    expect(rows).to_have_count(2)
    chat.get_button("Forget").first.click()
    chat.page.get_by_role("dialog").get_by_role("button", name="Forget").click()
    expect(rows).to_have_count(1)
    assert [item["content"] for item in chat.call_api("GET", "memories")["items"]] == [MARKUP]


def test_memory_list_is_paginated_and_links_to_the_source_session(chat):
    chat.send_and_wait("I keep bees")
    chat.call_api("POST", "memories/bulk", items=[{"target": "assistant", "content": f"Hive {n}"} for n in range(55)])
    chat.visit("memories")
    expect(chat.page.locator(".memory")).to_have_count(50)
    chat.get_button("Show more").click()
    expect(chat.page.locator(".memory")).to_have_count(56)
    chat.page.get_by_role("link", name="Open its chat").click()
    expect(chat.prompts).to_have_text(["I keep bees"])
