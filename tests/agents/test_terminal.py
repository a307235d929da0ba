"""`matrix chat` in a pseudo-terminal, and from a pipe."""

import os
import pty
import select
import subprocess
import unicodedata
from contextlib import contextmanager

from hypothesis import given
from hypothesis import strategies as st

from agents.management.terminal.screen import sanitize_text
from agents.testing.model import Call, Pause
from tests.agents.server_fixtures import SHOP, get_transcripts, model, server, user  # noqa: F401
from tests.support.server import MATRIX_COMMAND, WORKING_DIRECTORY, Server, build_environment
from tests.support.waiting import wait_until

# ruff: noqa: F811

CTRL_C, CTRL_D = "\x03", "\x04"
HOSTILE = "\x1b]0;title\x07 \x1b[5m \x9b2J"


class Terminal:
    def __init__(self, descriptor):
        self.descriptor, self.shown, self.unread = descriptor, "", 0

    def expect(self, text):
        def has_text():
            while select.select([self.descriptor], [], [], 0)[0]:
                self.shown += os.read(self.descriptor, 65536).decode(errors="replace")
            return text in self.shown[self.unread :]

        try:
            wait_until(has_text)
        except TimeoutError, OSError:
            raise AssertionError(f"{text!r} never came:\n{self.shown!r}") from None
        self.unread = self.shown.index(text, self.unread) + len(text)

    def press(self, keys):
        os.write(self.descriptor, keys.encode())

    def enter(self, line):
        self.expect("\x1b[?2004h")  # the line editor is listening
        self.press(f"{line}\r")


@contextmanager
def open_chat(server, *arguments):
    master_fd, slave_fd = pty.openpty()
    variables = build_environment(**server.env, TERM="xterm", PROMPT_TOOLKIT_NO_CPR=1)
    # Opening the terminal in a new session makes it the controlling one, so that Ctrl-C is a signal.
    command = ["sh", "-c", f'exec "$@" <>{os.ttyname(slave_fd)} >&0 2>&0', "sh", *MATRIX_COMMAND, "chat", *arguments]
    with subprocess.Popen(command, env=variables, cwd=WORKING_DIRECTORY, start_new_session=True) as process:
        try:
            yield (terminal := Terminal(master_fd))
            terminal.expect("\x1b[?2004h")
            terminal.press(CTRL_D)
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(master_fd)
            os.close(slave_fd)


def test_it_resumes_the_browsers_session_streams_and_stops_at_ctrl_c(server, model, user):
    model.follow([f"Before. {HOSTILE}", [f"{HOSTILE} Half", Pause()], " and the rest.", "Fresh."])
    user.prompt("In the browser")
    with open_chat(server, "--user", user.name) as terminal:
        terminal.expect("> In the browser")
        terminal.enter("\x1b[200~Two\rlines\x1b[201~")
        terminal.expect("Half")
        terminal.press(CTRL_C)
        terminal.expect("Stopped.")
        terminal.enter("/continue")
        terminal.expect("rest.")
        terminal.enter("/new")
        terminal.enter("Again")
        terminal.expect("Fresh.")
        terminal.enter("/sessions")
        terminal.expect("In the browser")
        terminal.enter("/open 2")
        terminal.expect("> Two")
    assert not any(sequence in terminal.shown for sequence in ("\x1b]0", "\x1b[5m", "\x9b", "Traceback"))
    first, second = get_transcripts(user)
    assert (first[0], first[2], second) == ("In the browser", "Two\nlines", ["Again", "Fresh."])


def test_an_approval_waits_until_it_is_decided(server, model, user):
    model.follow([Call("shop_orders__refund", {"number": 7}), "It waits.", "Refunded."])
    with open_chat(server, "shop.orders", "--user", user.name) as terminal:
        terminal.enter("Refund 7")
        terminal.expect('waits for approval: Refund an order.\r\n  shop.orders refund {"number": 7}')
        terminal.enter("")
        terminal.enter("/approvals")
        assert user.invoke("shop.orders", "find", number=7)["refunds"] == 0
        terminal.enter("y")
        terminal.expect("Refunded.")
    assert user.invoke("shop.orders", "find", number=7)["refunds"] == 1


def test_a_continued_reply_asks_for_its_approval(server, model, user):
    model.follow([["Half", Pause()], Call("shop_orders__refund", {"number": 7}), "It waits.", "Not refunded."])
    with open_chat(server, "shop.orders", "--user", user.name) as terminal:
        terminal.enter("Refund 7")
        terminal.expect("Half")
        terminal.press(CTRL_C)
        terminal.enter("/continue")
        terminal.expect("waits for approval: Refund an order.")
        terminal.enter("n")
        terminal.expect("Not refunded.")


def test_from_a_pipe_with_no_server_it_runs_its_turns_and_approves_nothing(model):
    model.follow([Call("shop_orders__refund", {"number": 7}), "It waits.", "Second."])
    idle = Server(model.environment | SHOP)
    try:
        output = idle.run("chat", "--user", idle.create_user("ada"), input="Refund 7\ny\n").stdout
        assert "It waits." in output and output.endswith("Second.\n\n") and "\x1b" not in output
        assert idle.database.sql("SELECT status FROM matrix_agents_approval") == [("pending",)]
        assert "No actor is mounted" in idle.run("chat", "nobody", "--user", "ada", check=False).stderr
    finally:
        idle.close()


@given(st.text(st.characters(max_codepoint=0x100)))
def test_no_control_character_but_tab_and_newline_is_shown(text):
    assert {character for character in sanitize_text(text) if unicodedata.category(character) == "Cc"} <= {"\t", "\n"}
