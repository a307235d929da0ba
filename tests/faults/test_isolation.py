"""A failure of one turn or client does not affect the others."""

import json
import socket

import pytest
from websockets.exceptions import ConnectionClosed

from agents.testing.model import Call, Pause, Sleep
from conversation.entries import Usage
from tests.faults.helpers import (
    ROUTER,
    enqueue_prompt,
    generate_id,
    get_outcome,
    get_stored_frames,
    get_tool_results,
    lock_request,
    read_frames,
    start_turn,
)
from tests.support.waiting import wait_until

STREAM = [step for _ in range(20) for step in ("x", Sleep(0.02))]


def test_constraint_violation_ends_only_its_own_turn(site, user, model):
    mark, pause = generate_id(), Pause()
    site.sql(f"ALTER TABLE matrix_conversation_message ADD CONSTRAINT reject_mark CHECK (content <> '{mark}')")
    other_turns = [start_turn(user.clients[0], model.register_replies([pause, *STREAM])) for _ in range(4)]
    failing_turn = start_turn(
        user.clients[0], model.register_replies([pause, Call("plain__act", {"mark": mark, "seconds": 0.1})])
    )
    pause.release()
    assert [get_outcome(read_frames(user.clients[0], started)) for started in other_turns] == [("done", "x" * 20)] * 4
    frames = read_frames(user.clients[0], failing_turn)
    assert (frames[-1]["phase"], get_tool_results(frames)) == ("error", ["outcome_unknown"])
    assert get_outcome(read_frames(user.clients[0], enqueue_prompt(user.clients[0], failing_turn))) == ("done", "OK.")


def test_a_locked_request_delays_only_its_own_turn(site, user, model):
    locked_turn = start_turn(user.clients[0], model.register_replies([pause := Pause(), *STREAM]))
    unlocked_turn = start_turn(user.clients[0], model.register_replies([pause, *STREAM]))
    with lock_request(site, locked_turn):
        pause.release()
        assert get_outcome(read_frames(user.clients[1], unlocked_turn)) == ("done", "x" * 20)
    assert get_outcome(read_frames(user.clients[1], locked_turn)) == ("done", "x" * 20)


def test_server_at_capacity_rejects_new_turns_and_finishes_running_ones(create_user, model):
    prompt = model.register_replies([pause := Pause(), "Whole."])
    users, rejected_user = [create_user(), create_user()], create_user()
    running_turns = [(user, start_turn(user.clients[0], prompt)) for user in users * 4]
    response = rejected_user.clients[0].post("/prompt", json={"target": "plain", "prompt": "Hi."})
    assert (response.status_code, response.json()["error"]["code"]) == (503, "unavailable")
    assert rejected_user.clients[0].items("/sessions") == []
    assert rejected_user.clients[1].prompt("Hi.", "plain")["phase"] == "done"
    pause.release()
    assert [get_outcome(read_frames(user.clients[0], started)) for user, started in running_turns] == [
        ("done", "Whole.")
    ] * 8


def test_socket_over_the_limit_is_closed_and_the_others_stay_open(user):
    inboxes = [user.open_inbox(user.clients[0]) for _ in range(4)]
    with pytest.raises(ConnectionClosed) as exc_info:
        user.open_inbox(user.clients[0])
    assert exc_info.value.rcvd.code == 4429
    assert all(inbox.call(ROUTER, "$ping")["ok"] for inbox in inboxes)


def test_stalled_client_has_a_bounded_send_buffer_and_loses_no_frames(site, user, model):
    small_buffer_socket = socket.socket()
    small_buffer_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
    small_buffer_socket.connect(("127.0.0.1", site.servers[0].port))
    stalled_inbox = user.open_inbox(user.clients[0], sock=small_buffer_socket, max_queue=1, compression=None)
    prompt = model.register_replies([text := "x" * 490_000, Usage(1, 1)])
    turns = [
        user.clients[0].prompt(prompt, "plain", newSession=True, activityTo=[stalled_inbox.mount]) for _ in range(20)
    ]

    # The reply arrives after everything that the server had queued for this client.
    stalled_inbox.call(ROUTER, "$ping")
    assert len(json.dumps(stalled_inbox.frames)) < 12_000_000, "of the 29 MB that there is to send"
    assert all(get_outcome(stalled_inbox.read_frames(started)) == ("done", text) for started in turns)


def test_oversized_reply_is_an_error_and_the_socket_stays_open(user):
    inbox = user.open_inbox(user.clients[0])
    assert inbox.call("plain", "repeat", text="é", times=2_500_000)["error"]["code"] == "too_large"
    assert inbox.call(ROUTER, "$ping")["ok"]


def test_erasing_a_user_during_a_turn_deletes_all_their_data(site, create_user, model):
    erased_user, other_user = create_user(), create_user()
    long_stream = [step for _ in range(3000) for step in ("x", Sleep(0.02))]
    secret, disconnects = model.register_replies(long_stream), []

    async def wait_for_disconnect(request):
        try:
            await Pause().hold()
        finally:
            disconnects.append(True)

    streaming_turn = start_turn(erased_user.clients[0], secret, "listener")
    start_turn(erased_user.clients[0], "Waiting.", "listener", sessionId=streaming_turn["sessionId"])
    start_turn(erased_user.clients[1], model.register_handler(wait_for_disconnect))
    inbox = erased_user.open_inbox(erased_user.clients[1]).watch(streaming_turn)
    inbox.wait_for_phase(streaming_turn, "token")
    other_turn = start_turn(other_user.clients[0], model.register_replies(["Before", pause := Pause(), " and after."]))
    principal_id = int(get_stored_frames(erased_user.clients[0], streaming_turn)[0]["principalId"])
    assert find_tables_containing(site, secret)

    site.servers[0].run("erase", erased_user.name, "--yes")
    pause.release()
    with pytest.raises(ConnectionClosed) as exc_info:
        while True:
            inbox.read()
    assert exc_info.value.rcvd.code == 4401
    assert get_outcome(read_frames(other_user.clients[0], other_turn)) == ("done", "Before and after.")
    wait_until(lambda: disconnects, 30)
    assert erased_user.clients[0].get("/sessions").status_code == 401
    assert find_tables_containing(site, secret) == []
    assert not site.sql("SELECT 1 FROM matrix_conversation_principal WHERE id = %s", [principal_id])


def find_tables_containing(site, text):
    tables = [name for (name,) in site.sql("SELECT relname FROM pg_stat_user_tables")]
    return [name for name in tables if site.sql(f"SELECT 1 FROM {name} t WHERE strpos(t::text, %s) > 0", [text])]
