"""The template tag and the elements, on a host's page."""

from playwright.sync_api import expect

from agents.testing.model import Call
from tests.e2e.chat_page import chat as chat


def visit_order(chat, number=123):
    chat.page.goto(f"{chat.server.url}/orders/{number}")


def test_embedded_chat_sends_page_context_and_keeps_its_own_session(chat):
    chat.select_actor("shop.orders")
    chat.send_and_wait("On the chat page")
    visit_order(chat)
    expect(chat.get_by_text("How can I help?")).to_be_visible()
    turn = chat.send_and_wait("What am I looking at?", Call("shop_orders__viewing"), "Order 123.")
    expect(turn.locator(".timeline")).to_contain_text('"order": 123')
    chat.assert_accessible()

    visit_order(chat, 124)
    expect(chat.prompts).to_have_text(["What am I looking at?"])
    turn = chat.send_and_wait("And now?", Call("shop_orders__viewing"), "Order 124.")
    expect(turn.locator(".timeline")).to_contain_text('"order": 124')


def test_embedded_chat_ignores_host_css_rules_and_inherits_css_variables(chat):
    visit_order(chat)
    chat.send_and_wait("Hello")
    expect(chat.prompts).to_have_css("text-transform", "none")
    expect(chat.prompts).to_have_css("color", "rgb(23, 28, 26)")
    expect(chat.prompts).to_have_css("font-size", "15.5px")
    expect(chat.get_button("Send")).to_have_css("background-color", "rgb(90, 40, 200)")
    assert chat.page.locator(".chat").bounding_box()["height"] == 560


def test_anonymous_user_gets_a_sign_in_link(chat):
    chat.page.context.clear_cookies()
    visit_order(chat)
    expect(chat.page.get_by_role("link", name="Sign in to chat")).to_have_attribute(
        "href", "/accounts/login/?next=/orders/123"
    )


def test_custom_element_collects_frames_in_its_own_session(chat):
    visit_order(chat)
    chat.model.follow(["One two.", "Three four five."])
    for expected_text in ("2 words in 1 replies", "5 words in 2 replies"):
        chat.get_button("Count").click()
        expect(chat.page.locator("output")).to_have_text(expected_text)
    assert [entry.role for entry in chat.model.inputs[-1].entries] == ["user", "assistant", "user"]
    expect(chat.turns).to_have_count(0)


def test_element_keeps_watching_its_session_after_a_dom_move(chat):
    visit_order(chat)
    chat.model.follow(["One two.", "Three four five."])
    chat.get_button("Count").click()
    expect(chat.page.locator("output")).to_have_text("2 words in 1 replies")
    chat.page.locator("word-count").evaluate(
        """async (element) => {
            document.body.append(element);
            const { target, sessionId } = element;
            await element.sendTo(target, "$prompt", { prompt: "From elsewhere", sessionId, activityTo: [] });
        }"""
    )
    expect(chat.page.locator("output")).to_have_text("5 words in 2 replies")


def test_send_to_resolves_to_null_when_the_op_returns_none(chat):
    assert chat.page.locator("matrix-chat").evaluate("chat => chat.sendTo('shop.orders.courier', 'chase')") is None


def test_strings_come_from_the_catalog(chat):
    def add_translation(route):
        route.fulfill(body=route.fetch().text() + 'django.catalog["Ask anything"] = "Frag etwas";')

    chat.page.route("**/catalog.js", add_translation)
    visit_order(chat)
    expect(chat.message_input).to_have_attribute("placeholder", "Frag etwas")
