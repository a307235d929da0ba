"""The statements that every turn runs. Planning them costs more than running them, so they are prepared."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from django.db import DEFAULT_DB_ALIAS, NotSupportedError, connections

from conversation.db.connections import execute_sql

RUNS_PER_PLAN = 300  # plans are then discarded, because one made for a small table is slow once it has grown

_run_counters: WeakKeyDictionary[psycopg.Connection[Any], Iterator[int] | None] = WeakKeyDictionary()


def execute_prepared(
    statement: str, params: Sequence[Any] | Mapping[str, Any], *, binary: bool = True, keep_plan: bool = True
) -> list[tuple[Any, ...]]:
    """Execute `statement`, which must return rows, as a prepared statement, and return the rows.

    Pass `binary=False` for rows that Django's fields convert: they expect some types, such as jsonb, as text. With
    `keep_plan=False` the statement is planned on every call.
    """
    try:
        return _execute_once(statement, params, binary, keep_plan)
    except NotSupportedError:  # a migration has changed the type of a column that it returns
        database = connections[DEFAULT_DB_ALIAS]
        if database.in_atomic_block:
            raise
        with database.connection.transaction(force_rollback=True):
            pass  # A rollback clears the driver's cache of prepared statements.
        return _execute_once(statement, params, binary, keep_plan)


def _execute_once(
    statement: str, params: Sequence[Any] | Mapping[str, Any], binary: bool, keep_plan: bool
) -> list[tuple[Any, ...]]:
    database = connections[DEFAULT_DB_ALIAS]
    database.ensure_connection()
    driver_connection = database.connection
    if driver_connection not in _run_counters:
        # A connection pooler reports its own process ids, and may not support prepared statements.
        is_direct = execute_sql("SELECT pg_backend_pid()") == [(driver_connection.info.backend_pid,)]
        _run_counters[driver_connection] = count(1) if is_direct else None
    run_counter = _run_counters[driver_connection]
    if run_counter and next(run_counter) % RUNS_PER_PLAN == 0:
        execute_sql("DISCARD PLANS")
    threshold = driver_connection.prepare_threshold
    driver_connection.prepare_threshold = 0 if run_counter and keep_plan else None
    try:
        with database.wrap_database_errors:
            cursor: Any = psycopg.Cursor(driver_connection)
        cursor.format = psycopg.pq.Format.BINARY if binary else psycopg.pq.Format.TEXT
        with database.make_cursor(cursor) as wrapped_cursor:
            wrapped_cursor.execute(statement, params)
            return list(wrapped_cursor.fetchall())
    finally:
        driver_connection.prepare_threshold = threshold
