"""The injected faults. Each blocks until the fault has ended and the affected service is running again."""

import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from itertools import cycle

from benchmarks.chaos.deployment import Deployment
from tests.support.server import Server

RECOVERY_SECONDS = 10  # a server without a heartbeat is considered dead after 8 s
ACTIVE_RUNNERS_QUERY = """
    SELECT name FROM matrix_conversation_request JOIN matrix_conversation_runner AS process ON process.id = runner
    WHERE status = 'running'
"""


class FaultInjector:
    """Has one method or callback for each name in `KINDS`."""

    KINDS = ("kill", "pause", "deploy", "restart_postgres", "crash_postgres", "restart_redis", "drop_sockets")

    def __init__(self, deployment: Deployment, rng: random.Random, drop_sockets: Callable[[], object]) -> None:
        self._deployment, self._rng, self.drop_sockets = deployment, rng, drop_sockets
        self._pause_durations = cycle([RECOVERY_SECONDS, RECOVERY_SECONDS - 3])

    def kill(self) -> None:
        """Kill the busiest server and restart it.

        Block until its turns should have been recovered, so that a late recovery cannot be due to another fault.
        """
        deadline = time.monotonic() + RECOVERY_SECONDS
        self._find_busiest_server().kill()
        self._deployment.start_servers()
        time.sleep(max(0, deadline - time.monotonic()))

    def pause(self) -> None:
        """Suspend the busiest server.

        The duration alternates: long enough for its turns to be recovered, then such that resuming races with
        recovery.
        """
        process = self._find_busiest_server().process
        process.send_signal(signal.SIGSTOP)
        time.sleep(next(self._pause_durations) + self._rng.uniform(0, 2))
        process.send_signal(signal.SIGCONT)

    def deploy(self) -> None:
        """Restart the busiest server gracefully."""
        self._find_busiest_server().restart()

    def restart_postgres(self) -> None:
        """Shut PostgreSQL down cleanly, and start it after a random downtime."""
        self._deployment.restart_postgres(crash=False, during_outage=self._sleep_random_downtime)

    def crash_postgres(self) -> None:
        """Crash PostgreSQL, and start it after a random downtime."""
        self._deployment.restart_postgres(crash=True, during_outage=self._sleep_random_downtime)

    def restart_redis(self) -> None:
        """Stop Redis, and start it after a random downtime."""
        self._deployment.redis.stop()
        self._sleep_random_downtime()
        self._deployment.redis.start()

    def _find_busiest_server(self) -> Server:
        """Return the server with the most running turns.

        After a fault all clients are on one server, so a fault on the other would test nothing.
        """
        turn_counts = Counter(int(name.rpartition(":")[2]) for (name,) in self._deployment.sql(ACTIVE_RUNNERS_QUERY))
        return max(self._deployment.servers, key=lambda server: turn_counts[server.process.pid])

    def _sleep_random_downtime(self) -> None:
        time.sleep(self._rng.choice([0, 0.5, 2, 7]))
