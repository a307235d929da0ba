"""Batching of concurrent lookups. A lookup is never answered by a query that started before it."""

import asyncio
from collections.abc import Callable, Hashable, Mapping

from conversation.db.connections import run_in_db


class BatchLoader[Key: Hashable, Value]:
    """Loads values by key, in batches.

    Each event loop has at most one batch in flight, and one pending batch that collects keys until that one ends.
    """

    def __init__(self, load_batch: Callable[[list[Key]], Mapping[Key, Value]]) -> None:
        self._load_batch = load_batch
        self._pending: dict[asyncio.AbstractEventLoop, tuple[list[Key], asyncio.Task[Mapping[Key, Value]]]] = {}
        self._in_flight: dict[asyncio.AbstractEventLoop, asyncio.Task[Mapping[Key, Value]]] = {}

    async def __call__(self, key: Key) -> Value | None:
        """Return the value for `key`, or None if there is none."""
        loop = asyncio.get_running_loop()
        if loop not in self._pending:
            self._pending[loop] = [], loop.create_task(self._run_batch(loop))
        keys, task = self._pending[loop]
        keys.append(key)
        values = await asyncio.shield(task)  # cancelling this caller must not cancel the shared batch
        return values.get(key)

    async def _run_batch(self, loop: asyncio.AbstractEventLoop) -> Mapping[Key, Value]:
        if previous_task := self._in_flight.get(loop):
            await asyncio.wait([previous_task])
        keys, task = self._pending.pop(loop)
        self._in_flight[loop] = task
        try:
            return await run_in_db(self._load_batch, keys)
        finally:
            del self._in_flight[loop]
