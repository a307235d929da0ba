"""Measures the share of a long chat's input that each vendor's prompt cache serves, with memory enabled."""

from dataclasses import replace

from agents.providers.base import ModelInput
from agents.testing.model_server import ModelServer
from benchmarks import servers
from benchmarks.load import Conversation
from benchmarks.matrix_only import Env, save_memories
from benchmarks.script import DIRECTIVE_PREFIX, REPLY_TEXTS, Directive
from benchmarks.sizes import Sizes

TURN_COUNT = 20
MODELS = {
    "cached_chat": "openai:deepseek-flash",
    "cached_responses": "openai:gpt-6.3-astra",
    "cached_messages": "anthropic:claude-sonnet-5-6",
}


def get_scripted_reply(model_input: ModelInput) -> str:
    """Return the reply that the last prompt's directive selects."""
    prompt = model_input.entries[-1].content
    return REPLY_TEXTS[Directive.parse(prompt[prompt.rindex(DIRECTIVE_PREFIX) :]).reply_index]


async def measure_cached_share(env: Env, sizes: Sizes, model_name: str) -> float:
    """Return the percentage of the last turn's input tokens that were read from the simulated cache."""
    with (
        ModelServer(get_scripted_reply, model=model_name) as model,
        servers.run_matrix({**env, **model.environment, "MATRIX_EXTRACT_FACTS": "false"}) as server,
    ):
        async with replace(server, target="bench.remembering").connect(1) as [channel]:
            await save_memories(channel, sizes.memory_count)
            conversation = Conversation(channel)
            for _ in range(TURN_COUNT):
                await conversation.run_turn()
            frames = (await channel.request_json("GET", f"/sessions/{conversation.session_id}/turns"))["items"][0][
                "frames"
            ]
    if not frames[1]["data"]["memories"]:
        raise RuntimeError("The last turn recalled no memories.")
    usage = frames[-1]["data"]["usage"]
    return 100 * usage.get("cachedTokens", 0) / usage["inputTokens"]


async def measure_caching(env: Env, sizes: Sizes) -> dict[str, float]:
    """Measure the cached share for each of `MODELS`."""
    return {metric: await measure_cached_share(env, sizes, model_name) for metric, model_name in MODELS.items()}


BENCHMARKS = {"caching": measure_caching}
