"""One PostgreSQL data directory: creating it, starting its server and stopping it."""

import hashlib
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from psycopg import pq

from conversation.errors import Unavailable
from matrix_site.embedded.binaries import find_postgres_bin
from matrix_site.embedded.locks import is_locked, open_descriptor, try_lock
from matrix_site.environment import IS_ROOT

DATABASE_NAME = "matrix"
STAGING_PREFIX = "postgres-draft-"
SOCKET_NAME = ".s.PGSQL.5432"
MAX_SOCKET_PATH_BYTES = 100
TIMEOUT_SECONDS = 300  # Recovery after a crash replays the write-ahead log first.

INITDB_OPTIONS = (
    "--auth-local=peer",
    "--auth-host=reject",
    "--encoding=UTF8",
    "--locale=C",
    "--locale-provider=builtin",
    "--builtin-locale=C.UTF-8",
    # The text search parser asks the C library what a letter is.
    f"--lc-ctype={'en_US' if sys.platform == 'darwin' else 'C'}.UTF-8",
    "--set=max_connections=200",
    "--set=timezone=UTC",
    "--set=jit=off",
)


class Cluster:
    """Only its owner can connect: the socket is in the private data directory, under peer authentication.

    The server inherits a lock on that directory, which tells whether any of its processes lives.
    A process id could not: it may belong to a zombie, or to another process after a reboot.
    Callers must serialize `start` and `stop`.
    """

    def __init__(self, home: Path) -> None:
        self.data = home / "postgres"
        self.log = home / "postgres.log"
        self.owner = pwd.getpwuid(os.geteuid()).pw_name
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        query = urlencode({"host": self._get_socket_directory(), "port": 5432, "user": self.owner})
        return f"postgres:///{DATABASE_NAME}?{query.replace('+', '%20')}"

    def is_running(self) -> bool:
        """Return whether any server process holds the data directory's lock."""
        if self._child:
            self._child.poll()
        return self.data.exists() and is_locked(self.data)

    def accepts_connections(self) -> bool:
        """Return whether the server responds to a ping."""
        return pq.PGconn.ping(self.url.encode()) == pq.Ping.OK

    def start(self) -> None:
        """Create and launch the server if necessary, and wait until it accepts connections."""
        if not self.data.exists():
            self._create_cluster()
        launched = False
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self.accepts_connections():
            if time.monotonic() > deadline or (launched and not self.is_running()):
                raise self._build_error("did not start")
            launched = launched or self._try_launch_server()
            time.sleep(0.02)

    def stop(self) -> None:
        """Request a fast shutdown, and wait until all server processes exit."""
        is_signalled = False
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.is_running():
            if time.monotonic() > deadline:
                raise self._build_error("did not stop")
            if not is_signalled:
                with suppress(OSError, IndexError):  # A server that is just starting has not written its id.
                    os.kill(self.get_pid(), signal.SIGINT)  # PostgreSQL's "fast" shutdown.
                    is_signalled = True
            time.sleep(0.01)
        if self._child:
            self._child.wait()

    def get_pid(self) -> int:
        """Return the postmaster's process id."""
        return int((self.data / "postmaster.pid").read_text().split()[0])

    def _create_cluster(self) -> None:
        """Initialize a staging directory and rename it, so an interrupted run leaves no partial cluster."""
        for abandoned in self.data.parent.glob(f"{STAGING_PREFIX}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        staging_directory = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=self.data.parent))
        if IS_ROOT:
            account = pwd.getpwnam("nobody")
            os.chown(staging_directory, account.pw_uid, account.pw_gid)
        steps = [
            ("initdb", [], [f"--username={self.owner}", *INITDB_OPTIONS], ""),
            ("postgres", ["--single"], ["postgres"], f"CREATE DATABASE {DATABASE_NAME}\n"),
        ]
        with open_descriptor(staging_directory) as directory_fd:
            for program, mode, options, script in steps:
                process = self._spawn_program(
                    [program, *mode, "-D", _get_server_path(staging_directory, directory_fd), *options], directory_fd
                )
                process.communicate(script.encode())
                if process.returncode:
                    raise self._build_error("could not be created")
        staging_directory.rename(self.data)

    def _try_launch_server(self) -> bool:
        """Launch the server. Return False if a process of an earlier server is still running."""
        with open_descriptor(self.data) as directory_fd:
            if not try_lock(directory_fd):
                return False
            for stale in ("postmaster.pid", f"{SOCKET_NAME}.lock"):
                (self.data / stale).unlink(missing_ok=True)
            # "-k ." keeps the socket's path short, and -h "" opens no TCP port.
            options = ["-D", _get_server_path(self.data, directory_fd), "-k", ".", "-h", "", "-p", "5432"]
            self._child = self._spawn_program(["postgres", *options], directory_fd)
            self._child.stdin.close()  # type: ignore[union-attr]
        return True

    def _spawn_program(self, command: list[str], directory_fd: int) -> subprocess.Popen[bytes]:
        owner = os.fstat(directory_fd)
        program = find_postgres_bin() / command[0]
        if IS_ROOT and owner.st_uid == 0:  # Copied here by root, without its owner.
            raise Unavailable(f"PostgreSQL does not run as root. Run: chown -R nobody: '{self.data}'")
        self.log.touch(mode=0o600)
        try:
            with self.log.open("ab") as log:
                return subprocess.Popen(
                    [program, *command[1:]],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env={"PATH": os.defpath},
                    pass_fds=[directory_fd],
                    start_new_session=True,  # Ctrl-C must not reach it while turns are still draining.
                    user=owner.st_uid if IS_ROOT else None,
                    group=owner.st_gid if IS_ROOT else None,
                    extra_groups=[] if IS_ROOT else None,
                )
        except OSError as error:
            raise Unavailable(f"The database's account cannot run {program}: {error.strerror}.") from error

    def _get_socket_directory(self) -> Path:
        """Return the data directory, or a private symlink to it if libpq cannot use its path."""
        if len(bytes(self.data / SOCKET_NAME)) <= MAX_SOCKET_PATH_BYTES and "," not in str(self.data):
            return self.data
        link_directory = Path(f"/tmp/matrix-{os.geteuid()}")
        link_directory.mkdir(mode=0o700, exist_ok=True)
        link_stat = link_directory.lstat()
        if link_stat.st_uid != os.geteuid() or link_stat.st_mode & 0o077:
            raise Unavailable(f"{link_directory} is not private to you. Remove it, or set a shorter MATRIX_HOME.")
        link = link_directory / hashlib.sha256(bytes(self.data)).hexdigest()[:16]
        with suppress(FileExistsError):
            link.symlink_to(self.data)
        return link

    def _build_error(self, failure: str) -> Unavailable:
        log_tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])
        return Unavailable(f"The embedded database {failure}. The end of {self.log}:\n{log_tail}")


def _get_server_path(path: Path, descriptor: int) -> str:
    """Return `path`, or under root its descriptor's path: the server's account may not traverse its parents."""
    return f"/proc/self/fd/{descriptor}/." if IS_ROOT and sys.platform == "linux" else str(path)
