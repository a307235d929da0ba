"""pytest fixtures. Name this module in `pytest_plugins`; it needs pytest-django and pytest-asyncio."""

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

import pytest
import pytest_asyncio

if TYPE_CHECKING:  # pytest loads plugins before Django is set up
    from agents.testing.harness import Harness
    from agents.testing.model import ScriptedModel


@pytest.fixture
def model() -> Iterator[ScriptedModel]:
    """Replace every model with a scripted one, so that no test calls a real model. Its default reply is "OK."."""
    from agents.testing.model import ScriptedModel

    with ScriptedModel().installed() as scripted_model:
        yield scripted_model


@pytest.fixture
def matrix_user(transactional_db: None, django_user_model: Any) -> Any:
    """Create the user of the `matrix` fixture. Override this if your user model has other required fields."""
    return django_user_model._default_manager.create(**{django_user_model.USERNAME_FIELD: "matrix-user"})


@pytest_asyncio.fixture
async def matrix(transactional_db: None, model: ScriptedModel, matrix_user: Any) -> AsyncIterator[Harness]:
    """Start a runtime for the test, and yield its harness. Jobs run only on `await matrix.run_jobs()`."""
    from agents.policy.config_cache import get_admin_config
    from agents.runtime import lifecycle
    from agents.testing.harness import Harness

    get_admin_config.cache_clear()
    await lifecycle.start_runtime(jobs=False)
    yield Harness(model, matrix_user)
    await lifecycle.stop_runtime(grace_seconds=0)
