"""Describing the site's database to Django, reaching it, and keeping its schema current."""

import pkgutil
import sys
import time
from typing import Any

import psycopg
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connection
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from conversation.errors import Unavailable

APPLICATION_NAME = "matrix"
# No parameter: a bound statement keeps its snapshot, and a concurrent index build would wait for it for ever.
TRY_MIGRATION_LOCK = f"SELECT pg_try_advisory_xact_lock({int.from_bytes(b'migrate')})"
# Built outside a transaction, so a run that is cut off leaves the index, and the next would fail on it.
CONCURRENT_INDEXES = {
    ("procrastinate", "0046_pre_add_todo_doing_lock_index"): "procrastinate_jobs_todo_doing_lock_idx_v1",
}


def build_database_settings(url: str, max_connections: int) -> dict[str, Any]:
    """Build the `DATABASES` entry for `url`, with a pool of up to `max_connections`."""
    try:
        # libpq reads the URL, so it means what it does to psql.
        options = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        options = {}  # The error message would quote the password.
    if not options.get("dbname"):
        raise ImproperlyConfigured("DATABASE_URL should look like postgres://USER:PASSWORD@HOST:5432/NAME.")
    fields = {"NAME": "dbname", "USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}
    return {
        "ENGINE": "matrix_site.postgresql",
        **{field: options.pop(option, "") for field, option in fields.items()},
        "OPTIONS": {
            "application_name": APPLICATION_NAME,
            "connect_timeout": 5,
            # Notice within half a minute a server that vanished without closing its connections.
            "keepalives_idle": 15,
            "keepalives_interval": 5,
            "keepalives_count": 3,
            "tcp_user_timeout": 30_000,
            **options,
            # Giving up early matters: the pool's retry delay doubles while the server is down.
            "pool": {
                "min_size": 1,
                "max_size": max_connections,
                "timeout": 5,
                "reconnect_timeout": 2,
                "max_idle": 30,
            },
        },
    }


def get_libpq_options() -> dict[str, str]:
    """Return the default database's connection parameters that libpq accepts."""
    libpq_keywords = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    return {name: str(value) for name, value in connection.get_connection_params().items() if name in libpq_keywords}


def connect() -> psycopg.Connection[Any]:
    """Open a connection outside the pool, whose timeout would hide the cause of a failure."""
    try:
        return psycopg.connect(make_conninfo(**get_libpq_options()), autocommit=True, prepare_threshold=None)
    except psycopg.OperationalError as error:
        reason = str(error).splitlines()[0].removeprefix("connection failed: ")
        raise Unavailable(
            f"Cannot reach the database: {reason}\n"
            "Check DATABASE_URL and that the server is up, or unset it to use the embedded database."
        ) from error


def migrate_if_needed() -> None:
    """Apply pending migrations under an advisory lock."""
    with connect() as direct_connection:
        if _is_migrated(direct_connection):
            return
        require_pgvector(direct_connection)
        # A transaction's lock also holds through PgBouncer. It is polled for because a waiting
        # statement would deadlock with a migration that builds an index concurrently.
        direct_connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED  # any other keeps a snapshot
        with direct_connection.transaction():
            while direct_connection.execute(TRY_MIGRATION_LOCK).fetchone() != (True,):
                time.sleep(0.1)
            if sys.stderr.isatty():
                print("Preparing the database...", file=sys.stderr)
            _drop_unfinished_indexes()
            call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
            connection.close()


def _drop_unfinished_indexes() -> None:
    with connect() as direct_connection:
        for migration in CONCURRENT_INDEXES.keys() - _get_applied_migrations(direct_connection):
            direct_connection.execute(f"DROP INDEX IF EXISTS {CONCURRENT_INDEXES[migration]}")


def _get_applied_migrations(direct_connection: psycopg.Connection[Any]) -> set[tuple[str, str]]:
    try:
        return set(direct_connection.execute("SELECT app, name FROM django_migrations"))
    except psycopg.errors.UndefinedTable:
        return set()


def _is_migrated(direct_connection: psycopg.Connection[Any]) -> bool:
    """Return whether all migrations are applied, by name: importing them would slow each command."""
    applied = _get_applied_migrations(direct_connection)
    return all(
        (app.label, module.name) in applied
        for app in apps.get_app_configs()
        for module in pkgutil.iter_modules([f"{app.path}/migrations"])
        if module.name[0].isdigit()
    )


def require_pgvector(direct_connection: psycopg.Connection[Any]) -> None:
    """Create the pgvector extension if it is missing, or raise `Unavailable`."""
    try:
        direct_connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
    except psycopg.errors.UniqueViolation, psycopg.errors.DuplicateObject:
        pass  # Another server that is starting made it first.
    except psycopg.Error as error:
        raise Unavailable(
            f"The database needs pgvector: {error.diag.message_primary}. Install it on the server, "
            "then run `CREATE EXTENSION vector;` in this database as a superuser."
        ) from error
