"""Two shared deployments of three servers, one with Redis and one without. Each test gets a new user."""

import signal
from contextlib import ExitStack

import pytest

from benchmarks.chaos.deployment import Deployment
from tests.faults.helpers import Inbox, Model, wait_until_healthy

USERS = [f"user{index}" for index in range(60)]
SETTINGS = {
    "MATRIX_ACTORS": "tests.faults.actors",
    "MATRIX_EXTRACT_FACTS": "false",
    "MATRIX_PROMPTS_PER_MINUTE": "30",
    "MATRIX_TURNS_PER_USER": "6",
    "MATRIX_TURNS_PER_SERVER": "8",
    "MATRIX_SOCKETS_PER_USER": "4",
    "MATRIX_DAILY_TOKENS": "1000000",
}
unused_usernames = iter(USERS)


class User:
    """An unused account, with an API client for each server in `clients`."""

    def __init__(self, site, stack):
        self.name = next(unused_usernames)
        self.token = site.tokens[self.name]
        self._stack = stack
        self.clients = [self.open_client(server) for server in site.servers]

    def open_client(self, server):
        return self._stack.enter_context(server.client(token=self.token))

    def open_inbox(self, client, **options):
        return Inbox(self._stack.enter_context(client.socket(max_size=None, close_timeout=0.1, **options)))


@pytest.fixture(scope="package")
def model():
    with Model() as model_server:
        yield model_server


@pytest.fixture(scope="package")
def with_redis(model):
    with Deployment(model.environment | SETTINGS, servers=3, users=USERS) as deployment:
        yield deployment


@pytest.fixture(scope="package")
def without_redis(model):
    with Deployment(model.environment | SETTINGS, servers=3, users=USERS, redis=False) as deployment:
        yield deployment


@pytest.fixture
def site(request):
    """Yield a deployment with all servers running and healthy. Parametrize indirectly to select `without_redis`."""
    site = request.getfixturevalue(getattr(request, "param", "with_redis"))
    site.start_servers()
    wait_until_healthy(site)
    log_offsets = [len(server.log) for server in site.servers]
    yield site
    for server, offset in zip(site.servers, log_offsets, strict=True):
        server.process.send_signal(signal.SIGCONT)
        print(server.log[offset:][-3000:])  # pytest shows it on failure


@pytest.fixture
def create_user(site):
    with ExitStack() as stack:
        yield lambda: User(site, stack)


@pytest.fixture
def user(create_user):
    return create_user()
