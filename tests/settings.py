"""Django settings for the tests: the site's settings, with a temporary database and data directory."""

import os

from tests.support.postgres import create_temporary_directory, get_server_url

# A pytest-xdist worker starts its own embedded server instead of inheriting the controller's, because
# connection limits, roles and transaction ids are server-wide. A DATABASE_URL set by the developer is shared.
if "PYTEST_XDIST_WORKER" not in os.environ:
    if not os.environ.get("DATABASE_URL"):
        os.environ["CONTROLLER_OWNS_DATABASE"] = "1"
elif os.environ.pop("CONTROLLER_OWNS_DATABASE", None):
    del os.environ["DATABASE_URL"]

# Set before the site reads them, so that no test touches the real data directory or Redis.
os.environ["DATABASE_URL"] = get_server_url()
os.environ["MATRIX_HOME"] = str(create_temporary_directory())
os.environ.pop("REDIS_URL", None)

from matrix_site.settings import *  # noqa: F403
from matrix_site.settings import DATABASES, LOGGING

# A per-process name lets several test runs share one server.
DATABASES["default"]["TEST"] = {"NAME": f"test_matrix_{os.getpid()}"}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
LOGGING["root"]["handlers"] = []  # pytest collects the records.
AXES_ENABLED = False  # It needs a request, which `Client.login` does not pass.
