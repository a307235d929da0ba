"""The real `openai` client against a running server."""

import pytest
from openai import APIError, APIStatusError, AuthenticationError, BadRequestError, NotFoundError

from agents.testing.model import Call, Fail, Pause, Stop, Think
from conversation.entries import Usage
from tests.agents.openai_api.conftest import Conversation
from tests.agents.server_fixtures import get_transcripts
from tests.support.waiting import wait_until

HELLO = [{"role": "user", "content": "Hello"}]


def test_models_are_the_actors_that_the_caller_may_use(openai):
    assert [item.id for item in openai.models.list()] == ["assistant", "shop.orders", "vault"]
    assert openai.models.retrieve("shop.orders:explain").owned_by == "matrix"


def test_a_non_streaming_completion_has_content_reasoning_and_usage(openai, model):
    model.follow([[Think("Hm."), "Hi there.", Usage(11, 3, cached_tokens=8)]])
    completion = openai.chat.completions.create(model="assistant", messages=HELLO, temperature=0.2)
    [choice] = completion.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", "Hi there.", "stop")
    assert choice.message.reasoning_content == "Hm."
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens, completion.usage.total_tokens) == (
        11,
        3,
        14,
    )
    assert completion.usage.prompt_tokens_details.cached_tokens == 8
    type(completion).model_validate(completion.to_dict())


def test_a_stream_delivers_chunks_incrementally(openai, model):
    model.follow([["One", pause := Pause(), " two.", Usage(5, 2), Stop("length")]])
    options = {"stream_options": {"include_usage": True}}
    chunks = []
    for chunk in openai.chat.completions.create(model="assistant", messages=HELLO, stream=True, **options):
        chunks.append(type(chunk).model_validate(chunk.to_dict()))
        if chunk.choices and chunk.choices[0].delta.content == "One":
            pause.release()
    *delta_chunks, usage_chunk = chunks
    assert delta_chunks[0].choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in delta_chunks) == "One two."
    assert delta_chunks[-1].choices[0].finish_reason == "length"
    assert (usage_chunk.choices, usage_chunk.usage.total_tokens) == ([], 7)
    assert usage_chunk.usage.prompt_tokens_details.cached_tokens == 0


def test_the_actor_uses_its_tools_and_the_client_sees_only_the_reply(openai, model, user):
    model.follow([Call("shop_orders__find", {"number": 7}), "It is yours."])
    client_tools = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
    with openai.chat.completions.stream(model="shop.orders", messages=HELLO, tools=client_tools) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, message.tool_calls) == ("It is yours.", None)
    assert user.name in model.inputs[-1].entries[-1].content


def test_a_model_name_selects_a_profile_after_a_colon(openai, model):
    openai.chat.completions.create(model="shop.orders:explain", messages=HELLO)
    tool_names = {tool.name for tool in model.inputs[-1].tools}
    assert "shop_orders__find" in tool_names and "shop_orders__refund" not in tool_names


def test_memory_is_recalled_in_another_conversation_unless_disabled(openai, model):
    Conversation(openai).send_message("My dog is called Biscuit.")
    Conversation(openai).send_message("What is my dog called?")
    assert "Biscuit" in model.inputs[-1].system
    Conversation(openai, metadata={"memory": "false"}).send_message("Name my dog.")
    assert "Biscuit" not in model.inputs[-1].system


def test_a_system_message_instructs_its_own_turn_only(openai, model, user):
    chat = Conversation(openai, {"role": "system", "content": "It is noon."})
    chat.send_message("One")
    assert "It is noon." in model.inputs[-1].system
    chat.messages[0] = {"role": "developer", "content": [{"type": "text", "text": "It is night."}]}
    chat.send_message("Two")
    assert "It is night." in model.inputs[-1].system and "noon" not in model.inputs[-1].system
    assert get_transcripts(user) == [["One", "OK.", "Two", "OK."]]


def test_the_session_continues_after_an_approval(openai, model, user):
    model.follow([Call("shop_orders__refund", {"number": 7}), "It waits.", "Done.", "Yes."])
    chat = Conversation(openai, model="shop.orders")
    [approval_id] = chat.send_message("Refund 7").matrix["approvalIds"]
    user.invoke("system.agents", "$approve", approvalId=approval_id, approved=True)
    chat.send_message("Did it work?")
    assert any("Refunded 7." in entry.content for entry in model.inputs[-1].entries)
    assert len(get_transcripts(user)) == 1


def test_a_failed_turn_is_an_error_that_the_sdk_does_not_retry(openai, model):
    model.follow(lambda model_input: Fail("Broken.", 400))
    with pytest.raises(APIStatusError) as exc_info:
        openai.with_options(max_retries=2).chat.completions.create(model="assistant", messages=HELLO)
    assert (exc_info.value.status_code, exc_info.value.code, exc_info.value.type) == (
        502,
        "model_error",
        "server_error",
    )
    assert len(model.inputs) == 1


def test_an_output_limit_before_any_answer_is_a_failure_of_the_model(openai, model):
    model.follow([[Think("Hm."), Stop("length")]])
    with pytest.raises(APIStatusError) as exc_info:
        openai.chat.completions.create(model="assistant", messages=HELLO)
    assert (exc_info.value.status_code, exc_info.value.code) == (502, "model_output_limit")


def test_retracted_text_is_omitted_without_streaming_and_separated_in_a_stream(openai, model, user):
    model.follow([["Hm.", pause := Pause(), "</think>Yes."], "OK."])
    content = ""
    for chunk in openai.chat.completions.create(model="assistant", messages=HELLO, stream=True):
        if content := content + (chunk.choices[0].delta.content or ""):
            pause.release()
    headers = {"X-Stainless-Retry-Count": "1"}  # A retry reads the frames of the same turn.
    message = (
        openai.chat.completions.create(model="assistant", messages=HELLO, extra_headers=headers).choices[0].message
    )
    user.prompt("Again")  # After a reply without `</think>`, the shared server stops expecting that tag.
    assert content == "Hm.\n\nYes."
    assert (message.reasoning_content, message.content) == ("Hm.", "Yes.")


def test_an_interrupted_stream_raises(openai, model):
    model.follow([["Half", Stop(None)]])
    with pytest.raises(APIError, match="broke off"):
        list(openai.chat.completions.create(model="assistant", messages=HELLO, stream=True))


def test_the_sdks_retry_after_a_timeout_joins_the_first_turn(openai, model, user):
    model.follow([[pause := Pause(), "Once."]])
    with openai.chat.completions.create(model="assistant", messages=HELLO, stream=True) as dropped_stream:
        request_id = next(dropped_stream).id
    pause.wait()
    retry_options = {"extra_headers": {"X-Stainless-Retry-Count": "1"}, "stream": True}
    retry = openai.chat.completions.create(model="assistant", messages=HELLO, **retry_options)
    pause.release()
    assert {chunk.id for chunk in retry} == {request_id}
    assert get_transcripts(user) == [["Hello", "Once."]]


def test_a_completion_can_be_cancelled_by_its_id(openai, model, user):
    model.follow([["Half", Pause()]])
    stream = openai.chat.completions.create(model="assistant", messages=HELLO, stream=True)
    request_id = next(stream).id
    wait_until(lambda: model.inputs)
    user.post(f"/requests/{request_id}/cancel").raise_for_status()
    with pytest.raises(APIError, match="cancelled"):
        list(stream)


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
HISTORY = [{"role": "user", "content": "Earlier"}, {"role": "assistant", "content": "Yes."}]


@pytest.mark.parametrize(
    ("fields", "error_class", "expected_message"),
    [
        ({"model": "gpt-4"}, NotFoundError, "no model 'gpt-4'"),
        ({"model": "system.agents"}, NotFoundError, "no model"),
        ({"model": "assistant:wild"}, NotFoundError, "no model"),
        ({"model": "staff"}, APIStatusError, "permission"),
        ({"messages": []}, BadRequestError, "last message"),
        ({"messages": HISTORY}, BadRequestError, "last message"),
        ({"messages": [*HISTORY, {"role": "user", "content": " "}]}, BadRequestError, "empty"),
        ({"messages": [*HISTORY, {"role": "user", "content": "x" * 200_001}]}, APIStatusError, "200,000"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, BadRequestError, "only text"),
        ({"messages": [{"role": "system", "content": "x" * 200_001}, *HELLO]}, BadRequestError, "200,000"),
        ({"n": 2}, BadRequestError, "n: "),
        ({"tool_choice": "required"}, BadRequestError, "tool_choice"),
        ({"response_format": {"type": "json_object"}}, BadRequestError, "response_format"),
    ],
)
def test_a_rejected_request_gets_openais_error_format_and_stores_nothing(
    openai, user, fields, error_class, expected_message
):
    with pytest.raises(error_class) as exc_info:
        openai.chat.completions.create(**{"model": "assistant", "messages": HELLO, **fields})
    assert exc_info.value.body.keys() == {"message", "type", "param", "code"}
    assert expected_message in exc_info.value.body["message"]
    assert get_transcripts(user) == []


def test_a_wrong_key_an_unknown_route_and_malformed_json_are_rejected(openai, user):
    with pytest.raises(AuthenticationError):
        openai.with_options(api_key="sk-other").models.list()
    with pytest.raises(NotFoundError, match="The routes are"):
        openai.embeddings.create(model="assistant", input="text")
    for body in (b"{", b"[]", b"\xff"):
        assert user.post(f"{user.url}/v1/chat/completions", content=body).status_code == 400


def test_nul_characters_and_lone_surrogates_are_replaced(user):
    body = rb'{"model": "assistant", "messages": [{"role": "assistant", "content": "a\u0000"},'
    body += rb' {"role": "user", "content": "b\ud800"}]}'
    user.post(f"{user.url}/v1/chat/completions", content=body).raise_for_status()
    assert get_transcripts(user) == [["a\ufffd", "b\ufffd", "OK."]]
