"""Fixtures for the memory tests."""

import json

import pytest
from django.contrib.auth.models import Permission
from django.test import Client

from agents.actors import Actor, Profile, op
from agents.core.registry import registry
from agents.policy import tokens
from agents.testing.fixtures import matrix, model  # noqa: F401
from conversation.db.connections import execute_sql
from memory import embedders
from memory.retrieval import index_cache
from tests.memory.support import HashingEmbedder, build_location, use_embedder


@pytest.fixture(autouse=True)
def hashing_embedder(settings):
    use_embedder(settings, HashingEmbedder)
    embedders._build_embedder.cache_clear()
    index_cache._cache.clear()


@pytest.fixture
def owner(owner):
    execute_sql("DELETE FROM procrastinate_jobs")  # Django does not flush this table between tests
    return owner


@pytest.fixture
def matrix_user(owner):
    return owner.user


@pytest.fixture
def location(owner):
    return build_location(owner)


@pytest.fixture
def shop():
    class Shop(Actor):
        mount = "store"
        promptable = True
        profiles = ("default", "edit", Profile("wide", memory_scope="subtree"), Profile("all", memory_scope="global"))

    class Orders(Actor):
        mount = "store.orders"
        promptable = True

        @op
        def note(self, ctx, text: str) -> dict:
            return self.send_to("system.agents.memory", "memory.save", {"content": text})

        @op
        def ask(self, ctx, text: str) -> dict:
            return self.invoke_agent(text, blocking=True)

    class Desk(Actor):
        mount = "store.desk"
        promptable = True
        memory_scope = "session"

    class Vault(Actor):
        mount = "vault"
        permission = "auth.view_user"

    yield
    for actor in (Shop, Orders, Desk, Vault):
        registry.remove(actor.mount)


@pytest.fixture
def grant_permission():
    return lambda principal, name: principal.user.user_permissions.add(Permission.objects.get(codename=name))


@pytest.fixture
def make_api():
    """`make_api(principal)("POST", "/memories", {...})` asserts the status and returns the JSON body."""

    def build_api_client(principal):
        client = Client(headers={"Authorization": f"Bearer {tokens.issue_token(principal, 'test')[1]}"})

        def send_request(method, path, body=None, status=200):
            response = client.generic(method, f"/api/v1{path}", json.dumps(body) if body else "", "application/json")
            assert response.status_code == status, response.content
            return response.json()

        return send_request

    return build_api_client


@pytest.fixture
def api(make_api, owner):
    return make_api(owner)
