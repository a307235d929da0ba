"""Ordering, delivery and limits across servers that share a database."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents.testing.model import Call, Pause
from conversation.entries import Usage
from tests.faults.helpers import (
    ROUTER,
    enqueue_prompt,
    generate_id,
    get_outcome,
    get_stored_frames,
    get_tool_results,
    get_transcript,
    read_frames,
    start_turn,
)
from tests.support.server import Server
from tests.support.waiting import wait_until

with_and_without_redis = pytest.mark.parametrize("site", ["with_redis", "without_redis"], indirect=True)


def run_concurrently(function, clients):
    with ThreadPoolExecutor(len(clients)) as executor:
        return list(executor.map(function, clients))


def post_prompt(client, **fields):
    return client.post("/prompt", json={"target": "plain", "prompt": "Hi.", **fields})


@with_and_without_redis
def test_prompt_on_one_watch_on_a_second_and_cancel_on_a_third(user, model):
    started = start_turn(user.clients[0], model.register_replies(["Half a", Pause(), " reply."]))
    queued_turn = enqueue_prompt(user.clients[2], started)
    watcher = user.open_inbox(user.clients[1]).watch(started)
    watcher.wait_for_phase(started, "token")
    user.clients[2].invoke(ROUTER, "$cancel", requestId=started["requestId"])
    assert watcher.read_frames(started) == get_stored_frames(user.clients[2], started)
    assert watcher.read_frames(started)[-1]["phase"] == "cancelled"
    assert get_outcome(watcher.read_frames(queued_turn)) == ("done", "OK.")


@with_and_without_redis
def test_an_approval_decided_on_every_server_at_once_runs_once(site, user, model):
    mark = generate_id()
    started = start_turn(user.clients[0], model.register_replies(Call("plain__act_approved", {"mark": mark})))
    watcher = user.open_inbox(user.clients[1]).watch(started)
    payload = {"approvalId": watcher.wait_for_phase(started, "tool-result")["data"]["approvalId"], "approved": True}
    body = {"target": ROUTER, "op": "$approve", "payload": payload}
    accepted_response, *rejected_responses = sorted(
        run_concurrently(lambda client: client.post("/invoke", json=body), user.clients),
        key=lambda response: response.status_code,
    )
    assert [response.status_code for response in rejected_responses] == [409, 409]
    assert get_tool_results(watcher.read_frames(accepted_response.json()["result"])) == [mark]
    assert site.count_side_effects()[mark] == 1


@with_and_without_redis
def test_activity_reaches_an_inbox_on_another_server(user):
    inbox = user.open_inbox(user.clients[1])
    assert get_outcome(inbox.read_frames(start_turn(user.clients[0], "Hi.", activityTo=[inbox.mount]))) == (
        "done",
        "OK.",
    )


def test_prompts_from_every_server_run_in_the_order_accepted(user, model):
    pause = Pause()
    first_turn = start_turn(user.clients[0], prompt := model.register_replies([pause, "OK."]))
    queued_turns = [enqueue_prompt(user.clients[index % 3], first_turn, f"Prompt {index}.") for index in range(9)]
    pause.release()
    read_frames(user.clients[1], queued_turns[-1])
    prompts = [prompt, *(f"Prompt {index}." for index in range(9))]
    assert get_transcript(user.clients[2], first_turn) == [
        pair for text in prompts for pair in [("user", text), ("assistant", "OK.")]
    ]


def test_request_id_sent_to_every_server_concurrently_creates_one_turn(user):
    responses = run_concurrently(lambda client: start_turn(client, "Hi.", requestId="once"), user.clients * 3)
    assert all(response == responses[0] for response in responses)
    assert len(user.clients[0].items("/sessions")) == 1


def test_prompt_rate_limit_is_shared_by_all_servers(user):
    bursts = [run_concurrently(lambda client: post_prompt(client, sessionId="one"), user.clients * 4) for _ in range(3)]
    responses = [response for burst in bursts for response in burst]
    assert sorted(response.status_code for response in responses) == [202] * 30 + [429] * 6


def test_turn_limit_is_shared_by_all_servers(user, model):
    prompt = model.register_replies([pause := Pause(), "OK."])
    responses = run_concurrently(lambda client: post_prompt(client, prompt=prompt, newSession=True), user.clients * 3)
    pause.release()
    assert sorted(response.status_code for response in responses) == [202] * 6 + [429] * 3


def test_token_budget_is_shared_by_all_servers(user, model):
    read_frames(user.clients[0], start_turn(user.clients[0], model.register_replies(["Dear.", Usage(1, 1_000_000)])))
    assert get_outcome(read_frames(user.clients[1], start_turn(user.clients[1], "More."))) == ("budget_exceeded", "")


def test_persisted_state_loses_no_write_between_servers(user):
    assert sorted(run_concurrently(lambda client: client.invoke("tally", "add"), user.clients * 5)) == list(
        range(1, 16)
    )


def test_socket_stays_subscribed_past_the_redis_clients_default_timeout(site, user, model):
    started = start_turn(user.clients[0], model.register_replies([pause := Pause(), "Late."]))
    watcher = user.open_inbox(user.clients[1]).watch(started)
    earlier_log = site.servers[1].log
    time.sleep(5.5)
    pause.release()
    assert get_outcome(watcher.read_frames(started)) == ("done", "Late.")
    assert "channel layer failed" not in site.servers[1].log.removeprefix(earlier_log)


def test_worker_runs_the_pending_prompts_and_jobs_of_a_stopped_server(model):
    env = model.environment | {"MATRIX_ACTORS": "tests.faults.actors", "MATRIX_GRACE_SECONDS": "0"}
    with Server(env) as server, Server(env, beside=server, command="worker"):
        client = server.client("ada")
        enqueue_prompt(
            client,
            start_turn(client, model.register_replies(pause := Pause())),
            model.register_replies(Call("plain__ring")),
        )
        pause.wait()
        server.stop()
        query = "SELECT origin, status, error_code FROM matrix_conversation_request ORDER BY id"
        expected = [("person", "error", "interrupted"), ("person", "done", ""), ("trigger", "done", "")]
        wait_until(lambda: server.database.sql(query) == expected)
