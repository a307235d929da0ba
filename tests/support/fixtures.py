"""Fixtures for tests of a real server. Each directory's conftest imports the ones that it needs."""

import pytest

from agents.testing.model_server import ModelServer
from tests.support.redis import Redis
from tests.support.server import Server


@pytest.fixture
def model():
    """Run a model server that replies "OK." until `model.follow(...)` sets a script."""
    with ModelServer() as model_server:
        yield model_server


@pytest.fixture
def server_env():
    """Return extra environment variables for `server`. Override it in a test module."""
    return {}


@pytest.fixture
def server(model, server_env):
    with Server(model.environment | server_env) as matrix_server:
        yield matrix_server


@pytest.fixture
def redis():
    with Redis() as redis_server:
        yield redis_server
