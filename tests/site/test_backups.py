import stat

import psycopg
import pytest

from tests.support.postgres import Database
from tests.support.server import get_migrated_template, run_matrix

USERS = "SELECT username FROM auth_user"
ADD_ADA = """
Principal.objects.create(user=User.objects.create_user("ädä"))
from django.db import connection
connection.cursor().execute("CREATE TABLE vectors AS SELECT '[1,2]'::vector AS point")
"""


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    """Taken of an embedded database."""
    directory = tmp_path_factory.mktemp("my backups")
    env = {"MATRIX_HOME": directory / "home"}
    run_matrix("shell", "-c", ADD_ADA, env=env)
    run_matrix("backup", directory / "site.dump", env=env)
    return directory / "site.dump"


@pytest.fixture
def occupied():
    with Database(get_migrated_template()) as database:
        database.sql("CREATE TABLE precious AS SELECT 1 AS number")
        yield database


@pytest.fixture
def run(tmp_path):
    def run_with_database(database, *arguments, **options):
        return run_matrix(*arguments, env={"MATRIX_HOME": tmp_path, "DATABASE_URL": database.url}, **options)

    return run_with_database


def test_a_backup_moves_embedded_data_to_an_external_database(backup, run):
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    with Database() as external:
        run(external, "restore", backup)
        run(external, "shell", "-c", "User.objects.create_user('next')")
        assert external.sql(f"{USERS} ORDER BY id") == [("ädä",), ("next",)]
        assert external.sql("SELECT point::text FROM vectors") == [("[1,2]",)]


def test_a_backup_restores_into_a_new_data_directory(backup, tmp_path):
    env = {"MATRIX_HOME": tmp_path}
    run_matrix("restore", backup, env=env)
    assert run_matrix("shell", "-v0", "-c", "print(User.objects.get())", env=env).stdout == "ädä\n"


def test_a_backup_overwrites_only_with_the_overwrite_flag(occupied, run, tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("mine")
    assert "--overwrite" in run(occupied, "backup", file, check=False).stderr
    assert file.read_text() == "mine"
    run(occupied, "backup", file, "--overwrite")
    assert file.read_bytes().startswith(b"PGDMP")


def test_replacing_needs_consent_and_can_be_undone(backup, occupied, run, tmp_path):
    assert "--replace" in run(occupied, "restore", backup, check=False).stderr
    assert occupied.sql(USERS) == []

    output = run(occupied, "restore", backup, "--replace").stdout
    assert occupied.sql(USERS) == [("ädä",)]
    assert occupied.sql("SELECT to_regclass('precious')") == [(None,)]

    [previous] = tmp_path.glob("before-restore-*.dump")
    assert str(previous) in output
    run(occupied, "restore", previous, "--replace")
    assert occupied.sql("TABLE precious") == [(1,)]


def test_a_database_in_use_is_not_replaced(backup, occupied, run):
    with psycopg.connect(occupied.url, application_name="matrix"):
        assert "Stop its servers" in run(occupied, "restore", backup, "--replace", check=False).stderr
    assert occupied.sql("TABLE precious") == [(1,)]


@pytest.mark.parametrize("kept", [0, 1000, -20])
def test_a_damaged_backup_changes_nothing(backup, occupied, run, tmp_path, kept):
    damaged = tmp_path / "damaged.dump"
    damaged.write_bytes(backup.read_bytes()[:kept])
    done = run(occupied, "restore", damaged, "--replace", check=False)
    assert done.returncode == 1
    assert "Nothing was changed" in done.stderr
    assert occupied.sql("TABLE precious") == [(1,)]
