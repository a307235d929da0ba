"""A script behaves the same in process and over HTTP."""

import asyncio

import pytest

from agents.providers import get_provider
from agents.providers.base import ModelInput, ToolSpec
from agents.testing.model import Call, Fail, Pause, ScriptedModel, Stop, Think
from agents.testing.model_server import ModelServer
from conversation.entries import Entry, Usage
from tests.agents.providers.wire import FIND, HELLO, build_call_entry, build_result_entry, consume_stream


@pytest.fixture(params=["in-process", "served"])
def model(request, monkeypatch):
    with ScriptedModel().installed() if request.param == "in-process" else ModelServer() as model:
        for name, value in getattr(model, "environment", {}).items():
            monkeypatch.setenv(name, value)
        yield model


async def test_replies_come_in_order_and_then_run_out(model):
    model.follow([[Think("Hmm"), "Let me see.", Call("find", {"number": 1}), Usage(5, 6)], "Found it."])
    first, second, third = [await consume_stream(get_provider()) for _ in range(3)]
    assert (first.thinking, first.text, first.calls) == ("Hmm", "Let me see.", [("find", '{"number": 1}')])
    assert first.reply.usage == Usage(5, 6)
    assert second.text == "Found it."
    assert "no reply left" in third.error.message


async def test_a_function_sees_the_input(model):
    model.follow(
        lambda model_input: f"{model_input.system} {model_input.entries[-1].content} {model_input.tools[0].name}"
    )
    assert (await consume_stream(get_provider())).text == "Be brief. Hello find"
    assert [model_input.entries for model_input in model.inputs] == [HELLO.entries]


async def test_scripted_faults_become_errors_or_truncation(model):
    model.follow([Fail("prompt is too long", 400), ["So", Fail()], ["So", Stop()], ["So", Stop("length")]])
    *failed, truncated = [await consume_stream(get_provider()) for _ in range(4)]
    assert [(outcome.text, outcome.error.code) for outcome in failed] == [
        ("", "context_overflow"),
        ("So", "model_unavailable"),
        ("So", "model_interrupted"),
    ]
    assert truncated.reply.truncated


async def test_a_pause_blocks_until_released_and_survives_a_cancellation(model):
    pause = Pause()
    model.follow(lambda model_input: ["One", pause, " two"])
    cancelled = asyncio.create_task(consume_stream(get_provider()))
    await pause.reached()
    cancelled.cancel()
    stream = get_provider().stream(HELLO)

    assert (await anext(stream)).text == "One"
    pause.release()
    assert [item async for item in stream][-1].entry.content == "One two"


@pytest.mark.parametrize(
    ("entries", "tool", "fault"),
    [
        ([build_call_entry(("a", "find", "{}"))], FIND, "has no result"),
        (
            [build_call_entry(("a", "find", "{}")), Entry("user", "Well?"), build_result_entry("a")],
            FIND,
            "has no result",
        ),
        ([build_result_entry("a")], FIND, "does not follow its call"),
        ([], ToolSpec("memory.search", "", {}), "Illegal tool name"),
    ],
)
async def test_a_script_refuses_what_real_providers_refuse(model, entries, tool, fault):
    outcome = await consume_stream(get_provider(), ModelInput("", [*HELLO.entries, *entries], [tool]))
    assert fault in outcome.error.message


def test_a_script_overrides_every_model_name_only_while_installed():
    with ScriptedModel().installed() as model:
        assert get_provider("openai:any") is model
    assert get_provider("openai:any") is not model
