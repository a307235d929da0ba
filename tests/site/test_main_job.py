"""From nothing to a remembered fact: no settings, the embedded database and the real local models.

CI also runs this on the wheel.
"""

import re

import pytest
from playwright.sync_api import expect

from tests.e2e.chat_page import ChatPage
from tests.support.client import PASSWORD
from tests.support.server import Server
from tests.support.waiting import wait_until

FACT = "My dog is called Biscuit. Write a story of three paragraphs about him."
QUESTION = "What is my dog called?"
SLOW = 120_000  # milliseconds, for a model on a busy machine


@pytest.mark.timeout(1200)  # It may download the models.
def test_first_run_to_a_fact_that_survives_a_reload_and_a_restart(page, tmp_path):
    with Server({"DATABASE_URL": "", "MATRIX_HOME": tmp_path / "my data"}) as server:
        chat = become_the_administrator(page, server)
        check_the_starter_notice(chat)
        tell_the_fact_and_reload_mid_reply(chat)
        client, session = server.client("ada"), page.url.rpartition("/")[2]
        wait_until(lambda: client.get(f"/sessions/{session}/turns").json().get("items"))
        check_the_admin_and_the_api_docs(page, server)

        server.restart()
        assert server.log.count("/setup/") == 1
        recall_in_the_chat(chat)
        recall_over_http(client)


def become_the_administrator(page, server):
    page.goto(re.search(r"http://\S+/setup/\S+", server.log)[0])
    page.get_by_label("Username").fill("ada")
    page.fill("[name=password1]", PASSWORD)
    page.fill("[name=password2]", PASSWORD)
    page.get_by_role("button", name="Create account").click()
    return ChatPage(page, server, prefix="/")


def check_the_starter_notice(chat):
    chat.get_by_text("This is the small starter model, and its tools are off.").click()
    lines = ["localhost:11434/v1 MATRIX_MODEL=openai:", "MATRIX_MODEL=local:", "MATRIX_MODEL=anthropic:"]
    expect(chat.page.locator(".starter code")).to_contain_text(lines)
    chat.assert_accessible()
    chat.get_by_text("Use a stronger one").click()


def tell_the_fact_and_reload_mid_reply(chat):
    chat.message_input.fill(FACT)
    chat.message_input.press("Enter")
    expect(chat.page).to_have_url(re.compile("/chat/"), timeout=60_000)
    streaming = chat.page.locator(".turn[data-status=running] matrix-markdown")
    expect(streaming).to_contain_text(re.compile(r"\w"), timeout=SLOW)
    streamed_text = streaming.evaluate("reply => reply.closest('.chat').getRootNode().host.transcript.turns[0].text")
    chat.page.reload()
    chat.get_button("Copy reply").click(timeout=SLOW)
    question, answer = chat.call_api("GET", f"sessions/{chat.session_id}/messages")["items"]
    assert question["content"] == FACT
    assert chat.clipboard == answer["content"]
    assert answer["content"].startswith(streamed_text) and answer["content"] != streamed_text


def check_the_admin_and_the_api_docs(page, server):
    for path in ("/admin/", "/api/v1/docs"):
        page.goto(server.url + path, wait_until="networkidle")
    expect(page.get_by_text("/api/v1/prompt").first).to_be_visible()


def recall_in_the_chat(chat):
    chat.visit()
    expect(chat.prompts).to_have_text([FACT])
    chat.get_button("New chat").click()
    chat.send(QUESTION)
    chat.get_button("1 memory").click(timeout=SLOW)
    expect(chat.page.locator(".recalled")).to_contain_text(FACT)
    # Nothing else in this session names the dog, so the name came from the model's input.
    expect(chat.replies).to_contain_text("Biscuit")
    expect(chat.sessions).to_have_count(2)


def recall_over_http(client):
    answer = client.prompt(QUESTION, newSession=True)
    frames = client.items(f"/requests/{answer['requestId']}/frames")
    [started] = [frame for frame in frames if frame["phase"] == "started"]
    recalled = [client.get(f"/memories/{memory['id']}").json()["content"] for memory in started["data"]["memories"]]
    assert FACT in recalled
    assert answer["phase"] == "done"
    assert answer["text"]
