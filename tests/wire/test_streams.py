"""Streaming HTTP responses: backpressure and credential expiry."""

from contextlib import ExitStack

import httpx2
import psutil
import pytest

from agents.testing.model import Pause

EXPORT_MEGABYTES = 40


def test_unread_exports_are_not_buffered_in_memory_and_arrive_complete(server, client):
    session_id = client.prompt("Hi", "bank")["sessionId"]
    server.database.sql(
        "INSERT INTO matrix_conversation_message (session_id, position, request_key, role, content, created_at)"
        " SELECT id, 10000 * n, n::text, 'user', repeat('x', 10000), now()"
        " FROM matrix_conversation_session, generate_series(1, %s) n WHERE key = %s",
        [100 * EXPORT_MEGABYTES, session_id],
    )
    expected = client.get("/export").content
    server_process = psutil.Process(server.process.pid)
    initial_rss = server_process.memory_info().rss
    with ExitStack() as stack:
        unread_responses = [stack.enter_context(client.stream("GET", "/export")) for _ in range(8)]
        assert unread_responses[-1].read() == expected
        assert (
            server_process.memory_info().rss - initial_rss < 4 * EXPORT_MEGABYTES * 10**6
        )  # 7 exports are still unread.


@pytest.mark.parametrize("route", ["/api/v1/prompt", "/v1/chat/completions"])
def test_a_stream_is_aborted_when_its_token_is_revoked(server, client, model, route):
    model.follow([["Before", pause := Pause(), " and after."]])
    token = client.post("/tokens", json={"name": "brief"}).json()
    completion_body = {"model": "bank", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    body = completion_body if "chat" in route else {"target": "bank", "prompt": "Hi"}
    headers = {"Accept": "text/event-stream"}
    with server.client(token=token["token"]).stream("POST", server.url + route, json=body, headers=headers) as stream:
        lines = stream.iter_lines()
        assert any("Before" in line for line in lines)
        client.delete(f"/tokens/{token['id']}").raise_for_status()
        with pytest.raises((httpx2.ReadError, httpx2.RemoteProtocolError)):
            list(lines)
    pause.release()
