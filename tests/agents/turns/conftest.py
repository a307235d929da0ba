"""Fixtures for turn tests. Each test declares its own actors, in addition to the built-in ones."""

import pytest
from django.contrib.auth.models import Permission

from agents.actors import Actor
from agents.core.registry import registry
from conversation.db.connections import run_in_db


@pytest.fixture(autouse=True)
def isolated_registry():
    """Remove all project actors from the registry for one test, then restore it."""
    project_actors = [actor for actor in registry if not actor.is_built_in]
    original_actors = list(registry)
    for actor in project_actors:
        registry.remove(actor.mount)
    yield
    for actor in registry:
        registry.remove(actor.mount)
    for actor in original_actors:
        registry.add(actor)


@pytest.fixture
def plain_actor():
    """Register an actor that has no ops, at the mount `plain`."""

    class Plain(Actor):
        mount = "plain"
        purpose = "Chats."

    return Plain


@pytest.fixture
def override_matrix_settings(settings):
    """Return a function that overrides keys of `settings.MATRIX` for one test."""

    def override_settings(**values):
        settings.MATRIX = {**settings.MATRIX, **values}

    return override_settings


@pytest.fixture
def grant_permission():
    """Return an async function that grants a permission to a principal's user."""

    async def grant_permission(principal, codename="change_group"):
        await run_in_db(lambda: principal.user.user_permissions.add(Permission.objects.get(codename=codename)))

    return grant_permission
