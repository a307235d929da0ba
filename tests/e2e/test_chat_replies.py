"""Prompt input and reply rendering."""

import random

import pytest
from playwright.sync_api import expect

from agents.testing.model import Fail, Pause, Stop
from tests.e2e.chat_page import MARKUP
from tests.e2e.chat_page import chat as chat

MARKDOWN_REPLY = """## Sizes

| Name | Bytes |
|---|--:|
| small | 12 |

- [x] weighed
- [ ] shipped

```python
def double(n):
    return 2 * n
```
"""


def test_empty_chat_shows_the_actors_purpose_ops_and_examples(chat):
    chat.select_actor("shop.orders")
    expect(chat.get_by_text("Looks up and refunds your orders.")).to_be_visible()
    chat.get_by_text("What it can do").click()
    expect(chat.get_by_text("Find one of the customer's orders.")).to_be_visible()
    expect(chat.get_by_text("starter model")).to_have_count(0)
    chat.assert_accessible()

    chat.model.follow(["On its way."])
    chat.get_button("Where is my order?").click()
    expect(chat.prompts).to_have_text(["Where is my order?"])
    expect(chat.replies).to_have_text(["On its way."])


def test_reply_streams_and_is_announced_when_complete(chat):
    pause = Pause()
    chat.model.follow([["First half,", pause, " second half."]])
    chat.send("Hello")
    expect(chat.replies).to_have_text(["First half,"])
    expect(chat.page.locator("[aria-live]")).to_have_text("Replying")
    pause.release()
    expect(chat.replies).to_have_text(["First half, second half."])
    expect(chat.page.locator("[aria-live]")).to_have_text("First half, second half.")
    expect(chat.message_input).to_be_focused()


def test_markdown_has_tables_highlighted_code_and_copy_buttons(chat):
    turn = chat.send_and_wait("Show me", MARKDOWN_REPLY)
    expect(turn.get_by_role("cell")).to_have_text(["small", "12"])
    expect(turn.locator(".hljs-keyword")).to_have_text(["def", "return"])
    chat.get_button("Copy code").click()
    assert chat.clipboard == "def double(n):\n    return 2 * n"
    chat.get_button("Copy reply").click()
    assert chat.clipboard == MARKDOWN_REPLY
    chat.assert_accessible()


def test_markup_stays_text_and_no_image_loads(chat):
    requested_urls = []
    chat.page.on("request", lambda request: requested_urls.append(request.url))
    image = f"{chat.server.url}/pixel.png"
    turn = chat.send_and_wait(
        MARKUP, f"{MARKUP}\n\n![chart]({image}) [run](javascript:alert(3))\n\n```html\n{MARKUP}\n```"
    )
    for locator in (chat.prompts, turn.locator("matrix-markdown p").first, turn.locator("pre"), chat.sessions):
        chat.assert_markup_is_text(locator)
    expect(turn.get_by_role("link")).to_have_text(["Image: chart"])
    expect(turn.get_by_role("link")).to_have_attribute("rel", "noopener noreferrer")
    assert image not in requested_urls


def test_a_code_blocks_language_cannot_restyle_it(chat):
    code = chat.send_and_wait("Show me", "```sh&#32;visually-hidden\nls\n```").locator("pre code")
    expect(code).to_have_text("ls")
    expect(code).to_have_css("clip-path", "none")


def test_reply_nested_too_deep_to_parse_is_shown_as_plain_text(chat):
    reply = ">" * 20_000 + MARKUP
    chat.send_and_wait("Hello", reply)
    chat.page.reload()
    expect(chat.replies.locator("pre")).to_have_text(reply)
    chat.assert_markup_is_text(chat.replies)


RENDER_STREAMED_AND_WHOLE_SCRIPT = """async ([text, offsets]) => {
  const [streamed, whole] = [0, 1].map(() => document.createElement("matrix-markdown"));
  for (const offset of [...offsets, text.length]) {
    streamed.source = { text: text.slice(0, offset), streaming: true };
    await new Promise((resolve) => setTimeout(resolve));
  }
  streamed.source = whole.source = { text, streaming: false };
  return [streamed, whole].map((element) => element.innerHTML.replace(/<!--.*?-->/g, ""));
}"""
MARKDOWN_FRAGMENTS = [
    "# Title",
    "Some *words*",
    "- a\n- b",
    "1. one",
    "   more",
    "> quoted",
    "```\ncode\n\n",
    "```",
    "===",
    "[see][1]",
]
MARKDOWN_FRAGMENTS += ["[1]: /somewhere", "| a | b |\n|---|---|\n| 1 | 2 |", "---", "<div>"]


def test_streamed_markdown_matches_a_single_render_for_any_chunking(chat):
    rng = random.Random(7)
    for _ in range(25):
        text = "".join(rng.choice(MARKDOWN_FRAGMENTS) + rng.choice(["\n", "\n\n", "\r\n"]) for _ in range(12))
        streamed, complete = chat.page.evaluate(
            RENDER_STREAMED_AND_WHOLE_SCRIPT, [text, sorted(rng.sample(range(len(text)), 10))]
        )
        assert streamed == complete != "", text


def test_streaming_preserves_the_dom_nodes_of_finished_blocks(chat):
    pause = Pause()
    chat.model.follow([["One.\n\nTwo.\n\nThree", pause, " and more.\n\n" * 40, "End."]])
    chat.send("Go")
    expect(chat.replies).to_contain_text("Three")
    first = chat.replies.locator("p").first.element_handle()
    pause.release()
    expect(chat.get_by_text("End.").first).to_be_in_viewport()
    expect(chat.get_button("Copy reply")).to_be_in_viewport()
    assert first.evaluate("node => node.isConnected")


def test_scrolling_up_disables_auto_scroll(chat):
    pause = Pause()
    chat.model.follow([["Top.\n\n", "Line.\n\n" * 60, "Middle.", pause, "\n\nLine." * 20, "\n\nEnd."]])
    chat.send("Go")
    expect(chat.replies.get_by_text("Middle.")).to_be_in_viewport()
    chat.page.mouse.move(700, 300)
    chat.page.mouse.wheel(0, -5000)
    expect(chat.replies.get_by_text("Top.")).to_be_in_viewport()
    pause.release()
    expect(chat.get_button("Copy reply")).to_be_attached()
    expect(chat.replies.get_by_text("Top.")).to_be_in_viewport()
    chat.get_button("Go to the latest message").click()
    expect(chat.replies.get_by_text("End.")).to_be_in_viewport()


def test_enter_sends_but_not_with_shift_or_during_composition(chat):
    chat.model.follow(["OK."])
    chat.message_input.fill("にほん")
    chat.message_input.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    chat.message_input.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    chat.message_input.press("Shift+Enter")
    chat.page.keyboard.type("more")
    expect(chat.message_input).to_have_value("にほん\nmore")
    chat.message_input.press("Enter")
    expect(chat.prompts).to_have_text(["にほん\nmore"])
    expect(chat.replies).to_have_text(["OK."])
    expect(chat.message_input).to_have_value("")


def test_draft_is_stored_per_session_and_survives_a_reload(chat):
    chat.send_and_wait("Hello")
    chat.message_input.fill("Half a thought")
    chat.page.reload()
    expect(chat.message_input).to_have_value("Half a thought")
    chat.get_button("New chat").click()
    expect(chat.message_input).to_have_value("")
    chat.sessions.click()
    expect(chat.message_input).to_have_value("Half a thought")


def test_stop_keeps_the_partial_reply_and_continue_resumes_it(chat):
    chat.model.follow([["Once upon", Pause()], "a time."])
    chat.send("A story")
    expect(chat.replies).to_have_text(["Once upon"])
    chat.get_button("Stop").click()
    expect(chat.turns).to_contain_text("Stopped")
    chat.page.reload()
    chat.get_button("Continue").click()
    expect(chat.replies).to_have_text(["Once upon", "a time."])
    expect(chat.prompts).to_have_count(1)
    expect(chat.get_button("Continue")).to_have_count(0)


def test_escape_stops_a_reply(chat):
    chat.model.follow([["Once upon", Pause()]])
    chat.send("A story")
    expect(chat.replies).to_have_text(["Once upon"])
    chat.page.keyboard.press("Escape")
    expect(chat.turns).to_contain_text("Stopped")


def test_prompts_sent_during_a_reply_are_queued_and_can_be_cancelled(chat):
    pause = Pause()
    chat.model.follow([["Working", pause], "Third answer."])
    for prompt in ("First", "Second", "Third"):
        chat.send(prompt)
    expect(chat.get_by_text("Waiting")).to_have_count(2)
    chat.assert_accessible()
    chat.get_button("Cancel this message").first.click()
    expect(chat.get_by_text("Waiting")).to_have_count(1)
    pause.release()
    expect(chat.replies).to_have_text(["Working", "", "Third answer."])
    expect(chat.prompts).to_have_text(["First", "Second", "Third"])


def test_failed_reply_shows_an_error_and_can_be_retried(chat):
    turn = chat.send_and_wait("Hello", Fail("The model is overloaded.", 500), "Here now.")
    expect(turn.locator(".notice.danger")).to_be_visible()
    chat.assert_accessible()
    chat.get_button("Try again").click()
    expect(chat.replies.last).to_have_text("Here now.")


def test_truncated_reply_shows_the_length_limit_notice(chat):
    expect(chat.send_and_wait("Hello", ["So far", Stop("length")])).to_contain_text("length limit")


@pytest.mark.parametrize("repeat_count", [210, 1100], ids=["server limit", "websocket limit"])
def test_oversized_prompt_shows_an_error_and_is_restored_to_the_input(chat, repeat_count):
    prompt = ("long " * 200) * repeat_count
    chat.send(prompt)
    expect(chat.page.get_by_role("alert")).to_contain_text("Shorten it")
    assert chat.message_input.input_value() == prompt.strip()
    expect(chat.turns).to_have_count(0)


def test_rating_is_stored_and_can_be_cleared(chat):
    def get_stored_feedback():
        return chat.call_api("GET", f"sessions/{chat.session_id}/turns")["items"][0]["feedback"]

    chat.send_and_wait("Hello")
    chat.get_button("Bad reply").click()
    expect(chat.get_button("Bad reply")).to_have_attribute("aria-pressed", "true")
    assert get_stored_feedback() == -1
    chat.page.reload()
    expect(chat.get_button("Bad reply")).to_have_attribute("aria-pressed", "true")
    chat.get_button("Bad reply").click()
    expect(chat.get_button("Bad reply")).to_have_attribute("aria-pressed", "false")
    assert get_stored_feedback() == 0
