"""Benchmarks that run the same code against Matrix and against each peer."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from itertools import product

from benchmarks import load
from benchmarks.load import Conversation, get_median_ms
from benchmarks.metrics import Results
from benchmarks.script import PACED_SECONDS
from benchmarks.servers import RunningServer, get_cpu_seconds
from benchmarks.sizes import Sizes

SHORT_HISTORY_MESSAGES = 20
STEP_FACTOR = 1.7
TOLERANCE_RATIO = 1.1


async def measure_idle_memory(server: RunningServer, sizes: Sizes) -> dict[str, float]:
    """Measure the resident memory of the idle server."""
    await asyncio.sleep(1)
    return {"idle": server.get_resident_mb()}


async def measure_turns(server: RunningServer, sizes: Sizes) -> dict[str, float]:
    """Measure turns per second and CPU time per turn."""
    throughput = await load.measure_throughput(server, sizes.session_count, sizes.seconds)
    return {"turns": throughput.turns_per_second, "cpu": throughput.cpu_ms, "postgres_cpu": throughput.postgres_cpu_ms}


async def measure_paced_streams(server: RunningServer, sizes: Sizes) -> dict[str, float]:
    """Measure the maximum number of concurrent paced streams, and the storage per turn."""
    initial_bytes, initial_cpu_seconds = server.measure_stored_bytes(), get_cpu_seconds(server.process)
    results = [await load.run_paced_streams(server, sizes.probe_streams, turn_count=1)]
    if not results[0].is_sustained:
        raise RuntimeError(f"The server did not sustain the minimum of {sizes.probe_streams} paced streams.")

    async def can_sustain(stream_count: int) -> bool:
        results.append(result := await load.run_paced_streams(server, stream_count))
        print(f"  {stream_count} streams: {result.on_time_count}/{result.planned_count} turns on time", file=sys.stderr)
        return result.is_sustained

    # The initial estimate is the number of streams that would saturate one core.
    estimate = PACED_SECONDS * sizes.probe_streams / max(get_cpu_seconds(server.process) - initial_cpu_seconds, 0.01)
    max_sustained = await find_max_streams(can_sustain, estimate, sizes)
    finished_count = sum(result.finished_count for result in results)
    return {"paced": max_sustained, "stored": (server.measure_stored_bytes() - initial_bytes) / finished_count / 1000}


async def find_max_streams(can_sustain: Callable[[int], Awaitable[bool]], estimate: float, sizes: Sizes) -> int:
    """Return the largest stream count found for which `can_sustain` is true.

    Step up or down from `estimate` until the limit is bracketed, then bisect.
    """
    max_sustained, min_failed = sizes.probe_streams, 0
    for _ in range(sizes.search_steps):
        stream_count = min(max(round(estimate), max_sustained + 1), sizes.max_streams)
        if await can_sustain(stream_count):
            max_sustained = stream_count
        else:
            min_failed = stream_count
        if max_sustained == sizes.max_streams or 0 < min_failed <= max_sustained * TOLERANCE_RATIO:
            break
        if min_failed:
            estimate = max((max_sustained * min_failed) ** 0.5, min_failed / STEP_FACTOR)
        else:
            estimate = max_sustained * STEP_FACTOR
    return max_sustained


async def measure_first_token(servers: dict[str, RunningServer], sizes: Sizes) -> Results:
    """Measure time to first token with a short and a long history.

    The servers run concurrently and alternate every three samples, so that machine load affects them equally.
    """
    async with AsyncExitStack() as stack:
        channels = {name: (await stack.enter_async_context(server.connect(1)))[0] for name, server in servers.items()}
        long_conversations = {name: Conversation(channel) for name, channel in channels.items()}
        for conversation in long_conversations.values():
            # Stop short, so that the samples are centred on long_history_messages.
            await conversation.extend_history(sizes.long_history_messages - sizes.sample_count)
        short_samples, long_samples = defaultdict(list), defaultdict(list)
        for _, (name, channel) in product(range(sizes.sample_count // 3), channels.items()):
            conversation = Conversation(channel)
            await conversation.extend_history(SHORT_HISTORY_MESSAGES - 2)
            short_samples[name] += await conversation.sample_first_token(3)
            long_samples[name] += await long_conversations[name].sample_first_token(3)
    metrics = {"first_short": short_samples, "first_long": long_samples}
    return {
        key: {name: get_median_ms(seconds) for name, seconds in samples.items()} for key, samples in metrics.items()
    }


BENCHMARKS = {"idle": measure_idle_memory, "turns": measure_turns, "paced": measure_paced_streams}
