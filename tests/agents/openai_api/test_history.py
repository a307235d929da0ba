"""The model sees the history that the client sent, and each message is stored and learned once."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai import APIStatusError

from agents.testing.model import Call, Fail
from agents.web.openai_api.history import split_into_turns
from conversation.entries import Entry
from tests.agents.openai_api.conftest import Conversation, build_openai_client
from tests.agents.server_fixtures import create_user_client, get_transcripts


def get_last_input_texts(model):
    return [entry.content for entry in model.inputs[-1].entries]


def list_episodes(user):
    return sorted(memory["content"] for memory in user.items("/memories", kind="episode"))


def test_a_conversation_is_one_session_even_if_the_client_trims_replies(openai, model, user):
    model.follow(["\nFirst reply. ", "Second.", "Third."])
    chat = Conversation(openai)
    chat.send_message("One")
    chat.messages[-1]["content"] = "First reply."
    chat.send_message("Two")
    chat.send_message("Three")
    assert get_transcripts(user) == [["One", "\nFirst reply. ", "Two", "Second.", "Three", "Third."]]
    assert list_episodes(user) == ["One", "Three", "Two"]


def test_two_conversations_with_the_same_first_turn_use_separate_sessions(openai, user):
    first, second = Conversation(openai), Conversation(openai)
    for chat, text in ((first, "Hi"), (second, "Hi"), (first, "Cats"), (second, "Dogs"), (first, "More")):
        chat.send_message(text)
    assert sorted(get_transcripts(user)) == [["Hi", "OK.", "Cats", "OK.", "More", "OK."], ["Hi", "OK.", "Dogs", "OK."]]


def test_concurrent_continuations_never_share_a_session(openai, user):
    chat = Conversation(openai)
    chat.send_message("Hi")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: chat.fork(2).send_message(f"Way {number}"), range(6)))
    assert sorted(get_transcripts(user)) == [["Hi", "OK.", f"Way {number}", "OK."] for number in range(6)]


@pytest.mark.parametrize(
    "assignment", ["is_continued = true", """options = options || '{"continued": true}'"""], ids=["column", "0.1.0"]
)
def test_a_claimed_turn_is_forked(openai, server, assignment):
    chat = Conversation(openai)
    session_id = chat.send_message("Hi").matrix["sessionId"]
    server.database.sql(
        f"UPDATE matrix_conversation_request SET {assignment}"
        f" WHERE session_id = (SELECT id FROM matrix_conversation_session WHERE key = '{session_id}') RETURNING id"
    )
    assert chat.send_message("More").matrix["sessionId"] != session_id


@pytest.mark.parametrize("other_caller", ["principal", "end user"])
def test_the_same_history_from_another_caller_includes_no_tool_results(openai, model, server, other_caller):
    model.follow([Call("shop_orders__find", {"number": 7}), "Found.", "OK."])
    chat = Conversation(openai, model="shop.orders")
    chat.send_message("Find 7")
    other = chat.fork(2)
    if other_caller == "principal":
        other.client = build_openai_client(create_user_client(server))
    else:
        other.options["user"] = "somebody"
    other.send_message("And?")
    assert get_last_input_texts(model) == ["Find 7", "Found.", "And?"]


def test_an_edit_branches_and_keeps_earlier_tool_results(openai, model, user):
    model.follow([["Looking. ", Call("shop_orders__find", {"number": 7})], "Found.", "A.", "B.", "C."])
    chat = Conversation(openai, model="shop.orders")
    chat.send_message("Find 7")
    chat.send_message("Secret")
    edited = chat.fork(2)
    edited.send_message("Other")
    assert "Secret" not in get_last_input_texts(model) and user.name in get_last_input_texts(model)[2]
    edited.send_message("On")
    assert [transcript[-4:] for transcript in get_transcripts(user)][1] == ["Other", "B.", "On", "C."]
    assert list_episodes(user) == ["Find 7", "On", "Other", "Secret"]


def test_an_edited_reply_is_what_the_model_sees(openai, model):
    chat = Conversation(openai)
    chat.send_message("One")
    chat.send_message("Two")
    chat.messages[-1]["content"] = "Rewritten."
    chat.send_message("Three")
    assert get_last_input_texts(model) == ["One", "OK.", "Two", "Rewritten.", "Three"]


@pytest.mark.parametrize("message_count", [0, 2])
def test_regenerating_a_reply_stores_no_duplicate_episode(openai, model, user, message_count):
    chat = Conversation(openai)
    chat.send_message("One")
    chat.send_message("Two")
    chat.fork(message_count).send_message(chat.messages[message_count]["content"])
    assert get_last_input_texts(model) == ["One", "OK.", "Two"][: message_count + 1]
    assert list_episodes(user) == ["One", "Two"]


def test_an_external_history_is_stored_once_and_creates_no_episodes(openai, model, user):
    tool_call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    chat = Conversation(
        openai,
        {"role": "assistant", "content": "Welcome."},
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": None, "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
        {"role": "assistant", "content": "Wet."},
    )
    chat.send_message("One")
    assert all(text in "".join(get_last_input_texts(model)) for text in ("Welcome.", "Weather?", "Rain", "Wet."))
    chat.send_message("Two")
    [transcript] = get_transcripts(user)
    assert transcript.count("Weather?") == 1
    assert list_episodes(user) == ["One", "Two"]


def test_the_session_continues_after_a_rejected_prompt_or_a_failed_turn(openai, model, user):
    model.follow(["A.", Fail("Broken.", 500), "B."])
    chat = Conversation(openai)
    chat.send_message("One")
    for conversation, text in ((chat.fork(2), " "), (chat, "Two")):
        with pytest.raises(APIStatusError):
            conversation.send_message(text)
    chat.send_message("Three")
    assert get_transcripts(user) == [["One", "A.", "Two", "Three", "B."]]


def test_browser_prompts_and_session_deletion_do_not_change_the_model_input(openai, model, user):
    chat = Conversation(openai)
    chat.send_message("One")
    user.prompt("Aside", sessionId=chat.session_id)
    chat.send_message("Two")
    assert get_last_input_texts(model) == ["One", "OK.", "Two"]
    for session in user.items("/sessions"):
        user.delete(f"/sessions/{session['sessionId']}").raise_for_status()
    chat.send_message("Three")
    assert get_last_input_texts(model) == ["One", "OK.", "Two", "OK.", "Three"]


def test_a_named_session_needs_no_history(openai, model, user):
    for text in ("One", "Two"):
        Conversation(openai, metadata={"sessionId": "mine"}).send_message(text)
    assert get_last_input_texts(model) == ["One", "OK.", "Two"]
    assert [session["sessionId"] for session in user.items("/sessions")] == ["mine"]


def test_the_model_input_equals_the_sent_history_after_random_forks_and_edits(openai, model):
    rng = random.Random(7)
    model.follow(lambda model_input: rng.choice(["Yes.", "No."]))
    chats = [Conversation(openai)]
    for _ in range(40):
        chat = rng.choice(chats)
        if rng.random() < 0.4:
            chats.append(chat := chat.fork(2 * rng.randint(0, len(chat.messages) // 2)))
            if chat.messages and rng.random() < 0.5:
                index = rng.randrange(len(chat.messages))
                chat.messages[index] = {**chat.messages[index], "content": "Edited"}
        chat.send_message(rng.choice(["A", "B"]))
        assert get_last_input_texts(model) == [message["content"] for message in chat.messages[:-1]]


conversations = st.lists(st.tuples(st.text("ab", max_size=2), st.text("ab", max_size=2)), min_size=1, max_size=3)


@given(conversations, conversations)
def test_turns_share_a_key_prefix_exactly_when_their_history_and_prompt_are_equal(first, second):
    def get_last_key_prefix(pairs):
        entries = (Entry(*fields) for pair in pairs for fields in zip(("user", "assistant"), pair, strict=True))
        return split_into_turns(entries)[-1].key_prefix

    assert (get_last_key_prefix(first) == get_last_key_prefix(second)) == (
        (first[:-1], first[-1][0]) == (second[:-1], second[-1][0])
    )
