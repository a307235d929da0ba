"""Starts the mock model and the servers under test, and measures their resource usage."""

import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import urlencode

import aiohttp
import psutil
import psycopg
from psycopg.conninfo import conninfo_to_dict

from benchmarks import peers
from benchmarks.channels import Channel, PeerChannel, WebsocketChannel
from benchmarks.script import SYSTEM_PROMPT
from tests.support.postgres import Database, get_server_url
from tests.support.server import ROOT, Server, build_environment
from tests.support.waiting import find_free_port, is_listening, wait_until

MATRIX = "Matrix"
USER_COUNT = 32
TIMEOUT_SECONDS = 60
CREATE_TOKENS_SCRIPT = f"""
from django.core.management import call_command
for number in range({USER_COUNT}): call_command("token", f"user{{number}}", "--create")
"""


@dataclass
class RunningServer:
    """A server under test."""

    process: psutil.Process
    url: str
    database: Database
    channel_class: type[Channel]
    tokens: list[str] = field(default_factory=lambda: [""])
    target: str = "bench.plain"

    @asynccontextmanager
    async def connect(self, count: int) -> AsyncIterator[list[Channel]]:
        """Open `count` channels, assigned to the users round-robin."""
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(sock_read=TIMEOUT_SECONDS)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as http, AsyncExitStack() as stack:
            channels = []
            for index in range(count):
                channels.append(self.channel_class(http, self.url, self.tokens[index % len(self.tokens)], self.target))
                await channels[-1].open()
                stack.push_async_callback(channels[-1].close)
            yield channels

    def get_resident_mb(self) -> float:
        """Return the resident memory of the server's process tree, in megabytes."""
        return sum(process.memory_info().rss for process in _get_process_tree(self.process)) / 1e6

    def measure_stored_bytes(self) -> int:
        """Return the size of all tables and indexes, after vacuuming dead rows."""
        tables = [name for (name,) in self.database.sql("SELECT relid::regclass::text FROM pg_stat_user_tables")]
        self.database.sql(f"VACUUM (FULL, ANALYZE) {', '.join(tables)}")
        return int(self.database.sql("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")[0][0])


def _get_process_tree(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def get_cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of `process` and its descendants, including those that have exited."""
    total = 0.0
    for member in _get_process_tree(process):
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


def get_postgres_process() -> psutil.Process:
    """Return PostgreSQL's main process. Raise `RuntimeError` if fsync is off."""
    with psycopg.connect(get_server_url()) as connection:
        if connection.execute("SHOW fsync").fetchone() != ("on",):
            raise RuntimeError("PostgreSQL must have fsync on.")
        return psutil.Process(connection.info.backend_pid).parent()


@contextmanager
def _run_listener(command: list[object], env: dict[str, str]) -> Iterator[tuple[psutil.Process, str]]:
    """Run `command` with a free port as its last argument. Yield its process and URL once it listens."""
    port = find_free_port()
    with subprocess.Popen([*map(str, command), str(port)], env=env, cwd=ROOT, stdout=subprocess.DEVNULL) as child:
        try:
            wait_until(lambda: is_listening(port) or child.poll() is not None)
            if child.poll() is not None:
                raise RuntimeError(f"{command} did not start.")
            yield psutil.Process(child.pid), f"http://127.0.0.1:{port}"
        finally:
            child.kill()


@contextmanager
def run_model() -> Iterator[dict[str, str]]:
    """Run the mock model, and yield the environment variables that configure a server to use it."""
    with _run_listener([sys.executable, "-m", "benchmarks.model"], build_environment()) as (_, url):
        yield {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "bench-key", "NO_PROXY": "127.0.0.1"}


def create_matrix_server(env: dict[str, str]) -> Server:
    """Return an unstarted Matrix server with the benchmark's actors and no per-user limits."""
    disabled_limits = {"MATRIX_PROMPTS_PER_MINUTE": "0", "MATRIX_TURNS_PER_USER": "0"}
    return Server({"MATRIX_MODEL": "openai:bench", "MATRIX_ACTORS": "benchmarks.actors", **disabled_limits, **env})


@contextmanager
def run_matrix(env: dict[str, str]) -> Iterator[RunningServer]:
    """Run a Matrix server with `USER_COUNT` users. On an exception, print the end of its log."""
    with closing(create_matrix_server(env)) as server:
        tokens = server.run("shell", "--no-imports", "-c", CREATE_TOKENS_SCRIPT).stdout.split()
        server.start()
        try:
            yield RunningServer(
                psutil.Process(server.process.pid), server.url, server.database, WebsocketChannel, tokens
            )
        except Exception:
            print(server.log[-3000:], file=sys.stderr)
            raise


@contextmanager
def run_peer(peer: peers.Peer, env: dict[str, str]) -> Iterator[RunningServer]:
    """Run the app of `peer` on a new database."""
    command = [peer.ensure_virtualenv(), "-m", "uvicorn", f"{peer.module}:app", "--app-dir", peers.APP_DIRECTORY]
    command += ["--log-level", "warning", "--timeout-keep-alive", TIMEOUT_SECONDS, "--port"]
    with Database() as database:
        url = f"postgresql:///?{urlencode(conninfo_to_dict(database.url))}"
        env = build_environment(**env, **peers.NO_TELEMETRY, DATABASE_URL=url, SYSTEM_PROMPT=SYSTEM_PROMPT)
        with _run_listener(command, env) as (process, address):
            yield RunningServer(process, address, database, PeerChannel)
