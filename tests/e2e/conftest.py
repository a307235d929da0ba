from tests.support.browser import browser, expected_errors, new_page, page  # noqa: F401
from tests.support.fixtures import model, redis, server, server_env  # noqa: F401
