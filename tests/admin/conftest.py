import pytest
from django.contrib.auth.models import Permission

from agents.actors import Actor, op
from agents.core.registry import registry
from conversation.db.connections import execute_sql
from conversation.principals import principal_for
from memory import embedders
from tests.admin.support import StaffClient
from tests.memory.support import HashingEmbedder, use_embedder


@pytest.fixture(autouse=True)
def cheap_embedder(settings):
    use_embedder(settings, HashingEmbedder, EXTRACT_FACTS=False)
    embedders._build_embedder.cache_clear()


@pytest.fixture
def create_staff(transactional_db, django_user_model):
    """`create_staff("view_session")` signs in a new member of staff with just those permissions."""
    execute_sql("DELETE FROM procrastinate_jobs")  # Django does not flush this table between tests

    def create_staff(*codenames, superuser=False):
        name = f"staff{django_user_model.objects.count()}"
        user = django_user_model.objects.create_user(name, is_staff=True, is_superuser=superuser)
        permissions = Permission.objects.filter(codename__in=codenames)
        assert {permission.codename for permission in permissions} == set(codenames)
        user.user_permissions.set(permissions)
        return StaffClient(principal_for(user))

    yield create_staff
    execute_sql("DELETE FROM procrastinate_jobs")


@pytest.fixture
def superuser_client(create_staff):
    return create_staff(superuser=True)


@pytest.fixture
def tenant_staff(create_staff, settings):
    """Return a client with every permission that is confined to the default tenant."""
    settings.MATRIX = {**settings.MATRIX, "TENANT": "tests.admin.support.get_tenant"}
    return create_staff(*Permission.objects.values_list("codename", flat=True))


@pytest.fixture
def refunds():
    refunded_amounts = []

    class Desk(Actor):
        mount = "desk"
        purpose = "Helps with orders."
        promptable = True

        @op(read_only=True)
        def find(self, ctx, number: int) -> dict:
            return {"number": number, "status": "shipped"}

        @op(approval="auth.change_group")
        def refund(self, ctx, amount: int) -> str:
            refunded_amounts.append(amount)
            return "refunded"

    class Courier(Actor):
        mount = "desk.courier"
        promptable = True

    yield refunded_amounts
    for actor in (Desk, Courier):
        registry.remove(actor.mount)
