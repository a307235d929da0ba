"""Whole turns over HTTP, against servers that enforce the vendors' rules."""

from contextlib import ExitStack

import pytest

from agents.actors import Actor, op
from agents.testing.model_server import ModelServer
from conversation.db.connections import execute_sql
from tests.agents.providers.conftest import empty_model_settings  # noqa: F401
from tests.agents.turns.conftest import isolated_registry, override_matrix_settings  # noqa: F401


@pytest.fixture
def model():
    """Override the fixture that installs a ScriptedModel for every model name."""


@pytest.fixture
def owner(owner):
    execute_sql("DELETE FROM procrastinate_jobs")  # Django does not flush this table between tests
    return owner


@pytest.fixture
def start_server(empty_model_settings, settings):  # noqa: F811
    """Start a server for a model. The first becomes MATRIX_MODEL. No server may have refused a request by the end."""
    settings.MATRIX = {"EMBEDDER": "none", "EXTRACT_FACTS": False, "MODEL_OPTIONS": {}}
    servers = []
    with ExitStack() as stack:

        def start_server(name, script=lambda model_input: "OK.", **options):
            servers.append(server := stack.enter_context(ModelServer(script, model=name)))
            base_url = server.url if name.startswith("anthropic:") else f"{server.url}/v1"
            model_options = {**settings.MATRIX["MODEL_OPTIONS"], name: {"base_url": base_url, **options}}
            settings.MATRIX = {"MODEL": name, **settings.MATRIX, "MODEL_OPTIONS": model_options}
            return server

        yield start_server
    assert [server.refusals for server in servers] == [[] for _ in servers]


@pytest.fixture
def shop(isolated_registry):  # noqa: F811
    class Shop(Actor):
        mount = "shop"
        promptable = True

        @op(read_only=True)
        def find(self, ctx, number: int) -> dict:
            """Find an order."""
            return {"number": number, "status": "shipped"}

        @op(approval=True)
        def refund(self, ctx, number: int) -> str:
            """Refund an order."""
            return "Refunded."

    return Shop
