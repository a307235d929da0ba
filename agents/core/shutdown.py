"""The work that a stopping process waits for, on each event loop that runs turns."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from conversation.db.connections import uses_caller_connection


class WorkTracker:
    """The open work of one event loop, which a graceful shutdown waits for."""

    def __init__(self) -> None:
        self.is_draining = False  # the process is stopping, and accepts no new work
        self._futures: set[asyncio.Future[Any]] = set()

    def track[T](self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        """Count `task` as open work until it ends, and return it."""
        self._futures.add(task)
        task.add_done_callback(self._futures.discard)
        return task

    @contextmanager
    def defer_shutdown(self) -> Iterator[None]:
        """Count the block as open work, so that it gets the grace period as a turn does."""
        self._futures.add(future := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._futures.discard(future)
            future.cancel()

    async def wait_until_idle(self, timeout_seconds: float = 24 * 3600) -> None:
        """Wait until no work is open, or for `timeout_seconds`."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout_seconds
        while self._futures and (remaining_seconds := deadline - loop.time()) > 0:
            await asyncio.wait(self._futures, timeout=remaining_seconds)

    def cancel_all(self) -> None:
        """Cancel the work that is still open."""
        for future in self._futures:
            future.cancel()


work_trackers: dict[asyncio.AbstractEventLoop, WorkTracker] = {}  # the runtime adds and removes its own


def get_work_tracker() -> WorkTracker | None:
    """Return the running loop's tracker, or None where no turns run."""
    return None if uses_caller_connection.get() else work_trackers.get(asyncio.get_running_loop())
