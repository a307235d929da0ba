"""The `pydantic-ai:` adapter, with pydantic-ai's OpenAI and Anthropic models against loopback servers."""

import asyncio
import json
import sys
from dataclasses import replace

import msgspec
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel

from agents.checks.configuration import check_model_name as check_model
from agents.providers import get_provider, get_provider_chain
from agents.providers.base import ModelInput
from agents.providers.errors import Misconfigured
from agents.providers.fallbacks import complete_with_fallbacks
from agents.providers.pydantic_ai_adapter.errors import convert_error
from agents.testing.model import Call, Fail, Pause, Stop, Think
from agents.testing.model_server import ModelServer
from conversation.details import Details, build_details, build_entry
from conversation.entries import Entry, Reasoning, Text, ToolCall
from tests.agents.providers.wire import (
    CLOSE_CONNECTION,
    DONE,
    HELLO,
    KEY,
    STOP,
    ErrorResponse,
    build_result_entry,
    consume_stream,
    encode_call_chunk,
    encode_chunk,
)
from tests.agents.turns.conftest import isolated_registry  # noqa: F401
from tests.agents.vendors.conftest import model, owner, shop  # noqa: F401
from tests.agents.vendors.helpers import find_order

CHAT = "pydantic-ai:openai-chat:gpt-4.1-mini"
RESPONSES = "pydantic-ai:openai:gpt-6.3-astra"
CLAUDE = "pydantic-ai:anthropic:claude-sonnet-5-6"
MODELS = [CHAT, RESPONSES, CLAUDE]
TOOL_ROUND = [[Think("I need the order."), "Let me see. ", Call("find", {"number": 7})], "Shipped."]


@pytest.fixture
def vendor(monkeypatch):
    """A server that enforces the vendors' rules. It must refuse no request."""
    with ModelServer() as server:
        for name, value in server.environment.items():
            if name != "MATRIX_MODEL":
                monkeypatch.setenv(name, value)
        yield server
    assert server.refusals == []


@pytest.fixture
def create_provider(settings):
    def create_provider(name, **options):
        settings.MATRIX = {**settings.MATRIX, "MODEL_OPTIONS": {name: options}}
        return get_provider(name)

    return create_provider


async def run_tool_round(provider):
    """Return the input that follows the first reply, whose entry has been through storage."""
    entry = (await provider.complete(HELLO)).entry
    details = msgspec.json.decode(msgspec.json.encode(build_details(entry)), type=Details)
    stored_entry = build_entry(entry.role, entry.content, details)
    assert stored_entry == entry
    return replace(
        HELLO, entries=[*HELLO.entries, stored_entry, build_result_entry(entry.calls[0].id, "No such order", True)]
    )


@pytest.mark.parametrize("name", MODELS)
async def test_turns_with_tools_and_recall_run_through_the_runtime(vendor, settings, shop, matrix, name):  # noqa: F811
    settings.MATRIX = {"MODEL": name, "EMBEDDER": "none", "EXTRACT_FACTS": False}
    vendor.follow(find_order)
    for index, text in enumerate(["My parcel goes to Bremen.", "Where is my parcel?", "Hi", "And the parcel?"]):
        turn = await matrix.prompt("shop", text, new_session=index == 1)
        assert (turn.phase, turn.text) == ("done", "Let me see. It has shipped.")
        assert turn.calls[0]["result"] == {"number": 7, "status": "shipped"}
        assert turn.frames[-1].data["usage"]["cost"] > 0
    assert len(vendor.bodies) == 8


@pytest.mark.parametrize("name", [RESPONSES, CLAUDE])
async def test_reasoning_streams_and_is_stored_in_order(vendor, name):
    vendor.follow(TOOL_ROUND)
    outcome = await consume_stream(get_provider(name))
    assert (outcome.thinking, outcome.text) == ("I need the order.", "Let me see. ")
    assert [type(part) for part in outcome.reply.entry.parts] == [Reasoning, Text, ToolCall]
    assert [(name, json.loads(arguments)) for name, arguments in outcome.calls] == [("find", {"number": 7})]
    assert not outcome.reply.is_usage_estimated


@pytest.mark.parametrize(
    ("name", "other_name"),
    [(RESPONSES, "pydantic-ai:openai:gpt-6.1-sol"), (CLAUDE, "pydantic-ai:anthropic:claude-haiku-4-5")],
)
async def test_reasoning_returns_only_to_the_model_that_wrote_it(vendor, name, other_name):
    vendor.follow([*TOOL_ROUND, "Shipped."])
    model_input = await run_tool_round(get_provider(name))
    signature = model_input.entries[1].parts[0].provider_data.fields["signature"]
    await get_provider(name).complete(model_input)
    await get_provider(other_name).complete(model_input)
    own_body, other_body = map(json.dumps, vendor.bodies[1:])
    assert signature in own_body and "No such order" in own_body
    assert signature not in other_body and "I need the order." not in other_body


async def test_bound_thinking_is_omitted_after_its_prefix_changes(vendor):
    vendor.follow(TOOL_ROUND)
    model_input = await run_tool_round(get_provider(CLAUDE))
    await get_provider(CLAUDE).complete(replace(model_input, system="Be briefer."))
    _, reply, results = vendor.bodies[1]["messages"]
    assert [block["type"] for block in reply["content"]] == ["text", "tool_use"]
    assert results["content"][0]["is_error"]


async def test_refused_reasoning_is_retried_without_it(vendor):
    vendor.follow([TOOL_ROUND[0], Fail("The encrypted content could not be verified.", 400), "Shipped."])
    provider = get_provider(RESPONSES)
    assert (await consume_stream(provider, await run_tool_round(provider))).text == "Shipped."
    assert [any(item.get("type") == "reasoning" for item in body["input"]) for body in vendor.bodies[1:]] == [
        True,
        False,
    ]


@pytest.mark.parametrize("name", [RESPONSES, CLAUDE])
async def test_the_history_is_cached_while_per_turn_sections_change(vendor, name):
    history = []
    for index in range(12):
        prompt = f"Question {index}. " + "word " * 600
        entries = [*history, Entry("user", f"Recalled for turn {index}. {prompt}")]
        reply = await get_provider(name).complete(replace(HELLO, entries=entries, cache_key="session"))
        history += [Entry("user", prompt), reply.entry]
    assert reply.usage.cached_tokens > 0.8 * reply.usage.input_tokens
    assert reply.usage.cache_saving > 0


@pytest.mark.parametrize("name", [RESPONSES, CLAUDE])
async def test_nothing_is_marked_without_a_cache_key(vendor, name):
    entries = [Entry("user", "One"), Entry("assistant", "Two"), Entry("user", "Three")]
    await get_provider(name).complete(ModelInput("Be brief.", entries))
    assert not any(mark in json.dumps(vendor.bodies) for mark in ("cache_control", "prompt_cache_breakpoint"))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("steps", "code"),
    [
        (["Half a", Stop()], "model_interrupted"),
        ([Stop()], "model_interrupted"),
        ([Call("find", {"number": 7}), Stop()], "model_interrupted"),
        ([Fail("prompt is too long", 400)], "context_overflow"),
        ([Fail("Slow down.", 429)], "model_rate_limited"),
        ([Fail("Overloaded.", 503)], "model_unavailable"),
        (["Half a", Fail("Failed.", 500)], "model_unavailable"),
        ([Fail("Bad key.", 401)], "model_auth"),
        ([Fail("No such model.", 404)], "model_not_found"),
    ],
)
async def test_failures_have_matrix_codes(vendor, name, steps, code):
    vendor.follow([steps])
    assert (await consume_stream(get_provider(name))).error.code == code


@pytest.mark.parametrize("name", MODELS)
async def test_the_output_limit_marks_the_reply_truncated(vendor, name):
    vendor.follow([["Half a", Call("find", '{"num'), Stop("length")]])
    outcome = await consume_stream(get_provider(name))
    assert (outcome.text, outcome.reply.truncated, outcome.calls) == ("Half a", True, [])


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ([encode_chunk(content="Half"), DONE], "model_interrupted"),
        ([encode_chunk(content="Half"), CLOSE_CONNECTION], "model_interrupted"),
        ([encode_chunk(content="Half"), encode_chunk("content_filter"), DONE], "model_refused"),
        ([encode_chunk(content="Half"), b"data: {oops\n\n"], "model_error"),
        (ErrorResponse(429, {"error": {"code": "insufficient_quota", "message": "Pay."}}), "model_quota"),
    ],
)
async def test_broken_chat_streams_have_matrix_codes(stream_reply, answer, code):
    assert (await stream_reply(answer, model=CHAT)).error.code == code


async def test_a_disconnect_after_the_finish_reason_keeps_the_reply(stream_reply):
    outcome = await stream_reply(
        [encode_chunk(content="Hi \ud83d"), encode_chunk(content="\ude00"), encode_chunk("stop"), CLOSE_CONNECTION],
        model=CHAT,
    )
    assert (outcome.text, outcome.reply.is_usage_estimated) == ("Hi 😀", True)


async def test_provider_details_of_a_call_are_stored(stream_reply):
    extra_content = {"google": {"thought_signature": "abc"}}
    outcome = await stream_reply(
        [encode_call_chunk("find", "{}", index=0, id="a", extra_content=extra_content), STOP], model=CHAT
    )
    [call] = outcome.reply.entry.calls
    assert call.get_provider_fields(CHAT)["provider_details"] == {"extra_content": extra_content}


@pytest.mark.parametrize("writes", [[], [b": open\n\n"], [encode_chunk(content="Half")]])
async def test_silence_times_out_and_closes_the_connection(stream_reply, server, settings, writes):
    settings.MATRIX = {"MODEL_SILENCE_SECONDS": 0.5}
    assert (await stream_reply([*writes, Pause()], model=CHAT)).error.code == "model_timeout"
    await asyncio.wait_for(server.client_disconnected.hold(), 30)


@pytest.mark.parametrize("name", [CHAT, CLAUDE])
async def test_an_error_message_omits_the_key(stream_reply, name):
    error = (await stream_reply(ErrorResponse(403, {"error": {"message": f"{KEY} may not use it."}}), model=name)).error
    assert (error.code, "[key] may not use it." in error.message) == ("model_auth", True)


def test_an_error_in_the_format_of_bedrock_is_classified():
    body = {"Error": {"Code": "ValidationException", "Message": "Input is too long for requested model."}}
    error = convert_error(ModelHTTPError(400, "claude", body), get_provider(CLAUDE), "", is_streaming=False)
    assert error.code == "context_overflow"


async def test_a_fallback_takes_over_without_sdk_retries(server, create_provider):
    create_provider(CHAT, fallbacks=["openai:test"])
    server.responses = [ErrorResponse(503, {}), [encode_chunk(content="Hi"), STOP]]
    assert (await complete_with_fallbacks(get_provider_chain(CHAT), HELLO)).entry.content == "Hi"
    assert [body["model"] for body in server.bodies] == ["gpt-4.1-mini", "test"]


async def test_options_reach_the_request(vendor, create_provider):
    body = {"openai_text_verbosity": "low", "metadata": {"team": "shop"}}
    await create_provider(RESPONSES, output_tokens=500, reasoning_effort="high", body=body).complete(HELLO)
    [sent] = vendor.bodies
    assert (sent["max_output_tokens"], sent["reasoning"]["effort"], sent["store"]) == (500, "high", False)
    assert (sent["text"]["verbosity"], sent["metadata"]) == ("low", {"team": "shop"})


@pytest.mark.parametrize("name", [CHAT, CLAUDE])
@pytest.mark.parametrize("options", [{}, {"api_key_env": "PROXY_KEY"}])
async def test_a_base_url_gets_only_its_own_key_and_headers(server, create_provider, monkeypatch, name, options):
    monkeypatch.setenv("PROXY_KEY", "the-proxy-key")
    for variable in ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID"):
        monkeypatch.setenv(variable, KEY)
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, f"X-Gateway-Key: {KEY}")
    server.responses = [ErrorResponse(401, {})]
    await consume_stream(create_provider(name, base_url=f"{server.url}/proxy", **options))
    [request] = server.requests
    headers = " ".join(request.headers.values())
    assert request.path.startswith("/proxy/")
    assert (KEY in headers, "the-proxy-key" in headers) == (False, bool(options))


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (CHAT, {"api_key_env": "UNSET_KEY"}, "UNSET_KEY"),
        (CHAT, {"api": "chat"}, '"api"'),
        (CHAT, {"reasoning_effort": "high"}, '"reasoning_effort"'),
        ("pydantic-ai:azure:gpt-5", {"base_url": "http://127.0.0.1:1"}, '"base_url"'),
        ("pydantic-ai:nobody:model", {}, "no provider 'nobody'"),
        ("pydantic-ai:gpt-5", {}, "<vendor>"),
        (CLAUDE, {}, "ANTHROPIC_API_KEY"),
    ],
)
def test_unusable_configuration_is_refused(create_provider, monkeypatch, name, options, expected):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(Misconfigured, match=expected):
        create_provider(name, **options).prepare()


def test_a_body_that_the_model_cannot_send_is_refused(server, create_provider, monkeypatch):
    monkeypatch.setattr(OpenAIChatModel, "unsupported_settings", frozenset({"extra_body"}))
    with pytest.raises(Misconfigured, match="cannot send custom from"):
        create_provider(CHAT, body={"temperature": 0, "custom": 1}).prepare()


@pytest.mark.parametrize(
    ("module", "expected"), [("pydantic_ai", "django-matrix-agents[pydantic-ai]"), ("groq", "pydantic-ai-slim[groq]")]
)
async def test_a_missing_package_is_named_by_the_check_and_by_a_call(settings, monkeypatch, module, expected):
    monkeypatch.setitem(sys.modules, module, None)
    settings.MATRIX = {"MODEL": "pydantic-ai:groq:llama"}
    [problem] = check_model()
    error = (await consume_stream(get_provider())).error
    assert expected in problem.hint
    assert isinstance(error, Misconfigured) and expected in error.message


def test_prices_and_window_come_from_the_catalog_unless_configured(create_provider):
    name = "pydantic-ai:bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    provider = create_provider(name)
    assert (provider.context_tokens, provider.prices.vendor.id) == (200_000, "aws")
    provider = create_provider(name, context_tokens=9000, prices={"input": 1})
    assert (provider.context_tokens, provider.prices.input) == (9000, 1)


def test_each_loop_has_a_client_that_closes_with_it(vendor):
    async def get_sdk_client():
        await asyncio.gather(*(get_provider(CHAT).complete(HELLO) for _ in range(3)))
        return (await get_provider(CHAT).get_client())._vendor.client

    first, second = asyncio.run(get_sdk_client()), asyncio.run(get_sdk_client())
    assert first is not second and first.is_closed() and second.is_closed()


async def test_close_releases_the_client_and_a_later_call_reopens(vendor):
    provider = get_provider(CLAUDE)
    await provider.complete(HELLO)
    sdk_client = (await provider.get_client())._vendor.client
    await provider.close()
    assert sdk_client.is_closed()
    assert (await consume_stream(provider)).text == "OK."


async def test_global_instrumentation_records_nothing(vendor, monkeypatch):
    exporter, tracer_provider = InMemorySpanExporter(), TracerProvider()
    tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(Agent, "_instrument_default", InstrumentationSettings(tracer_provider=tracer_provider))
    await get_provider(CHAT).complete(HELLO)
    assert exporter.get_finished_spans() == ()
