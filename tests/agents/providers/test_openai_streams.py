"""Requests and streams of Chat Completions, in the dialects of compatible servers."""

import json

import pytest

from agents.providers import get_provider
from agents.providers.base import ModelInput
from conversation.entries import Entry, Usage
from tests.agents.providers.wire import (
    CLOSE_CONNECTION,
    DONE,
    FIND,
    HELLO,
    KEY,
    STOP,
    build_call_entry,
    build_result_entry,
    encode_call_chunk,
    encode_chunk,
    encode_event,
)


async def test_the_request_is_a_chat_completion(stream_reply, server):
    outcome = await stream_reply([encode_chunk(content="Hi"), encode_chunk(content=" there"), STOP])

    assert outcome.text == "Hi there"
    assert server.requests[0].path == "/v1/chat/completions"
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert server.requests[0].content_type == "application/json"
    function = {"name": "find", "description": FIND.description, "parameters": FIND.parameters}
    assert server.bodies[0] == {
        "model": "test",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}],
        "tools": [{"type": "function", "function": function}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 8192,
    }


async def test_deltas_of_one_read_are_joined(stream_reply):
    outcome = await stream_reply([b"".join(encode_chunk(content=f"{n} ") for n in range(20)) + STOP])
    assert len(outcome.deltas) == 1


async def test_reasoning_models_get_the_newer_limit_field(stream_reply, server, settings):
    settings.MATRIX = {"MODEL_OPTIONS": {"openai:o3-mini": {"api": "chat"}}}
    await stream_reply([STOP], model="openai:o3-mini", model_input=ModelInput("", HELLO.entries, max_tokens=50))
    assert server.bodies[0]["max_completion_tokens"] == 50
    assert "max_tokens" not in server.bodies[0]


@pytest.mark.parametrize(
    "writes",
    [
        pytest.param([b": OPENROUTER PROCESSING\n\n", encode_chunk(content="Hi"), b": ping\n", STOP], id="comments"),
        pytest.param([encode_event({"id": "", "choices": []}), encode_chunk(content="Hi"), STOP], id="no-choices"),
        pytest.param([encode_chunk(content="Hi"), encode_event({"choices": [{"index": 0}]}), STOP], id="no-delta"),
        pytest.param([encode_chunk(content=None, tool_calls=None), encode_chunk(content="Hi"), STOP], id="nulls"),
        pytest.param([encode_chunk(content="Hi"), encode_chunk("stop")], id="no-done"),
        pytest.param([encode_chunk("stop", content="Hi").strip()], id="no-last-blank-line"),
        pytest.param([encode_chunk(content="Hi"), encode_chunk("stop"), CLOSE_CONNECTION], id="closes-before-usage"),
        pytest.param([(encode_chunk(content="Hi") + STOP).replace(b"\n", b"\r\n")], id="crlf"),
        pytest.param([(encode_chunk(content="Hi") + STOP).replace(b"data: ", b"data:")], id="no-space"),
        pytest.param([encode_chunk(refusal="Hi"), STOP], id="refusal"),
        pytest.param([b'{"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}'], id="whole"),
    ],
)
async def test_dialects_give_the_same_reply(stream_reply, writes):
    assert (await stream_reply(writes)).reply.entry == Entry("assistant", "Hi")


@pytest.mark.parametrize(
    ("writes", "text"),
    [
        ([encode_chunk(content="a\x00b")], "a\ufffdb"),
        ([encode_chunk(content="a\ud83d"), encode_chunk(content="\ude00b")], "a😀b"),
        ([encode_chunk(content="a\ud83d"), encode_chunk(content="b\ud83d")], "a\ufffdb\ufffd"),
        ([b'data: {"choices": [{"delta": {"content": "\xc3', b'\xa9"}}]}\n\n'], "é"),
        ([b'data: {"choices": [{"delta": {"content": "\xff"}}]}\n\n'], "\ufffd"),
    ],
)
async def test_text_is_cleaned(stream_reply, writes, text):
    assert (await stream_reply([*writes, STOP])).text == text


@pytest.mark.parametrize(
    "writes",
    [
        [encode_chunk(reasoning="Hmm"), encode_chunk(content="Hi")],
        [encode_chunk(reasoning_content="Hmm"), encode_chunk(content="Hi")],
        [encode_chunk(reasoning="Hmm", reasoning_content="Hmm"), encode_chunk(content="Hi")],
        [encode_chunk(content=text) for text in ("<th", "ink>Hmm</", "think>", "\n\n", "Hi")],
    ],
)
async def test_thinking_is_separated_from_the_text(stream_reply, writes):
    outcome = await stream_reply([*writes, STOP])
    assert (outcome.thinking, outcome.text) == ("Hmm", "Hi")


ARGUMENTS_1, ARGUMENTS_2 = '{"number": 1}', '{"number": 2}'


@pytest.mark.parametrize(
    "writes",
    [
        pytest.param(
            [
                encode_call_chunk("find", "", index=0, id="a"),
                encode_call_chunk("find", ARGUMENTS_2[:4], index=1, id="b"),
                encode_call_chunk(None, ARGUMENTS_1, index=0),
                encode_call_chunk(None, ARGUMENTS_2[4:], index=1),
            ],
            id="interleaved",
        ),
        pytest.param(
            [encode_call_chunk("find", ARGUMENTS_1, id="a"), encode_call_chunk("find", ARGUMENTS_2, id="b")],
            id="no-index",
        ),
        pytest.param(
            [
                encode_call_chunk("find", ARGUMENTS_1, index=0, id="a"),
                encode_call_chunk("find", ARGUMENTS_2, index=0, id="b"),
            ],
            id="same-index",
        ),
        pytest.param(
            [encode_call_chunk("find", ARGUMENTS_1), encode_call_chunk("find", ARGUMENTS_2, id="")], id="no-index-or-id"
        ),
        pytest.param(
            [
                encode_call_chunk("find", ARGUMENTS_1, index=0, id="a"),
                encode_call_chunk("find", ARGUMENTS_2, index=1, id="a"),
            ],
            id="same-id",
        ),
        pytest.param(
            [
                encode_call_chunk("find", ARGUMENTS_1[:3], id="a"),
                encode_call_chunk("find", ARGUMENTS_1[3:], id="a"),
                encode_call_chunk("find", ARGUMENTS_2, id="b"),
            ],
            id="repeated-name",
        ),
        pytest.param(
            [
                encode_call_chunk("find", json.loads(ARGUMENTS_1), id="a"),
                encode_call_chunk("find", ARGUMENTS_2, id="b"),
            ],
            id="object",
        ),
    ],
)
async def test_parallel_calls_are_parsed_in_each_dialect(stream_reply, writes):
    outcome = await stream_reply([*writes, STOP])  # Gemini ends even these with "stop"
    assert outcome.calls == [("find", ARGUMENTS_1), ("find", ARGUMENTS_2)]
    assert len({call.id for call in outcome.reply.entry.calls} - {""}) == 2


@pytest.mark.parametrize("arguments", [None, "", " "])
async def test_a_call_without_arguments_has_an_empty_object(stream_reply, arguments):
    assert (await stream_reply([encode_call_chunk("find", arguments), STOP])).calls == [("find", "{}")]


@pytest.mark.parametrize(("arguments", "expected"), [(ARGUMENTS_1, ARGUMENTS_1), (None, "{}")])
async def test_another_name_starts_another_call_even_after_one_without_arguments(stream_reply, arguments, expected):
    outcome = await stream_reply([encode_call_chunk("list"), encode_call_chunk("find", arguments), STOP])
    assert outcome.calls == [("list", "{}"), ("find", expected)]


async def test_only_legal_unused_ids_are_kept(stream_reply):
    model_input = ModelInput(
        "", [*HELLO.entries, build_call_entry(("call_0", "find", "{}")), build_result_entry("call_0")], [FIND]
    )
    writes = [encode_call_chunk("find", id=call_id) for call_id in ("fine", "call_0", "functions.find:0")]
    preserved, *generated = [
        call.id for call in (await stream_reply([*writes, STOP], model_input=model_input)).reply.entry.calls
    ]
    assert preserved == "fine"
    assert all(call_id.isalnum() for call_id in generated)


async def test_the_output_limit_drops_a_half_written_call(stream_reply):
    outcome = await stream_reply(
        [
            encode_call_chunk("find", ARGUMENTS_1, id="a"),
            encode_call_chunk("find", '{"nu', id="b"),
            encode_chunk("length"),
        ]
    )
    assert outcome.reply.truncated
    assert outcome.calls == [("find", ARGUMENTS_1)]


async def test_a_malformed_call_does_not_break_the_next_request(stream_reply, server):
    entry = (await stream_reply([encode_call_chunk("orders.find", "{oops", id="a"), STOP])).reply.entry
    assert entry.calls[0].arguments == "{oops"

    await stream_reply([STOP], model_input=ModelInput("", [*HELLO.entries, entry, build_result_entry("a")], [FIND]))

    sent_function = server.bodies[1]["messages"][1]["tool_calls"][0]["function"]
    assert sent_function["name"] == "orders_find"
    assert json.loads(sent_function["arguments"]) == {"invalid_json": "{oops"}


@pytest.mark.parametrize("reasoning", ["Hmm", ""])
async def test_opaque_fields_are_replayed_to_their_own_model_only(stream_reply, server, reasoning):
    signature = {"google": {"thought_signature": "abc"}}
    writes = [
        encode_chunk(reasoning_content=reasoning),
        encode_call_chunk("find", ARGUMENTS_1, id="a", extra_content=signature),
        STOP,
    ]
    model_input = ModelInput(
        "", [*HELLO.entries, (await stream_reply(writes)).reply.entry, build_result_entry("a")], [FIND]
    )

    for model in ("openai:test", "openai:other", "openai:deepseek-chat"):
        await stream_reply([STOP], model_input=model_input, model=model)

    same_model, other_model, deepseek = (body["messages"][1] for body in server.bodies[1:])
    assert (same_model["reasoning_content"], same_model["tool_calls"][0]["extra_content"]) == (reasoning, signature)
    assert "reasoning_content" not in other_model
    assert "extra_content" not in other_model["tool_calls"][0]
    assert deepseek["reasoning_content"] == ""


async def test_usage_is_priced(stream_reply, settings):
    prices = {"input": 2, "output": 10, "cache_read": 0.5}
    settings.MATRIX = {"MODEL_OPTIONS": {"openai:test": {"prices": prices}}}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    outcome = await stream_reply(
        [encode_chunk("stop", content="Hi"), encode_event({"choices": [], "usage": usage}), DONE]
    )
    cost = (600 * 2 + 400 * 0.5 + 100 * 10) / 1e6
    assert outcome.reply.usage == Usage(1000, 100, cost, 400, (1000 * 2 + 100 * 10) / 1e6 - cost)


async def test_missing_usage_is_estimated(stream_reply):
    model_input = ModelInput("word " * 1000, HELLO.entries)
    usage = (await stream_reply([encode_chunk(content="word " * 100), STOP], model_input=model_input)).reply.usage
    assert 1000 <= usage.input_tokens <= 2000
    assert 100 <= usage.output_tokens <= 200


async def test_content_as_a_list_of_parts_gives_the_reply_and_its_reasoning(stream_reply):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}
    outcome = await stream_reply(
        [encode_chunk(content=[thinking]), encode_chunk(content=[{"type": "text", "text": "Hi"}]), STOP]
    )
    assert (outcome.thinking, outcome.text) == ("Hmm", "Hi")


async def test_reasoning_without_an_opening_tag_is_retracted_once_and_then_expected(stream_reply):
    writes = [*(encode_chunk(content=text) for text in ("Two and ", "two.</th", "ink>\n\nFour.")), STOP]
    first = await stream_reply(writes)
    assert (first.thinking, first.reply.entry.content) == ("Two and two.", "Four.")

    events = [event async for event in get_provider("openai:test").stream(HELLO)]
    assert [event.text for event in events[:-1] if not event.thinking] == ["Four."]
    for expected_thinking in ("Plain.", ""):
        outcome = await stream_reply([encode_chunk(content="Plain."), STOP])
        assert (outcome.thinking, outcome.text) == (expected_thinking, "Plain.")


@pytest.mark.parametrize(
    ("prompt", "reply"), [("Hello", "Use `</think>` here."), ("What is </think>?", "Well, </think> ends it.")]
)
async def test_a_quoted_closing_tag_is_text(stream_reply, prompt, reply):
    outcome = await stream_reply(
        [encode_chunk(content=reply), STOP], model_input=ModelInput("", [Entry("user", prompt)])
    )
    assert outcome.text == reply


async def test_thinking_in_the_total_and_cache_writes_are_counted_and_priced(stream_reply, settings):
    settings.MATRIX = {"MODEL_OPTIONS": {"openai:test": {"prices": {"input": 2, "output": 10, "cache_write": 3}}}}
    details = {"cache_write_tokens": 80}
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 1105, "prompt_tokens_details": details}
    reported_usage = (
        await stream_reply([encode_chunk("stop", content="Hi"), encode_event({"choices": [], "usage": usage}), DONE])
    ).reply.usage
    assert (reported_usage.output_tokens, reported_usage.cost) == (1005, (20 * 2 + 80 * 3 + 1005 * 10) / 1e6)
    assert reported_usage.cache_saving == pytest.approx(-80 / 1e6)


async def test_reasoning_details_are_replayed_joined_within_the_turn(stream_reply, server):
    details = [
        {"type": "reasoning.text", "index": 0, **fields}
        for fields in ({"text": "H"}, {"text": "m"}, {"signature": "s"})
    ]
    writes = [
        *(encode_chunk(reasoning_details=[detail]) for detail in details),
        encode_call_chunk("find", ARGUMENTS_1, id="a"),
        STOP,
    ]
    await stream_reply(
        [STOP],
        model_input=ModelInput(
            "", [*HELLO.entries, (await stream_reply(writes)).reply.entry, build_result_entry("a")], [FIND]
        ),
    )
    expected = {"type": "reasoning.text", "index": 0, "text": "Hm", "signature": "s"}
    assert server.bodies[1]["messages"][1]["reasoning_details"] == [expected]


async def test_claude_behind_a_gateway_gets_cache_marks(stream_reply, server):
    entries = [Entry("user", "One"), Entry("assistant", "Two"), Entry("user", "Three")]
    await stream_reply(
        [STOP], model_input=ModelInput("", entries, cache_key="session"), model="openai:anthropic/claude-sonnet-5"
    )
    assert ["cache_control" in str(message) for message in server.bodies[0]["messages"]] == [False, True, True]


@pytest.mark.parametrize("ending", [[encode_chunk("length")], []])
async def test_untagged_reasoning_that_is_cut_off_never_becomes_the_reply(stream_reply, ending):
    await stream_reply([encode_chunk(content="Hm.</think>Four."), STOP])
    for _ in range(2):
        outcome = await stream_reply([encode_chunk(content="Private reasoning about"), *ending])
        assert (outcome.thinking, outcome.text) == ("Private reasoning about", "")


async def test_a_lone_closing_tag_is_text_after_reasoning_in_a_field(stream_reply):
    reply = "It ends its reasoning with </think> and then answers."
    outcome = await stream_reply([encode_chunk(reasoning_content="Hm."), encode_chunk(content=reply), STOP])
    assert outcome.text == reply


async def test_a_tag_in_an_earlier_turn_does_not_keep_reasoning_in_the_reply(stream_reply):
    entries = [Entry("user", "What is <think>?"), Entry("assistant", "It pairs with </think>."), *HELLO.entries]
    outcome = await stream_reply([encode_chunk(content="Hm.</think>Four."), STOP], model_input=ModelInput("", entries))
    assert outcome.text == "Four."
