"""Read a stream of Anthropic's Messages API."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from agents.providers.accumulator import PartialCall, StreamAccumulator, repair_surrogates
from agents.providers.base import ModelInput
from agents.providers.errors import StreamError, build_refusal_error
from agents.providers.sse import EventDecoder
from conversation.entries import Part, Reasoning, Text

TRUNCATING_REASONS = {"max_tokens", "model_context_window_exceeded", "pause_turn", "server_timeout", "compaction"}


class TokenUsage(msgspec.Struct, gc=False):
    """Cumulative token counts."""

    uncached: int | None = msgspec.field(default=None, name="input_tokens")
    output: int | None = msgspec.field(default=None, name="output_tokens")
    cache_read: int | None = msgspec.field(default=None, name="cache_read_input_tokens")
    cache_write: int | None = msgspec.field(default=None, name="cache_creation_input_tokens")


class BlockChunk(msgspec.Struct, gc=False):
    """The start of a content block, more of one, or the message's stop reason."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: Any = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None


class Message(msgspec.Struct, gc=False):
    """The message in a `message_start` event."""

    content: list[BlockChunk] | None = None  # only a message that is complete at its start has any
    stop_reason: str | None = None
    usage: TokenUsage | None = None


class Event(msgspec.Struct, gc=False):
    """One event of the stream."""

    type: str | None = None
    index: int | None = None
    message: Message | str | None = None  # a string is the text of an error
    content_block: BlockChunk | None = None
    delta: BlockChunk | None = None
    usage: TokenUsage | None = None
    incomplete: bool | None = None  # on a block's stop: the block is not part of the message
    error: Any = None


_decode_event = EventDecoder(Event).decode
_decode_message = EventDecoder(Message).decode


@dataclass(slots=True)
class _Block:
    start: BlockChunk
    chunks: list[str] = field(default_factory=list)  # of its text, thinking or arguments
    signature: str = ""
    is_discarded: bool = False  # not to be run or replayed. Text is kept regardless, since it has been shown


class MessagesAccumulator(StreamAccumulator):
    """Builds a reply from Messages API events."""

    def __init__(self, model: str, model_input: ModelInput, prefix_digest: str) -> None:
        super().__init__(model, model_input)
        self._prefix_digest = prefix_digest
        self._blocks: list[_Block] = []
        self._open_blocks: dict[int | None, _Block] = {}
        self._has_final_usage = False

    def apply_payloads(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            if payload == b"[DONE]":  # from a gateway
                continue
            event = _decode_event(payload)
            if event.error or event.type == "error":
                raise StreamError(event.error or event.message)
            if event.delta:
                self._apply_chunk(event.index, event.delta)
            else:
                self._apply_event(event, payload)
            if event.usage:
                self._update_counts(event.usage)
                self._has_final_usage = event.type == "message_delta" and bool(event.usage.output)
            if event.type == "message_stop":  # some compatible servers give no stop reason
                self.ended, self.finished = True, self.finished or self._has_final_usage
                return

    def _apply_event(self, event: Event, payload: bytes) -> None:
        if event.content_block:
            self._start_block(event.index, event.content_block)
        elif isinstance(event.message, Message):
            self._start_message(event.message)
        elif event.type == "message":  # from a server that answers all at once
            self._start_message(_decode_message(payload))
        elif event.incomplete and event.index in self._open_blocks:
            self._open_blocks[event.index].is_discarded = True

    def _start_message(self, message: Message) -> None:
        for index, block in enumerate(message.content or ()):
            self._start_block(index, block)
        if message.usage:
            self._update_counts(message.usage)
        if message.stop_reason:
            self._finish(message.stop_reason)

    def _start_block(self, index: int | None, start: BlockChunk) -> _Block:
        if start.type == "fallback":  # the model that wrote the earlier blocks declined, and another takes over
            for earlier_block in self._blocks:
                earlier_block.is_discarded = True
        # A delta without an index continues the latest block.
        block = self._open_blocks[index] = self._open_blocks[None] = _Block(start)
        self._blocks.append(block)
        if start.type in ("text", "thinking"):
            self._apply_chunk(index, start)
        return block

    def _apply_chunk(self, index: int | None, chunk: BlockChunk) -> None:
        block = self._open_blocks.get(index)
        if chunk.stop_reason:
            self._finish(chunk.stop_reason)
        elif chunk.text and chunk.type in ("text_delta", "text", None):
            if not block or block.start.type != "text":
                block = self._start_block(index, BlockChunk("text"))
            block.chunks.append(chunk.text)
            self.text_buffer.chunks.append(chunk.text)
        elif chunk.thinking:
            if not block or block.start.type != "thinking":
                block = self._start_block(index, BlockChunk("thinking"))
            block.chunks.append(chunk.thinking)
            self.reasoning_buffer.chunks.append(chunk.thinking)
        elif chunk.partial_json and block and block.start.type == "tool_use":
            block.chunks.append(chunk.partial_json)
        if chunk.signature and block:
            block.signature += chunk.signature

    def _finish(self, stop_reason: str) -> None:
        if stop_reason == "refusal":
            raise build_refusal_error()
        if stop_reason == "schema_enforcement_failed":  # none of the reply's calls may run
            raise StreamError(f"The reply ended with {stop_reason!r}.")
        self.finished, self.truncated = True, stop_reason in TRUNCATING_REASONS

    def _update_counts(self, usage: TokenUsage) -> None:
        """Take the counts that `usage` has. They are running totals, and an event may omit any."""
        if not (usage.uncached or usage.cache_read or usage.cache_write):  # a gateway's zeros mean "omitted"
            usage = TokenUsage(output=usage.output)
        for name, count in msgspec.structs.asdict(usage).items():
            if count is not None:
                setattr(self.counts, name, max(count, 0))

    def build_parts(self) -> Iterator[Part]:
        """Yield the parts, and fill `calls`: a later event can discard a call until the stream ends."""
        for block in self._blocks:
            text = repair_surrogates("".join(block.chunks))
            match block.start.type:
                case "text" if text:
                    yield Text(text)
                case _ if block.is_discarded:
                    continue
                case "thinking":
                    yield self._build_reasoning(text, {"signature": block.signature})
                case "redacted_thinking":
                    yield self._build_reasoning("", {"data": block.start.data})
                case "tool_use":
                    self.calls.append(_build_partial_call(block))
                    yield self.build_call(self.calls[-1])

    def _build_reasoning(self, text: str, fields: dict[str, Any]) -> Reasoning:
        return Reasoning(text, provider_data=self.build_provider_data(fields, self._prefix_digest))


def _build_partial_call(block: _Block) -> PartialCall:
    start, arguments = block.start, block.chunks
    if start.input and not arguments:  # it came without deltas
        arguments = [start.input if isinstance(start.input, str) else json.dumps(start.input, ensure_ascii=False)]
    return PartialCall(start.id or "", start.name or "", arguments)
