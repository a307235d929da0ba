"""Validation and parsing of a Chat Completions request."""

import re

from agents.providers.base import ModelInput, ToolSpec
from agents.testing.protocols.base import (
    SYSTEM_ROLES,
    Json,
    Refusal,
    build_input,
    compute_digest,
    find_unknown_key,
    join_text,
)
from agents.testing.protocols.models import get_vendor, is_reasoning_model, parse_gpt_version
from agents.testing.protocols.openai_common import check_cache_parameters, check_effort, parse_function, require_keys
from conversation.entries import Entry, Reasoning, Text, ToolCall, ToolResult

MAX_TOOLS = 128
MISTRAL_MESSAGE_FIELDS = {
    "system": ("role", "content"),
    "user": ("role", "content"),
    "assistant": ("role", "content", "tool_calls", "prefix"),
    "tool": ("role", "content", "tool_call_id", "name"),
}
# Google documents these values for calls that another model made.
GEMINI_PLACEHOLDER_SIGNATURES = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")


def parse_chat_request(body: Json) -> ModelInput:
    """Return `body` as a script's input, or raise `Refusal` if the model's vendor refuses it."""
    require_keys(body, "", "model", "messages")
    tools = _parse_tools(body.get("tools") or [])
    entries = [_parse_message(message) for message in body["messages"]]
    match get_vendor(body["model"]):
        case "openai":
            _check_openai(body)
        case "deepseek":
            _check_deepseek(body)
        case "gemini":
            _check_gemini(body["messages"])
        case "mistral":
            _check_mistral(body["messages"])
    return build_input(entries, tools, body.get("max_completion_tokens") or body.get("max_tokens"))


def sign_gemini_call(name: str) -> str:
    """Return the thought signature for a step whose first call is to the tool `name`."""
    return compute_digest("thought_signature", name)


def _parse_tools(tools: list[Json]) -> list[ToolSpec]:
    if len(tools) > MAX_TOOLS:
        message = (
            f"Invalid 'tools': array too long. Expected an array with maximum length {MAX_TOOLS}, "
            f"but got an array with length {len(tools)} instead."
        )
        raise Refusal(message, "tools", "array_above_max_length")
    return [parse_function(tool["function"], f"tools[{index}].function.") for index, tool in enumerate(tools)]


def _parse_message(message: Json) -> Entry:
    role, text = message["role"], join_text(message.get("content"))
    if role == "tool":
        return Entry.from_parts(role, [ToolResult(message["tool_call_id"], text)])
    if role not in ("user", "assistant", *SYSTEM_ROLES):
        raise Refusal(f"Invalid value for 'role': '{role}'.", "messages", "invalid_value")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    calls = [ToolCall(call["id"], **call["function"]) for call in message.get("tool_calls") or ()]
    if not reasoning and not calls:
        return Entry(role, text)
    return Entry.from_parts(role, [*(part for part in (Reasoning(reasoning or ""), Text(text)) if part.text), *calls])


def _check_openai(body: Json) -> None:
    model, effort = body["model"], body.get("reasoning_effort")
    check_cache_parameters(body, body["messages"])
    check_effort(model, effort, "reasoning_effort")
    if effort and not is_reasoning_model(model):
        raise Refusal("Unrecognized request argument supplied: reasoning_effort")
    if is_reasoning_model(model) and body.get("max_tokens") is not None:
        message = (
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
        )
        raise Refusal(message, "max_tokens", "unsupported_parameter")
    # GPT-5.4 and 5.5 refuse only an explicit effort; later models also refuse their default.
    first_refusing_version = (5, 4) if effort else (5, 6)
    if body.get("tools") and effort != "none" and parse_gpt_version(model) >= first_refusing_version:
        message = (
            f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
        raise Refusal(message, "reasoning_effort")


def _check_deepseek(body: Json) -> None:
    if not body.get("tools") or (body.get("thinking") or {}).get("type") == "disabled":
        return
    for message in body["messages"]:
        if message["role"] == "assistant" and message.get("reasoning_content") is None:
            raise Refusal("The `reasoning_content` in the thinking mode must be passed back to the API.")


def _check_gemini(messages: list[Json]) -> None:
    """Require a valid signature on the first call of each step after the last user message."""
    turn_start = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=0)
    for call in (message["tool_calls"][0] for message in messages[turn_start:] if message.get("tool_calls")):
        name = call["function"]["name"]
        signature = (call.get("extra_content") or {}).get("google", {}).get("thought_signature")
        if not signature:
            raise Refusal(f"Function call `{name}` is missing a thought_signature in functionCall parts.")
        if signature not in (sign_gemini_call(name), *GEMINI_PLACEHOLDER_SIGNATURES):
            raise Refusal("Corrupted thought signature.")


def _check_mistral(messages: list[Json]) -> None:
    previous_role = None
    for index, message in enumerate(messages):
        role = message["role"]
        if field := find_unknown_key(message, MISTRAL_MESSAGE_FIELDS[role]):
            raise Refusal(f"messages.{index}.{role}.{field}: Extra inputs are not permitted", status=422)
        if previous_role == "tool" and role not in ("tool", "assistant"):
            raise Refusal(f"Unexpected role '{role}' after role 'tool'")
        for call in message.get("tool_calls") or ():
            if not re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]):
                raise Refusal(f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.")
        previous_role = role
