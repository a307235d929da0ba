"""The HTTP API and the command line, against a running server."""

import json

import pytest

from agents.testing.model import Pause
from conversation.entries import Usage


def parse_frame_events(response):
    """Return the frames in an event stream, and assert that each event's id is its frame's `seq`."""
    blocks = [block.splitlines() for block in response.text.split("\n\n") if block.startswith("id")]
    assert all(block[0] == f"id: {json.loads(block[1][6:])['seq']}" for block in blocks)
    return [json.loads(block[1].removeprefix("data: ")) for block in blocks]


def iter_pages(client, path, **params):
    while True:
        page = client.get(path, params=params).raise_for_status().json()
        yield page["items"]
        if not page["next"]:
            return
        params["cursor"] = page["next"]


def test_a_prompt_is_accepted_streamed_and_resumed_by_last_event_id(client, model):
    model.follow([["One", pause := Pause(), " two"]])
    accepted = client.post("/prompt", json={"target": "assistant", "prompt": "Hi", "requestId": "a/b c"})
    assert accepted.status_code == 202
    with client.stream("GET", "/requests/a/b c/stream") as live_stream:
        assert any('"One"' in line for line in live_stream.iter_lines())
    pause.release()
    frames = parse_frame_events(client.get("/requests/a/b c/stream"))
    assert frames == client.items("/requests/a/b c/frames") and frames[-1]["data"]["text"] == "One two"
    assert parse_frame_events(client.get("/requests/a/b c/stream", headers={"Last-Event-ID": "2"})) == frames[3:]
    assert parse_frame_events(client.get("/requests/a/b c/stream?after=999")) == []
    assert client.items("/requests/a/b c/frames", after=2) == frames[3:]


def test_one_request_can_prompt_and_stream(client):
    body = {"target": "assistant", "prompt": "Hi", "requestId": "r"}
    streamed = client.post("/prompt", json=body, headers={"Accept": "text/event-stream"})
    assert parse_frame_events(streamed) == client.items("/requests/r/frames")


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ("{", 400, "malformed_json"),
        ("", 400, "invalid"),
        ("[]", 400, "invalid"),
        ('{"target": "assistant", "prompt": NaN}', 400, "malformed_json"),
        ('{"a":' * 64 + "1" + "}" * 64, 400, "invalid"),
        ('{"a":' * 64 + "[]" + "}" * 64, 400, "too_deep"),
        ({"target": "assistant"}, 400, "invalid"),
        ({"target": "assistant", "prompt": ""}, 400, "invalid"),
        ({"target": "assistant", "prompt": ["Hi"]}, 400, "invalid"),
        ({"target": "assistant", "prompt": "x" * 200_001}, 413, "too_large"),
        ({"target": "assistant", "prompt": "Hi", "profileKey": "x"}, 400, "unknown_profile"),
        ({"target": "assistant", "prompt": "Hi", "timeZone": "Mars/Olympus"}, 400, "invalid"),
        ({"target": "nobody", "prompt": "Hi"}, 404, "unknown_target"),
        ({"prompt": "Hi"}, 400, "invalid"),
    ],
    ids=range(14),
)
def test_a_bad_prompt_gets_a_clear_error_and_stores_nothing(server, model, body, status, code):
    client = server.client("careless")
    response = client.post("/prompt", content=body if isinstance(body, str) else json.dumps(body))
    assert (response.status_code, response.json()["ok"], response.json()["error"]["code"]) == (status, False, code)
    assert client.items("/sessions") == []


def test_a_prompts_time_zone_reaches_the_model(client, model):
    client.prompt("What time is it?", timeZone="Asia/Tokyo")
    assert "(Asia/Tokyo, UTC+09:00)" in model.inputs[-1].system


def test_the_account_names_the_default_actor(client):
    assert client.get("/me").json()["defaultTarget"] == "assistant"


def test_the_account_has_cache_usage_and_the_document_describes_the_fields(client, model):
    model.follow([["OK.", Usage(11, 3, cached_tokens=8)]])
    client.prompt("Hi")
    [today] = client.get("/me").json()["usage"]
    assert (today["cachedTokens"], today["cacheSaving"]) == (8, 0)
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["Spending"]["properties"].keys() == today.keys()
    assert "IANA" in schemas["PromptBody"]["properties"]["timeZone"]["description"]


def test_an_overlong_url_gets_status_400(client):
    assert client.get("/sessions", params={"q": "x" * 20_000}).status_code == 400


def test_lists_are_paged_without_loss_or_repeats(client):
    for number in range(5):
        client.prompt(f"About topic{number}", sessionId=f"s{number}")
        client.prompt(f"Turn {number}", sessionId="long")
    for path in ("/sessions", "/sessions/long/messages", "/sessions/long/turns"):
        pages = list(iter_pages(client, path, limit=2))
        assert len(pages) >= 3 and [item for page in pages for item in page] == client.items(path)
    assert [turn["prompt"] for turn in client.items("/sessions/long/turns")] == [f"Turn {n}" for n in range(4, -1, -1)]
    assert [session["sessionId"] for session in client.items("/sessions", q="TOPIC3 about")] == ["s3"]
    for query in ("limit=0", "limit=1001", "cursor=nonsense"):
        assert client.get(f"/sessions?{query}").json()["error"]["code"] == "invalid"


def test_a_page_of_long_rows_ends_early_and_the_next_page_continues(client):
    prompts = [f"{number:03} {'é' * 190_000}" for number in range(50)]
    for text in prompts:
        client.prompt(text, "heap", sessionId="long")
    for path, field in (("messages", "content"), ("turns", "prompt")):
        pages = list(iter_pages(client, f"/sessions/long/{path}", limit=1000))
        assert len(pages) == 2
        assert sorted(item[field] for page in pages for item in page if item[field] != "OK.") == prompts


def test_a_cookie_needs_the_csrf_header_and_a_token_is_stored_hashed(server, client):
    token = client.post("/tokens", json={"name": "mine"}).json()["token"]
    assert token not in str(server.database.sql("SELECT * FROM matrix_agents_token")) + str(client.items("/tokens"))
    assert server.client(token=token).post("/tokens", json={"name": "another"}).status_code == 403
    del client.headers["X-CSRFToken"]
    assert client.post("/prompt", json={"target": "assistant", "prompt": "Hi"}).status_code == 403


def test_the_command_line_continues_the_same_conversation(server, client, model, username):
    session_id = client.prompt("From the browser")["sessionId"]
    prompt_output = server.run(
        "invoke", "assistant", "$prompt", '{"prompt": "From the shell"}', "--user", username
    ).stdout
    assert json.loads(prompt_output).items() >= {"sessionId": session_id, "text": "OK."}.items()
    list_output = server.run(
        "invoke", "system.agents", "$sessionList", '{"targetKey": "assistant"}', "--user", username
    ).stdout
    assert json.loads(list_output) == client.items("/sessions")
    assert len(client.items(f"/sessions/{session_id}/messages")) == 4


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["assistant", "$prompt", "{"], "not valid JSON"),
        (["assistant", "$prompt"], "prompt: Field required"),
        (["x", "y"], "No actor"),
    ],
)
def test_the_command_line_reports_an_error_without_a_traceback(server, username, arguments, expected_error):
    process = server.run("invoke", *arguments, "--user", username, check=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert expected_error in process.stderr and "Traceback" not in process.stderr


def test_erasing_a_user_deletes_all_their_data_and_no_other_users(server, client, username):
    other_client = server.client("bystander")
    other_client.prompt("My bicycle is green.", "bank")
    client.prompt("My zeppelin is red.", "bank")
    client.invoke("bank", "pay", amount=424242)
    client.post("/memories", json={"target": "bank", "content": "A zeppelin fact."}).raise_for_status()
    with pytest.raises(AssertionError):
        server.client().sign_in(username, "a wrong password")
    superuser = server.client().sign_in(server.create_user("eraser", superuser=True))
    [(user_id,)] = server.database.sql("SELECT id FROM auth_user WHERE username = %s", [username])
    user_form = {"username": username, "is_active": "on", "date_joined_0": "2020-01-01", "date_joined_1": "00:00"}
    assert superuser.post(f"{server.url}/admin/auth/user/{user_id}/change/", data=user_form).status_code == 302
    assert "Nothing was erased" in server.run("erase", username, check=False, input="").stderr
    server.run("erase", username, "--yes")
    tables = server.database.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    dump = "".join(str(server.database.sql(f"SELECT * FROM {table}")) for (table,) in tables)
    assert "zeppelin" not in dump and "424242}" not in dump and f"'{username}'" not in dump
    assert other_client.post("/memories/search", json={"target": "bank", "query": "bicycle"}).json()["items"]
