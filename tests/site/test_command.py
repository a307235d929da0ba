import json
import logging
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import get_commands
from django.utils.module_loading import import_string

from conversation.tracing import current_trace_id
from matrix_site import logs
from matrix_site.database import CONCURRENT_INDEXES, build_database_settings
from matrix_site.embedded.cluster import Cluster
from tests.support.postgres import Database
from tests.support.server import Server, run_matrix
from tests.support.waiting import find_free_port

PRODUCTION = {"MATRIX_PUBLIC_URL": "https://chat.example.com", "MATRIX_BEHIND_PROXY": "true"}
COUNT_USERS = ("shell", "-v0", "-c", "print(User.objects.count())")


def run_failing_command(*arguments, **env):
    done = run_matrix(*arguments, env=env, check=False)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def test_help_lists_real_commands_and_touches_nothing(tmp_path):
    text = run_matrix("--help", env={"MATRIX_HOME": tmp_path / "home"}).stdout
    command_names = {line.split()[0] for line in text.splitlines() if line.startswith("  ")}
    assert {"serve", "invoke", "backup"} <= command_names <= get_commands().keys()
    assert not (tmp_path / "home").exists()


def test_a_command_starts_migrates_and_stops_the_embedded_database(tmp_path):
    assert run_matrix(*COUNT_USERS, env={"MATRIX_HOME": tmp_path / "my data"}).stdout == "0\n"
    cluster = Cluster(tmp_path / "my data")
    assert cluster.data.exists()
    assert not cluster.is_running()


def test_commands_that_start_at_once_migrate_once(tmp_path):
    with Database() as database, ThreadPoolExecutor(3) as pool:
        env = {"MATRIX_HOME": tmp_path, "DATABASE_URL": database.url}
        assert list(pool.map(lambda _: run_matrix(*COUNT_USERS, env=env).stdout, range(3))) == ["0\n"] * 3
        assert not database.sql("SELECT name FROM django_migrations GROUP BY app, name HAVING count(*) > 1")

        run_matrix("migrate", "sessions", "zero", env=env)
        run_matrix(*COUNT_USERS, env=env)
        assert database.sql("SELECT count(*) FROM django_session") == [(0,)]


def test_a_migration_cut_off_after_building_its_index_is_run_again(tmp_path):
    built = "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(%s)"
    with Database() as database:
        env = {"MATRIX_HOME": tmp_path, "DATABASE_URL": database.url}
        run_matrix(*COUNT_USERS, env=env)
        for (app, name), index in CONCURRENT_INDEXES.items():
            assert database.sql("DELETE FROM django_migrations WHERE app = %s AND name >= %s RETURNING 1", [app, name])
            assert run_matrix(*COUNT_USERS, env=env).stdout == "0\n"
            assert database.sql(built, [index]) == [(True,)]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", "mysql://ada:hunter2@localhost/db"),
        ("REDIS_URL", "hunter2@localhost"),
        ("MATRIX_SECRET_KEY", "hunter2"),
        ("MATRIX_DATABASE_CONNECTIONS", "many"),
        ("MATRIX_PUBLIC_URL", "https://chat.example.com"),
        ("MATRIX_HOME", "/dev/null/home"),
        ("MATRIX_POSTGRES_BIN", "/dev/null"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_quoted(tmp_path, name, value):
    message = run_failing_command("migrate", **{"MATRIX_HOME": tmp_path, name: value})
    assert name in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("name", "value", "expected_message"),
    [
        ("MATRIX_PROMPTS_PER_MINUTE", "many", "MATRIX_PROMPTS_PER_MINUTE"),
        ("MATRIX_MODEL", "nonsense:model", "names no model"),
        ("MATRIX_MODEL_OPTIONS", "{oops", "model_options"),
        ("MATRIX_ACTORS", "no_such_module", "no_such_module"),
    ],
)
def test_a_server_does_not_start_on_a_bad_setting_of_the_apps(model, name, value, expected_message):
    server = Server(model.environment | {name: value})
    with server.database:
        assert expected_message in run_failing_command(*server.arguments, **server.env)


def test_a_server_on_another_address_says_how_to_allow_its_name(model):
    with Server(model.environment, arguments=["--host", "127.1"]) as server:
        assert "set MATRIX_ALLOWED_HOSTS" in server.log


def test_an_unreachable_database_gets_one_message(tmp_path):
    url = f"postgres://ada:hunter2@127.0.0.1:{find_free_port()}/db"
    message = run_failing_command("serve", MATRIX_HOME=tmp_path, DATABASE_URL=url)
    assert "Connection refused" in message
    assert "Check DATABASE_URL" in message
    assert "hunter2" not in message


def test_a_busy_port_gets_one_message():
    server = Server()
    with server.database, socket.create_server(("127.0.0.1", server.port)):
        assert f"Port {server.port} is in use" in run_failing_command(*server.arguments, **server.env)


def test_the_production_settings_pass_the_deployment_checks(tmp_path):
    check = ("check", "--deploy", "--fail-level=WARNING")
    assert "no issues" in run_matrix(*check, env={"MATRIX_HOME": tmp_path, **PRODUCTION}).stdout
    assert "security.W008" in run_failing_command(*check, MATRIX_HOME=tmp_path)


def test_a_database_url_means_what_it_does_to_libpq():
    database_settings = build_database_settings(
        "postgresql://ada:p%40ss@db:6432/chat?sslmode=require&connect_timeout=9", 12
    )
    fields = [database_settings[name] for name in ("USER", "PASSWORD", "HOST", "PORT", "NAME")]
    assert fields == ["ada", "p@ss", "db", "6432", "chat"]
    assert (database_settings["OPTIONS"]["sslmode"], database_settings["OPTIONS"]["connect_timeout"]) == (
        "require",
        "9",
    )


def test_log_lines_name_their_trace():
    def format_record(style):
        options = dict(logs.FORMATTERS[style])
        return import_string(options.pop("()"))(**options).format(record)

    record = logging.LogRecord("agents", logging.ERROR, "", 0, "two\n%s", ("lines",), None)
    token = current_trace_id.set("abc123")
    logs.add_trace_id(record)
    current_trace_id.reset(token)
    assert format_record("text").endswith("[trace abc123]")
    assert "\n" not in format_record("json")
    expected = {"level": "ERROR", "logger": "agents", "message": "two\nlines", "trace_id": "abc123"}
    assert json.loads(format_record("json")).items() >= expected.items()
