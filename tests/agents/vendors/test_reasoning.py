"""Reasoning is replayed to each vendor as it requires, whatever else changes in a session."""

import json

import pytest

from agents.actors import Actor, op
from agents.testing.model import Call, Fail, Stop, Think
from conversation.db.connections import execute_sql
from tests.agents.turns.helpers import AGENTS_MOUNT, wait_until
from tests.agents.vendors.helpers import (
    ASTRA,
    CLAUDE,
    DEEPSEEK,
    PROTOCOL_MODELS,
    VENDOR_MODELS,
    find_order,
    get_notices,
)

pytestmark = pytest.mark.usefixtures("shop")
REPLY = "Let me see. It has shipped."


async def test_astra_answers_with_tools_and_reasoning_over_responses(start_server, matrix):
    server = start_server(ASTRA, [[Think("A greeting."), "Hello."]])
    turn = await matrix.prompt("assistant", "Hello")
    assert (turn.phases, turn.text) == (["accepted", "started", "thinking", "token", "output", "done"], "Hello.")
    [body] = server.bodies
    assert (server.paths, body["store"], body["input"][0]["role"]) == (["/v1/responses"], False, "system")
    assert body["tools"] and all(tool["strict"] is False for tool in body["tools"])
    assert turn.frames[-1].data["usage"]["cost"] > 0


@pytest.mark.parametrize("name", VENDOR_MODELS)
async def test_tool_rounds_and_recall_work_turn_after_turn(start_server, matrix, name):
    server = start_server(name, find_order)
    await matrix.prompt("shop", "My parcel goes to Bremen.")
    for number in range(6):
        turn = await matrix.prompt("shop", "Where is my parcel?" if number % 2 else "Hi", new_session=not number)
        assert (turn.phase, turn.text, turn.calls[0]["result"]["status"]) == ("done", REPLY, "shipped")
    assert "Bremen" in json.dumps(server.bodies[-1])
    assert len(server.bodies) == 14


async def test_claude_gets_all_blocks_of_its_reply_back_in_order(start_server, matrix):
    server = start_server(CLAUDE, find_order)
    await matrix.prompt("shop", "Where is order 7?")
    blocks = server.bodies[1]["messages"][1]["content"]
    assert [block["type"] for block in blocks] == ["thinking", "text", "thinking", "tool_use"]
    assert blocks[0]["thinking"] == "I need the order."


async def test_reasoning_items_are_replayed_from_the_stored_transcript(start_server, matrix):
    server = start_server(ASTRA, find_order)
    for _ in range(2):
        await matrix.prompt("shop", "Where is order 7?")
    items = server.bodies[2]["input"][2:-1]
    kinds = ["reasoning", "message", "reasoning", "function_call", "function_call_output", "reasoning", "message"]
    assert [item["type"] for item in items] == kinds
    assert items[:5] == server.bodies[1]["input"][2:]
    assert items[0]["encrypted_content"] and items[-1]["phase"] == "final_answer"


async def test_deepseek_gets_the_reasoning_of_plain_replies_back(start_server, matrix):
    server = start_server(DEEPSEEK, lambda model_input: [Think("A greeting."), "Hello."])
    for _ in range(2):
        await matrix.prompt("shop", "Hello")
    assert server.bodies[1]["messages"][2]["reasoning_content"] == "A greeting."


async def test_reasoning_in_ollamas_field_is_replayed_between_tool_steps_only(start_server, matrix):
    server = start_server("openai:qwen3:8b", find_order)
    for _ in range(2):
        await matrix.prompt("shop", "Where is order 7?")
    assert server.bodies[1]["messages"][2]["reasoning"] == "I need the order.Number 7."
    assert not any("reasoning" in message for message in server.bodies[2]["messages"])


@pytest.mark.parametrize("name", PROTOCOL_MODELS)
async def test_a_session_survives_trimming_a_summary_a_fork_and_new_tools(start_server, matrix, name):
    server = start_server(name, find_order, context_tokens=8000)
    turns = [await matrix.prompt("shop", f"Order {number}? " + "word " * 400) for number in range(8)]
    assert "history_trimmed" in get_notices(turns[-1])
    await wait_until(lambda: execute_sql("SELECT 1 FROM procrastinate_jobs WHERE task_name = 'matrix.summarize'"))
    await matrix.run_jobs()
    turns.append(await matrix.prompt("shop", "And now?"))
    assert "They asked about orders." in server.inputs[-1].system

    fork = await matrix.invoke(AGENTS_MOUNT, "$fork", sessionId=turns[0].session_id, requestId=turns[2].request_id)
    turns.append(await matrix.prompt("shop", "And here?", session_id=fork["sessionId"]))
    type("Stock", (Actor,), {"mount": "shop.stock", "count": op(name="count")(lambda self, ctx: 3)})
    turns.append(await matrix.prompt("shop", "And with more tools?"))
    assert "shop_stock__count" in {tool.name for tool in server.inputs[-1].tools}
    assert {turn.text for turn in turns} == {REPLY}


@pytest.mark.parametrize("name", PROTOCOL_MODELS)
async def test_a_turn_whose_early_results_are_removed_completes(start_server, matrix, name):
    type("Reader", (Actor,), {"mount": "reader", "read": op(name="read")(lambda self, ctx: "page " * 500)})
    server = start_server(name, [*[[Think("More."), Call("reader__read")]] * 8, "Read."], context_tokens=5000)
    assert (await matrix.prompt("reader", "Read it all")).text == "Read."
    assert "removed to save room" in json.dumps(server.bodies[-1])


async def test_a_session_moves_between_every_vendor(start_server, matrix, override_matrix_settings):
    for name in VENDOR_MODELS:
        start_server(name, find_order)
    for name in [*VENDOR_MODELS, *reversed(VENDOR_MODELS)]:
        override_matrix_settings(MODEL=name)
        assert (await matrix.prompt("shop", "Where is order 7?")).text == REPLY


@pytest.mark.parametrize("name", VENDOR_MODELS)
async def test_a_session_continues_after_an_approval_and_after_a_failure_between_steps(start_server, matrix, name):
    refund, find = [Think("Refund."), Call("shop__refund", {"number": 7})], Call("shop__find", {"number": 7})
    start_server(
        name, [refund, [Think("Wait."), "Please confirm.", find], "Done.", [Think("Find."), find], Fail(), "Shipped."]
    )
    [call] = (await matrix.prompt("shop", "Refund order 7")).calls
    assert (await matrix.ended(await matrix.decide(call["approvalId"]))).text == "Done."
    assert (await matrix.prompt("shop", "Where is it?")).error_code == "model_unavailable"
    assert (await matrix.prompt("shop", "Well?")).text == "Shipped."


@pytest.mark.parametrize(
    ("name", "field"), [(ASTRA, "max_output_tokens"), (CLAUDE, "max_tokens"), (DEEPSEEK, "max_tokens")]
)
async def test_thinking_gets_a_larger_output_limit_and_exhausting_it_is_an_error(start_server, matrix, name, field):
    server = start_server(name, [[Think("And so on."), Stop("length")], "Four."])
    turn = await matrix.prompt("shop", "Two and two?")
    assert (turn.error_code, server.bodies[0][field]) == ("model_output_limit", 32_000)
    assert turn.frames[-1].data["usage"]["outputTokens"] > 0
    resumed = await matrix.invoke(AGENTS_MOUNT, "$resume", requestId=turn.request_id)
    assert (await matrix.ended(resumed["requestId"])).text == "Four."


@pytest.mark.parametrize(
    ("name", "field", "expected"),
    [
        (ASTRA, "reasoning", {"effort": "high", "summary": "auto"}),
        (CLAUDE, "output_config", {"effort": "high"}),
        (DEEPSEEK, "reasoning_effort", "high"),
    ],
)
async def test_reasoning_effort_takes_each_protocols_form(start_server, matrix, name, field, expected):
    server = start_server(name, reasoning_effort="high")
    await matrix.prompt("shop", "Hello")
    assert server.bodies[0][field] == expected


async def test_thinking_that_is_not_replayed_does_not_trim_the_history(start_server, matrix):
    start_server(CLAUDE, lambda model_input: [Think("Hm. " * 5000), "OK."], context_tokens=20_000)
    assert [get_notices(await matrix.prompt("shop", "Hello")) for _ in range(5)] == [[]] * 5
