"""A real `matrix serve` in a subprocess, on a free loopback port and a database of its own.

with ModelServer(["Hello."]) as model, Server(env=model.environment) as server:
    assert server.client("ada").prompt("Hi")["text"] == "Hello."
    second = Server(env=model.environment, beside=server)  # the same database and secret key
"""

import os
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

from django.contrib.auth.hashers import PBKDF2PasswordHasher

from tests.support.client import PASSWORD, Client
from tests.support.postgres import Database, create_temporary_directory, exit_stack
from tests.support.waiting import find_free_port, wait_until

ROOT = Path(__file__).parents[2]
# The command of another installation, such as a built wheel's, to test in place of this checkout.
INSTALLED_COMMAND = os.environ.get("INSTALLED_MATRIX")
MATRIX_COMMAND = [INSTALLED_COMMAND] if INSTALLED_COMMAND else [sys.executable, "-m", "matrix_site"]
WORKING_DIRECTORY = "/" if INSTALLED_COMMAND else ROOT
# Tests must not inherit the developer's database, model or API keys.
EXCLUDED_VARIABLE_PREFIXES = ("MATRIX_", "OPENAI_", "ANTHROPIC_", "OTEL_", "DATABASE_URL", "REDIS_URL", "DJANGO_")


def build_environment(**variables):
    """Return this process's environment without the excluded prefixes, plus `variables`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(EXCLUDED_VARIABLE_PREFIXES)}
    return inherited | {name: str(value) for name, value in variables.items()}


def run_matrix(*arguments, env, check=True, **options):
    """Run a `matrix` command and return the completed process. With `check`, assert that it succeeded."""
    command = [*MATRIX_COMMAND, *map(str, arguments)]
    result = subprocess.run(
        command,
        env=build_environment(**env),
        cwd=WORKING_DIRECTORY,
        capture_output=True,
        text=True,
        timeout=280,
        **options,
    )
    assert not (check and result.returncode), f"matrix {arguments[0]} failed:\n{result.stdout}{result.stderr}"
    return result


@cache
def get_migrated_template():
    """Return a migrated database to copy from, creating it on first use."""
    template = exit_stack.enter_context(Database())
    run_matrix("migrate", env={"DATABASE_URL": template.url, "MATRIX_HOME": create_temporary_directory()})
    return template


class Server:
    """A `matrix serve` subprocess, or a worker with `command="worker"`.

    `env` adds environment variables, and may be changed between restarts. If it has DATABASE_URL, no database is
    created; an empty value selects the embedded database.
    """

    def __init__(self, env=None, *, beside=None, command="serve", arguments=()):
        env = env or {}
        self.home = Path(env.get("MATRIX_HOME") or (beside.home if beside else create_temporary_directory()))
        self._owns_database = not beside and "DATABASE_URL" not in env
        self.database = Database(get_migrated_template()) if self._owns_database else beside and beside.database
        database_url = beside.env["DATABASE_URL"] if beside else self.database and self.database.url
        self.env = {"MATRIX_HOME": self.home, "DATABASE_URL": database_url, **env}
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.arguments = [command, *(["--port", str(self.port)] if command == "serve" else []), *arguments]
        self.log_path = create_temporary_directory() / "server.log"
        self.log_path.touch()
        self.process = None
        self._tokens = {}

    @property
    def log(self):
        """The process's stdout and stderr, across restarts."""
        return self.log_path.read_text(errors="replace")

    def start(self, wait=True):
        """Start the process and, with `wait`, block until it is ready."""
        self._start_count = self.log.count(" is running")
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*MATRIX_COMMAND, *self.arguments],
                env=build_environment(**self.env),
                cwd=WORKING_DIRECTORY,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        """Block until the process logs that it is running. Fail if it exits first."""
        wait_until(lambda: self.log.count(" is running") > self._start_count or self.process.poll() is not None, 280)
        assert self.process.poll() is None, f"The server did not start:\n{self.log}"
        return self

    def stop(self, signal_number=signal.SIGTERM):
        """Send `signal_number`, wait for the process to exit, and return its exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(90)

    def kill(self):
        """Stop the process with SIGKILL, and return its exit status."""
        return self.stop(signal.SIGKILL)

    def restart(self):
        """Stop the process with SIGTERM, and start it again."""
        self.stop()
        return self.start()

    def run(self, *arguments, **options):
        """Run another `matrix` command with this server's settings."""
        return run_matrix(*arguments, env=self.env, **options)

    def create_user(self, name, password=PASSWORD, *, staff=False, superuser=False):
        """Insert the user `name` into the database, and return `name`."""
        hasher = PBKDF2PasswordHasher()
        self.database.sql(
            "INSERT INTO auth_user (username, password, is_staff, is_superuser, is_active, date_joined,"
            " first_name, last_name, email) VALUES (%s, %s, %s, %s, true, now(), '', '', '')",
            [name, hasher.encode(password, hasher.salt()), staff or superuser, superuser],
        )
        return name

    def token(self, name):
        """Return an API token for the user `name`, creating the user if necessary."""
        if name not in self._tokens:
            self._tokens[name] = self.run("token", name, "--create").stdout.strip()
        return self._tokens[name]

    def client(self, name=None, *, token=None):
        """Return a client that authenticates as the user `name`, or else with `token`."""
        return Client(self.url, self.token(name) if name else token)

    def close(self):
        """Stop the process, and drop the database if this server created it."""
        if self.process and self.process.poll() is None:
            # Two signals skip the wait for running turns, and still stop what the server started.
            for signal_number in (signal.SIGCONT, signal.SIGTERM, signal.SIGINT):
                self.process.send_signal(signal_number)
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.kill()
        if self._owns_database:
            self.database.drop()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()
        print(f"--- matrix {' '.join(self.arguments)} ---\n{self.log}", file=sys.stderr)  # pytest shows it on failure.
