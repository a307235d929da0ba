"""The official SDKs parse ModelServer's streams, and the server refuses what the vendors refuse."""

import anthropic
import openai
import pytest

from agents.testing.model import Call, Fail, Stop, Think
from agents.testing.model_server import ModelServer
from conversation.entries import Usage

GPT, CLAUDE = "gpt-6.3-astra", "claude-sonnet-5-6"
SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}}
USER, ASSISTANT = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}
REPLY = [Think("Hmm."), "Let me see.", Call("find", {"number": 7})]
LONG_TEXT = "A sentence that fills the prompt. " * 200
MARKER = {"cache_control": {"type": "ephemeral"}}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
DROP_BLOCK = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
BINDING_BETA = "thinking-binding-controls-2026-08-01"
API_ERRORS = (openai.APIError, anthropic.APIError)


class Client:
    """Sends one streamed request per method call. Keyword arguments are added to the body unvalidated."""

    def __init__(self, server, openai_client, anthropic_client):
        self.server, self.openai, self.anthropic = server, openai_client, anthropic_client

    def send_chat(self, messages=(USER,), model="scripted", **fields):
        options = {"stream": True, "stream_options": {"include_usage": True}, "extra_body": fields}
        return list(self.openai.chat.completions.create(model=model, messages=messages, **options))

    def send_responses(self, messages=(USER,), model=GPT, **fields):
        with self.openai.responses.stream(model=model, input=messages, store=False, extra_body=fields) as stream:
            return list(stream)

    def send_messages(self, messages=(USER,), model=CLAUDE, betas=anthropic.omit, **fields):
        options = {"max_tokens": 2000, "betas": betas, "extra_body": fields}
        with self.anthropic.beta.messages.stream(model=model, messages=messages, **options) as stream:
            return stream.get_final_message()

    def assert_refused(self, protocol, expected, status=400, **fields):
        with pytest.raises(API_ERRORS) as raised:
            getattr(self, f"send_{protocol}")(**fields)
        assert raised.value.status_code == status
        assert expected in raised.value.response.text
        assert expected in self.server.refusals[-1]


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def client(server):
    with (
        openai.OpenAI(base_url=server.environment["OPENAI_BASE_URL"], api_key="key") as openai_client,
        anthropic.Anthropic(base_url=server.environment["ANTHROPIC_BASE_URL"], api_key="key") as anthropic_client,
    ):
        yield Client(server, openai_client, anthropic_client)


def build_tool(protocol, name="find", schema=SCHEMA):
    function = {"name": name, "parameters": schema}
    return {
        "chat": {"type": "function", "function": function},
        "responses": {"type": "function", **function},
        "messages": {"name": name, "input_schema": schema},
    }[protocol]


def build_round(protocol, call_id="abcdefghi", **call_fields):
    """Return a call and its result."""
    function = {"name": "find", "arguments": "{}"}
    chat_call = {"id": call_id, "type": "function", "function": function, **call_fields}
    return {
        "chat": [
            {"role": "assistant", "content": None, "tool_calls": [chat_call]},
            {"role": "tool", "tool_call_id": call_id, "content": "Found"},
        ],
        "responses": [
            {"type": "function_call", "call_id": call_id, **function},
            {"type": "function_call_output", "call_id": call_id, "output": "Found"},
        ],
        "messages": [
            build_message("assistant", {"type": "tool_use", "id": call_id, "name": "find", "input": {}}),
            build_message("user", {"type": "tool_result", "tool_use_id": call_id, "content": "Found"}),
        ],
    }[protocol]


def build_message(role, *blocks):
    return {"role": role, "content": list(blocks)}


def build_text(text="Hello", block_type="text", **fields):
    return {"type": block_type, "text": text, **fields}


def get_deltas(chunks, field):
    return [value for chunk in chunks for choice in chunk.choices if (value := choice.delta.to_dict().get(field))]


def dump_reply(message):
    return build_message("assistant", *(block.to_dict() for block in message.content))


each_protocol = pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])


def test_environment_names_the_model():
    with ModelServer(model=f"anthropic:{CLAUDE}") as server:
        assert server.environment["MATRIX_MODEL"] == f"anthropic:{CLAUDE}"


@each_protocol
def test_script_gets_the_same_input_on_each_protocol(server, client, protocol):
    messages, fields = [USER, *build_round(protocol)], {"tools": [build_tool(protocol)]}
    if protocol == "messages":
        fields["system"] = "Be brief."
    else:
        messages.insert(0, {"role": "system", "content": "Be brief."})
    getattr(client, f"send_{protocol}")(messages, **fields)
    [model_input] = server.inputs
    prompt, call, result = model_input.entries
    assert (model_input.system, model_input.tools[0].parameters) == ("Be brief.", SCHEMA)
    assert (prompt.content, call.calls[0].name, result.result.text) == ("Hello", "find", "Found")
    assert server.paths == ["/v1/chat/completions" if protocol == "chat" else f"/v1/{protocol}"]


@each_protocol
def test_invalid_tools_and_unpaired_calls_are_refused(client, protocol):
    call, result = build_round(protocol)
    client.assert_refused(protocol, "Illegal tool name", tools=[build_tool(protocol, "memory.search")])
    client.assert_refused(protocol, "must be unique", tools=[build_tool(protocol)] * 2)
    client.assert_refused(protocol, "must have type", tools=[build_tool(protocol, schema={"type": "string"})])
    client.assert_refused(protocol, "top level", tools=[build_tool(protocol, schema=SCHEMA | {"anyOf": [SCHEMA]})])
    client.assert_refused(protocol, "has no result", messages=[USER, call, USER])
    client.assert_refused(protocol, "does not follow its call", messages=[USER, result])
    client.assert_refused(protocol, "mistyped field", tools=[7])


@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_openai_refuses_an_array_without_items(client, protocol):
    schema = {"type": "object", "properties": {"tags": {"anyOf": [{"type": "array"}, {"type": "null"}]}}}
    client.assert_refused(protocol, "missing items", tools=[build_tool(protocol, schema=schema)])


@each_protocol
def test_scripted_failure_is_an_http_error_but_not_a_refusal(server, client, protocol):
    server.follow([Fail("Overloaded", 529)])
    with pytest.raises(API_ERRORS, match="Overloaded") as raised:
        getattr(client, f"send_{protocol}")()
    assert (raised.value.status_code, server.refusals) == (529, [])


CHAT_TOOLS = [build_tool("chat")]
CHAT_ROUND = [USER, *build_round("chat")]
FORGED_ROUND = [USER, *build_round("chat", extra_content={"google": {"thought_signature": "forged"}})]


@pytest.mark.parametrize(
    ("model", "fields", "expected"),
    [
        ("scripted", {"tools": [build_tool("chat", f"tool{index}") for index in range(129)]}, "maximum length 128"),
        ("gpt-5.6", {"tools": CHAT_TOOLS}, "use /v1/responses"),
        ("gpt-5.5", {"tools": CHAT_TOOLS, "reasoning_effort": "low"}, "use /v1/responses"),
        (GPT, {"reasoning_effort": "none"}, "does not support"),
        ("gpt-6.1-sol", {"reasoning_effort": "none"}, "does not support"),
        ("gpt-4.1", {"reasoning_effort": "low"}, "Unrecognized"),
        ("o3", {"max_tokens": 100}, "max_completion_tokens"),
        ("deepseek-flash", {"messages": [USER, ASSISTANT, USER], "tools": CHAT_TOOLS}, "reasoning_content"),
        ("gemini-3.1-pro", {"messages": CHAT_ROUND}, "missing a thought_signature"),
        ("gemini-3.1-pro", {"messages": FORGED_ROUND}, "Corrupted"),
        ("mistral-small", {"messages": [USER, *build_round("chat", "call_1")]}, "length of 9"),
        ("mistral-small", {"messages": [*CHAT_ROUND, USER]}, "Unexpected role"),
        ("magistral-small", {"messages": [USER, ASSISTANT | {"reasoning": "Hmm"}, USER], "status": 422}, "Extra"),
    ],
)
def test_chat_refuses(client, model, fields, expected):
    client.assert_refused("chat", expected, model=model, **fields)


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("gpt-6-sol", {"tools": CHAT_TOOLS, "reasoning_effort": "none"}),
        ("gpt-5.5", {"tools": CHAT_TOOLS}),
        ("gpt-4.1", {"max_tokens": 100}),
        ("deepseek-flash", {"messages": [USER, ASSISTANT | {"reasoning_content": ""}, USER], "tools": CHAT_TOOLS}),
        ("deepseek-flash", {"messages": [USER, ASSISTANT, USER]}),
        ("gemini-3.1-pro", {"messages": [*CHAT_ROUND, ASSISTANT, USER]}),
        ("mistral-small", {"messages": CHAT_ROUND}),
    ],
)
def test_chat_accepts(client, model, fields):
    assert get_deltas(client.send_chat(model=model, **fields), "content") == ["OK."]


def test_chat_streams_each_vendors_dialect(server, client):
    server.follow(lambda model_input: REPLY)
    plain, deepseek, mistral = (
        client.send_chat(model=name) for name in ("scripted", "deepseek-flash", "mistral-small")
    )
    assert get_deltas(plain, "reasoning") == get_deltas(deepseek, "reasoning_content") == ["Hmm."]
    assert not any(chunk.usage for chunk in plain)
    assert "".join(call["function"]["arguments"] for [call] in get_deltas(deepseek, "tool_calls")) == '{"number": 7}'
    assert deepseek[-1].choices[0].finish_reason == "tool_calls"
    assert mistral[1].choices[0].delta.content == [{"type": "thinking", "thinking": [build_text("Hmm.")]}]


def test_gemini_accepts_its_signature_and_counts_thinking_only_in_the_total(server, client):
    server.follow([REPLY, "Done."])
    chunks = client.send_chat(model="gemini-3.1-pro")
    [[call]], usage = get_deltas(chunks, "tool_calls"), chunks[-1].usage
    assert usage.total_tokens > usage.prompt_tokens + usage.completion_tokens
    messages = [USER, *build_round("chat", extra_content=call["extra_content"])]
    assert get_deltas(client.send_chat(messages, "gemini-3.1-pro"), "content") == ["Done."]


def test_chat_endings(server, client):
    server.follow([["So", Stop("length")], ["So", Stop()], ["So", Fail("Broken")]])
    assert [client.send_chat()[-1].choices[0].finish_reason for _ in range(2)] == ["length", None]
    with pytest.raises(openai.APIError, match="Broken"):
        client.send_chat()


def test_prefix_cache_reads_the_common_prefix(client):
    texts = [LONG_TEXT + "a" * 900, LONG_TEXT + "b" * 900, "c" + LONG_TEXT]
    usages = [client.send_chat([USER | {"content": text}], "gpt-4.1")[-1].usage for text in texts]
    first, second, third = (usage.prompt_tokens_details.cached_tokens for usage in usages)
    assert first == third == 0
    assert 0.8 * usages[1].prompt_tokens < second < usages[1].prompt_tokens


MARKED_INPUT = build_message("user", build_text(block_type="input_text", **BREAKPOINT))
MARKED_OUTPUT = build_message("assistant", build_text(block_type="output_text", **BREAKPOINT))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max_tokens": 100}, "Unknown parameter"),
        ({"max_output_tokens": 15}, ">= 16"),
        ({"tools": CHAT_TOOLS}, "tools[0].name"),
        ({"model": "gpt-4.1", "reasoning": {"summary": "auto"}}, "reasoning.summary"),
        ({"reasoning": {"effort": "none"}}, "does not support"),
        ({"previous_response_id": "resp_1"}, "not found"),
        ({"messages": [{"type": "item_reference", "id": "msg_1"}], "status": 404}, "not persisted"),
        ({"messages": [ASSISTANT | {"id": "other"}]}, "begins with"),
        ({"messages": [USER | {"phase": "commentary"}]}, "Invalid phase"),
        ({"messages": [build_message("assistant", build_text(block_type="input_text"))]}, "output_text"),
        ({"messages": [MARKED_INPUT], "model": "gpt-5.5"}, "not supported on this model"),
        ({"prompt_cache_options": {"mode": "explicit"}, "model": "gpt-5.5"}, "not supported on this model"),
        ({"messages": [MARKED_OUTPUT]}, "content[0].prompt_cache_breakpoint"),
        ({"messages": [USER | BREAKPOINT]}, "input[0].prompt_cache_breakpoint"),
    ],
)
def test_responses_refuses(client, fields, expected):
    client.assert_refused("responses", expected, **fields)


def test_responses_reasoning_must_be_replayed_complete(server, client):
    server.follow([REPLY, [Think("Hmm."), "Done."]])
    events = client.send_responses(reasoning={"summary": "auto"})
    reasoning, message, call = (event.item.to_dict() for event in events if event.type == "response.output_item.done")
    assert (reasoning["summary"][0]["text"], message["content"][0]["text"]) == ("Hmm.", "Let me see.")
    assert (message["phase"], call["arguments"]) == ("commentary", '{"number": 7}')

    remainder = [message, call, build_round("responses", call["call_id"])[1]]
    partial = next(event.item.to_dict() for event in events if event.type == "response.output_item.added")
    client.assert_refused("responses", "could not be verified", messages=[USER, partial, *remainder])
    unencrypted = reasoning | {"encrypted_content": None}
    client.assert_refused("responses", "not persisted", 404, messages=[USER, unencrypted, *remainder])
    client.assert_refused("responses", "required following item", messages=[USER, reasoning, USER])
    hidden, answer = client.send_responses([USER, reasoning, *remainder])[-1].response.output
    assert (hidden.summary, answer.phase) == ([], "final_answer")


def test_responses_endings(server, client):
    server.follow([["So", Usage(5, 6, cached_tokens=2), Stop("length")], ["So", Stop()], ["So", Fail("Broken")]])
    truncated, interrupted, failed = (client.send_responses()[-1] for _ in range(3))
    assert (truncated.type, truncated.response.usage.total_tokens) == ("response.incomplete", 11)
    assert truncated.response.incomplete_details.reason == "max_output_tokens"
    assert truncated.response.usage.input_tokens_details.cached_tokens == 2
    assert interrupted.type == "response.output_text.delta"
    assert (failed.type, failed.response.error.code) == ("response.failed", "server_error")


def test_breakpoint_cache_matches_only_at_breakpoints(client):
    def count_cached(*messages, **fields):
        details = client.send_responses(messages, **fields)[-1].response.usage.input_tokens_details
        return details.cached_tokens, details.cache_write_tokens

    system = {"role": "system", "content": LONG_TEXT}
    marked = build_message("system", build_text(LONG_TEXT, "input_text", **BREAKPOINT))
    _, write_count = count_cached(system, USER)
    assert count_cached(system, USER, ASSISTANT, USER)[0] == write_count > 0
    assert count_cached(marked, USER | {"content": "Second"})[0] == 0
    assert 0 < count_cached(marked, USER | {"content": "Third"})[0] < write_count
    assert count_cached(system, USER, prompt_cache_options={"mode": "explicit"}) == (0, 0)
    assert count_cached(USER, instructions=LONG_TEXT) == (0, 0)
    assert count_cached(USER, instructions=LONG_TEXT, model="gpt-5.6")[1] > 0


FORGED_THINKING = {"type": "thinking", "thinking": "Hmm.", "signature": "forged"}
EMPTY_ERROR = {"type": "tool_result", "tool_use_id": "a", "is_error": True}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max_tokens": None}, "max_tokens: Field required"),
        ({"messages": [build_message("user", build_text(" "))]}, "non-whitespace"),
        ({"messages": [build_message("user")]}, "non-empty content"),
        ({"messages": [USER | {"role": "tool"}]}, "Unexpected role"),
        ({"messages": [USER | {"name": "Ada"}]}, "Extra inputs"),
        ({"messages": [USER, USER | {"role": "system"}], "model": "claude-haiku-4-5"}, "not supported here"),
        ({"messages": [build_message("user", FORGED_THINKING)]}, "not allowed"),
        ({"messages": [build_message("user", EMPTY_ERROR)]}, "cannot be empty"),
        ({"messages": [USER, *build_round("messages", "call:1")]}, "should match pattern"),
        ({"messages": [USER, *build_round("messages") * 2]}, "ids must be unique"),
        ({"system": [build_text(**MARKER)] * 5}, "Found 5"),
        ({"system": [build_text(**MARKER)] * 4, **MARKER}, "Found 5"),
        ({"messages": [USER, build_message("assistant", FORGED_THINKING | MARKER), USER]}, "thinking.cache_control"),
        ({"messages": [USER, build_message("assistant", FORGED_THINKING), USER]}, "Invalid `signature`"),
        ({"messages": [USER, ASSISTANT]}, "prefill"),
        ({"thinking": {"type": "adaptive"}, "model": "claude-haiku-4-5-20251001"}, "adaptive thinking is not"),
        ({"output_config": {"effort": "low"}, "model": "claude-sonnet-4-5"}, "effort parameter"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "enabled thinking is not"),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}, "model": "claude-haiku-4-5"}, "budget_tokens"),
        ({"thinking": {"type": "disabled"}}, "disabled thinking is not"),
        ({"thinking": DROP_BLOCK}, "block_binding: Extra inputs"),
    ],
)
def test_messages_refuses(client, fields, expected):
    client.assert_refused("messages", expected, **fields)


def test_messages_streams_blocks_in_order(server, client):
    server.follow(lambda model_input: [*REPLY, Usage(5, 6)])
    message = client.send_messages(thinking={"type": "adaptive", "display": "summarized"})
    thinking, text, call = message.content
    assert (thinking.thinking, text.text, call.input) == ("Hmm.", "Let me see.", {"number": 7})
    assert (message.stop_reason, message.usage.input_tokens, message.usage.output_tokens) == ("tool_use", 5, 6)
    assert client.send_messages().content[0].thinking == ""


def test_messages_endings(server, client):
    server.follow([["So", Stop("length")], ["So", Stop()], ["So", Fail("Busy", 529)]])
    assert client.send_messages().stop_reason == "max_tokens"
    events = list(client.anthropic.messages.create(model=CLAUDE, messages=[USER], max_tokens=100, stream=True))
    assert events[-1].type == "content_block_delta"
    with pytest.raises(anthropic.APIError, match="overloaded_error"):
        client.send_messages()


def test_thinking_is_bound_to_its_prefix(server, client):
    server.follow(lambda model_input: [Think("First"), "One.", Think("Second"), "Two.", Think("Third"), "Three."])
    blocks = dump_reply(client.send_messages())["content"]

    def build_history(*indexes, prompt=USER):
        return [prompt, build_message("assistant", *(blocks[index] for index in indexes)), USER]

    complete, expected = build_history(*range(6)), "The block is bound to a different conversation."
    client.send_messages(build_history(*range(6), prompt=build_message("user", build_text(**MARKER))))
    client.send_messages(build_history(1, 2, 3, 4, 5))
    client.send_messages(build_history(0, 1, 2, 3, 5))
    client.send_messages(complete, "claude-opus-5", system="Changed")
    client.assert_refused("messages", expected, messages=complete, system="Changed")
    client.assert_refused("messages", expected, messages=complete, tools=[build_tool("messages")])
    client.assert_refused("messages", expected, messages=build_history(0, 1, prompt=USER | {"content": "Changed"}))
    client.assert_refused("messages", expected, messages=build_history(0, 2, 1))
    client.assert_refused("messages", "messages.1.content.3: Invalid", messages=build_history(0, 1, 3, 4, 5))


def test_drop_block_drops_stale_thinking_and_keeps_later_thinking(server, client):
    server.follow(lambda model_input: [Think("Hmm."), "OK."])
    history = [USER, dump_reply(client.send_messages()), USER]
    for _ in range(2):
        message = client.send_messages(history, system="Changed", thinking=DROP_BLOCK, betas=[BINDING_BETA])
        assert [dropped.path for dropped in message.input_transformations] == ["messages.1.content.0"]
        history += [dump_reply(message), USER]


def test_anthropic_cache_needs_a_marker_a_minimum_length_and_the_lookback(client):
    def count_cached(*messages, **fields):
        usage = client.send_messages(messages, **fields).usage
        return usage.cache_read_input_tokens, usage.cache_creation_input_tokens

    assert count_cached(USER, system=LONG_TEXT) == count_cached(USER, **MARKER) == (0, 0)
    _, write_count = count_cached(USER, system=LONG_TEXT, **MARKER)
    distant, near = (build_message("user", *[build_text(text)] * count) for text, count in (("a", 19), ("b", 18)))
    assert count_cached(USER, ASSISTANT, distant, system=LONG_TEXT, **MARKER)[0] == 0
    assert count_cached(USER, ASSISTANT, near, system=LONG_TEXT, **MARKER)[0] == write_count > 0
