"""Fixtures for the import and export tests."""

import pytest

from agents.actors import Actor
from agents.core.registry import registry


@pytest.fixture(autouse=True)
def keyword_search_only(settings):
    settings.MATRIX = {**settings.MATRIX, "EMBEDDER": "none"}


@pytest.fixture
def vault():
    """Register an actor that requires a permission which the test users lack."""

    class Vault(Actor):
        mount = "vault"
        permission = "auth.view_user"

    yield Vault
    registry.remove("vault")
