"""Hold idle sockets on one server under light load. Passes if all stay open and resource usage stays bounded."""

import argparse
import asyncio
import operator
import resource
import sys
import time
from contextlib import AsyncExitStack, suppress
from itertools import count
from statistics import median
from typing import NamedTuple

from benchmarks import servers
from benchmarks.channels import ServerError, WebsocketChannel
from benchmarks.script import REPLY_TEXTS, VARIANT_COUNT, Directive
from benchmarks.servers import RunningServer

CONNECT_BATCH_SIZE = 250
ACTIVE_CLIENT_COUNT = 4
TURNS_PER_SESSION = 5
SAMPLE_COUNT = 60
CONNECTION_COUNT_QUERY = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"


class ResourceSample(NamedTuple):
    megabytes: float
    database_connections: float
    open_files: float


ALLOWED_GROWTH = ResourceSample(megabytes=10, database_connections=3, open_files=10)


async def run_client(server: RunningServer, client_index: int, completed_turns: list[int]) -> None:
    """Run sessions until cancelled. Each uses a new socket, so that per-session and per-socket leaks accumulate."""
    for session_index in count():
        async with server.connect(1) as [channel]:
            for turn_index in range(TURNS_PER_SESSION):
                channel.target = ("bench.remembering", "bench.tools")[session_index % 2]
                directive = Directive(
                    reply_index=VARIANT_COUNT + turn_index, paced=1, tool_call_count=session_index % 2
                )
                chunks = [
                    chunk
                    async for chunk in channel.send_prompt(
                        f"{client_index}-{session_index}", directive.build_prompt(len(completed_turns))
                    )
                ]
                if "".join(chunks) != REPLY_TEXTS[directive.reply_index]:
                    raise ServerError(f"The reply differs from the scripted text: {''.join(chunks)[:200]}")
                completed_turns.append(client_index)


async def check_socket_alive(channel: WebsocketChannel, finished: asyncio.Event) -> bool:
    """Return whether the socket answers a `$ping` after `finished` is set.

    Until then, the pending read answers the server's pings.
    """
    receive_task = asyncio.create_task(channel.socket.receive())
    await finished.wait()
    with suppress(ConnectionError):
        await channel.send_op("system.agents", "$ping", {})
    return "$reply" in str((await receive_task).data)


def sample_resources(server: RunningServer) -> ResourceSample:
    """Return the server's current resource usage."""
    return ResourceSample(
        server.get_resident_mb(), server.database.sql(CONNECTION_COUNT_QUERY)[0][0], server.process.num_fds()
    )


async def collect_samples(server: RunningServer, seconds: float, completed_turns: list[int]) -> list[ResourceSample]:
    """Take `SAMPLE_COUNT` evenly spaced samples over `seconds`, printing progress."""
    samples, start_time = [], time.monotonic()
    for number in range(1, SAMPLE_COUNT + 1):
        await asyncio.sleep(start_time + number * seconds / SAMPLE_COUNT - time.monotonic())
        samples.append(await asyncio.to_thread(sample_resources, server))
        if number % 6 == 0:
            elapsed = time.monotonic() - start_time
            print(f"{elapsed:5.0f} s, {len(completed_turns):5} turns: {format_sample(samples[-1])}", flush=True)
    return samples


def format_sample(sample: ResourceSample) -> str:
    """Format `sample` as one line."""
    return ", ".join(f"{value:.0f} {name.replace('_', ' ')}" for name, value in sample._asdict().items())


def compute_growth(samples: list[ResourceSample]) -> ResourceSample:
    """Return the change in each median from the second quarter of the run to the last. The first is warm-up."""
    quarter = len(samples) // 4
    columns = zip(*samples, strict=True)
    return ResourceSample(*(median(column[-quarter:]) - median(column[quarter : 2 * quarter]) for column in columns))


async def run_soak_test(server: RunningServer, socket_count: int, seconds: float) -> bool:
    """Return whether all idle sockets stayed open and growth stayed within `ALLOWED_GROWTH`."""
    print(f"Baseline: {format_sample(sample_resources(server))}")
    finished, completed_turns, idle_tasks = asyncio.Event(), [], []
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        # Connect in batches, because the server pings the first sockets before the last are open.
        for offset in range(0, socket_count, CONNECT_BATCH_SIZE):
            batch = await stack.enter_async_context(server.connect(min(CONNECT_BATCH_SIZE, socket_count - offset)))
            idle_tasks += [tasks.create_task(check_socket_alive(channel, finished)) for channel in batch]
        print(f"With {socket_count} idle sockets: {format_sample(sample_resources(server))}")
        clients = [
            tasks.create_task(run_client(server, index, completed_turns)) for index in range(ACTIVE_CLIENT_COUNT)
        ]
        growth = compute_growth(await collect_samples(server, seconds, completed_turns))
        for client in clients:
            client.cancel()
        finished.set()
    open_count = sum(task.result() for task in idle_tasks)
    print(f"{open_count} of {socket_count} idle sockets still answer. Growth: {format_sample(growth)}")
    return open_count == socket_count and all(map(operator.le, growth, ALLOWED_GROWTH, strict=True))


def main() -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--sockets", type=int, default=5000)
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, arguments.sockets + 1000), hard_limit))
    with servers.run_model() as env, servers.run_matrix(env) as server:
        return 0 if asyncio.run(run_soak_test(server, arguments.sockets, arguments.minutes * 60)) else 1


if __name__ == "__main__":
    sys.exit(main())
