"""The event loop that owns connections to MCP servers.

They outlive a WSGI view's loop this way, and neither the SDK's import nor its parsing holds up a turn.
"""

import asyncio
import contextvars
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from threading import Thread
from typing import Any

from agents.core.process_exit import register_exit_callback

CLOSE_SECONDS = 6  # the SDK asks a child process to end, and then makes it


@cache
def _get_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="matrix-mcp", daemon=True).start()
    register_exit_callback(lambda: submit(_close()).result())
    return loop


def submit[T](work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run `work` on the background loop in an empty context, since a connection outlives the call that opened it."""
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, _get_loop())


async def _close() -> None:
    tasks = [task for task in asyncio.all_tasks() if task.get_name() == __name__]
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=CLOSE_SECONDS)


def create_background_task[T](work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Create a task on this loop that is cancelled, and given time to clean up, when the process ends."""
    return asyncio.create_task(work, name=__name__)
