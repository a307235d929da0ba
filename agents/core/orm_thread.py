"""The thread that the async ORM uses for one call of a project's code, and the connections that threads hold.

This uses two undocumented attributes of asgiref's `SyncToAsync`, so pyproject.toml bounds asgiref's version. The public
`ThreadSensitiveContext(executor=...)` cannot replace them. It raises RuntimeError when a task that outlives the call
runs a query, and it cannot tell whether the thread of a host project's async view has started.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import close_old_connections, connections

from conversation.db.connections import call_and_release_connection

# State that outlives a transaction and needs its connection: an open `QuerySet.iterator()`, or an advisory lock.
_CONNECTION_IN_USE_SQL = """
    SELECT EXISTS (SELECT FROM pg_cursors WHERE is_holdable)
        OR EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
"""


class _ConnectionReleasingExecutor(ThreadPoolExecutor):
    """An executor that releases the thread's database connection after each call."""

    def submit[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return super().submit(lambda: call_and_release_connection(function, *args, **kwargs))


_orphan_task_executor = _ConnectionReleasingExecutor(thread_name_prefix="matrix-leftover")
_executors_by_context = SyncToAsync.context_to_thread_executor


@contextmanager
def use_dedicated_thread() -> Iterator[None]:
    """Run the block's async ORM queries on a dedicated thread, because the caller's executor may shut down first.

    A task that outlives the block, as one in a failed `gather` does, keeps no connection between its queries.
    """
    token = SyncToAsync.thread_sensitive_context.set(thread_context := ThreadSensitiveContext())
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(token)
        if executor := _executors_by_context.get(thread_context):
            executor.submit(close_old_connections)  # not awaited, or a cancellation could remove it from the queue
            executor.shutdown(wait=False)
        _executors_by_context[thread_context] = _orphan_task_executor


def has_orm_thread() -> bool:
    """Return whether the current call or HTTP request has an ORM thread, which may hold a connection."""
    return SyncToAsync.thread_sensitive_context.get(None) in _executors_by_context


def release_idle_connections() -> None:
    """Return this thread's idle connections to the pool. Its next query acquires another."""
    for connection in connections.all(initialized_only=True):
        if connection.connection and getattr(connection, "pool", None) and connection.get_autocommit():
            with connection.cursor() as cursor:
                cursor.execute(_CONNECTION_IN_USE_SQL)
                (is_in_use,) = cursor.fetchone()
            if not is_in_use:
                connection.close()
