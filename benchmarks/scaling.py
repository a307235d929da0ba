"""Benchmarks of search, import and the admin, each at a typical size and at ten times that size."""

from functools import partial

from benchmarks import admin_lists, imports, servers
from benchmarks.channels import Channel
from benchmarks.matrix_only import Env, measure_median_ms, save_memories
from benchmarks.script import generate_sentence
from benchmarks.sizes import Sizes
from tests.support.postgres import create_temporary_directory

SCALE_FACTORS = {"": 1, "_x10": 10}
EXPECTED_HIT_COUNT = 10


async def measure_search(env: Env, sizes: Sizes) -> dict[str, float]:
    """Measure the latency of a memory search."""
    queries = map(generate_sentence, range(3_000_000, 4_000_000))  # all distinct, so that each is embedded

    async def search_memories(channel: Channel) -> None:
        response = await channel.request_json(
            "POST", "/memories/search", json={"target": channel.target, "query": next(queries)}
        )
        if len(response["items"]) != EXPECTED_HIT_COUNT:
            raise RuntimeError(f"The search returned {len(response['items'])} hits, expected {EXPECTED_HIT_COUNT}.")

    metrics = {}
    with servers.run_matrix(env) as server:
        async with server.connect(len(SCALE_FACTORS)) as channels:
            for channel, (suffix, factor) in zip(channels, SCALE_FACTORS.items(), strict=True):
                await save_memories(channel, sizes.memory_count * factor)
                metrics[f"search{suffix}"] = await measure_median_ms(partial(search_memories, channel), sizes)
    return metrics


async def measure_import(env: Env, sizes: Sizes) -> dict[str, float]:
    """Measure the duration of a ChatGPT import."""
    path = create_temporary_directory() / "conversations.json"
    return {
        f"import{suffix}": 1000 * imports.measure_import("chatgpt", sizes.imported_turns * factor, path).seconds
        for suffix, factor in SCALE_FACTORS.items()
    }


async def measure_admin(env: Env, sizes: Sizes) -> dict[str, float]:
    """Measure the admin list whose latency grows most with the row count."""
    with (
        admin_lists.run_populated_server(sizes.admin_rows) as small,
        admin_lists.run_populated_server(10 * sizes.admin_rows) as large,
    ):
        clients = [small["superuser"], large["superuser"]]
        latencies = [
            admin_lists.measure_page_ms(clients, path, sizes.sample_count // 3) for path in admin_lists.LIST_PATHS
        ]
    small_ms, large_ms = max(latencies, key=lambda pair: pair[1] / pair[0])
    return {"admin": small_ms, "admin_x10": large_ms}


BENCHMARKS = {"search": measure_search, "import": measure_import, "admin": measure_admin}
