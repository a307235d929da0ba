import pytest

from tests.host.hosting import Host, get_migrated_host_template
from tests.support.browser import browser, expected_errors, new_page, page  # noqa: F401
from tests.support.fixtures import model  # noqa: F401
from tests.support.postgres import Database


@pytest.fixture
def host(model):  # noqa: F811
    with Database(get_migrated_host_template()) as database:
        yield Host(database, **model.environment)
