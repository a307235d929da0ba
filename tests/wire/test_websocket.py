"""The websocket inbox, against a running server."""

import json

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from agents.testing.model import Pause
from agents.web.websocket.consumer import MAX_WATCHES
from tests.wire.conftest import InboxClient

AGENTS = "system.agents"


def join_tokens(frames):
    return "".join(frame["data"] for frame in frames if frame["phase"] == "token")


def get_stored_frames(client, request_id):
    return client.items(f"/requests/{request_id}/frames")


def test_the_reply_comes_first_and_the_live_stream_equals_the_replay(client):
    with InboxClient(client) as inbox:
        accepted = inbox.call_op("assistant", "$prompt", prompt="Hi")
        assert accepted["accepted"] and inbox.frames == []
        assert inbox.receive_until("done") == get_stored_frames(client, accepted["requestId"])
        assert inbox.call_op("assistant", "$prompt", prompt="Hi", blocking=True)["text"] == "OK."
        assert inbox.call_op("bank", "whoami")["result"][1] == ""


@pytest.mark.parametrize("ends_while_disconnected", [False, True])
def test_a_turn_outlives_its_socket_and_a_cursor_resumes_it(client, model, ends_while_disconnected):
    model.follow([["1 2 3 4 5", pause := Pause(), " 6 7 8"]])
    with InboxClient(client) as first:
        accepted = first.call_op("assistant", "$prompt", prompt="Count")
        while join_tokens(first.frames) != "1 2 3 4 5":
            first.receive()
    request_id, session_id = accepted["requestId"], accepted["sessionId"]
    with InboxClient(client) as reconnected, InboxClient(client) as reloaded:
        reloaded.call_op(AGENTS, "$watch", sessionId=session_id)
        if ends_while_disconnected:
            pause.release()
            reloaded.receive_until("done")
        reconnected.call_op(AGENTS, "$watch", sessionId=session_id, after={request_id: first.frames[-1]["seq"]})
        pause.release()
        assert (
            first.frames + reconnected.receive_until("done")
            == reloaded.receive_until("done")
            == get_stored_frames(client, request_id)
        )


def test_a_watch_replays_later_requests_and_follows_new_ones_without_duplicates(client):
    for request_id in "abc":
        client.prompt("Hi", sessionId="s", requestId=request_id)
    with InboxClient(client) as inbox, InboxClient(client) as full_replay:
        inbox.call_op(AGENTS, "$watch", sessionId="s", after={"b": 999})
        full_replay.call_op(AGENTS, "$watch", sessionId="s", after={})
        inbox.receive_until("done")
        client.prompt("From elsewhere", sessionId="s", requestId="d")
        inbox.call_op("assistant", "$prompt", prompt="From here", sessionId="s", requestId="e")
        assert inbox.receive_until("done", 3) == [frame for key in "cde" for frame in get_stored_frames(client, key)]
        assert len(full_replay.receive_until("done", 5)) == sum(len(get_stored_frames(client, key)) for key in "abcde")
        inbox.call_op(AGENTS, "$unwatch", sessionId="s")
        client.prompt("Unheard", sessionId="s", requestId="f")
        inbox.call_op(AGENTS, "$ping")
        assert inbox.frames[-1]["requestId"] == "e"


def test_a_watch_replays_an_ended_request_between_those_that_it_names(client):
    for request_id in "abcd":
        client.prompt("Hi", sessionId="s", requestId=request_id)
    with InboxClient(client) as inbox:
        inbox.call_op(AGENTS, "$watch", sessionId="s", after={"b": 999, "d": 0})
        inbox.call_op("assistant", "$prompt", prompt="Back again", sessionId="s", requestId="e")
        received_frames = sorted(inbox.receive_until("done", 3), key=lambda frame: frame["requestId"])
    assert received_frames == get_stored_frames(client, "c") + get_stored_frames(client, "d")[1:] + get_stored_frames(
        client, "e"
    )


def test_activity_to_names_other_inboxes_and_the_session_list_is_watched(client):
    with InboxClient(client) as sender, InboxClient(client) as recipient:
        sender.call_op(AGENTS, "$watchSessions")
        result = sender.call_op("assistant", "$prompt", prompt="Hi", activityTo=[recipient.mount], blocking=True)
        assert recipient.receive_until("done") == get_stored_frames(client, result["requestId"])
        assert sender.frames == [] and "$sessionsChanged" in sender.other_ops


def test_pipelined_prompts_run_in_order_and_do_not_block_cancel(client, model):
    model.follow(lambda model_input: Pause() if model_input.entries[-1].content == "0" else "OK.")
    with InboxClient(client) as inbox:
        for number in map(str, range(6)):
            payload = {"prompt": number, "sessionId": "s", "requestId": number, "blocking": True}
            inbox.socket.send(json.dumps({"id": number, "target": "assistant", "op": "$prompt", "payload": payload}))
        inbox.receive_until("started")
        inbox.call_op(AGENTS, "$cancel", requestId="0")
        inbox.receive_until("done", 5)
    prompts = [message["content"] for message in client.items("/sessions/s/messages") if message["role"] == "user"]
    assert prompts == list("012345")


def test_a_bad_message_gets_an_error_and_the_socket_stays_open(client):
    prompt = {"id": 1, "target": "assistant", "op": "$prompt"}
    cases = {
        "{not json": "malformed_json",
        "": "malformed_json",
        b"\xff\x00": "malformed_json",
        "[]": "invalid",
        "[" * 100_000: "too_deep",
        json.dumps({"id": 1}): "invalid",
        json.dumps({**prompt, "payload": "text"}): "invalid",
        json.dumps(prompt): "invalid",
        json.dumps({**prompt, "payload": {"prompt": 5}}): "invalid",
        json.dumps({**prompt, "payload": {"prompt": "Hi", "profileKey": "x"}}): "unknown_profile",
        json.dumps({**prompt, "target": "nobody"}): "unknown_target",
        json.dumps({**prompt, "op": "nothing"}): "unknown_op",
        json.dumps({"target": AGENTS, "op": "$watch", "payload": {"sessionId": "none"}}): "not_found",
    }
    with InboxClient(client) as inbox:
        for message, code in cases.items():
            inbox.socket.send(message)
            assert inbox.receive_reply()["error"]["code"] == code, message[:80]
    assert client.items("/sessions") == []


@pytest.mark.parametrize("origin", ["http://elsewhere.example", "http://127.0.0.1:1", "null", None])
def test_a_cookie_needs_the_sites_own_origin(client, origin):
    client.credentials = {header: value for header, value in (client.credentials | {"Origin": origin}).items() if value}
    with pytest.raises(InvalidStatus, match="403"):
        client.socket()


@pytest.mark.parametrize("action", ["revoke", "sign out", "deactivate"])
def test_an_invalidated_credential_closes_its_sockets(server, client, username, action):
    token = client.post("/tokens", json={"name": "test"}).json()
    socket_owner = client if action == "sign out" else server.client(token=token["token"])
    with InboxClient(socket_owner) as inbox:
        if action == "revoke":
            client.delete(f"/tokens/{token['id']}").raise_for_status()
        elif action == "sign out":
            client.post(f"{server.url}/accounts/logout/")
        else:
            server.database.sql("UPDATE auth_user SET is_active = false WHERE username = %s", [username])
        with pytest.raises(ConnectionClosed) as exc_info:
            inbox.receive()
    assert exc_info.value.rcvd.code == 4401
    assert socket_owner.get("/sessions").status_code == 401


def test_a_socket_closes_when_its_user_is_erased_and_their_account_stays(server, client, username):
    with InboxClient(client) as inbox:
        server.run("shell", "-c", f"from agents.retention import erase; erase(User.objects.get(username='{username}'))")
        with pytest.raises(ConnectionClosed) as exc_info:
            inbox.receive()
    assert exc_info.value.rcvd.code == 4401
    with InboxClient(client) as inbox:
        assert inbox.call_op("bank", "whoami")["ok"]


def test_a_socket_at_its_limit_of_watches_may_renew_one_but_add_none(client):
    client.prompt("Hi", sessionId="s0")
    items = [{"target": "bank", "content": "A fact.", "sessionId": f"s{number + 1}"} for number in range(MAX_WATCHES)]
    client.post("/memories/bulk", json={"items": items}).raise_for_status()
    with InboxClient(client) as inbox:
        assert all(inbox.call_op(AGENTS, "$watch", sessionId=f"s{number}")["ok"] for number in range(MAX_WATCHES))
        assert inbox.call_op(AGENTS, "$watch", sessionId="s0")["ok"]
        assert inbox.call_op(AGENTS, "$watch", sessionId=f"s{MAX_WATCHES}")["error"]["code"] == "rate_limited"
