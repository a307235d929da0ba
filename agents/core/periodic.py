"""A coroutine function that runs at an interval."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from conversation.db.connections import CONNECTION_ERRORS

logger = logging.getLogger(__name__)


class PeriodicTask:
    """Runs `callback` every `interval_seconds`, and earlier when woken. A failure is logged, and the loop continues."""

    def __init__(self, callback: Callable[[], Awaitable[None]], interval_seconds: float) -> None:
        self._callback = callback
        self._interval_seconds = interval_seconds
        self._wake_event = asyncio.Event()

    def wake(self) -> None:
        """Run the callback now, or as soon as its current run ends."""
        self._wake_event.set()

    async def run(self) -> None:
        """Run the loop until it is cancelled."""
        while True:
            timer = asyncio.get_running_loop().call_later(self._interval_seconds, self.wake)
            await self._wake_event.wait()
            timer.cancel()
            self._wake_event.clear()
            try:
                await self._callback()
            except Exception as error:
                is_connection_error = isinstance(error, CONNECTION_ERRORS)
                logger.warning("%s failed: %s", self._callback.__qualname__, error, exc_info=not is_connection_error)
                await asyncio.sleep(min(self._interval_seconds, 0.5))
