"""A request that is refused for one of its parts is sent again without it."""

import pytest

from agents.providers import workarounds
from agents.providers.base import ModelInput, ToolSpec
from conversation.entries import Entry
from tests.agents.providers.test_anthropic import build_block, build_message, build_text_block, build_tool_use_block
from tests.agents.providers.wire import FIND, HELLO, STOP, ErrorResponse, build_result_entry, encode_chunk, encode_event

ODD = ToolSpec("odd", "An odd tool.", {"type": "object", "properties": {"code": {"type": "string"}}})
TWO_TOOLS = ModelInput("", HELLO.entries, [FIND, ODD])
HI = [encode_chunk(content="Hi"), STOP]
COMPLETED = [encode_event({"type": "response.completed", "response": {"status": "completed"}})]


def build_refusal(message, status=400, **fields):
    return ErrorResponse(status, {"error": {"message": message, **fields}})


def get_properties(body):
    return {tool["function"]["name"]: list(tool["function"]["parameters"]["properties"]) for tool in body["tools"]}


@pytest.mark.parametrize(
    "refusal",
    [
        build_refusal("Invalid schema for function 'odd': no."),
        build_refusal("tools.1.custom.input_schema: no."),
        build_refusal("Unknown name at 'tools[0].function_declarations[1].parameters'"),
        build_refusal("Invalid.", param="tools[1].function.parameters"),
    ],
)
async def test_a_refused_schema_moves_into_the_description_and_stays_there(stream_reply, server, refusal):
    assert (await stream_reply(refusal, HI, model_input=TWO_TOOLS)).text == "Hi"
    await stream_reply(HI, model_input=TWO_TOOLS)
    assert get_properties(server.bodies[1]) == {"find": ["number"], "odd": []}
    assert '"code"' in server.bodies[1]["tools"][1]["function"]["description"]
    assert server.bodies[2] == server.bodies[1]


async def test_a_tool_that_is_refused_again_is_left_out(stream_reply, server):
    refusal = build_refusal("Invalid schema for function 'odd'.")
    assert (await stream_reply(refusal, refusal, HI, model_input=TWO_TOOLS)).text == "Hi"
    assert get_properties(server.bodies[2]) == {"find": ["number"]}


async def test_a_workaround_that_did_not_help_is_not_kept(stream_reply, server):
    outcome = await stream_reply(build_refusal("JSON schema conversion failed."), model_input=TWO_TOOLS)
    assert outcome.error.code == "model_error"
    assert [get_properties(body) for body in server.bodies[1:]] == [{"find": [], "odd": []}]
    await stream_reply(HI, model_input=TWO_TOOLS)
    assert server.bodies[2] == server.bodies[0]


async def test_an_organisation_without_reasoning_summaries_gets_its_reply(stream_reply, server):
    refusal = build_refusal(
        "Your organization must be verified to generate reasoning summaries.", param="reasoning.summary"
    )
    assert (await stream_reply(refusal, COMPLETED, model="openai:gpt-6-sol")).reply
    assert [body["reasoning"] for body in server.bodies] == [{"summary": "auto"}, {}]


async def test_thinking_that_is_refused_is_left_out_of_that_request_only(stream_reply, server):
    thinking = build_block(0, {"type": "thinking"}, {"type": "signature_delta", "signature": "signed"})
    reply = (
        await stream_reply(build_message(*thinking, *build_tool_use_block(1, "a", "{}")), model="anthropic:test")
    ).reply
    model_input = ModelInput(HELLO.system, [*HELLO.entries, reply.entry, build_result_entry("a")], HELLO.tools)
    refusal = build_refusal("Invalid `signature` in `thinking` block. The block is bound to a different conversation.")

    outcome = await stream_reply(
        refusal, build_message(*build_text_block("Hi")), model_input=model_input, model="anthropic:test"
    )
    assert outcome.text == "Hi"
    await stream_reply(build_message(), model_input=model_input, model="anthropic:test")

    first_blocks = [body["messages"][1]["content"][0]["type"] for body in server.bodies[1:]]
    assert first_blocks == ["thinking", "tool_use", "thinking"]


async def test_a_proxy_without_the_responses_route_gets_chat_completions(stream_reply, server):
    assert (await stream_reply(build_refusal("Not found", 404), HI, model="openai:gpt-4.1-mini")).text == "Hi"
    await stream_reply(HI, model="openai:gpt-4.1-mini")
    assert [request.path for request in server.requests] == ["/v1/responses", *["/v1/chat/completions"] * 2]


async def test_an_unknown_model_does_not_switch_the_protocol(stream_reply, server):
    outcome = await stream_reply(build_refusal("No such model", 404), model="openai:gpt-6-sol")
    assert outcome.error.code == "model_not_found"
    await stream_reply(COMPLETED, model="openai:gpt-6-sol")
    assert server.requests[-1].path == "/v1/responses"


async def test_a_refusal_that_names_no_tool_changes_only_its_own_request(stream_reply, server):
    outcome = await stream_reply(build_refusal("The parameters did not match the schema."), HI, model_input=TWO_TOOLS)
    assert outcome.text == "Hi"
    await stream_reply(HI, model_input=TWO_TOOLS)
    assert server.bodies[2] == server.bodies[0] != server.bodies[1]


async def test_a_workaround_expires(stream_reply, server, monkeypatch):
    await stream_reply(build_refusal("Invalid schema for function 'odd'."), HI, model_input=TWO_TOOLS)
    later = workarounds.monotonic() + workarounds.REMEMBERED_SECONDS
    monkeypatch.setattr(workarounds, "monotonic", lambda: later)
    await stream_reply(HI, model_input=TWO_TOOLS)
    assert server.bodies[2] == server.bodies[0]


async def test_a_host_of_deepseek_that_refuses_the_reasoning_field_keeps_the_history(stream_reply, server):
    model_input = ModelInput("", [*HELLO.entries, Entry("assistant", "Hi"), *HELLO.entries], [FIND])
    await stream_reply(
        build_refusal("property 'reasoning_content' is unsupported"),
        HI,
        model_input=model_input,
        model="openai:deepseek-r1",
    )
    assert server.bodies[1]["messages"][1] == {"role": "assistant", "content": "Hi"}
