"""Fixtures that point the providers at a WireServer."""

import os

import pytest

from agents.providers import get_provider
from tests.agents.providers.wire import HELLO, KEY, WireServer, consume_stream


@pytest.fixture(autouse=True)
def empty_model_settings(settings, monkeypatch):
    """Remove the developer's own model settings and keys from the environment."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "MATRIX_")) and name != "MATRIX_MODEL_CACHE":
            monkeypatch.delenv(name)
    settings.MATRIX = {}


@pytest.fixture
def server(monkeypatch):
    with WireServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        yield server


@pytest.fixture
def stream_reply(server):
    """Return a function that sets the server's responses, calls the model and returns the Outcome."""

    async def stream_reply(*responses, model_input=HELLO, model="openai:test"):
        server.responses = list(responses)
        return await consume_stream(get_provider(model), model_input)

    return stream_reply
