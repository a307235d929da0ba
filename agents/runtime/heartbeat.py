"""Records this process's heartbeat and listens for wake-up notifications.

It has a thread and a connection of its own, so that neither a blocked loop nor a busy pool looks like death.
"""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic
from uuid import uuid4

import psycopg
from django.db import connection

from conversation.mailbox import DEAD_AFTER_SECONDS, HEARTBEAT_SQL, WAKE_CHANNEL

BEAT_SECONDS = 1
RECONNECT_SECONDS = 0.25
SETTLING_SECONDS = 5  # after an outage, the others get this long to beat again before they count as dead

logger = logging.getLogger(__name__)


class Heartbeat:
    """The thread that updates this process's runner row."""

    def __init__(self, on_wake: Callable[[str], None], *, serves: bool) -> None:
        self.runner_id = uuid4()
        self._row = [self.runner_id, f"{socket.gethostname()}:{os.getpid()}", serves]
        self._on_wake = on_wake
        self._loop = asyncio.get_running_loop()
        self._beat_at = self._failed_at = -inf
        self._first_attempt_done = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="matrix-heartbeat", daemon=True)

    @property
    def is_alive(self) -> bool:
        """Whether others can see that this process lives. Only then may it take a turn."""
        return monotonic() - self._beat_at < DEAD_AFTER_SECONDS / 2

    @property
    def is_stable(self) -> bool:
        """Whether the heartbeat is alive and has not failed for SETTLING_SECONDS."""
        return self.is_alive and monotonic() - self._failed_at > SETTLING_SECONDS

    async def start(self) -> None:
        """Start the thread, and wait for its first attempt."""
        self._thread.start()
        await asyncio.to_thread(self._first_attempt_done.wait)

    async def stop(self) -> None:
        """Stop the thread, and delete the runner row."""
        self._stopping.set()
        await asyncio.to_thread(self._deregister)

    def _should_run(self) -> bool:
        """Tell whether to keep beating. A server without a lifespan stops the loop, but its process may remain."""
        return self._loop.is_running() and not self._stopping.is_set()

    def _connect(self) -> psycopg.Connection[tuple[object, ...]]:
        params = {"connect_timeout": 3, "tcp_user_timeout": 5000, **connection.get_connection_params()}
        return psycopg.connect(**params, autocommit=True)

    def _run(self) -> None:
        while self._should_run():
            try:
                with self._connect() as database:
                    database.execute(f"LISTEN {WAKE_CHANNEL}")
                    self._beat_and_listen(database)
            except psycopg.Error as error:
                if self._failed_at <= self._beat_at:
                    logger.warning("The heartbeat lost the database: %s", error)
                self._failed_at = monotonic()
                self._first_attempt_done.set()
                self._stopping.wait(RECONNECT_SECONDS)

    def _beat_and_listen(self, database: psycopg.Connection[tuple[object, ...]]) -> None:
        while self._should_run():
            started_at = monotonic()
            database.execute(HEARTBEAT_SQL, self._row)
            if not self.is_alive:
                self._loop.call_soon_threadsafe(self._on_wake, "mail")
            self._beat_at = started_at
            self._first_attempt_done.set()
            for notice in database.notifies(timeout=BEAT_SECONDS):
                if not self._should_run():
                    break
                self._loop.call_soon_threadsafe(self._on_wake, notice.payload)

    def _deregister(self) -> None:
        """Deregister this process. The notification ends the thread's wait, and wakes the other runners."""
        with suppress(psycopg.Error), self._connect() as database:
            database.execute(f"NOTIFY {WAKE_CHANNEL}")
            self._thread.join(2 * BEAT_SECONDS)
            database.execute("DELETE FROM matrix_conversation_runner WHERE id = %s", [self.runner_id])
