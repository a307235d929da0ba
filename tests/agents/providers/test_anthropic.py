"""Requests and streams of the Messages API."""

import json

import pytest

from agents.providers.base import ModelInput
from conversation.entries import Entry, Usage
from tests.agents.providers.wire import FIND, HELLO, KEY, build_call_entry, build_result_entry, encode_event

MODEL = "anthropic:test"
CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}


def encode_named_event(event_type, **fields):
    return f"event: {event_type}\n".encode() + encode_event({"type": event_type, **fields})


def build_block(index, start, *deltas):
    return [
        encode_named_event("content_block_start", index=index, content_block=start),
        *(encode_named_event("content_block_delta", index=index, delta=delta) for delta in deltas),
        encode_named_event("content_block_stop", index=index),
    ]


def build_text_block(*chunks):
    return build_block(0, {"type": "text", "text": ""}, *({"type": "text_delta", "text": chunk} for chunk in chunks))


def build_tool_use_block(index, call_id, *chunks):
    start = {"type": "tool_use", "id": call_id, "name": "find", "input": {}}
    return build_block(index, start, *({"type": "input_json_delta", "partial_json": chunk} for chunk in chunks))


def build_message(*events, stop="end_turn"):
    usage = {
        "input_tokens": 10,
        "output_tokens": 1,
        "cache_read_input_tokens": 200,
        "cache_creation_input_tokens": 30,
    }
    return [
        encode_named_event("message_start", message={"role": "assistant", "content": [], "usage": usage}),
        encode_named_event("ping"),
        *events,
        encode_named_event(
            "message_delta", delta={"stop_reason": stop}, usage={"output_tokens": 7, "input_tokens": None}
        ),
        encode_named_event("message_stop"),
    ]


async def test_text_and_cumulative_usage(stream_reply, server, settings):
    prices = {"input": 4, "output": 20, "cache_read": 0.5, "cache_write": 5}
    settings.MATRIX = {"MODEL_OPTIONS": {MODEL: {"prices": prices}}}
    citation = encode_named_event("content_block_delta", index=0, delta={"type": "citations_delta", "citation": {}})

    outcome = await stream_reply(build_message(*build_text_block("Hi \ud83d", "\ude00"), citation), model=MODEL)

    assert outcome.text == "Hi 😀"
    cost = (10 * 4 + 7 * 20 + 200 * 0.5 + 30 * 5) / 1e6
    assert outcome.reply.usage == Usage(240, 7, cost, 200, (240 * 4 + 7 * 20) / 1e6 - cost)
    assert (server.requests[0].path, server.requests[0].headers["Authorization"]) == ("/v1/messages", f"Bearer {KEY}")


async def test_the_request_groups_results_and_marks_the_cache(stream_reply, server):
    entries = [
        *HELLO.entries,
        build_call_entry(("a", "find", '{"number": 1}'), ("functions.find:1", "find", "{oops"), content="\n"),
        build_result_entry("a", "Shipped"),
        build_result_entry("functions.find:1", "", failed=True),
        Entry("system", "Approved."),
    ]
    await stream_reply(
        build_message(), model_input=ModelInput("Be brief.", entries, [FIND], cache_key="session"), model=MODEL
    )

    calls = [
        {"type": "tool_use", "id": "a", "name": "find", "input": {"number": 1}},
        {"type": "tool_use", "id": "call_1", "name": "find", "input": {"invalid_json": "{oops"}},
    ]
    shipped = [{"type": "text", "text": "Shipped"}]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": shipped, "is_error": False},
        {
            "type": "tool_result",
            "tool_use_id": "call_1",
            "content": [{"type": "text", "text": "(empty)"}],
            "is_error": True,
            **CACHE_MARKER,
        },
        {"type": "text", "text": "Approved.", **CACHE_MARKER},
    ]
    assert server.bodies[0] == {
        "model": "test",
        "max_tokens": 8192,
        "stream": True,
        "system": [{"type": "text", "text": "Be brief.", **CACHE_MARKER}],
        "tools": [{"name": "find", "description": FIND.description, "input_schema": FIND.parameters, **CACHE_MARKER}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
            {"role": "assistant", "content": calls},
            {"role": "user", "content": results},
        ],
    }
    assert json.dumps(server.bodies[0]).count("cache_control") == 4


async def test_signed_thinking_is_replayed_with_its_calls(stream_reply, server):
    thinking = build_block(
        0,
        {"type": "thinking", "thinking": ""},
        {"type": "thinking_delta", "thinking": "Hmm"},
        {"type": "signature_delta", "signature": "signed"},
    )
    redacted = {"type": "redacted_thinking", "data": "secret"}
    events = [
        *thinking,
        *build_block(1, redacted),
        *build_tool_use_block(2, "a", '{"number"', ": 1}"),
        *build_tool_use_block(3, "b", ""),
    ]
    outcome = await stream_reply(build_message(*events, stop="tool_use"), model=MODEL)
    assert outcome.thinking == "Hmm"
    assert outcome.calls == [("find", '{"number": 1}'), ("find", "{}")]

    model_input = ModelInput(
        HELLO.system, [*HELLO.entries, outcome.reply.entry, build_result_entry("a"), build_result_entry("b")], [FIND]
    )
    await stream_reply(build_message(), model_input=model_input, model=MODEL)
    await stream_reply(build_message(), model_input=model_input, model="anthropic:other")

    same_model, other_model = (body["messages"][1]["content"] for body in server.bodies[1:])
    assert same_model[:2] == [{"type": "thinking", "thinking": "Hmm", "signature": "signed"}, redacted]
    assert [part["type"] for part in other_model] == ["tool_use", "tool_use"]


@pytest.mark.parametrize("stop", ["max_tokens", "model_context_window_exceeded", "pause_turn"])
async def test_a_limit_truncates_the_reply(stream_reply, stop):
    outcome = await stream_reply(
        build_message(*build_text_block("Hi"), *build_tool_use_block(1, "a", '{"nu'), stop=stop), model=MODEL
    )
    assert outcome.reply.truncated
    assert outcome.reply.entry == Entry("assistant", "Hi")


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ([], "model_interrupted"),
        (
            [encode_named_event("error", error={"type": "overloaded_error", "message": "Overloaded"})],
            "model_unavailable",
        ),
        (build_message(stop="refusal")[-2:], "model_refused"),
    ],
)
async def test_a_failure_midway_keeps_the_text(stream_reply, ending, code):
    outcome = await stream_reply([*build_message(*build_text_block("So far"))[:-2], *ending], model=MODEL)
    assert (outcome.text, outcome.error.code) == ("So far", code)
