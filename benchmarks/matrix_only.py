"""Benchmarks that run on Matrix only. Each starts the servers that it needs."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import mean

import aiohttp

from benchmarks import channels, load, servers
from benchmarks.load import Conversation, get_median_ms
from benchmarks.script import generate_sentence
from benchmarks.sizes import Sizes
from tests.support.redis import Redis

Env = dict[str, str]

MEMORY_USER_COUNT = 4
MEMORIES_PER_REQUEST = 250
FIRST_MEMORY_SEED = 2_000_000  # a seed that no prompt uses
TOOL_ROUND_COUNT = 10
PAGE_PARAMS = {"limit": 20}
INTERFACES = {
    "websocket": channels.WebsocketChannel,
    "sse": channels.SseChannel,
    "sse_apart": channels.TwoRequestSseChannel,
    "blocking": channels.BlockingChannel,
    "completions": channels.ChatCompletionsChannel,
}
COUNTRIES = ["France", "Italy", "Spain", "Japan", "Egypt", "Peru", "Kenya", "Norway", "Canada", "Greece"]


async def measure_memory_throughput(env: Env, sizes: Sizes) -> dict[str, float]:
    """Measure throughput with recall enabled, and idle memory with the embedder loaded."""
    with servers.run_matrix(env) as server:
        server = replace(server, target="bench.remembering", tokens=server.tokens[:MEMORY_USER_COUNT])
        await load.warm_up(server)
        idle_mb = server.get_resident_mb()
        async with server.connect(MEMORY_USER_COUNT) as user_channels:
            for channel in user_channels:
                await save_memories(channel, sizes.memory_count)
            await _check_recall(user_channels[0], generate_sentence(FIRST_MEMORY_SEED))
        throughput = await load.measure_throughput(server, sizes.session_count, sizes.seconds)
    return {"remembering": throughput.turns_per_second, "remembering_cpu": throughput.cpu_ms, "idle_embedder": idle_mb}


async def save_memories(channel: channels.Channel, count: int) -> None:
    """Save `count` generated memories for the user of `channel`."""
    items = [{"target": channel.target, "content": generate_sentence(FIRST_MEMORY_SEED + n)} for n in range(count)]
    for start in range(0, count, MEMORIES_PER_REQUEST):
        batch = items[start : start + MEMORIES_PER_REQUEST]
        await channel.request_json("POST", "/memories/bulk", json={"items": batch})


async def _check_recall(channel: channels.WebsocketChannel, prompt: str) -> None:
    await channel.send_op(channel.target, "$prompt", {"prompt": prompt, "newSession": True})
    while (frame := await channel.receive_frame())["phase"] not in ("started", "error"):
        pass
    if not frame["data"].get("memories"):
        raise RuntimeError("The turn recalled no memories.")


async def measure_tool_overhead(env: Env, sizes: Sizes) -> dict[str, float]:
    """Measure the time that one tool round adds to a turn."""
    with servers.run_matrix(env) as server:
        async with replace(server, target="bench.tools").connect(1) as [channel]:
            round_seconds = []
            for _ in range(sizes.sample_count):
                without_tools, with_tools = [
                    await Conversation(channel).run_turn(tool_call_count=count) for count in (0, TOOL_ROUND_COUNT)
                ]
                round_seconds.append((with_tools.total_seconds - without_tools.total_seconds) / TOOL_ROUND_COUNT)
        [(success_count,)] = server.database.sql("SELECT count(*) FROM matrix_agents_oprecord WHERE outcome = 'ok'")
    if success_count < sizes.sample_count * TOOL_ROUND_COUNT:
        raise RuntimeError(f"Only {success_count} tool calls succeeded.")
    return {"tool_round": get_median_ms(round_seconds)}


async def measure_interfaces(env: Env, sizes: Sizes) -> dict[str, float]:
    """Measure CPU time per turn for each interface.

    Rounds are interleaved, so that machine load affects all interfaces equally.
    """
    cpu_ms = defaultdict(list)
    with Redis() as redis, ExitStack() as stack:
        # One server per interface, so that no measurement includes the cleanup after another.
        interface_servers = {
            name: replace(stack.enter_context(servers.run_matrix(env)), channel_class=channel_class)
            for name, channel_class in INTERFACES.items()
        }
        interface_servers["redis"] = stack.enter_context(servers.run_matrix({**env, "REDIS_URL": redis.url}))
        for _, (name, server) in product(range(sizes.round_count), interface_servers.items()):
            cpu_ms[name].append((await load.measure_throughput(server, sizes.session_count, sizes.seconds / 5)).cpu_ms)
        for _, (name, server) in product(range(sizes.round_count // 2 or 1), interface_servers.items()):
            cpu_ms[f"{name}_x10"].append((await load.measure_throughput(server, 10 * sizes.session_count, 0)).cpu_ms)
    return {name: mean(samples) for name, samples in cpu_ms.items()}


async def measure_local_model(env: Env, sizes: Sizes) -> dict[str, float]:
    """Measure time to first token on the real starter model, which first processes all uncached prompt tokens."""
    first_token_ms = []
    with servers.run_matrix({"MATRIX_MODEL": "local"}) as server:
        async with replace(server, target="assistant").connect(1) as [channel]:
            for country in COUNTRIES[: sizes.local_turns]:
                start_time, prompt = time.perf_counter(), f"What is the capital of {country}? Answer in one sentence."
                arrival_times = [time.perf_counter() async for _ in channel.send_prompt("capitals", prompt)]
                first_token_ms.append((arrival_times[0] - start_time) * 1000)
    return {"local_second": first_token_ms[1], "local_tenth": first_token_ms[-1]}


async def measure_history_scaling(env: Env, sizes: Sizes) -> dict[str, float]:
    """Measure the same operations at a typical data size and at ten times that size."""
    metrics = {}
    with servers.run_matrix({**env, "MATRIX_CONTEXT_TOKENS": str(sizes.window_tokens)}) as server:
        async with server.connect(3) as user_channels:
            small, typical, large = [Conversation(channel, expects_full_history=False) for channel in user_channels]
            await small.extend_history(sizes.long_history_messages // 10)
            await typical.extend_history(sizes.long_history_messages)
            await large.extend_history(sizes.long_history_messages * 10)
            for name, conversation in {"page_small": small, "page": typical, "page_x10": large}.items():
                metrics[name] = await measure_median_ms(partial(_fetch_turns_page, conversation), sizes)
            for name, conversation in {"replay": small, "replay_x10": typical}.items():
                metrics[name] = await _measure_replay(conversation, sizes)
            for name, conversation in {"windowed": typical, "windowed_x10": large}.items():
                metrics[name] = get_median_ms(await conversation.sample_first_token(sizes.sample_count))
            for name, channel, count in [("list", user_channels[0], 1), ("list_x10", user_channels[1], 10)]:
                for _ in range(count * sizes.listed_sessions - 1):
                    await Conversation(channel).run_turn(short=True)
                list_sessions = partial(channel.request_json, "GET", "/sessions", params=PAGE_PARAMS)
                metrics[name] = await measure_median_ms(list_sessions, sizes)
    return metrics


async def measure_median_ms(operation: Callable[[], Awaitable[object]], sizes: Sizes) -> float:
    """Await `operation` `sizes.sample_count` times, and return the median duration in milliseconds."""
    durations = []
    for _ in range(sizes.sample_count):
        start_time = time.perf_counter()
        await operation()
        durations.append(time.perf_counter() - start_time)
    return get_median_ms(durations)


async def _fetch_turns_page(conversation: Conversation) -> None:
    path = f"/sessions/{conversation.session_id}/turns"
    page = await conversation.channel.request_json("GET", path, params=PAGE_PARAMS)
    if len(page["items"]) != min(conversation.turn_count, PAGE_PARAMS["limit"]):
        raise RuntimeError(f"The page has {len(page['items'])} of the session's {conversation.turn_count} turns.")


async def _measure_replay(conversation: Conversation, sizes: Sizes) -> float:
    """Return the median milliseconds to replay every frame of a session over the websocket."""
    channel, session_params = conversation.channel, {"sessionId": conversation.session_id}
    first_page = await channel.request_json("GET", f"/sessions/{conversation.session_id}/messages", params={"limit": 1})

    async def replay_session() -> None:
        after = {first_page["items"][0]["requestId"]: -1}
        await channel.send_op("system.agents", "$watch", {**session_params, "after": after})
        async with asyncio.timeout(servers.TIMEOUT_SECONDS):
            for _ in range(conversation.turn_count):
                while (await channel.receive_frame())["phase"] != "done":
                    pass
        await channel.send_op("system.agents", "$unwatch", session_params)

    return await measure_median_ms(replay_session, sizes)


async def measure_startup(env: Env, sizes: Sizes) -> dict[str, float]:
    """Measure a warm start and `matrix invoke`, including the start of a dedicated embedded database."""
    start_seconds, invoke_seconds = [], []
    with closing(servers.create_matrix_server({**env, "DATABASE_URL": ""})) as server:
        server.start().token("user")
        for _ in range(sizes.start_count):
            server.stop()
            start_time = time.perf_counter()
            server.start()
            async with aiohttp.request("GET", f"{server.url}/healthz", raise_for_status=True):
                start_seconds.append(time.perf_counter() - start_time)
            await asyncio.sleep(1)
            start_time = time.perf_counter()
            server.run("invoke", "bench.tools", "lookup", json.dumps({"number": 7}), "--user", "user")
            invoke_seconds.append(time.perf_counter() - start_time)
    return {"start": get_median_ms(start_seconds), "invoke": get_median_ms(invoke_seconds)}


BENCHMARKS = {
    "remembering": measure_memory_throughput,
    "tools": measure_tool_overhead,
    "interfaces": measure_interfaces,
    "growth": measure_history_scaling,
    "local": measure_local_model,
    "start": measure_startup,
}
