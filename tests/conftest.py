"""Shared fixtures: an owner, an outsider, and the owner's user in another tenant."""

import pytest
from hypothesis import HealthCheck, settings

from conversation.models import Principal

pytest_plugins = ["agents.testing.fixtures"]

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture
def owner(transactional_db, django_user_model):
    return Principal.objects.create(user=django_user_model.objects.create_user("owner"))


@pytest.fixture
def outsider(transactional_db, django_user_model):
    return Principal.objects.create(user=django_user_model.objects.create_user("outsider"))


@pytest.fixture
def owner_elsewhere(owner):
    return Principal.objects.create(user=owner.user, tenant="elsewhere")


@pytest.fixture
def matrix_user(owner):
    return owner.user
