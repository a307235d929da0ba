"""Checks of the database settings and server."""

from collections.abc import Collection
from typing import Any

from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connection, transaction

from conversation.db.connections import execute_sql

MIN_POSTGRESQL_VERSION = 15
MIN_POOL_SIZE = 10  # a view or an op holds a connection for as long as it runs


@register("matrix")
def check_database_backend(**_: Any) -> list[CheckMessage]:
    """Check that the backend is PostgreSQL with a large enough pool."""
    if connection.vendor != "postgresql":
        hint = "Set the default database's ENGINE to django.db.backends.postgresql."
        return [Error(f"Matrix needs PostgreSQL, not {connection.display_name}.", hint, id="matrix.E010")]
    pool = connection.settings_dict["OPTIONS"].get("pool")
    pool_size = pool.get("max_size") or pool.get("min_size", 4) if isinstance(pool, dict) else 4 * bool(pool)
    if pool_size >= MIN_POOL_SIZE:
        return []
    problem = (
        f"A pool of {pool_size} connections will keep views and ops waiting." if pool else "The database has no pool."
    )
    hint = 'Give the default database "OPTIONS": {"pool": {"min_size": 1, "max_size": 40}}, and no CONN_MAX_AGE.'
    return [Warning(problem, hint, id="matrix.W010")]


@register(Tags.database)
def check_database_server(databases: Collection[str] | None = None, **_: Any) -> list[CheckMessage]:
    """Check the server's version and pgvector. Run by `migrate` and `check --database default`."""
    if DEFAULT_DB_ALIAS not in (databases or ()) or connection.vendor != "postgresql":
        return []
    if connection.get_database_version() < (MIN_POSTGRESQL_VERSION,):
        return [
            Error(
                f"Matrix needs PostgreSQL {MIN_POSTGRESQL_VERSION} or later.", "Upgrade the server.", id="matrix.E010"
            )
        ]
    rows = execute_sql("SELECT installed_version, current_user FROM pg_available_extensions WHERE name = 'vector'")
    if not rows:
        hint = "Install it on the database server. On Debian, the package is postgresql-VERSION-pgvector."
        return [Error("PostgreSQL does not have the pgvector extension.", hint, id="matrix.E011")]
    [(installed, role)] = rows
    if installed or _may_create_extension():
        return []
    hint = f"As a superuser, run CREATE EXTENSION vector; once in the database {connection.settings_dict['NAME']}."
    return [Error(f"The role {role} may not create the pgvector extension.", hint, id="matrix.E012")]


def _may_create_extension() -> bool:
    """Try to create pgvector and roll back: managed services grant the right in ways that no catalog shows."""
    try:
        with transaction.atomic():
            execute_sql("CREATE EXTENSION IF NOT EXISTS vector")
            transaction.set_rollback(True)
    except DatabaseError:
        return False
    return True
