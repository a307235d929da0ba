"""Validation and parsing of an Anthropic Messages request."""

import json
import re
from collections.abc import Iterator
from itertools import groupby

from agents.providers.base import ModelInput, ToolSpec
from agents.testing.protocols.base import Json, Refusal, build_input, find_unknown_key, get_blocks, join_text
from agents.testing.protocols.cache import MAX_BREAKPOINTS
from agents.testing.protocols.messages_prompt import THINKING_TYPES, Block, iterate_blocks
from agents.testing.protocols.models import ClaudeCapabilities, get_claude_capabilities
from agents.testing.protocols.schemas import find_root_violation
from conversation.entries import Entry, Reasoning, Text, ToolCall, ToolResult

BINDING_BETA = "thinking-binding-controls-2026-08-01"
MIN_THINKING_BUDGET = 1024
BLOCK_TYPES = {
    "system": ("text",),
    "user": ("text", "image", "document", "tool_result"),
    "assistant": ("text", "tool_use", *THINKING_TYPES),
}


def parse_messages_request(body: Json, betas: str) -> ModelInput:
    """Return `body` as a script's input, or raise `Refusal`. `betas` is the `anthropic-beta` header."""
    for key in ("model", "max_tokens", "messages"):
        if not body.get(key):
            raise Refusal(f"{key}: Field required")
    capabilities = get_claude_capabilities(body["model"])
    _check_thinking(body, capabilities, betas)
    _check_messages(body["messages"], capabilities)
    blocks = list(iterate_blocks(body))
    _check_markers(blocks, bool(body.get("cache_control")))
    _check_call_ids(blocks)
    for block in blocks:
        if block.role != "tools":
            _check_block(block)
    tools = [_parse_tool(block) for block in blocks if block.role == "tools"]
    entries = [entry for message in body["messages"] for entry in _parse_message(message)]
    return build_input([Entry("system", join_text(body.get("system"))), *entries], tools, body["max_tokens"])


def _check_thinking(body: Json, capabilities: ClaudeCapabilities, betas: str) -> None:
    if (body.get("output_config") or {}).get("effort") and not capabilities.supports_effort:
        raise Refusal("This model does not support the effort parameter.")
    if not (thinking := body.get("thinking")):
        return
    if thinking["type"] not in capabilities.thinking_types:
        raise Refusal(f"{thinking['type']} thinking is not supported on this model")
    if "block_binding" in thinking and (BINDING_BETA not in betas or thinking["type"] == "disabled"):
        raise Refusal(f"thinking.{thinking['type']}.block_binding: Extra inputs are not permitted")
    if thinking["type"] == "enabled" and not MIN_THINKING_BUDGET <= thinking["budget_tokens"] < body["max_tokens"]:
        raise Refusal(f"`thinking.budget_tokens` must be at least {MIN_THINKING_BUDGET} and less than `max_tokens`.")


def _check_messages(messages: list[Json], capabilities: ClaudeCapabilities) -> None:
    for index, message in enumerate(messages):
        role = message["role"]
        if role not in BLOCK_TYPES:
            raise Refusal(f'messages.{index}: Unexpected role "{role}". Allowed roles are "user" or "assistant"')
        if role == "system" and not (index and capabilities.supports_system_role):
            raise Refusal(f"messages.{index}: role 'system' is not supported here. Use the top-level `system`.")
        if key := find_unknown_key(message, ("role", "content")):
            raise Refusal(f"messages.{index}.{key}: Extra inputs are not permitted")
        if not message["content"]:
            raise Refusal(f"messages.{index}: all messages must have non-empty content")
    if messages[-1]["role"] == "assistant" and not capabilities.supports_prefill:
        raise Refusal(
            "This model does not support assistant message prefill. The conversation must end with a user message."
        )


def _check_markers(blocks: list[Block], has_automatic_marker: bool) -> None:
    marker_count = sum(block.marker_count for block in blocks)
    marker_count += has_automatic_marker and not blocks[-1].marker_count
    if marker_count > MAX_BREAKPOINTS:
        raise Refusal(
            f"A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided. Found {marker_count}."
        )


def _check_call_ids(blocks: list[Block]) -> None:
    call_ids = set()
    for block in blocks:
        if block.value.get("type") != "tool_use":
            continue
        if not re.fullmatch(r"[a-zA-Z0-9_-]+", call_id := block.value["id"]):
            raise Refusal(f"{block.path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
        if call_id in call_ids:
            raise Refusal(f"{block.path}: `tool_use` ids must be unique")
        call_ids.add(call_id)


def _check_block(block: Block) -> None:
    value, block_type = block.value, block.value["type"]
    if block_type not in BLOCK_TYPES[block.role]:
        raise Refusal(f"{block.path}: `{block_type}` blocks are not allowed in `{block.role}` messages")
    if block.is_thinking and block.marker_count:
        raise Refusal(f"{block.path}.{block_type}.cache_control: Extra inputs are not permitted")
    if block_type == "tool_use" and not isinstance(value["input"], dict):
        raise Refusal(f"{block.path}.tool_use.input: Input should be a valid dictionary")
    if value.get("is_error") and not value.get("content"):
        raise Refusal(f"{block.path}.tool_result: content cannot be empty if `is_error` is true")
    nested = value["content"] if isinstance(value.get("content"), list) else []
    if any(candidate["type"] == "text" and not candidate["text"].strip() for candidate in (value, *nested)):
        raise Refusal(f"{block.path}: text content blocks must contain non-whitespace text")


def _parse_tool(block: Block) -> ToolSpec:
    tool = block.value
    if violation := find_root_violation(tool["input_schema"]):
        raise Refusal(f"{block.path}.custom.input_schema: {violation}")
    return ToolSpec(tool["name"], tool.get("description", ""), tool["input_schema"])


def _parse_message(message: Json) -> Iterator[Entry]:
    """Yield an entry for each tool result, and one for each run of other blocks, in order."""
    for is_result, group in groupby(get_blocks(message["content"]), lambda block: block["type"] == "tool_result"):
        if is_result:
            yield from map(_parse_result, group)
        elif message["role"] == "assistant":
            yield Entry.from_parts("assistant", [_parse_assistant_block(block) for block in group])
        else:
            yield Entry(message["role"], join_text(list(group)))


def _parse_result(block: Json) -> Entry:
    result = ToolResult(block["tool_use_id"], join_text(block.get("content")), failed=bool(block.get("is_error")))
    return Entry.from_parts("tool", [result])


def _parse_assistant_block(block: Json) -> Text | Reasoning | ToolCall:
    if block["type"] == "tool_use":
        return ToolCall(block["id"], block["name"], json.dumps(block["input"]))
    return Text(block["text"]) if block["type"] == "text" else Reasoning(block.get("thinking", ""))
