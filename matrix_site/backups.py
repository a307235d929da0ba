"""Backups are PostgreSQL's own archives, so they move between the embedded database and any other."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import psycopg
from django.utils import timezone
from psycopg.conninfo import make_conninfo

from conversation.errors import Conflict, Invalid, Unavailable
from matrix_site import database
from matrix_site.embedded.binaries import find_postgres_bin
from matrix_site.environment import Environment
from matrix_site.home import create_data_directory

# Everything in the schema but its extensions, which only a superuser could create again.
DROP_STATEMENTS_QUERY = """
    SELECT DISTINCT format('DROP %s IF EXISTS %s CASCADE;', object.type, object.identity)
    FROM pg_depend AS member, pg_identify_object(classid, objid, 0) AS object
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'public'::regnamespace
      AND classid IN ('pg_class'::regclass, 'pg_proc'::regclass, 'pg_type'::regclass)
      AND NOT EXISTS (
        SELECT FROM pg_depend WHERE (classid, objid) = (member.classid, member.objid) AND deptype IN ('e', 'i')
      )
"""
OTHER_CONNECTIONS_QUERY = """
    SELECT FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = %s AND pid <> pg_backend_pid()
"""


def create_backup(file: Path, *, overwrite: bool = False) -> None:
    """Write a consistent snapshot, even of a running site, to `file`: atomically, and with mode 0600."""
    if file.exists() and not (overwrite and file.is_file()):
        raise Conflict(f"{file} exists. Choose another name, or pass --overwrite to replace a file.")
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".matrix-backup-") as temporary_directory:
            temporary_file = Path(temporary_directory, "backup")
            temporary_file.touch(mode=0o600)
            _run_on_database("pg_dump", "--format=custom", f"--file={temporary_file}")
            temporary_file.replace(file)
    except OSError as error:
        raise Invalid(f"Cannot write {file}: {error.strerror}.") from error


def restore_backup(file: Path, *, replace: bool = False) -> Path | None:
    """Restore `file` in one transaction. Return the backup of the replaced data, if there was any."""
    home = create_data_directory(Environment().home)
    if not file.is_file() or " TABLE public matrix_conversation_" not in _run_program(
        "pg_restore", "--list", "--", file
    ):
        raise Invalid(f"{file} is not a backup of Matrix.")
    with database.connect() as direct_connection:
        drop_statements = _build_drop_statements(direct_connection, replace)
        database.require_pgvector(direct_connection)
    previous_backup = None
    if drop_statements:
        previous_backup = home / f"before-restore-{timezone.now():%Y%m%d-%H%M%S-%f}.dump"
        create_backup(previous_backup)
    # Unpacked first: through a pipe, a damaged archive would look like a complete, shorter script.
    with tempfile.TemporaryDirectory(dir=home) as temporary_directory:
        drop_script, restore_script = Path(temporary_directory, "clear.sql"), Path(temporary_directory, "load.sql")
        drop_script.write_text("\n".join(["SET client_min_messages = error;", *drop_statements]))
        _run_program(
            "pg_restore", "--no-owner", "--no-privileges", "--no-comments", f"--file={restore_script}", "--", file
        )
        _remove_transaction_timeout(restore_script)
        options = ["--no-psqlrc", "--quiet", "--single-transaction", "--set=ON_ERROR_STOP=1"]
        _run_on_database("psql", *options, f"--file={drop_script}", f"--file={restore_script}", "--command=ANALYZE")
    return previous_backup


def _build_drop_statements(direct_connection: psycopg.Connection[Any], replace: bool) -> list[str]:
    drop_statements = [statement for (statement,) in direct_connection.execute(DROP_STATEMENTS_QUERY)]
    if drop_statements and not replace:
        raise Conflict("The database is not empty. Pass --replace to back it up and then replace all it holds.")
    if direct_connection.execute(OTHER_CONNECTIONS_QUERY, [database.APPLICATION_NAME]).rowcount:
        raise Conflict("Matrix is using this database. Stop its servers and workers, then restore.")
    return drop_statements


def _remove_transaction_timeout(script: Path) -> None:
    """Comment out `SET transaction_timeout`, which PostgreSQL before version 17 rejects."""
    with script.open("r+b") as text:
        if (offset := text.read(4096).find(b"\nSET transaction_timeout")) >= 0:
            text.seek(offset + 1)
            text.write(b"-- ")


def _run_on_database(program: str, *arguments: str) -> None:
    options = database.get_libpq_options() | {"application_name": program}
    # Other users of the machine can read a command line, but not an environment.
    secret = {"PGPASSWORD": options.pop("password")} if "password" in options else {}
    _run_program(program, "--no-password", f"--dbname={make_conninfo(**options)}", *arguments, variables=secret)


def _run_program(program: str, *arguments: str | Path, variables: dict[str, str] | None = None) -> str:
    result = subprocess.run(
        [find_postgres_bin() / program, *arguments], env=os.environ | (variables or {}), capture_output=True, text=True
    )
    if result.returncode:
        raise Unavailable(f"Nothing was changed. {result.stderr.strip()[-1000:]}")
    return result.stdout
