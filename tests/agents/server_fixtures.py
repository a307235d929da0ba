"""One server for the tests of /v1, /mcp and the terminal chat, and a user of their own for each."""

import secrets
from functools import cache
from hashlib import sha256

import pytest

from agents.testing.model_server import ModelServer
from tests.support.postgres import exit_stack
from tests.support.server import ROOT, Server

SHOP = {
    "PYTHONPATH": ROOT,
    "MATRIX_ACTORS": "tests.agents.server_actors",
    "MATRIX_EMBEDDER": "none",
    "MATRIX_EXTRACT_FACTS": "false",
    "MATRIX_GRACE_SECONDS": "0",
}


@cache
def _start_servers():
    model = exit_stack.enter_context(ModelServer())
    return model, exit_stack.enter_context(Server(model.environment | SHOP))


@pytest.fixture
def model():
    model = _start_servers()[0]
    model.follow(lambda model_input: "OK.")
    model.inputs.clear()
    return model


@pytest.fixture
def server():
    return _start_servers()[1]


def create_user_client(server):
    """A client of the API, with `name` and `token`. In SQL, since `matrix token` takes a second."""
    name, token = f"user-{secrets.token_hex(4)}", f"mx_{secrets.token_hex(16)}"
    server.database.sql(
        """
        WITH person AS (
            INSERT INTO auth_user (username, password, is_staff, is_superuser, is_active, date_joined,
                first_name, last_name, email) VALUES (%s, '', false, false, true, now(), '', '', '') RETURNING id
        ), principal AS (
            INSERT INTO matrix_conversation_principal (user_id, tenant, minute_prompts)
            SELECT id, '', 0 FROM person RETURNING id
        )
        INSERT INTO matrix_agents_token (principal_id, name, prefix, digest, created_at)
        SELECT id, 'test', '', %s, now() FROM principal
        """,
        [name, sha256(token.encode()).hexdigest()],
    )
    client = server.client(token=token)
    client.name, client.token = name, token
    return client


@pytest.fixture
def user(server):
    with create_user_client(server) as client:
        yield client


def get_transcripts(user):
    """Each of the user's sessions as its messages' text, oldest session first."""
    sessions = reversed(user.items("/sessions"))
    return [
        [message["content"] for message in user.items(f"/sessions/{session['sessionId']}/messages")]
        for session in sessions
    ]
