"""Turns and background jobs continue on a fallback model after an outage."""

import socket

import pytest

from agents.providers import fallbacks
from agents.testing.model import Call, Fail, Pause, ScriptedModel, Stop, Think
from agents.turns.summaries import extend_summary
from conversation.db.connections import run_in_db
from conversation.models import Session
from conversation.transcript import get_end_position
from memory.models import Memory
from tests.agents.providers.wire import HELLO
from tests.agents.turns.helpers import load_transcript
from tests.agents.vendors.helpers import ASTRA, CLAUDE, DEEPSEEK, GEMINI, find_order, get_notices, get_outputs
from tests.memory.support import run_jobs

pytestmark = pytest.mark.usefixtures("shop")


def get_models(turn):
    return [output["model"] for output in get_outputs(turn)]


@pytest.mark.parametrize("failure", [Fail("Overloaded", 529), Fail("Slow down", 429), Stop(), "silence"])
async def test_a_model_that_is_down_is_skipped_until_it_is_probed(
    start_server, matrix, override_matrix_settings, monkeypatch, failure
):
    primary = start_server(CLAUDE, [Pause() if failure == "silence" else failure, "Back."], fallbacks=[ASTRA])
    start_server(ASTRA, lambda model_input: "From the fallback.")
    override_matrix_settings(MODEL_SILENCE_SECONDS=2)

    first, second = [await matrix.prompt("shop", "Hello") for _ in range(2)]
    assert (first.text, get_models(first), get_notices(first)) == ("From the fallback.", [ASTRA], ["model_fallback"])
    assert (second.frames[1].data["model"], get_models(second), len(primary.bodies)) == (ASTRA, [ASTRA], 1)

    later = fallbacks.monotonic() + fallbacks.FIRST_SKIP_SECONDS
    monkeypatch.setattr(fallbacks, "monotonic", lambda: later)
    assert (await matrix.prompt("shop", "Hello")).text == "Back."


async def test_an_unreachable_model_falls_back(start_server, matrix):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        start_server(ASTRA, fallbacks=[CLAUDE], base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        start_server(CLAUDE)
        turn = await matrix.prompt("shop", "Hello")
    assert (get_models(turn), turn.frames[2].data["code"]) == ([CLAUDE], "model_unreachable")


@pytest.mark.parametrize("failure", [Stop(), Fail()])
@pytest.mark.parametrize(
    "continuation", [" flows north.", "the river flows north.", "We know that the river flows north."]
)
@pytest.mark.parametrize(("name", "fallback_name"), [(ASTRA, CLAUDE), (CLAUDE, DEEPSEEK), (DEEPSEEK, ASTRA)])
async def test_an_interrupted_reply_continues_without_repeated_text(
    start_server, matrix, name, fallback_name, continuation, failure
):
    start_server(name, [[Think("Hm."), "We know that the river", failure]], fallbacks=[fallback_name])
    fallback = start_server(fallback_name, [[Think("Go on."), continuation], "Welcome."])
    turn, expected = await matrix.prompt("shop", "Which way?"), "We know that the river flows north."

    assert (turn.phase, turn.text, turn.frames[-1].data["text"]) == ("done", expected, expected)
    assert await load_transcript(turn.session_id) == [("user", "Which way?"), ("assistant", expected)]
    assert fallback.inputs[0].entries[1].content == "We know that the river"
    assert turn.frames[-1].data["usage"]["inputTokens"] > get_outputs(turn)[0]["usage"]["inputTokens"]
    assert (await matrix.prompt("shop", "Thanks")).text == "Welcome."


@pytest.mark.parametrize("fallback_name", [ASTRA, DEEPSEEK, GEMINI])
async def test_a_fallback_takes_over_between_tool_steps_and_no_call_is_repeated(start_server, matrix, fallback_name):
    start_server(CLAUDE, [[Think("Find."), Call("shop__find", {"number": 7})], Fail()], fallbacks=[fallback_name])
    start_server(fallback_name, find_order)
    turn = await matrix.prompt("shop", "Where is order 7?")
    assert (turn.text, len(turn.calls), get_models(turn)) == ("It has shipped.", 1, [CLAUDE, fallback_name])


async def test_the_input_is_fitted_to_a_smaller_fallback_without_tools(start_server, matrix):
    start_server(CLAUDE, [*["OK."] * 8, Fail()], fallbacks=["openai:small"])
    small = start_server("openai:small", context_tokens=3000, tools=False)
    turns = [await matrix.prompt("shop", f"Turn {number}. " + "word " * 300) for number in range(9)]
    assert [get_notices(turn) for turn in turns[-2:]] == [[], ["model_fallback", "history_trimmed"]]
    assert not small.inputs[0].tools
    assert 0 < sum(entry.tokens for entry in small.inputs[0].entries) < 3000


async def test_a_wrong_key_is_reported_and_not_hidden_by_a_fallback(start_server, matrix):
    start_server(CLAUDE, [Fail("Bad key", 401)], fallbacks=[ASTRA])
    fallback = start_server(ASTRA)
    assert ((await matrix.prompt("shop", "Hello")).error_code, fallback.bodies) == ("model_auth", [])


async def test_when_every_model_fails_the_next_turn_still_tries_them(start_server, matrix):
    start_server(CLAUDE, [Fail("Slow down", 429), "Back."], fallbacks=[ASTRA, DEEPSEEK])
    start_server(ASTRA, [Fail("Bad key", 401)])
    last = start_server(DEEPSEEK, [Fail()])
    assert ((await matrix.prompt("shop", "Hello")).error_code, len(last.bodies)) == ("model_rate_limited", 1)
    assert (await matrix.prompt("shop", "Hello")).text == "Back."


async def test_fact_extraction_uses_the_fallback(start_server, matrix, override_matrix_settings):
    start_server(CLAUDE, ["Noted.", Fail()], fallbacks=[ASTRA])
    start_server(ASTRA, ['{"facts": [{"message": 1, "fact": "The user lives in Bremen."}]}'])
    override_matrix_settings(EXTRACT_FACTS=True)
    await matrix.prompt("shop", "I live in Bremen.")
    await run_jobs(matrix)
    assert await run_in_db(Memory.objects.filter(kind="fact", content__contains="Bremen").exists)


async def test_an_unknown_error_in_one_stream_does_not_skip_the_model_for_later_calls():
    chain = [ScriptedModel([["So", Fail("Something odd.", 0)], "Primary."]), ScriptedModel(["Fallback."])]
    replies = [await fallbacks.complete_with_fallbacks(chain, HELLO) for _ in range(2)]
    assert [reply.entry.content for reply in replies] == ["Fallback.", "Primary."]


async def test_a_small_fallback_does_not_shorten_what_is_summarised(start_server, matrix):
    primary = start_server(CLAUDE, fallbacks=["openai:small"])
    start_server("openai:small", context_tokens=4096)
    turns = [await matrix.prompt("shop", f"Turn {number}. " + "word " * 2400) for number in range(8)]
    session = await run_in_db(Session.objects.get, key=turns[0].session_id)
    await extend_summary(session.pk, await run_in_db(get_end_position, session), "")
    assert "Turn 0." in primary.inputs[8].entries[0].content
