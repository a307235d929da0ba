"""Generated calls and websocket messages get an answer, and never a 500. FUZZ_EXAMPLES asks for a longer run."""

import json
import os
from contextlib import closing

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from agents.core.registry import registry
from agents.web.api.root import api
from agents.web.websocket.consumer import SOCKET_OPS
from tests.faults.conftest import unused_usernames
from tests.faults.helpers import ROUTER, Inbox
from tests.support.server import Server

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 15))
MAX_QUERY_CHARACTERS = 10_000  # daphne reads 16 KiB of a request's line
CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]
ROUTES = [
    f"{method.upper()} {path}"
    for path, methods in api.get_openapi_schema(path_prefix="")["paths"].items()
    for method in methods
]
PROMPT_FIELDS = ["prompt", "sessionId", "newSession", "profileKey", "requestId", "traceId", "activityTo", "blocking"]


def build_fuzz_settings(examples):
    return settings(max_examples=examples, suppress_health_check=list(HealthCheck), phases=[Phase.generate])


def create_real_values(client):
    """Create a turn and a memory, and return their ids by field name, since random ids match no row."""
    started = client.prompt("I live in Oslo.", newSession=True)
    memory = client.post("/memories", json={"target": "assistant", "content": "Likes tea."}).json()
    ids = {name: started[name] for name in ("requestId", "sessionId", "traceId")}
    path_parameters = {"request_id": ids["requestId"], "session_id": ids["sessionId"], "memory_id": memory["id"]}
    return ids | path_parameters | {"target": "assistant", "targetKey": "assistant", "profileKey": "default"}


@pytest.fixture(scope="module")
def api_client(with_redis):
    limits = ("PROMPTS_PER_MINUTE", "TURNS_PER_USER", "TURNS_PER_SERVER", "DAILY_TOKENS")
    raised_limits = {f"MATRIX_{limit}": 10**9 for limit in limits}
    with closing(Server(with_redis.env | raised_limits)) as server:
        with server.start().client(token=with_redis.tokens[next(unused_usernames)]) as client:
            yield client
        assert "Traceback" not in server.log, server.log


@pytest.fixture(scope="module")
def openapi_schema(api_client):
    return schemathesis.openapi.from_dict(api_client.get("/openapi.json").raise_for_status().json())


def substitute_real_values(value, real_values):
    if isinstance(value, dict):
        return {
            name: real_values.get(name) or substitute_real_values(item, real_values) for name, item in value.items()
        }
    return [substitute_real_values(item, real_values) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("route", ROUTES)
def test_route_responses_conform_to_the_openapi_schema(api_client, openapi_schema, route):
    method, path = route.split()
    operation, real_values = openapi_schema[f"/api/v1/{path.lstrip('/')}"][method], create_real_values(api_client)
    cases = st.one_of(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)

    @build_fuzz_settings(EXAMPLES)
    @given(cases, st.booleans())
    def check_case(case, use_real_ids):
        assume(len(str(case.query)) < MAX_QUERY_CHARACTERS)
        if "token_id" in case.path_parameters:
            case.path_parameters["token_id"] = f"{case.path_parameters['token_id']}000"  # not the caller's own
        if use_real_ids:
            case.path_parameters = substitute_real_values(case.path_parameters, real_values)
            case.body = substitute_real_values(case.body, real_values)
        case.headers.update(api_client.credentials)
        case.call_and_validate(api_client.url, checks=CHECKS, proxies={"http": ""}, allow_redirects=False)

    check_case()


texts = st.text(st.characters(), max_size=20) | st.sampled_from(["", " ", "\x00", "\ud800", "%s", "'", "x" * 300])
numbers = st.integers(-2, 5) | st.sampled_from([2**31, 2**63, -(2**63) - 1, 10**40]) | st.floats()
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def build_call_strategy(real_values):
    """Return a strategy for calls to existing ops, whose fields hold valid or arbitrary values."""
    fields = {(ROUTER, op): ["sessionId", "after"] for op in SOCKET_OPS}
    fields |= {(target, "$prompt"): PROMPT_FIELDS for target in ("assistant", ROUTER)}
    for actor in (actor for actor in registry if actor.mount.startswith("system.")):
        fields |= {(actor.mount, op.name): list(op.parameters["properties"]) for op in actor.ops.values()}
    del fields[ROUTER, "$sessionDelete"]  # the other calls need that session

    def build_value_strategy(name):
        valid_values = st.dictionaries(st.just(real_values["requestId"]), numbers) if name == "after" else texts
        return st.one_of(st.just(real_values[name]) if name in real_values else valid_values, values)

    def build_message_strategy(target, op):
        payload = st.fixed_dictionaries({}, optional={name: build_value_strategy(name) for name in fields[target, op]})
        minimal_payload = st.fixed_dictionaries({name: build_value_strategy(name) for name in fields[target, op][:2]})
        return st.fixed_dictionaries(
            {"id": values, "target": st.just(target), "op": st.just(op), "payload": minimal_payload | payload}
        )

    return st.one_of([build_message_strategy(*key) for key in fields])


def test_every_websocket_message_gets_a_reply_and_the_socket_stays_open(api_client):
    envelopes = st.fixed_dictionaries({}, optional=dict.fromkeys(["id", "target", "op", "payload"], values))
    raw_messages = st.binary(max_size=20) | st.text(max_size=20) | st.sampled_from(["[" * 100_000, "9" * 5000, "1e999"])
    malformed = raw_messages | (envelopes | values).map(json.dumps)
    well_formed = build_call_strategy(create_real_values(api_client)).map(json.dumps)
    with api_client.socket(max_size=None) as socket:
        inbox = Inbox(socket)

        @build_fuzz_settings(20 * EXAMPLES)
        @given(well_formed, malformed)
        def check_replies(first_message, second_message):
            for message in (first_message, second_message):
                socket.send(message)
                while (reply := inbox.read())["op"] != "$reply":
                    pass
                assert reply["payload"].get("error", {}).get("code") not in ("internal", "op_failed"), message

        check_replies()
        assert inbox.call(ROUTER, "$ping")["ok"]
