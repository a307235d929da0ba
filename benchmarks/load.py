"""Load generators, built from conversations that verify every reply."""

import asyncio
import itertools
import statistics
import time
from dataclasses import dataclass
from typing import NamedTuple
from uuid import uuid4

import aiohttp

from benchmarks.channels import Channel, ServerError
from benchmarks.script import PACED_SECONDS, REPLY_TEXTS, VARIANT_COUNT, Directive
from benchmarks.servers import TIMEOUT_SECONDS, RunningServer, get_cpu_seconds, get_postgres_process

TURNS_PER_SESSION = 5  # fixed, so that a faster server does not get longer histories
MAX_PACED_TURN_SECONDS = 1.25 * PACED_SECONDS
SAMPLE_INTERVAL_SECONDS = 0.02  # so that one turn's final writes do not delay the next timed turn

_seeds = itertools.count()


class UnexpectedReplyError(Exception):
    """A reply differs from the text that its directive selects."""


class TurnTiming(NamedTuple):
    first_token_seconds: float
    total_seconds: float


class Conversation:
    def __init__(self, channel: Channel, *, expects_full_history: bool = True) -> None:
        self.channel, self.expects_full_history = channel, expects_full_history
        self.session_id, self.turn_count = str(uuid4()), 0

    async def run_turn(self, *, paced: bool = False, short: bool = False, tool_call_count: int = 0) -> TurnTiming:
        """Run one turn and return its timing. Raise `UnexpectedReplyError` unless the reply is the scripted one."""
        seed = next(_seeds)
        reply_index = seed % VARIANT_COUNT + short * VARIANT_COUNT
        directive = Directive(reply_index, paced, self.turn_count * self.expects_full_history, tool_call_count)
        prompt, chunks, first_token_time = directive.build_prompt(seed), [], 0.0
        start_time = time.perf_counter()
        async with asyncio.timeout(TIMEOUT_SECONDS):
            async for text in self.channel.send_prompt(self.session_id, prompt):
                first_token_time = first_token_time or time.perf_counter()
                chunks.append(text)
        reply, expected = "".join(chunks), REPLY_TEXTS[reply_index]
        if reply != expected:
            raise UnexpectedReplyError(f"Got {len(reply)} characters, expected {len(expected)}: {reply[:80]!r}")
        self.turn_count += 1
        return TurnTiming(first_token_time - start_time, time.perf_counter() - start_time)

    async def extend_history(self, message_count: int) -> None:
        """Run short turns until the session has at least `message_count` messages."""
        while 2 * self.turn_count < message_count:
            await self.run_turn(short=True)

    async def sample_first_token(self, count: int) -> list[float]:
        """Run `count` short turns, and return the seconds to first token of each."""
        durations = []
        for _ in range(count):
            await asyncio.sleep(SAMPLE_INTERVAL_SECONDS)
            durations.append((await self.run_turn(short=True)).first_token_seconds)
        return durations


def get_median_ms(seconds: list[float]) -> float:
    """Return the median of `seconds`, in milliseconds."""
    return statistics.median(seconds) * 1000


async def warm_up(server: RunningServer) -> None:
    """Run a few turns, so that one-time initialization is not measured."""
    async with server.connect(1) as [channel]:
        await Conversation(channel).extend_history(6)


class Throughput(NamedTuple):
    turns_per_second: float
    cpu_ms: float  # per turn
    postgres_cpu_ms: float


async def measure_throughput(server: RunningServer, session_count: int, seconds: float) -> Throughput:
    """Run consecutive conversations on `session_count` connections for `seconds`.

    A conversation that starts before the deadline runs to completion.
    """

    async def run_conversations(channel: Channel) -> int:
        turn_count = 0
        while not turn_count or time.perf_counter() - start_time < seconds:
            conversation = Conversation(channel)
            for _ in range(TURNS_PER_SESSION):
                await conversation.run_turn()
            turn_count += conversation.turn_count
        return turn_count

    processes = server.process, get_postgres_process()
    async with server.connect(session_count) as channels:
        await asyncio.gather(*(Conversation(channel).run_turn() for channel in channels))  # warms the connection pools
        cpu_before, start_time = list(map(get_cpu_seconds, processes)), time.perf_counter()
        turn_count = sum(await asyncio.gather(*map(run_conversations, channels)))
        elapsed, cpu_after = time.perf_counter() - start_time, list(map(get_cpu_seconds, processes))
    cpu_ms = ((end - start) / turn_count * 1000 for start, end in zip(cpu_before, cpu_after, strict=True))
    return Throughput(turn_count / elapsed, *cpu_ms)


@dataclass
class PacedResult:
    """The turn counts from a run of concurrent paced streams."""

    finished_count: int = 0
    on_time_count: int = 0
    planned_count: int = 0

    @property
    def is_sustained(self) -> bool:
        """Whether at least 95% of the planned turns finished on time."""
        return self.on_time_count >= 0.95 * self.planned_count


async def run_paced_streams(server: RunningServer, stream_count: int, turn_count: int = 2) -> PacedResult:
    """Run `stream_count` concurrent conversations with paced replies.

    Their starts are spread over one turn's duration, so all streams are open when the second turns begin.
    """
    result = PacedResult(planned_count=stream_count * turn_count)

    async def run_stream(index: int, channel: Channel) -> None:
        await asyncio.sleep(index / stream_count * PACED_SECONDS)
        conversation = Conversation(channel)
        for _ in range(turn_count):
            try:
                timing = await conversation.run_turn(paced=True)
            except ServerError, TimeoutError, aiohttp.ClientError:
                return  # an overloaded server may reject the turn, which counts as late
            result.finished_count += 1
            if timing.total_seconds > MAX_PACED_TURN_SECONDS:
                return
            result.on_time_count += 1

    async with server.connect(stream_count) as channels:
        await asyncio.gather(*itertools.starmap(run_stream, enumerate(channels)))
    return result
