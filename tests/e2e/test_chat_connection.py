"""Lost connections, reloads and restarts neither drop nor duplicate prompts and frames."""

import json

from playwright.sync_api import expect

from agents.testing.model import Pause, Sleep
from tests.e2e.chat_page import chat as chat

COLLECT_TOKENS_SCRIPT = """() => {
  window.receivedText = "";
  addEventListener("matrix-activity", ({ detail }) => detail.phase === "token" && (receivedText += detail.data));
}"""
WORDS = [f" w{n}" for n in range(20)]


class WebSocketProxy:
    """Proxy for the page's websocket that can drop server messages, disconnect and refuse connections."""

    def __init__(self, chat):
        self.drop_server_messages = self.refuse_connections = False
        self.request_ids = []
        self.time_zones = []
        chat.page.route_web_socket("**/ws/inbox", self._connect)
        chat.page.reload()
        expect(chat.get_by_text("How can I help?")).to_be_visible()

    def _connect(self, client_socket):
        if self.refuse_connections:
            return client_socket.close()
        self._sockets = client_socket, (server_socket := client_socket.connect_to_server())
        client_socket.on_message(lambda message: self._forward(server_socket, message))
        server_socket.on_message(lambda message: self.drop_server_messages or client_socket.send(message))
        return None

    def _forward(self, server_socket, message):
        if (decoded := json.loads(message))["op"] == "$prompt":
            self.request_ids.append(decoded["payload"]["requestId"])
            self.time_zones.append(decoded["payload"]["timeZone"])
        server_socket.send(message)

    def disconnect(self):
        self.refuse_connections, self.drop_server_messages = True, False
        for socket in self._sockets:
            socket.close()


def wait_until(chat, condition):
    """Poll `condition` using Playwright's wait, because the proxy relays messages only during Playwright calls."""
    for _ in range(600):
        if condition():
            return
        chat.page.wait_for_timeout(50)
    raise TimeoutError


def get_stored_turns(chat):
    return chat.call_api("GET", f"sessions/{chat.session_id}/turns")["items"]


def test_disconnect_shows_a_notice_and_reconnect_delivers_each_token_once(chat):
    proxy, pause = WebSocketProxy(chat), Pause()
    chat.model.follow([[*WORDS[:5], pause, *(step for word in WORDS[5:] for step in (word, Sleep(0.02)))]])
    chat.send("Count")
    expect(chat.replies).to_have_text(["".join(WORDS[:5])])
    proxy.disconnect()
    expect(chat.get_by_text("Connection lost")).to_be_visible()
    pause.release()
    wait_until(chat, lambda: get_stored_turns(chat))
    chat.page.evaluate(COLLECT_TOKENS_SCRIPT)
    proxy.refuse_connections = False
    expect(chat.replies).to_have_text(["".join(WORDS)])
    assert chat.page.evaluate("receivedText") == "".join(WORDS[5:])
    expect(chat.get_by_text("Connection lost")).to_have_count(0)


def test_an_unacknowledged_prompt_is_resent_under_the_same_id_and_runs_once(chat):
    proxy = WebSocketProxy(chat)
    chat.send_and_wait("Hello")
    chat.model.follow(["Only once."])
    proxy.drop_server_messages = True
    chat.send("Again")
    wait_until(chat, lambda: len(get_stored_turns(chat)) == 2)
    proxy.disconnect()
    proxy.refuse_connections = False
    expect(chat.replies).to_have_text(["OK.", "Only once."])
    wait_until(chat, lambda: len(proxy.request_ids) == 3)
    assert proxy.request_ids[1] == proxy.request_ids[2]
    assert len(get_stored_turns(chat)) == 2


def test_offline_prompts_survive_a_reload_and_are_sent_in_order(chat):
    proxy = WebSocketProxy(chat)
    wait_until(chat, lambda: hasattr(proxy, "_sockets"))
    proxy.disconnect()
    chat.model.follow(["Uno.", "Dos."])
    chat.send("One")
    chat.send("Two")
    expect(chat.get_by_text("Will be sent when the connection is back")).to_have_count(2)
    chat.page.reload()
    proxy.refuse_connections = False
    expect(chat.prompts).to_have_text(["One", "Two"])
    expect(chat.replies).to_have_text(["Uno.", "Dos."])
    assert proxy.time_zones == [chat.page.evaluate("Intl.DateTimeFormat().resolvedOptions().timeZone")] * 2


def test_reload_during_a_reply_restores_its_text_and_resumes_streaming(chat):
    pause = Pause()
    chat.model.follow([["Before", pause, " and after."]])
    chat.send("Go")
    expect(chat.replies).to_have_text(["Before"])
    expect(chat.sessions).to_have_attribute("aria-current", "page")
    chat.page.reload()
    expect(chat.replies).to_have_text(["Before"])
    expect(chat.get_button("Stop")).to_be_visible()
    pause.release()
    expect(chat.replies).to_have_text(["Before and after."])


def test_reply_interrupted_by_a_restart_can_be_continued(chat, expected_errors):
    expected_errors += ["WebSocket connection", "ERR_CONNECTION", "503"]
    chat.model.follow([["Once upon", Pause()], "a time."])
    chat.send("A story")
    expect(chat.replies).to_have_text(["Once upon"])
    chat.server.restart()
    expect(chat.turns).to_contain_text("Nothing was lost")
    chat.get_button("Continue").click()
    expect(chat.replies).to_have_text(["Once upon", "a time."])


def test_signing_out_shows_a_notice_in_another_tab(chat, expected_errors):
    expected_errors.append("401")  # the other tab may still be fetching after its turn
    tab = chat.open_new_tab()
    tab.send_and_wait("Hello")
    chat.get_button("Sign out").click()
    expect(chat.page.get_by_role("heading", name="Welcome back")).to_be_visible()
    chat.assert_accessible()
    expect(tab.get_by_text("You have been signed out.")).to_be_visible()


def test_sign_out_while_disconnected_is_detected(chat, expected_errors):
    expected_errors.append("401")
    proxy = WebSocketProxy(chat)
    chat.send_and_wait("Hello")
    chat.page.context.clear_cookies()
    proxy.disconnect()
    expect(chat.get_by_text("You have been signed out.")).to_be_visible()


def test_unresponsive_socket_is_replaced(chat):
    chat.page.clock.install()
    proxy, pause = WebSocketProxy(chat), Pause()
    chat.model.follow([["Before", pause, " and after."]])
    chat.send("Go")
    expect(chat.replies).to_have_text(["Before"])
    proxy.drop_server_messages = proxy.refuse_connections = True
    pause.release()
    wait_until(chat, lambda: get_stored_turns(chat))
    chat.page.clock.run_for(40_000)
    expect(chat.get_by_text("Connection lost")).to_be_visible()
    proxy.drop_server_messages = proxy.refuse_connections = False
    expect(chat.replies).to_have_text(["Before and after."])
