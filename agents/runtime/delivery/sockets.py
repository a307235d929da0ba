"""Tracks this process's websockets, limits their number and closes those whose credentials expire."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from agents.core.conf import AgentSettings
from agents.core.periodic import PeriodicTask
from agents.policy.identity import Credential, find_expired_credentials
from conversation.db.connections import run_in_db

RECHECK_SECONDS = 2
SIGNED_OUT, OVERLOADED, STOPPING = 4401, 4429, 4503  # close codes


class Socket(Protocol):
    """A connection that is closed when its credential expires."""

    credential: Credential

    async def close_connection(self, code: int) -> None:
        """Close the connection with the close code `code`."""


class SocketRegistry:
    """The open websockets and HTTP streams of this process."""

    def __init__(self) -> None:
        self.recheck = PeriodicTask(self._close_expired_sockets, RECHECK_SECONDS)
        self.run = self.recheck.run
        self._open: set[Socket] = set()
        self._streams: set[Socket] = set()
        self._per_principal: Counter[int] = Counter()

    def add(self, socket: Socket) -> bool:
        """Register `socket`. Return False if that would exceed the per-server or per-user limit."""
        settings, principal_id = AgentSettings.load(), socket.credential.principal.pk
        if (
            len(self._open) >= settings.sockets_per_server
            or 0 < settings.sockets_per_user <= self._per_principal[principal_id]
        ):
            return False
        self._open.add(socket)
        self._per_principal[principal_id] += 1
        return True

    def discard(self, socket: Socket) -> None:
        """Unregister `socket`."""
        if socket in self._open:
            self._open.remove(socket)
            self._per_principal[socket.credential.principal.pk] -= 1

    @contextmanager
    def track_stream(self, stream: Socket) -> Iterator[None]:
        """Register an HTTP `stream`, which counts against no limit but is closed when its credential expires."""
        self._streams.add(stream)
        try:
            yield
        finally:
            self._streams.discard(stream)

    async def close_all(self) -> None:
        """Close every websocket with the STOPPING code."""
        await asyncio.gather(*(socket.close_connection(STOPPING) for socket in list(self._open)))

    async def _close_expired_sockets(self) -> None:
        if sockets := [*self._open, *self._streams]:
            expired = set(await run_in_db(find_expired_credentials, {socket.credential for socket in sockets}))
            await asyncio.gather(
                *(socket.close_connection(SIGNED_OUT) for socket in sockets if socket.credential in expired)
            )
