"""The PostgreSQL server that tests use, and temporary databases on it."""

import atexit
import os
import secrets
import shutil
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from matrix_site.embedded.sharing import open_embedded_database

exit_stack = ExitStack()
atexit.register(exit_stack.close)


def create_temporary_directory():
    """Create a directory that is deleted when the process exits."""
    directory = Path(tempfile.mkdtemp(prefix="matrix-test-"))
    exit_stack.callback(shutil.rmtree, directory, ignore_errors=True)
    return directory


@cache
def get_server_url():
    """Return DATABASE_URL, or else the URL of an embedded server that runs until this process exits."""
    return (
        os.environ.get("DATABASE_URL")
        or exit_stack.enter_context(open_embedded_database(create_temporary_directory())).url
    )


def execute_statement(url, statement, params=None):
    """Execute `statement` on a new autocommit connection to `url`, and return its rows."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, params)
        return cursor.fetchall() if cursor.description else []


class Database:
    """A new database: empty, or a copy of `template`. Its `url` serves as a DATABASE_URL."""

    def __init__(self, template=None):
        self.name = f"test_matrix_{secrets.token_hex(6)}"
        self.url = make_conninfo(get_server_url(), dbname=self.name)
        template_clause = f" TEMPLATE {template.name}" if template else ""
        execute_statement(get_server_url(), f"CREATE DATABASE {self.name}{template_clause}")

    def sql(self, statement, params=None):
        """Execute `statement` in this database, and return its rows."""
        return execute_statement(self.url, statement, params)

    def drop(self):
        """Drop the database, terminating its connections."""
        execute_statement(get_server_url(), f"DROP DATABASE IF EXISTS {self.name} WITH (FORCE)")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.drop()
