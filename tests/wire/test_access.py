"""Calls every route, op and websocket message as callers who must not see the owner's data, then as the owner."""

import json
import re

import pytest
from django.urls import URLPattern
from websockets.exceptions import InvalidStatus

from agents import urls
from agents.core.registry import registry
from agents.testing.model import Call
from agents.web.pages import urls as page_urls
from agents.web.websocket.consumer import SOCKET_OPS
from tests.wire.conftest import InboxClient

AGENTS, MEMORY = "system.agents", "system.agents.memory"
SECRET = "marzipan"

# The last column is the status for another user: that of an unknown id, or a success without the owner's data.
ROUTES = [
    ("GET", "/me", None, 200),
    ("GET", "/actors", None, 200),
    ("GET", "/sessions", None, 200),
    ("GET", "/sessions/{session}", None, 404),
    ("GET", "/sessions/{session}/messages", None, 404),
    ("GET", "/sessions/{session}/turns", None, 404),
    ("PATCH", "/sessions/{session}", {"title": "Renamed"}, 404),
    ("GET", "/requests/{request}/frames", None, 404),
    ("GET", "/requests/{request}/stream", None, 404),
    ("GET", "/approvals", None, 200),
    ("GET", "/tokens", None, 200),
    ("POST", "/tokens", {"name": "mine"}, 201),
    ("GET", "/memories", None, 200),
    ("GET", "/memories?ids={memory}", None, 200),
    ("GET", "/memories/progress", None, 200),
    ("GET", "/memories/{memory}", None, 404),
    ("GET", "/memories/{memory}/history", None, 404),
    ("POST", "/memories", {"target": "bank", "content": "Mine", "sessionId": "{session}"}, 404),
    ("POST", "/memories/bulk", {"items": [{"target": "bank", "content": "Mine"}]}, 200),
    ("POST", "/memories/search", {"target": "bank", "query": "My favourite sweet"}, 200),
    ("PATCH", "/memories/{memory}", {"content": "Changed"}, 404),
    ("GET", "/plans", None, 200),
    ("GET", "/access-log", None, 200),
    ("GET", "/export", None, 200),
    ("POST", "/invoke", {"target": "bank", "op": "whoami"}, 200),
    ("POST", "/prompt", {"target": "bank", "prompt": "Hi", "activityTo": ["{inbox}"]}, 404),
    ("POST", "/requests/{request}/cancel", None, 404),
    ("DELETE", "/tokens/{token}", None, 404),
    ("DELETE", "/memories/{memory}", None, 404),
    ("DELETE", "/sessions/{session}", None, 404),
]
MCP_CALL = {"name": "system_agents_memory__memory_search", "arguments": {"target": "bank", "query": "sweet"}}
COMPLETION = {"model": "bank", "metadata": {"sessionId": "{session}"}, "messages": [{"role": "user", "content": "Hi"}]}
# Routes outside the API's prefix. The last columns are the status for an anonymous caller, the status for another
# user, and whether the owner's response contains SECRET.
OTHER_ROUTES = [
    ("GET", "/", None, 302, 200, True),
    ("GET", "/new", None, 302, 200, False),
    ("GET", "/chat/{session}", None, 302, 404, True),
    ("GET", "/memories", None, 302, 200, False),
    ("GET", "/account", None, 302, 200, False),
    ("GET", "/catalog.js", None, 200, 200, False),
    ("GET", "/healthz", None, 200, 200, False),
    ("GET", "/ws/inbox", None, 400, 400, False),
    ("GET", "/v1/models", None, 401, 200, False),
    ("GET", "/v1/models/bank", None, 401, 200, False),
    ("GET", "/v1/unknown", None, 404, 404, False),
    ("GET", "/api/v1/unknown", None, 404, 404, False),
    ("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": MCP_CALL}, 401, 200, True),
    ("POST", "/v1/chat/completions", COMPLETION, 401, 200, True),
    ("POST", "/sign-out", None, 403, 302, False),
]
OPS = [
    (AGENTS, "$watch", {"sessionId": "{session}"}, "not_found"),
    (AGENTS, "$unwatch", {"sessionId": "{session}"}, "not_found"),
    (AGENTS, "$watchSessions", {}, None),
    (AGENTS, "$ping", {}, None),
    (AGENTS, "$sessionList", {"targetKey": "bank"}, None),
    (AGENTS, "$traceQuery", {"traceId": "{trace}"}, None),
    (AGENTS, "$approve", {"approvalId": "{approval}", "approved": True}, "not_found"),
    (AGENTS, "$feedback", {"requestId": "{request}", "rating": 1}, "not_found"),
    (AGENTS, "$regenerate", {"requestId": "{request}"}, "not_found"),
    (AGENTS, "$edit", {"requestId": "{request}", "prompt": "Hi"}, "not_found"),
    (AGENTS, "$fork", {"sessionId": "{session}"}, "not_found"),
    (AGENTS, "$resume", {"requestId": "{failed}"}, "not_found"),
    (AGENTS, "$cancel", {"requestId": "{request}"}, "not_found"),
    (AGENTS, "$sessionRename", {"sessionId": "{session}", "title": "Renamed"}, "not_found"),
    (AGENTS, "$prompt", {"target": "bank", "prompt": "Hi", "activityTo": ["{inbox}"]}, "unknown_target"),
    ("system.registry", "list", {}, None),
    ("system.registry", "describe", {"mount": "bank"}, None),
    (MEMORY, "memory.save", {"target": "bank", "content": "Mine", "sessionId": "{session}"}, "not_found"),
    (MEMORY, "memory.search", {"target": "bank", "query": "My favourite sweet"}, None),
    (MEMORY, "memory.forget", {"id": "{memory}"}, "not_found"),
    (MEMORY, "plan.active", {"target": "bank"}, None),
    (MEMORY, "plan.update", {"target": "bank", "title": "Changed"}, "not_found"),
    (MEMORY, "plan.complete", {"target": "bank"}, "not_found"),
    (MEMORY, "plan.create", {"target": "bank", "title": "Mine", "steps": ["One"]}, None),
    (AGENTS, "$sessionDelete", {"sessionId": "{session}"}, "not_found"),
]


@pytest.fixture
def fill_owner_ids(client, model):
    """Create one object of each kind that contains SECRET, and yield a function that puts their ids in a table row."""
    model.follow([Call("bank__pay", {"amount": 1}), SECRET, Call("bank__nothing")])
    result = client.prompt(f"My favourite sweet is {SECRET}.", "bank", sessionId=SECRET)
    failed = client.prompt("This one fails.", "bank")
    model.follow(lambda model_input: "OK.")
    plan = {"target": "bank", "title": SECRET, "steps": ["Buy some"]}
    client.post("/invoke", json={"target": MEMORY, "op": "plan.create", "payload": plan}).raise_for_status()
    with InboxClient(client) as inbox:
        ids = {
            "session": result["sessionId"],
            "request": result["requestId"],
            "failed": failed["requestId"],
            "trace": result["traceId"],
            "approval": result["approvalIds"][0],
            "memory": client.post("/memories", json={"target": "bank", "content": f"Sweet: {SECRET}"}).json()["id"],
            "token": client.post("/tokens", json={"name": SECRET}).json()["id"],
            "inbox": inbox.mount,
        }
        yield lambda row: json.loads(re.sub(r"\{(\w+)\}", lambda match: str(ids[match[1]]), json.dumps(row)))


@pytest.fixture
def other_clients(server, username):
    """Clients of another user, of a staff user, and of the same user in another tenant."""
    other_tenant_client = server.client().sign_in(username)
    other_tenant_client.headers["X-Tenant"] = other_tenant_client.credentials["X-Tenant"] = "elsewhere"
    return [
        server.client().sign_in(server.create_user(f"{username}-other")),
        server.client().sign_in(server.create_user(f"{username}-staff", staff=True)),
        other_tenant_client,
    ]


def test_api_routes_expose_data_only_to_its_owner(server, client, fill_owner_ids, other_clients):
    for method, path, body, status in map(fill_owner_ids, ROUTES):
        assert server.client().request(method, path, json=body).status_code == 401, path
        for other_client in other_clients:
            response = other_client.request(method, path, json=body)
            assert (response.status_code, SECRET in response.text) == (status, False), (method, path, response.text)
        assert client.request(method, path, json=body).is_success, (method, path)


def test_pages_and_other_protocols_expose_data_only_to_its_owner(server, client, model, fill_owner_ids, other_clients):
    model.follow(lambda model_input: f"{model_input.system} {model_input.entries}")

    def send_request(caller, method, path, body):
        headers = {"Accept": "application/json, text/event-stream"}
        if path == "/mcp" and caller.credentials:  # /mcp rejects cookies.
            headers["Authorization"] = f"Bearer {caller.post('/tokens', json={'name': 'mcp'}).json()['token']}"
        response = caller.request(method, server.url + path, json=body, headers=headers)
        # The session id is also SECRET, and a response may echo it. The space matches only the stored text.
        return response.status_code, bool(re.search(f" {SECRET}" if body else SECRET, response.text))

    for *request_args, anonymous_status, other_user_status, shows_secret in map(fill_owner_ids, OTHER_ROUTES):
        assert send_request(server.client(), *request_args) == (anonymous_status, False), request_args
        assert [send_request(other_client, *request_args) for other_client in other_clients] == [
            (other_user_status, False)
        ] * 3, request_args
        assert send_request(client, *request_args) == ((200, True) if shows_secret else (other_user_status, False)), (
            request_args
        )


def test_importing_another_users_export_creates_an_independent_copy(server, client, fill_owner_ids, other_clients):
    exported = client.get("/export").content
    assert server.client().post("/import", files={"file": exported}).status_code == 401
    for other_client in other_clients:
        assert json.loads(other_client.post("/import", files={"file": exported}).text.splitlines()[-1])["ok"]
        other_client.delete(fill_owner_ids("/sessions/{session}")).raise_for_status()
    assert client.get("/export").content == exported


def test_ops_and_websocket_messages_expose_data_only_to_its_owner(server, client, fill_owner_ids, other_clients):
    with pytest.raises(InvalidStatus, match="403"):
        server.client().socket()
    for other_client in other_clients:
        with InboxClient(other_client) as inbox:
            for target, op, payload, code in map(fill_owner_ids, OPS):
                response = inbox.call_op(target, op, **payload)
                assert (response.get("error", {}).get("code"), SECRET in str(response)) == (code, False), (op, response)
            assert inbox.frames == []
    with InboxClient(client) as inbox:
        for target, op, payload, _ in map(fill_owner_ids, OPS):
            assert (response := inbox.call_op(target, op, **payload))["ok"], (op, response)


def test_actor_and_op_permissions_are_enforced_on_every_path(client):
    with InboxClient(client) as inbox:
        responses = [
            inbox.call_op("bank", "audit"),
            inbox.call_op("vault", "$prompt", prompt="Hi"),
            inbox.call_op(AGENTS, "$prompt", target="vault", prompt="Hi"),
            inbox.call_op("bank", "$prompt", prompt="Hi", activityTo=["vault"]),
            inbox.call_op("system.registry", "describe", mount="vault"),
            inbox.call_op(MEMORY, "memory.search", target="vault", query="anything"),
        ]
    assert {response["error"]["code"] for response in responses} == {"forbidden"}
    assert not re.search("vault|audit", client.get("/actors").text)


def test_a_token_keeps_its_tenant_whatever_the_request_header(server, client, username):
    token = server.client(token=client.post("/tokens", json={"name": "test"}).json()["token"])
    token.headers["X-Tenant"] = "elsewhere"
    assert token.invoke("bank", "whoami") == [username, ""]


def test_the_tables_cover_every_route_and_built_in_op(server):
    def normalize_path(path):
        return re.sub(r"\{\w+\}", "{}", path.removeprefix("/api/v1"))

    paths = server.client().get("/openapi.json").json()["paths"]
    routes = {(method.upper(), normalize_path(path)) for path, methods in paths.items() for method in methods}
    assert routes - {(method, normalize_path(path)) for method, path, *_ in ROUTES} == {
        ("POST", "/import")
    }  # has its own test
    patterns = {
        pattern.pattern for pattern in [*urls.urlpatterns, *page_urls.urlpatterns] if isinstance(pattern, URLPattern)
    }
    assert [pattern for pattern in patterns if not any(pattern.match(row[1][1:]) for row in OTHER_ROUTES)] == []
    ops = {(actor.mount, op) for actor in registry if actor.mount.startswith("system.") for op in actor.ops}
    assert ops | {(AGENTS, op) for op in SOCKET_OPS} <= {(target, op) for target, op, *_ in OPS}
