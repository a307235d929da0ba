"""Outages of PostgreSQL and Redis during a turn."""

from concurrent.futures import ThreadPoolExecutor

from agents.testing.model import Call, Pause, Sleep
from tests.faults.helpers import (
    enqueue_prompt,
    generate_id,
    get_health,
    get_outcome,
    get_stored_frames,
    get_tool_results,
    read_frames,
    start_turn,
    wait_until_healthy,
)
from tests.support.waiting import wait_until


def start_streaming_turns(user, model, pause):
    """Start a streaming turn and a queued one on each server, and watch them from another server."""
    turns = []
    for index, client in enumerate(user.clients):
        started = start_turn(client, model.register_replies(["Before", pause, " during", Sleep(0.2), " and after."]))
        watcher = user.open_inbox(user.clients[index - 1]).watch(started)
        watcher.wait_for_phase(started, "token")
        turns.append((started, enqueue_prompt(client, started), watcher))
    return turns


def assert_turns_complete(user, turns):
    for started, queued_turn, watcher in turns:
        assert get_outcome(watcher.read_frames(started)) == ("done", "Before during and after.")
        assert watcher.read_frames(started) == get_stored_frames(user.clients[0], started)
        assert get_outcome(watcher.read_frames(queued_turn)) == ("done", "OK.")


def test_turns_sockets_and_jobs_survive_a_postgresql_crash(site, user, model):
    turns = start_streaming_turns(user, model, pause := Pause())
    mark = generate_id()
    tool_turn = start_turn(
        user.clients[0], model.register_replies(Call("tally__add", {"mark": mark, "seconds": 0.5})), "tally"
    )
    wait_until(lambda: site.count_side_effects()[mark])

    def check_outage_responses():
        pause.release()
        with ThreadPoolExecutor() as executor:
            prompt_future = executor.submit(user.clients[0].post, "/prompt", json={"target": "plain", "prompt": "Hi."})
            assert list(executor.map(get_health, site.servers)) == [(503, "unavailable")] * 3
        assert (prompt_future.result().status_code, prompt_future.result().json()["error"]["code"]) == (
            503,
            "unavailable",
        )
        assert get_health(site.servers[0]) == (503, "unavailable")  # by now the op has failed to save its state

    site.restart_postgres(crash=True, during_outage=check_outage_responses)
    wait_until_healthy(site)
    assert_turns_complete(user, turns)
    assert get_tool_results(read_frames(user.clients[0], tool_turn)) in ([1], ["outcome_unknown"]), (
        "it ran, so it must not count as failed"
    )
    user.clients[0].invoke("plain", "ring")
    wait_until(lambda: user.clients[1].items("/sessions", origin="trigger"))


def test_frames_are_read_from_the_log_during_a_redis_outage(site, user, model):
    turns = start_streaming_turns(user, model, pause := Pause())
    site.redis.stop()
    try:
        pause.release()
        assert_turns_complete(user, turns)
        wait_until(lambda: all(get_health(server) == (200, "degraded") for server in site.servers))
    finally:
        site.redis.start()
    wait_until_healthy(site)
    # Only Redis carries this notice, so it shows that every server has subscribed again.
    for index, client in enumerate(user.clients):
        inbox = user.open_inbox(client)
        inbox.call("system.agents", "$watchSessions")
        wait_until(lambda: receives_change_notification(inbox, user.clients[index - 1], turns[0][0]), 30)  # noqa: B023


def receives_change_notification(inbox, client, started):
    client.patch(f"/sessions/{started['sessionId']}", json={"title": generate_id()}).raise_for_status()
    try:
        return "$sessionsChanged" in inbox.socket.recv(1)
    except TimeoutError:
        return False
