"""Event shapes from the vendors' SDK types and from compatible servers."""

import json

import pytest

from agents.providers.sse import EventSplitter
from conversation.entries import Reasoning
from tests.agents.providers.wire import DONE, STOP, encode_call_chunk, encode_chunk, encode_event

CLAUDE, GPT = "anthropic:claude-sonnet-5-6", "openai:gpt-6.3-astra"


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("read_size", [1, 2, 1000])
def test_splitter_handles_a_bom_pings_and_each_line_ending(line_ending, read_size):
    body = b"\xef\xbb\xbfdata: 1\n\nevent: ping\ndata: ping\n\ndata:  \n\ndata: [DONE] \n\n".replace(b"\n", line_ending)
    splitter = EventSplitter()
    reads = [body[start : start + read_size] for start in range(0, len(body), read_size)]
    assert [payload for data in reads for payload in splitter.feed(data)] + splitter.end() == [b"1", b"[DONE]"]


@pytest.mark.parametrize("model", ["openai:test", GPT, CLAUDE])
@pytest.mark.parametrize("data", [b"GPU lost", b'{"message": "GPU lost"}', b'{"type": "error", "message": "GPU lost"}'])
async def test_error_event_is_reported_with_its_text(stream_reply, model, data):
    outcome = await stream_reply([b"event: error\ndata: %b\n\n" % data], model=model)
    assert "GPU lost" in outcome.error.message


@pytest.mark.parametrize(
    ("last_event", "expected_code"),
    [
        (encode_event({"object": "error", "message": "Busy", "code": 503}), "model_unavailable"),
        (encode_event({"choices": [], "x_groq": {"error": "over_capacity"}}), "model_error"),
        (encode_chunk("content_filter: RECITATION"), "model_refused"),
    ],
)
async def test_chat_error_shapes(stream_reply, last_event, expected_code):
    assert (await stream_reply([encode_chunk(content="Hi"), last_event, STOP])).error.code == expected_code


async def test_chat_content_of_other_json_types(stream_reply):
    contents = [1, 0, " ", True, [" a", {"text": "b"}], {"type": "text", "text": "c"}]
    chunks = [encode_chunk(content=content, reasoning={"effort": "low"}) for content in contents]
    outcome = await stream_reply([b"data: null\n\n", *chunks, STOP])
    assert (outcome.text, outcome.thinking) == ("10 true abc", "")


@pytest.mark.parametrize(
    "chunks",
    [
        [encode_call_chunk("find", '{"a":', index=0, id=7), encode_call_chunk(None, " 1}")],
        [encode_call_chunk("find", '{"a":', index=0, id="x"), encode_call_chunk(None, " 1}", index=0, id="y")],
        [encode_call_chunk("", "", index=0, id=""), encode_call_chunk("find", '{"a": 1}', index="1", id="x")],
        [
            encode_chunk(function_call={"name": "find", "arguments": '{"a":'}),
            encode_chunk(function_call={"arguments": " 1}"}),
        ],
    ],
    ids=["index only at first", "changing id", "empty placeholder", "function_call"],
)
async def test_chat_call_shapes(stream_reply, chunks):
    assert (await stream_reply([*chunks, STOP])).calls == [("find", '{"a": 1}')]


COUNTS = {"prompt_tokens": 100, "completion_tokens": 5}


@pytest.mark.parametrize(
    "fields",
    [
        {"usage": {"prompt_tokens": 100.0, "completion_tokens": "5", "prompt_cache_hit_tokens": 64}},
        {"x_groq": {"usage": COUNTS | {"prompt_tokens_details": {"cached_tokens": 64}}}},
        {"choices": [{"finish_reason": "stop", "usage": COUNTS | {"cached_tokens": 64}}]},
    ],
)
async def test_chat_usage_shapes_survive_a_later_empty_usage(stream_reply, fields):
    usage = (
        await stream_reply([encode_chunk(content="Hi"), encode_event(fields), encode_event({"usage": {}}), STOP])
    ).reply.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == (100, 5, 64)


@pytest.mark.parametrize("reason", ["length", "MAX_TOKENS", "model_context_window_exceeded"])
async def test_chat_truncation_survives_a_later_stop(stream_reply, reason):
    assert (await stream_reply([encode_chunk(reason, content="Hi"), STOP])).reply.truncated


async def test_chat_reasoning_only_in_details(stream_reply):
    details = [{"type": "reasoning.text", "text": "Hm."}]
    outcome = await stream_reply([encode_chunk(reasoning_details=details), encode_chunk("stop", content="Hi"), DONE])
    assert outcome.thinking == "Hm."


def build_block(index, block_type, *deltas, incomplete=None, **fields):
    return [
        {"type": "content_block_start", "index": index, "content_block": {"type": block_type, **fields}},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index, "incomplete": incomplete},
    ]


def build_message(*events, stop_reason="end_turn", usage=None):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 9}}}
    end = {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage or {"output_tokens": 3}}
    return [b"".join(map(encode_event, [start, *events, end, {"type": "message_stop"}]))]


def build_text_delta(text):
    return {"type": "text_delta", "text": text}


async def test_messages_server_blocks_are_neither_text_nor_calls(stream_reply):
    body = build_message(
        *build_block(0, "compaction", {"type": "compaction_delta", "content": "Earlier."}, content=None),
        *build_block(1, "server_tool_use", {"partial_json": "{}"}, id="s", name="web_search", input={}),
        *build_block(2, "web_search_tool_result", content=[{"type": "web_search_result"}]),
        *build_block(3, "future", {"type": "future_delta", "text": "Hidden."}),
        *build_block(4, "text", {"type": "citations_delta", "citation": {}}, build_text_delta("Hi"), citations=[]),
    )
    outcome = await stream_reply(body, model=CLAUDE)
    assert (outcome.text, outcome.calls) == ("Hi", [])


async def test_messages_fallback_discards_earlier_thinking_and_calls(stream_reply):
    body = build_message(
        *build_block(0, "thinking", {"thinking": "Hm."}, {"signature": "s"}),
        *build_block(1, "tool_use", id="a", name="declined"),
        *build_block(2, "text", build_text_delta("One "), incomplete=True),
        *build_block(2, "fallback", to={"model": "other"}),
        *build_block(3, "text", build_text_delta("two")),
        *build_block(4, "tool_use", id="b", name="find"),
    )
    outcome = await stream_reply(body, model=CLAUDE)
    assert (outcome.text, outcome.calls) == ("One two", [("find", "{}")])
    assert not any(isinstance(part, Reasoning) for part in outcome.reply.entry.parts)


@pytest.mark.parametrize("stop_reason", ["server_timeout", "compaction"])
async def test_messages_incomplete_call_is_not_run(stream_reply, stop_reason):
    block = build_block(0, "tool_use", {"partial_json": "{}"}, id="a", name="find", incomplete=True)
    outcome = await stream_reply(build_message(*block, stop_reason=stop_reason), model=CLAUDE)
    assert (outcome.calls, outcome.reply.truncated) == ([], True)


async def test_messages_from_a_gateway_without_indexes_or_a_stop_reason(stream_reply):
    body = build_message(
        {"type": None},
        *build_block(None, "thinking", {"thinking": "Hm."}, build_text_delta("Hi")),
        stop_reason=None,
        usage={"input_tokens": 0, "output_tokens": 3},
    )
    outcome = await stream_reply(body, model=CLAUDE)
    assert (outcome.thinking, outcome.text, outcome.reply.usage.input_tokens) == ("Hm.", "Hi", 9)


async def test_messages_stop_without_a_reason_or_usage_is_an_interruption(stream_reply):
    body = [encode_event({"delta": build_text_delta("Hi")}), encode_event({"type": "message_stop"})]
    assert (await stream_reply(body, model=CLAUDE)).error.code == "model_interrupted"


MESSAGE = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hi there"}]}
CALL = {"type": "function_call", "id": "f", "call_id": "c", "name": "find", "arguments": '{"a": 1}'}


@pytest.mark.parametrize(
    ("model", "body"),
    [
        (CLAUDE, {"type": "message", "content": [{"type": "text", "text": "Hi there"}], "stop_reason": "end_turn"}),
        (GPT, {"object": "response", "status": "completed", "output": [MESSAGE]}),
    ],
)
async def test_body_that_is_not_a_stream(stream_reply, model, body):
    assert (await stream_reply([json.dumps(body).encode()], model=model)).reply.entry.content == "Hi there"


def build_event(name, **fields):
    return encode_event({"type": f"response.{name}", **fields})


@pytest.mark.parametrize(
    "events",
    [
        [build_event("output_item.done", output_index=0, item={"type": "web_search_call", "id": "w"})],
        [build_event("output_text.delta", output_index=0, delta="Hi")],
        [
            build_event("output_item.added", output_index=0, item=MESSAGE | {"content": []}),
            build_event("output_text.delta", item_id="m", delta="Hi there"),
            build_event("output_item.done", output_index=0, item=MESSAGE),
        ],
        [
            build_event("output_item.added", output_index=0, item=MESSAGE | {"id": "x", "content": []}),
            build_event("output_text.delta", output_index=0, item_id="y", delta="Hi there"),
            build_event("output_item.done", output_index=0, item=MESSAGE),
            build_event("output_item.added", output_index=1, item=CALL | {"arguments": ""}),
        ],
    ],
    ids=["only in the final event", "missing deltas", "delta without an index", "changing ids"],
)
async def test_responses_items_are_read_exactly_once(stream_reply, events):
    outcome = await stream_reply([*events, build_event("completed", response={"output": [MESSAGE, CALL]})], model=GPT)
    assert (outcome.text, outcome.calls) == ("Hi there", [("find", '{"a": 1}')])


async def test_responses_calls_that_share_an_index_and_have_no_deltas(stream_reply):
    events = [
        *(build_event("output_item.added", output_index=0, item=CALL | {"id": key, "arguments": ""}) for key in "ab"),
        build_event("function_call_arguments.done", output_index=0, item_id="a", arguments='{"a": 1}'),
        build_event("function_call_arguments.done", output_index=0, item_id="b", arguments='{"b": 2}'),
    ]
    outcome = await stream_reply([*events, build_event("done", response={})], model=GPT)
    assert outcome.calls == [("find", '{"a": 1}'), ("find", '{"b": 2}')]


async def test_responses_cancelled_status_is_an_error(stream_reply):
    outcome = await stream_reply([build_event("done", response={"status": "cancelled", "output": [CALL]})], model=GPT)
    assert "cancelled" in outcome.error.message
