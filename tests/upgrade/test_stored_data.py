"""Data written by a released server is intact and usable after the current code takes over its database."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from conversation.huggingface import configure_hub_client
from tests.support.postgres import Database
from tests.support.server import Server
from tests.support.waiting import wait_until
from tests.upgrade.releases import REPOSITORY
from tests.upgrade.scripting import prompt_tool_call

FIRST_PROMPT = "My customer number is 4711. Grüße 👋"
FACT = "My dog is called Biscuit."
FORGOTTEN_FACT = "My locker code is zebra."


@pytest.fixture(scope="module")
def upgrade(release, model):
    """Write data with `release`, then start the current code on the same database and MATRIX_HOME."""
    current_env = model.environment | {"MATRIX_ACTORS": "tests.upgrade.actors", "MATRIX_EXTRACT_FACTS": "false"}
    # The release precedes this checkout, which supplies the actors. PYTHONSAFEPATH omits the working directory.
    released_env = {"PYTHONPATH": f"{release.directory}:{REPOSITORY}", "PYTHONSAFEPATH": "1"}
    configure_hub_client()  # The release inherits the result, and may download the embedding model.
    with Database() as database, Server(current_env | released_env | {"DATABASE_URL": database.url}) as server:
        server.database = database
        client = server.client("ada")
        assert get_source_directory(client) == release.directory
        data = create_data(client)
        data.staff_client = server.client().sign_in(server.create_user("root", superuser=True))
        data.responses_before = fetch_responses(client, data)
        server.stop()
        queue_trigger_job(server)

        for name in released_env:
            del server.env[name]
        server.start()
        assert get_source_directory(client) == REPOSITORY
        data.responses_after = fetch_responses(client, data)
        data.server, data.client = server, client
        yield data
    assert "Traceback" not in server.log


def get_source_directory(client):
    return Path(client.invoke("billing", "get_package_path")).parents[1]


def create_data(client):
    first_turn = client.prompt(FIRST_PROMPT, "billing")
    tool_turn, _ = prompt_tool_call(client, "billing", "billing__list_payments", {})
    approved_turn, approved_call = prompt_tool_call(client, "billing", "billing__send_payment", {"amount": 10})
    decision_turn = approve_call(client, approved_call["approvalId"])
    pending_turn, pending_call = prompt_tool_call(
        client, "billing", "billing__send_payment", {"amount": 25}, newSession=True
    )
    fact, forgotten_fact = (save_memory(client, content) for content in (FACT, FORGOTTEN_FACT))
    client.patch(f"/memories/{save_memory(client, 'I live in Oslo.')['id']}", json={"content": "I live in Bergen."})
    export_before_forgetting = client.get("/export").raise_for_status().content
    client.delete(f"/memories/{forgotten_fact['id']}").raise_for_status()
    wait_until(lambda: (progress := client.get("/memories/progress").json())["embedded"] == progress["total"])
    return SimpleNamespace(
        turns=[first_turn, tool_turn, approved_turn, decision_turn, pending_turn],
        approval_id=pending_call["approvalId"],
        fact=fact,
        export_before_forgetting=export_before_forgetting,
        export=client.get("/export").raise_for_status().content,
    )


def queue_trigger_job(server):
    """Emit an event while no worker runs, so that its job stays in the queue."""
    server.run("invoke", "billing", "send_invoice", '{"number": 815}', "--user", "ada")
    assert server.database.sql("SELECT status FROM procrastinate_jobs WHERE task_name = 'matrix.trigger'") == [
        ("todo",)
    ]


def save_memory(client, content):
    return client.post("/memories", json={"target": "billing", "content": content}).raise_for_status().json()


def approve_call(client, approval_id):
    """Approve a call, wait for the turn that reports it, and return that turn's ids."""
    turn = client.invoke("system.agents", "$approve", approvalId=approval_id, approved=True)
    client.get(f"/requests/{turn['requestId']}/stream").raise_for_status()
    return turn


def fetch_responses(client, data):
    """Return the response bodies of the read-only routes that show `data`, by path."""
    paths = ["/sessions?targetKey=billing", "/memories?target=billing", "/memories/progress", "/approvals"]
    paths += [f"/memories/{memory['id']}/history" for memory in client.items("/memories", target="billing")]
    for turn in data.turns:
        paths.append(f"/requests/{turn['requestId']}/frames")
        paths += [f"/sessions/{turn['sessionId']}/{resource}" for resource in ("messages", "turns")]
    return {path: client.get(path).raise_for_status().json() for path in dict.fromkeys(paths)}


def drop_added_keys(actual, expected):
    """Return `actual` without the object keys that `expected` lacks, since a later version may add fields."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: drop_added_keys(value, expected[key]) for key, value in actual.items() if key in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(drop_added_keys, actual, expected, strict=True))
    return actual


def import_file(client, content):
    response = client.post("/import", files={"file": ("export.jsonl", content)}).raise_for_status()
    report = json.loads(response.text.splitlines()[-1])
    assert report["ok"], report


def list_memory_contents(client):
    return {memory["content"] for memory in client.items("/memories")}


def list_messages(client, session_id):
    return [(message["role"], message["content"]) for message in client.items(f"/sessions/{session_id}/messages")]


def test_the_api_returns_the_same_sessions_frames_messages_memories_and_approvals(upgrade):
    assert drop_added_keys(upgrade.responses_after, upgrade.responses_before) == upgrade.responses_before


def test_a_session_resumes_with_its_history(upgrade, model):
    response = upgrade.client.prompt("Continue, please.", "billing", sessionId=upgrade.turns[0]["sessionId"])
    assert (response["phase"], response["text"]) == ("done", "OK.")
    [model_input] = [candidate for candidate in model.inputs if "Continue, please." in candidate.entries[-1].content]
    assert FIRST_PROMPT in model_input.entries[0].content
    assert [entry.role for entry in model_input.entries].count("tool") == 2


def test_a_turn_recalls_a_fact_by_its_stored_vector(upgrade, model):
    prompt = "Which pet?"  # It shares no word with FACT, so keyword search cannot find it.
    response = upgrade.client.prompt(prompt, "billing", newSession=True)
    frames = upgrade.client.items(f"/requests/{response['requestId']}/frames")
    [started] = [frame for frame in frames if frame["phase"] == "started"]
    assert started["data"]["memories"][0]["id"] == upgrade.fact["id"]
    assert any(prompt in body and FACT in body for body in map(json.dumps, model.bodies))


def test_a_forgotten_memory_is_not_restored_by_an_import(upgrade):
    assert FORGOTTEN_FACT.encode() in upgrade.export_before_forgetting
    import_file(upgrade.client, upgrade.export_before_forgetting)
    assert list_memory_contents(upgrade.client) & {FACT, FORGOTTEN_FACT} == {FACT}


def test_a_pending_approval_runs_its_op_once(upgrade):
    assert upgrade.client.invoke("billing", "list_payments") == [10]
    approve_call(upgrade.client, upgrade.approval_id)
    payload = {"approvalId": upgrade.approval_id, "approved": True}
    repeated = upgrade.client.post("/invoke", json={"target": "system.agents", "op": "$approve", "payload": payload})
    assert repeated.status_code == 409
    assert upgrade.client.invoke("billing", "list_payments") == [10, 25]


def test_a_queued_job_runs(upgrade):
    [session] = wait_until(lambda: upgrade.client.items("/sessions", targetKey="reminders"))
    [turn] = wait_until(lambda: upgrade.client.items(f"/sessions/{session['sessionId']}/turns"))
    assert re.match(r"Write a reminder\..*815", turn["prompt"], re.DOTALL)
    assert turn["text"] == "OK."


def test_an_export_imports_for_another_user(upgrade):
    client = upgrade.server.client("bob")
    import_file(client, upgrade.export)
    expected_transcripts = [
        [(message["role"], message["content"]) for message in body["items"]]
        for path, body in upgrade.responses_before.items()
        if path.endswith("/messages")
    ]
    transcripts = [list_messages(client, session["sessionId"]) for session in client.items("/sessions")]
    assert sorted(transcripts) == sorted(expected_transcripts)
    expected_memories = {memory["content"] for memory in upgrade.responses_before["/memories?target=billing"]["items"]}
    assert list_memory_contents(client) == expected_memories

    import_file(client, upgrade.export_before_forgetting)
    assert FORGOTTEN_FACT not in list_memory_contents(client)


def test_the_admin_shows_a_trace_to_a_user_who_signed_in_before_the_upgrade(upgrade):
    def get_page(path):
        return upgrade.staff_client.get(upgrade.server.url + path).raise_for_status().text

    listing = get_page(f"/admin/matrix_conversation/request/?q={upgrade.turns[1]['requestId']}")
    trace_path = re.search(r"/admin/matrix_conversation/request/\d+/change/", listing)[0]
    span_queries = set(re.findall(r'href="(\?span=[^"]+)"', get_page(trace_path)))
    span_pages = "".join(get_page(trace_path + query) for query in span_queries)
    assert "This needs a tool." in span_pages
    assert FIRST_PROMPT in span_pages  # The model's input is rebuilt from the stored transcript.
