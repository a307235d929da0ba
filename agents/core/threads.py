"""Runs a project's sync or async code without blocking the event loop or the runtime's threads."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial, wraps
from inspect import iscoroutinefunction
from typing import Any
from weakref import WeakKeyDictionary

from asgiref.sync import async_to_sync, sync_to_async

from agents.core import orm_thread
from agents.core.process_exit import exit_immediately
from conversation.db.connections import call_and_release_connection, uses_caller_connection

OP_THREADS = 64  # running at once; a thread blocked in `send_to` does not count, because that could deadlock
MAX_THREADS = 2048

logger = logging.getLogger(__name__)
_executor = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="matrix-op")
_slot_semaphores: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()
_current_slot: contextvars.ContextVar[_ThreadSlot] = contextvars.ContextVar("matrix_place")
_tasks: set[asyncio.Task[Any]] = set()
_running_calls: set[Future[Any]] = set()


class _ThreadSlot:
    """One of the OP_THREADS slots. It is acquired on an event loop and released once, from any thread."""

    def __init__(self, semaphore: asyncio.Semaphore) -> None:
        self.loop = asyncio.get_running_loop()
        self._unreleased = [semaphore]

    def release(self, *_: object) -> None:
        """Release the slot. Later calls do nothing."""
        if self._unreleased and not self.loop.is_closed():
            self.loop.call_soon_threadsafe(self._unreleased.pop().release)


def spawn_task[T](coroutine: Coroutine[Any, Any, T], *, detached: bool = False) -> asyncio.Task[T]:
    """Start a task and keep a reference to it until it ends.

    With `detached`, it has an empty context, so it keeps nothing of the HTTP request that started it.
    """
    task = asyncio.create_task(coroutine, context=contextvars.Context() if detached else None)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


async def run_sync[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `function` on an op thread, or on the caller's thread if sync code is waiting for this coroutine."""

    def call_function() -> T:
        try:
            return function(*args, **kwargs)
        except (SystemExit, StopIteration) as error:  # the first would end the server, the second hang the caller
            raise RuntimeError(repr(error)) from error

    if uses_caller_connection.get():
        return await sync_to_async(call_function)()
    loop = asyncio.get_running_loop()
    await (semaphore := _slot_semaphores.setdefault(loop, asyncio.Semaphore(OP_THREADS))).acquire()
    context = contextvars.copy_context()
    context.run(_current_slot.set, slot := _ThreadSlot(semaphore))
    future = _executor.submit(lambda: context.run(call_and_release_connection, call_function))
    _running_calls.add(future)
    future.add_done_callback(_running_calls.discard)
    future.add_done_callback(slot.release)
    return await asyncio.wrap_future(future)


def exit_if_sync_calls_remain() -> None:
    """End the process now if a `run_sync` call is still running: it cannot be cancelled, and Python would join it."""
    if call_count := len(_running_calls):
        logger.warning("Exiting with %d sync call(s) still running.", call_count)
        exit_immediately()


def is_loop_running() -> bool:
    """Return whether the calling thread is running an event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def run_sync_or_async(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a sync or async `function`, with its database queries on a thread of their own."""
    if not iscoroutinefunction(function):
        return await run_sync(function, *args, **kwargs)
    with orm_thread.use_dedicated_thread():
        try:
            return await function(*args, **kwargs)
        except SystemExit as error:
            raise RuntimeError(repr(error)) from error


async def _release_connections_and_run[T](function: Callable[[], Coroutine[Any, Any, T]]) -> T:
    if orm_thread.has_orm_thread():
        await sync_to_async(orm_thread.release_idle_connections)()
    return await function()


def make_sync_or_async[**P](method: Callable[P, Coroutine[Any, Any, Any]]) -> Callable[P, Any]:
    """Wrap `method` so that async callers get a started task, and sync callers block for the result."""

    @wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Any:
        if is_loop_running():
            return spawn_task(_release_connections_and_run(partial(method, *args, **kwargs)))
        if slot := _current_slot.get(None):
            slot.release()
            orm_thread.release_idle_connections()
            return asyncio.run_coroutine_threadsafe(method(*args, **kwargs), slot.loop).result()
        # The caller is a view or a task: run the queries on its thread, in its transaction.
        token = uses_caller_connection.set(True)
        try:
            return async_to_sync(method)(*args, **kwargs)
        finally:
            uses_caller_connection.reset(token)

    return wrapper
