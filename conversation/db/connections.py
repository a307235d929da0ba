"""Database threads for async code, and helpers for transactions and raw SQL."""

import asyncio
import select
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from asgiref.sync import sync_to_async
from django.db import (
    DEFAULT_DB_ALIAS,
    InterfaceError,
    OperationalError,
    close_old_connections,
    connection,
    connections,
    transaction,
)

DB_THREAD_COUNT = 6
CONNECTION_ERRORS = (OperationalError, InterfaceError)  # raised when the database is unreachable

# True while a sync caller blocks on async code. Queries then use its connection, which may be in a transaction.
uses_caller_connection: ContextVar[bool] = ContextVar("matrix_on_callers_thread", default=False)

_connections_persist = threading.Event()


def _create_unpooled_connection() -> None:
    """Give this thread a connection outside the project's pool.

    Slow views and ops can exhaust that pool, and the frame log must not wait for them.
    """
    database = connections.create_connection(DEFAULT_DB_ALIAS)
    options = {name: value for name, value in database.settings_dict["OPTIONS"].items() if name != "pool"}
    database.settings_dict = {
        **database.settings_dict,
        "OPTIONS": options,
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": False,
    }
    connections[DEFAULT_DB_ALIAS] = database


# Prefer one executor thread: a pool rotates its threads, so each call would find cold caches here and in PostgreSQL.
_primary_executor = ThreadPoolExecutor(1, "matrix-db-first", initializer=_create_unpooled_connection)
_primary_lock = threading.Lock()
_overflow_executor = ThreadPoolExecutor(DB_THREAD_COUNT - 1, "matrix-db", initializer=_create_unpooled_connection)


def _submit_to_executor[T](function: Callable[[], T]) -> Future[T]:
    if not _primary_lock.acquire(blocking=False):
        return _overflow_executor.submit(_call_with_live_connection, function)
    future = _primary_executor.submit(_call_with_live_connection, function)
    future.add_done_callback(lambda _: _primary_lock.release())
    return future


def enable_persistent_connections() -> None:
    """Keep the database threads' connections open between calls."""
    _connections_persist.set()


async def close_persistent_connections() -> None:
    """Disable persistent connections, and close the connection of each database thread."""
    _connections_persist.clear()
    barrier = threading.Barrier(DB_THREAD_COUNT, timeout=1)  # makes every thread run exactly one call
    with suppress(threading.BrokenBarrierError):
        await asyncio.gather(*(run_in_db(barrier.wait) for _ in range(DB_THREAD_COUNT)))


def is_closed_by_server(driver_connection: Any) -> bool:
    """Return whether the server closed the idle `driver_connection`, which is otherwise never readable."""
    poller = select.poll()
    poller.register(driver_connection.fileno(), select.POLLIN)
    return bool(poller.poll(0))


def call_and_release_connection[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `function`, then close this thread's expired or unusable connections, as Django does after a request."""
    try:
        return function(*args, **kwargs)
    finally:
        close_old_connections()


def _call_with_live_connection[T](function: Callable[[], T]) -> T:
    database = connections[DEFAULT_DB_ALIAS]
    if database.connection and (database.connection.closed or is_closed_by_server(database.connection)):
        database.close()
    try:
        return call_and_release_connection(function)
    finally:
        if not _connections_persist.is_set():
            database.close()


async def run_in_db[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run the short database function `function` on a database thread.

    `sync_to_async` is not the default because, outside an HTTP request, it uses one thread for the whole process.
    """
    if uses_caller_connection.get():
        return await sync_to_async(function)(*args, **kwargs)
    return await asyncio.wrap_future(_submit_to_executor(lambda: function(*args, **kwargs)))


@contextmanager
def short_transaction() -> Iterator[None]:
    """Open a transaction that PostgreSQL aborts after 5 idle seconds.

    Its locks are thus released if this process is paused or its host fails. An enclosing transaction gets no timeout.
    """
    is_outermost = not connection.in_atomic_block
    with transaction.atomic():
        if is_outermost:
            with connection.wrap_database_errors:  # one round trip: the driver then skips its own BEGIN
                connection.connection.pgconn.exec_(b"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'")
        yield


def execute_sql(statement: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> list[tuple[Any, ...]]:
    """Execute `statement` and return its rows, or an empty list if it returns none."""
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return cursor.fetchall() if cursor.rowcount > 0 and cursor.rownumber is not None else []
