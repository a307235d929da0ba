"""Real responses match the generated OpenAPI document, and input that it does not declare is rejected."""

import json

import jsonschema_rs
import pytest
from ninja import NinjaAPI

from agents.testing.model import Call, Fail, Pause, Think
from agents.web.api.root import api
from conversation.entries import Usage
from conversation.frame_data import DATA_TYPES

ROUTES = {
    route["operationId"]: (method.upper(), path)
    for path, methods in api.get_openapi_schema(path_prefix="")["paths"].items()
    for method, route in methods.items()
}
MEMORY = {"target": "assistant", "content": "I live in Oslo."}


def forbid_undeclared_keys(schema):
    """Return `schema` with every object type closed. The published types are open, so that fields can be added."""
    if isinstance(schema, list):
        return [forbid_undeclared_keys(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    is_record = schema.get("type") == "object" and "properties" in schema
    closing_keyword = {"additionalProperties": False} if is_record else {}
    return {key: forbid_undeclared_keys(value) for key, value in schema.items()} | closing_keyword


def parse_items(response, media_type):
    if media_type == "application/json":
        return [response.json()]
    lines = response.text.splitlines()
    if media_type == "text/event-stream":
        lines = [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]
    return [json.loads(line) for line in lines]


class ValidatingClient:
    """Calls routes by operation id, and validates each response against the served document."""

    def __init__(self, client):
        self.client = client
        self.document = forbid_undeclared_keys(client.get("/openapi.json").json())
        self.called_operations = set()

    def build_validator(self, schema):
        root = {**schema, "components": self.document["components"]}
        return jsonschema_rs.Draft202012Validator(root, validate_formats=True)

    def call_route(self, operation_id, *, status=200, ids=None, **options):
        """Return the response's body, or the list of its items if it is a stream."""
        method, path = ROUTES[operation_id]
        response = self.client.request(method, path.format(**ids or {}), **options)
        assert response.status_code == status, response.text
        media_type = response.headers["Content-Type"].partition(";")[0]
        responses = self.document["paths"][f"/api/v1{path}"][method.lower()]["responses"]
        declared = responses[str(status) if status < 400 else "4XX"]
        schema = declared["content"][media_type]["schema"]
        if media_type == "text/event-stream":
            schema = schema["properties"]["data"]["contentSchema"]
        validator = self.build_validator(schema)
        items = parse_items(response, media_type)
        assert items and all(item.get("items", True) for item in items), "an empty list would match any schema"
        for item in items:
            validator.validate(item)
        self.called_operations.add(operation_id)
        return items[0] if media_type == "application/json" else items


@pytest.fixture
def validating_client(client):
    return ValidatingClient(client)


def call_conversation_routes(call_route, model):
    model.follow(
        [[Think("Checking."), Call("bank__whoami"), Call("bank__pay", {"amount": 5})], ["Asked.", Usage(9, 2)]]
    )
    result = call_route("prompt", json={"target": "bank", "prompt": "Pay 5.", "blocking": True})
    ids = {"session_id": result["sessionId"], "request_id": result["requestId"]}
    for operation_id in ("list_frames", "stream_frames", "list_messages", "list_turns", "get_session"):
        call_route(operation_id, ids=ids)
    call_route("list_approvals")
    call_route("list_sessions")
    call_route("rename_session", ids=ids, json={"title": "Payment"})
    call_route("cancel", ids=ids)
    exported = call_route("download")
    call_route("delete_session", ids=ids)
    call_route("upload", files={"file": "\n".join(map(json.dumps, exported))})
    assert not call_route("upload", files={"file": "[{"})[-1]["ok"]
    call_route("get_session", ids={"session_id": "missing"}, status=404)


def call_memory_routes(call_route):
    ids = {"memory_id": call_route("save_memory", json=MEMORY)["id"]}
    call_route("save_memories", json={"items": [MEMORY | {"content": "I like tea.", "externalId": "tea"}]})
    call_route("search_memories", json={"target": "assistant", "query": "Oslo"})
    call_route("search_memories", json={"target": "assistant", "query": "Oslo", "scope": "global"}, status=403)
    call_route("list_memories")
    call_route("list_memories", params={"q": "Oslo"})
    call_route("edit_memory", ids=ids, json={"content": "I live in Rome."})
    for operation_id in ("get_memory", "memory_history", "forget_memory", "embedding_progress", "access_log"):
        call_route(operation_id, ids=ids)
    plan = {"target": "assistant", "title": "Move", "steps": ["Pack"]}
    call_route("invoke", json={"target": "system.agents.memory", "op": "plan.create", "payload": plan})
    call_route("list_plans")


def call_account_routes(call_route):
    assert call_route("me")["usage"]
    call_route("list_actors")
    token = call_route("create_token", json={"name": "laptop"}, status=201)
    call_route("list_tokens")
    call_route("revoke_token", ids={"token_id": token["id"]})


def test_every_route_returns_only_what_the_document_declares(validating_client, model):
    call_conversation_routes(validating_client.call_route, model)
    call_memory_routes(validating_client.call_route)
    call_account_routes(validating_client.call_route)
    assert validating_client.called_operations == ROUTES.keys()


def test_frames_of_each_phase_match_the_document(validating_client, model):
    # A new session has no history to trim, so no summary job takes a reply from the script.
    call_route, body = validating_client.call_route, {"target": "bank", "prompt": "Hi", "newSession": True}
    model.follow([[Think("Checking."), Call("bank__whoami")], ["Done."]])
    frames = call_route("prompt", json=body, headers={"Accept": "text/event-stream"})
    model.follow(lambda model_input: Fail(status=400))
    failed = call_route("prompt", json=body | {"blocking": True})
    model.follow([["Partial", pause := Pause()]])
    cancelled = call_route("prompt", json=body, status=202)
    pause.wait()
    call_route("cancel", ids={"request_id": cancelled["requestId"]})
    for result in (failed, cancelled):
        frames += call_route("stream_frames", ids={"request_id": result["requestId"]})
    pause.release()
    assert {(frame["kind"], frame["phase"]) for frame in frames} >= DATA_TYPES.keys() - {("system", "output")}

    validator = validating_client.build_validator({"$ref": "#/components/schemas/ActivityFrame"})
    accepted = frames[0]
    assert validator.is_valid(accepted)
    assert not validator.is_valid(accepted | {"data": "a token"})
    assert not validator.is_valid(accepted | {"data": accepted["data"] | {"undeclared": 1}})


def test_response_schemas_do_not_replace_request_schemas_of_the_same_name():
    request_schemas = NinjaAPI.get_openapi_schema(api, path_prefix="")["components"]["schemas"]
    assert api.get_openapi_schema(path_prefix="")["components"]["schemas"].items() >= request_schemas.items()


@pytest.mark.parametrize(
    ("route", "body", "expected"),
    [
        ("POST /prompt", {"target": "assistant", "prompt": "Hi", "profile": "x"}, ("profile", "profileKey")),
        ("POST /prompt", {"target": "assistant", "promt": "Hi"}, ("promt", "prompt")),
        ("POST /invoke", {"target": "bank", "op": "whoami", "paylod": {}}, ("paylod", "payload")),
        ("POST /memories", MEMORY | {"externalID": "a"}, ("externalID", "externalId")),
        ("POST /memories/search", {"target": "bank", "query": "a", "session_id": "s"}, ("session_id", "sessionId")),
        ("PATCH /memories/1", {"contents": "a"}, ("contents", "content")),
        ("PATCH /sessions/s", {"title": "a", "titel": "b"}, ("titel", "title")),
        ("POST /tokens", {"name": "a", "names": "b"}, ("names", "name")),
    ],
)
def test_an_unknown_body_field_is_rejected_with_the_nearest_name(server, route, body, expected):
    client = server.client("misspelling")
    response = client.request(*route.split(), json=body)
    message = "Unknown field {!r}. Did you mean {!r}?".format(*expected)
    assert (response.status_code, response.json()["error"]) == (400, {"code": "invalid", "message": message})
    assert client.items("/sessions") == client.items("/memories") == []


def test_an_unknown_field_in_a_bulk_item_is_rejected_with_its_index(client):
    response = client.post("/memories/bulk", json={"items": [MEMORY, MEMORY | {"share": True}]})
    assert response.json()["error"]["message"] == "items.1: Unknown field 'share'. Did you mean 'shared'?"
    assert client.items("/memories") == []


def test_an_unknown_form_field_is_rejected(client):
    response = client.post("/import", files={"file": '["I like tea."]'}, data={"target": "bank"})
    assert response.json()["error"]["message"] == "form: Unknown field 'target'. The fields are: file."
    assert client.items("/memories") == []


def test_an_unknown_query_parameter_is_rejected_after_authentication(server, client):
    for path, expected in {
        "/sessions?target=bank": "query: Unknown field 'target'. Did you mean 'targetKey'?",
        "/tokens?limt=1": "query: Unknown field 'limt'. Did you mean 'limit'?",
        "/me?verbose": "query: Unknown field 'verbose'. There are no fields.",
    }.items():
        response = client.get(path)
        assert (response.status_code, response.json()["error"]["message"]) == (400, expected)
        assert server.client().get(path).status_code == 401


def test_actors_and_memory_history_honor_limit_and_cursor(client):
    memory_id = client.post("/memories", json=MEMORY).json()["id"]
    client.patch(f"/memories/{memory_id}", json={"content": "I live in Rome."})
    for path in ("/actors", f"/memories/{memory_id}/history"):
        first = client.get(path, params={"limit": 1}).json()
        rest = client.get(path, params={"cursor": first["next"]}).json()
        assert (len(first["items"]), rest["next"]) == (1, None)
        assert first["items"] + rest["items"] == client.get(path).json()["items"]
