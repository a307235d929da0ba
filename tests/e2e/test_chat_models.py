"""The chat's handling of model fallbacks, retracted text, retries and the time zone."""

import json
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from agents.testing.model import Call, Fail, Pause, Stop, Think
from agents.testing.model_server import ModelServer
from tests.e2e.chat_page import SERVER_ENVIRONMENT, ChatPage
from tests.e2e.chat_page import chat as chat
from tests.support.server import Server

MOCK_UNKNOWN_TIME_ZONE_SCRIPT = """() => {
  const { resolvedOptions } = Intl.DateTimeFormat.prototype;
  Intl.DateTimeFormat.prototype.resolvedOptions = function () {
    return { ...resolvedOptions.call(this), timeZone: "Etc/Unknown" };
  };
}"""


@contextmanager
def start_chat(page, **model_options):
    """Yield a chat on a server of its own, whose model has `model_options`."""
    options = {"MATRIX_MODEL_OPTIONS": json.dumps({"openai:scripted": model_options})}
    with ModelServer() as model, Server(model.environment | SERVER_ENVIRONMENT | options) as server:
        yield ChatPage.sign_in_new_user(page, servers=(model, server))
        page.close()


@pytest.fixture
def chat_with_fallback(page):
    with start_chat(page, fallbacks=["openai:backup"]) as chat:
        yield chat


@pytest.fixture
def chat_with_small_window(page):
    with start_chat(page, context_tokens=1500) as chat:
        yield chat


def get_last_request(chat):
    return json.dumps(chat.model.bodies[-1]["messages"])


def test_model_fallback_is_shown_in_the_timeline_without_an_error(chat_with_fallback):
    chat = chat_with_fallback
    turn = chat.send_and_wait("Where?", ["The parcel is", Stop(None)], "The parcel is in Leeds.")
    expect(chat.replies).to_have_text(["The parcel is in Leeds."])
    expect(turn.locator(".timeline > summary")).to_have_text("Switched to a backup model, openai:backup")
    expect(turn.locator(".notice")).to_have_count(0)


def test_retracted_text_is_removed_at_once_and_on_replay(chat):
    before_tag, before_end = Pause(), Pause()
    reasoning = "Hm 🤔🤔.\n\n" * 6 + "Decided."
    first_step = ["Looking 📦. ", Call("shop_orders__find", {"number": 7})]
    chat.model.follow([first_step, [reasoning, before_tag, "</think>Shipped.", before_end]])
    chat.select_actor("shop.orders")
    chat.send("Where?")
    expect(chat.replies).to_contain_text("Decided.")
    before_tag.release()
    expect(chat.replies).to_have_text(["Looking 📦. Shipped."])
    expect(chat.turns.locator(".timeline")).to_contain_text("Decided.")
    expect(chat.sessions).to_have_attribute("aria-current", "page")
    chat.page.reload()
    expect(chat.replies).to_have_text(["Looking 📦. Shipped."])
    before_end.release()
    expect(chat.get_button("Copy reply")).to_be_attached()
    chat.page.reload()
    expect(chat.replies).to_have_text(["Looking 📦. Shipped."])
    chat.send_and_wait("Thanks")  # a reply without the tag, after which the shared server stops expecting one


def test_the_browsers_time_zone_is_sent_from_the_page_and_the_embedded_chat(new_page):
    chat = ChatPage.sign_in_new_user(new_page(timezone_id="Asia/Tokyo"))
    chat.send_and_wait("What time is it?")
    assert "Asia/Tokyo" in get_last_request(chat)
    chat.page.goto(f"{chat.server.url}/orders/123")
    chat.send_and_wait("And here?")
    assert "Asia/Tokyo" in get_last_request(chat)


def test_unknown_time_zone_is_omitted(chat):
    chat.page.evaluate(MOCK_UNKNOWN_TIME_ZONE_SCRIPT)
    chat.send_and_wait("Hello", "Hi.")
    expect(chat.replies).to_have_text(["Hi."])
    expect(chat.page.get_by_role("alert")).to_have_count(0)


def retry_failed_prompt(chat):
    chat.send_and_wait("Hello", Fail(), Fail(), "Here now.")
    chat.get_button("Try again").click()
    expect(chat.page.locator(".notice.danger")).to_have_count(2)
    chat.get_button("Try again").click()
    expect(chat.replies.last).to_have_text("Here now.")
    expect(chat.page.locator(".turn[aria-busy=false]")).to_have_count(3)


def test_a_retried_prompt_shows_once_live_after_a_reload_and_in_a_fork(chat):
    retry_failed_prompt(chat)
    expect(chat.prompts).to_have_text(["Hello"])
    chat.page.reload()
    expect(chat.turns).to_have_count(3)
    expect(chat.prompts).to_have_text(["Hello"])
    chat.get_button("Fork from here").last.click()
    expect(chat.get_by_text("This is a branch")).to_be_visible()
    expect(chat.replies.last).to_have_text("Here now.")
    expect(chat.prompts).to_have_text(["Hello"])


def test_regenerating_a_retried_turn_omits_the_failed_attempts(chat):
    retry_failed_prompt(chat)
    chat.model.follow(["Another."])
    chat.get_button("Regenerate").last.click()
    expect(chat.replies).to_have_text(["Another."])
    expect(chat.prompts).to_have_text(["Hello"])


def test_editing_a_retried_turn_replaces_its_prompt(chat):
    retry_failed_prompt(chat)
    chat.model.follow(["Farewell."])
    chat.message_input.press("ArrowUp")
    chat.page.get_by_label("Edit your message").fill("Goodbye")
    chat.page.keyboard.press("Enter")
    expect(chat.replies).to_have_text(["Farewell."])
    expect(chat.prompts).to_have_text(["Goodbye"])


def test_a_prompt_cancelled_in_the_queue_can_be_continued_and_regenerated(chat):
    chat.model.follow([["Working", pause := Pause()], "Second answer.", "Another."])
    chat.send("First")
    chat.send("Second")
    chat.get_button("Cancel this message").click()
    expect(chat.turns.last).to_contain_text("Stopped")
    pause.release()
    chat.get_button("Continue").click()
    expect(chat.replies).to_have_text(["Working", "Second answer."])
    expect(chat.prompts).to_have_text(["First", "Second"])
    chat.turns.last.get_by_role("button", name="Regenerate").click()
    expect(chat.replies).to_have_text(["Working", "Another."])


def test_an_output_limit_before_any_answer_names_no_setting(chat):
    turn = chat.send_and_wait("Hello", [Think("Hm."), Stop("length")])
    expect(turn.locator(".notice")).to_contain_text("ask for less at a time")
    expect(turn).not_to_contain_text("MATRIX_")
    expect(chat.get_button("Try again")).to_be_visible()


def test_a_tool_search_has_a_readable_title(chat_with_small_window):
    turn = chat_with_small_window.send_and_wait("Track it", Call("search_tools", {"query": "parcel"}), "Found.")
    expect(turn.locator(".steps summary .truncated")).to_have_text(["Search for tools"])
