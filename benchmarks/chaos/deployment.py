"""A dedicated set of servers, PostgreSQL and Redis, any of which a test may kill."""

import os
import signal
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Self

from matrix_site.embedded.cluster import Cluster
from tests.support.postgres import create_temporary_directory, execute_statement
from tests.support.redis import Redis
from tests.support.server import Server

CREATE_TOKENS_SCRIPT = """
from django.core.management import call_command
for name in {names!r}: call_command("token", name, "--create")
"""


class Deployment:
    def __init__(self, env: dict[str, str], *, servers: int, users: list[str], redis: bool = True) -> None:
        self._directory = create_temporary_directory()
        self._ledger = self._directory / "ledger"
        self._ledger.touch()
        self._server_count, self._users = servers, users
        self._stack = ExitStack()
        self.postgres = Cluster(self._directory)
        self.redis = Redis() if redis else None
        self.env = {
            "MATRIX_HOME": self._directory,
            "MATRIX_ACTORS": "benchmarks.chaos.actors",
            "DATABASE_URL": self.postgres.url,
            "REDIS_URL": self.redis.url if self.redis else "",
            "CHAOS_LEDGER": self._ledger,
            **env,
        }

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self.postgres.stop)
            self.postgres.start()
            if self.redis:
                stack.enter_context(self.redis)
            self.servers = [stack.enter_context(closing(Server(self.env))) for _ in range(self._server_count)]
            output = (
                self.servers[0]
                .run("shell", "--no-imports", "-c", CREATE_TOKENS_SCRIPT.format(names=self._users))
                .stdout
            )
            self.tokens = dict(zip(self._users, output.split(), strict=True))
            self.start_servers()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start_servers(self) -> None:
        """Start the servers that are not running, and wait until they are ready."""
        stopped = [server for server in self.servers if not server.process or server.process.poll() is not None]
        for server in stopped:
            server.start(wait=False)
        for server in stopped:
            server.wait_until_ready()

    def restart_postgres(self, *, crash: bool, during_outage: Callable[[], object]) -> None:
        """Stop PostgreSQL, or crash it if `crash` is set. Call `during_outage`, then start it again."""
        if crash:  # skips the checkpoint, which forces recovery from the write-ahead log
            os.kill(self.postgres.get_pid(), signal.SIGQUIT)
        self.postgres.stop()
        try:
            during_outage()
        finally:
            self.postgres.start()

    def sql(self, statement: str, params: list[object] | None = None) -> list[tuple]:
        """Execute `statement`, and return its rows."""
        return execute_statement(self.postgres.url, statement, params)

    def count_side_effects(self) -> Counter[str]:
        """Return the number of recorded side effects for each mark."""
        return Counter(self._ledger.read_text().split())
