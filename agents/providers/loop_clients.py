"""A provider's client for each event loop, because connections cannot move between loops."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Protocol


class Closeable(Protocol):
    """A client that holds connections."""

    async def close(self) -> None:
        """Close the connections."""


class LoopClients[C: Closeable]:
    """Holds one client for each event loop, and closes it when that loop shuts down."""

    def __init__(self) -> None:
        self._entries: dict[asyncio.AbstractEventLoop, tuple[C, AsyncGenerator[None]]] = {}

    def get_client(self) -> C | None:
        """Return the running loop's client, if it has one."""
        entry = self._entries.get(asyncio.get_running_loop())
        return entry[0] if entry else None

    async def add_client(self, client: C) -> C:
        """Make `client` the running loop's client, and return it."""
        loop = asyncio.get_running_loop()
        finalizer = self._close_on_shutdown(loop, client)
        self._entries[loop] = client, finalizer
        await anext(finalizer)
        return client

    async def close_client(self) -> None:
        """Close the running loop's client, if it has one."""
        if entry := self._entries.get(asyncio.get_running_loop()):
            await entry[1].aclose()

    async def _close_on_shutdown(self, loop: asyncio.AbstractEventLoop, client: C) -> AsyncGenerator[None]:
        """Close `client` when `close_client` or the shutdown of `loop` closes this generator."""
        try:
            yield
        finally:
            del self._entries[loop]
            await client.close()
