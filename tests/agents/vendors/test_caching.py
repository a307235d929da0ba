"""With memory on, a long chat's history is read from the vendor's cache."""

import pytest

from conversation.db.connections import run_in_db
from conversation.models import DailyUsage, Request
from memory.models import Memory
from tests.agents.vendors.helpers import ASTRA, CLAUDE, DEEPSEEK, get_outputs
from tests.memory.support import run_jobs

TOPICS = ["dog", "sister", "garden", "bicycle", "piano", "job", "holiday"]


@pytest.mark.parametrize("name", [ASTRA, CLAUDE, DEEPSEEK])
async def test_the_twentieth_turn_is_mostly_cached(start_server, matrix, name):
    start_server(name, lambda model_input: "Here is a reply of an ordinary length. " * 15)
    for topic in TOPICS:
        await matrix.prompt("assistant", f"My {topic} matters a lot to me.", new_session=True)
    assert await run_in_db(Memory.objects.count) == len(TOPICS)

    turns = [
        await matrix.prompt("assistant", f"Tell me about my {TOPICS[number % 7]}.", session_id="long")
        for number in range(20)
    ]

    recalled = [[memory["id"] for memory in turn.frames[1].data["memories"]] for turn in turns[-2:]]
    assert all(recalled) and recalled[0] != recalled[1]
    [usage] = [output["usage"] for output in get_outputs(turns[-1])]
    assert usage["cachedTokens"] >= 0.85 * usage["inputTokens"]
    request = await run_in_db(Request.objects.get, key=turns[-1].request_id)
    assert (request.cached_tokens, request.cache_saving) == (usage["cachedTokens"], usage["cacheSaving"])
    assert (usage["cacheSaving"] > usage["cost"]) == (name != DEEPSEEK)  # behind a proxy, that has no known price
    requests, day = await run_in_db(list, Request.objects.all()), await run_in_db(DailyUsage.objects.get)
    assert day.cached_tokens == sum(request.cached_tokens for request in requests)
    assert day.cache_saving == pytest.approx(sum(request.cache_saving for request in requests))


@pytest.mark.parametrize("name", [ASTRA, CLAUDE])
async def test_a_background_call_pays_for_no_cache_write(start_server, matrix, override_matrix_settings, name):
    server = start_server(name, lambda model_input: '{"facts": []}')
    override_matrix_settings(EXTRACT_FACTS=True)
    await matrix.prompt("assistant", "I live in Bremen.")
    await run_jobs(matrix)
    turn, extraction = map(str, server.bodies)
    for mark in ("cache_control", "prompt_cache_breakpoint"):
        assert mark not in extraction
    assert "cache_control" in turn or "prompt_cache_breakpoint" in turn
