"""Servers that are killed, paused or terminated during a turn."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed

from agents.testing.model import Call, Pause
from benchmarks.chaos.checks import MAX_RECOVERY_MS
from benchmarks.chaos.history import get_time_ms
from conversation.mailbox import DEAD_AFTER_SECONDS
from tests.faults.helpers import (
    ROUTER,
    enqueue_prompt,
    generate_id,
    get_outcome,
    get_stored_frames,
    get_tool_results,
    get_transcript,
    lock_request,
    read_frames,
    start_turn,
)
from tests.support.waiting import is_listening, wait_until


def start_tool_call(site, client, model, tool, seconds):
    """Start a turn and wait for its tool's side effect. Return the turn and the mark while the tool still runs."""
    mark = generate_id()
    started = start_turn(client, model.register_replies(Call(tool, {"mark": mark, "seconds": seconds})))
    wait_until(lambda: site.count_side_effects()[mark])
    return started, mark


def test_turns_are_interrupted_on_a_killed_server_but_not_on_a_slow_one(site, user, model):
    killed_client, slow_client, surviving_client = user.clients
    streaming_turn = start_turn(killed_client, prompt := model.register_replies(["Half", Pause()]))
    queued_turn = enqueue_prompt(killed_client, streaming_turn)
    watcher = user.open_inbox(surviving_client).watch(streaming_turn)
    watcher.wait_for_phase(streaming_turn, "token")
    tool_turn, mark = start_tool_call(site, killed_client, model, "plain__act", 60)
    # These calls take longer than the heartbeat timeout, DEAD_AFTER_SECONDS.
    slow_tool_turn, _ = start_tool_call(site, slow_client, model, "plain__act", DEAD_AFTER_SECONDS + 3)
    blocking_turn, _ = start_tool_call(site, slow_client, model, "plain__block_the_loop", DEAD_AFTER_SECONDS + 3)
    killed_at = get_time_ms()
    site.servers[0].kill()

    assert get_outcome(watcher.read_frames(streaming_turn)) == ("interrupted", "Half")
    assert watcher.read_frames(streaming_turn)[-1]["ts"] - killed_at < MAX_RECOVERY_MS
    assert get_outcome(watcher.read_frames(queued_turn)) == ("done", "OK.")
    assert get_transcript(surviving_client, streaming_turn)[:3] == [
        ("user", prompt),
        ("assistant", "Half"),
        ("user", "Next."),
    ]

    assert get_tool_results(read_frames(surviving_client, tool_turn)) == ["outcome_unknown"]
    resumed_frames = read_frames(
        surviving_client, surviving_client.invoke(ROUTER, "$resume", requestId=tool_turn["requestId"])
    )
    assert (resumed_frames[0]["resumeId"], get_outcome(resumed_frames)) == (tool_turn["requestId"], ("done", "OK."))
    assert site.count_side_effects()[mark] == 1

    assert [get_outcome(read_frames(surviving_client, started)) for started in (slow_tool_turn, blocking_turn)] == [
        ("done", "OK.")
    ] * 2


@pytest.mark.parametrize("site", ["without_redis"], indirect=True)
def test_resumed_server_cannot_write_to_interrupted_turns_and_notifies_its_clients(site, user, model):
    paused_client, other_client, _ = user.clients
    mark, pause = generate_id(), Pause()
    active_turn = start_turn(
        paused_client, model.register_replies(["Half", pause, " more", Call("plain__act", {"mark": mark})])
    )
    idle_turn = start_turn(paused_client, model.register_replies(["Half", Pause()]))
    watcher = user.open_inbox(paused_client).watch(active_turn).watch(idle_turn)
    for started in (active_turn, idle_turn):
        watcher.wait_for_phase(started, "token")
    site.servers[0].process.send_signal(signal.SIGSTOP)
    pause.release()
    final_frames = [read_frames(other_client, started) for started in (active_turn, idle_turn)]
    transcript = get_transcript(other_client, active_turn)
    site.servers[0].process.send_signal(signal.SIGCONT)

    assert [watcher.read_frames(started) for started in (active_turn, idle_turn)] == final_frames
    assert get_outcome(read_frames(paused_client, enqueue_prompt(paused_client, active_turn))) == ("done", "OK.")
    assert get_stored_frames(other_client, active_turn) == final_frames[0]
    assert get_outcome(final_frames[0]) == ("interrupted", "Half")
    assert get_transcript(other_client, active_turn) == [*transcript, ("user", "Next."), ("assistant", "OK.")]
    assert not site.count_side_effects()[mark]


def test_server_paused_inside_a_transaction_does_not_block_another(site, user, model):
    started = start_turn(user.clients[0], model.register_replies([pause := Pause(), "Whole."]))
    wait_until(lambda: len(get_stored_frames(user.clients[0], started)) > 1)
    with ThreadPoolExecutor() as executor:
        try:
            with lock_request(site, started):
                cancel_future = executor.submit(user.clients[1].post, f"/requests/{started['requestId']}/cancel")
                wait_until(lambda: site.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"))
                site.servers[1].process.send_signal(signal.SIGSTOP)
            pause.release()
            assert get_outcome(read_frames(user.clients[2], started)) == ("done", "Whole.")
        finally:
            site.servers[1].process.send_signal(signal.SIGCONT)
        assert cancel_future.result().status_code == 503


def test_sigterm_lets_turns_finish_and_clients_resume_on_another_server(site, user, model):
    started = start_turn(user.clients[0], model.register_replies(["First", pause := Pause(), " and last."]))
    queued_turn = enqueue_prompt(user.clients[0], started)
    first_inbox = user.open_inbox(user.clients[0]).watch(started)
    first_inbox.wait_for_phase(started, "token")
    site.servers[0].process.terminate()
    wait_until(lambda: not is_listening(site.servers[0].port))
    assert first_inbox.call("plain", "$prompt", prompt="More.")["error"]["code"] == "unavailable"
    pause.release()
    with pytest.raises(ConnectionClosed) as exc_info:
        while True:
            first_inbox.read()
    assert exc_info.value.rcvd.code == 4503
    assert get_outcome(first_inbox.read_frames(started)) == ("done", "First and last.")

    received_frames = first_inbox.frames[queued_turn["requestId"]]
    second_inbox = user.open_inbox(user.clients[1])
    second_inbox.frames[queued_turn["requestId"]] = received_frames
    assert second_inbox.watch(queued_turn, received_frames[-1]["seq"]).read_frames(queued_turn) == get_stored_frames(
        user.clients[2], queued_turn
    )
    assert get_outcome(received_frames) == ("done", "OK.")
    assert site.servers[0].process.wait(30) == 0


def test_sigterm_lets_running_ops_finish_and_rejects_new_ones(site, user):
    marks, inbox = [generate_id(), generate_id()], user.open_inbox(user.clients[0])
    message_id = inbox.send("plain", "act", mark=marks[0], seconds=5)
    with ThreadPoolExecutor() as executor:
        add_future = executor.submit(user.clients[0].invoke, "tally", "add", mark=marks[1], seconds=5)
        wait_until(lambda: all(site.count_side_effects()[mark] for mark in marks))
        site.servers[0].process.terminate()
        wait_until(lambda: not is_listening(site.servers[0].port))
        assert inbox.call("plain", "act", mark=(rejected_mark := generate_id()))["error"]["code"] == "unavailable"
        assert inbox.read() == {"op": "$reply", "id": message_id, "payload": {"ok": True, "result": marks[0]}}
        assert add_future.result() == 1
    assert (user.clients[1].invoke("tally", "add"), site.count_side_effects()[rejected_mark]) == (2, 0)
    assert site.servers[0].process.wait(30) == 0
