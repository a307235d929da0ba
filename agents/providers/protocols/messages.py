"""Build requests for Anthropic's Messages API, with prompt caching and preserved thinking."""

import hashlib
from collections.abc import Collection, Iterator

import msgspec

from agents.providers.base import ModelInput, ToolSpec
from agents.providers.families import get_claude_version
from agents.providers.history import find_turn_start, normalize_history
from agents.providers.protocols.base import JsonObject, WireProtocol
from agents.providers.protocols.messages_stream import MessagesAccumulator
from conversation.entries import Entry, Reasoning, Text, ToolCall, ToolResult

CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
ADAPTIVE_THINKING_VERSION = (4, 6)
THINKING_BY_DEFAULT_VERSION = (5, 0)


class PrefixHash:
    """A running digest of a request's content.

    Claude refuses a thinking block unless the system prompt, tools and messages before it are those that it was
    written after. So a block is stored with the digest of its request, and is replayed only at the same digest.
    """

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def update(self, content: object) -> None:
        """Add `content`, in a form that does not depend on the order of its keys."""
        self._hash.update(msgspec.json.encode(content, order="sorted"))

    @property
    def digest(self) -> str:
        """The hash of the prefix so far."""
        return self._hash.hexdigest()[:16]


class MessagesProtocol(WireProtocol):
    """Builds Messages API requests."""

    path = "/v1/messages"
    optional_features = ("cache_control", "display")

    def build_request(
        self, model_input: ModelInput, disabled_features: Collection[str]
    ) -> tuple[JsonObject, MessagesAccumulator]:
        tools = [_encode_tool(tool) for tool in model_input.tools]
        system = [{"type": "text", "text": model_input.system}] if model_input.system.strip() else []
        prefix = PrefixHash()
        prefix.update([tools, system])
        entries = normalize_history(model_input)
        blocks_by_entry = []
        for entry in entries:
            blocks_by_entry.append(list(self._encode_parts(entry, prefix)))
            prefix.update([entry.role, blocks_by_entry[-1]])
        if model_input.cache_key and "cache_control" not in disabled_features:
            history = blocks_by_entry[: find_turn_start(entries)]
            for blocks in (tools, system, *history[-1:], blocks_by_entry[-1]):  # the API allows four marks
                _mark_last_block(blocks)
        body: JsonObject = {
            "model": self.provider.model,
            "stream": True,
            "max_tokens": model_input.max_tokens or self.provider.output_tokens,
            **self._build_thinking_fields(disabled_features),
            **{name: blocks for name, blocks in (("tools", tools), ("system", system)) if blocks},
            "messages": _group_by_role(entries, blocks_by_entry),
        }
        return body, MessagesAccumulator(self.provider.name, model_input, prefix.digest)

    def _build_thinking_fields(self, disabled_features: Collection[str]) -> JsonObject:
        effort, version = self.provider.options.reasoning_effort, get_claude_version(self.provider.model)
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        fields: JsonObject = {"output_config": {"effort": "low" if effort == "minimal" else effort}} if effort else {}
        if version >= (ADAPTIVE_THINKING_VERSION if effort else THINKING_BY_DEFAULT_VERSION):
            # Without `display`, current models stream no thinking, and a long one looks like silence.
            display = {} if "display" in disabled_features else {"display": "summarized"}
            fields["thinking"] = {"type": "adaptive", **display}
        return fields

    def _encode_parts(self, entry: Entry, prefix: PrefixHash) -> Iterator[JsonObject]:
        for part in entry.parts:
            match part:
                case Text() if part.text.strip():  # blank text is refused
                    yield {"type": "text", "text": part.text}
                case ToolCall():
                    yield {"type": "tool_use", "id": part.id, "name": part.name, "input": msgspec.Raw(part.arguments)}
                case ToolResult():
                    content = [{"type": "text", "text": part.text if part.text.strip() else "(empty)"}]
                    result = {"tool_use_id": part.call_id, "content": content, "is_error": part.failed}
                    yield {"type": "tool_result", **result}
                case Reasoning(provider_data=data) if data and data.prefix_digest == prefix.digest:
                    yield from _encode_thinking(part.text, part.get_provider_fields(self.provider.name))


def _encode_tool(tool: ToolSpec) -> JsonObject:
    return {"name": tool.name, "description": tool.description, "input_schema": {"type": "object"} | tool.parameters}


def _encode_thinking(text: str, fields: JsonObject) -> Iterator[JsonObject]:
    if "data" in fields:
        yield {"type": "redacted_thinking", "data": fields["data"]}
    elif "signature" in fields:
        yield {"type": "thinking", "thinking": text, "signature": fields["signature"]}


def _mark_last_block(blocks: list[JsonObject]) -> None:
    for block in reversed(blocks):
        if block.get("type") not in ("thinking", "redacted_thinking"):  # these take no mark
            block |= CACHE_MARK
            return


def _group_by_role(entries: list[Entry], blocks_by_entry: list[list[JsonObject]]) -> list[JsonObject]:
    """Return messages, in which tool results and any prompt after them go together."""
    messages: list[JsonObject] = []
    for entry, blocks in zip(entries, blocks_by_entry, strict=True):
        role = "assistant" if entry.role == "assistant" else "user"
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
    return messages
