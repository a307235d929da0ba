"""Convert pydantic-ai's stream events and final response to deltas and a Reply."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai.messages import (
    ModelResponse,
    ModelResponsePart,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    ToolCallPart,
)
from pydantic_core import to_jsonable_python

from agents.providers.accumulator import ChunkBuffer, PartialCall, StreamAccumulator, repair_surrogates
from agents.providers.base import ModelInput
from agents.providers.errors import build_refusal_error, classify_error
from agents.providers.pricing import TokenCounts
from agents.providers.pydantic_ai_adapter.messages import THINKING_FIELDS
from conversation.entries import Part, Reasoning, Text


class EventAccumulator(StreamAccumulator):
    """Builds a reply from pydantic-ai's stream events."""

    def __init__(self, model: str, model_input: ModelInput, prefix_digest: str) -> None:
        super().__init__(model, model_input)
        self._prefix_digest = prefix_digest
        self._lengths: dict[int, int] = {}  # of the text that has been buffered, by part index
        self._parts: Sequence[ModelResponsePart] = ()
        self._provider_name: str | None = None

    def read_event(self, event: ModelResponseStreamEvent) -> None:
        """Buffer the text or reasoning in `event`."""
        match event:
            case PartStartEvent(part=TextPart() | ThinkingPart() as part):  # it may replace the part at its index
                buffer = self.text_buffer if isinstance(part, TextPart) else self.reasoning_buffer
                self._append_chunk(buffer, event.index, part.content[self._lengths.get(event.index, 0) :])
            case PartDeltaEvent(delta=TextPartDelta() | ThinkingPartDelta() as delta):
                buffer = self.text_buffer if isinstance(delta, TextPartDelta) else self.reasoning_buffer
                self._append_chunk(buffer, event.index, delta.content_delta or "")

    def _append_chunk(self, buffer: ChunkBuffer, index: int, chunk: str) -> None:
        buffer.chunks.append(chunk)
        self._lengths[index] = self._lengths.get(index, 0) + len(chunk)

    def read_response(self, response: ModelResponse) -> None:
        """Take the parts, usage and finish reason of `response`, or raise ProviderError if it reports a failure."""
        vendor_reason = (response.provider_details or {}).get("finish_reason")
        if response.finish_reason == "content_filter":
            raise build_refusal_error()
        if response.finish_reason == "error":
            raise classify_error(f"The reply ended with {vendor_reason or 'error'!r}.")
        # pydantic-ai supplies a `finish_reason` when Chat Completions sends none, so only the vendor's own counts.
        # Its xAI model records no vendor's reason, and supplies none.
        self.finished = bool(vendor_reason or (response.provider_name == "xai" and response.finish_reason))
        self.truncated = response.finish_reason == "length" or response.state == "suspended"
        usage = response.usage
        self.counts = TokenCounts.from_totals(
            usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
        )
        self._parts, self._provider_name = response.parts, response.provider_name
        self.calls = [_convert_call(part) for part in response.parts if isinstance(part, ToolCallPart)]

    def build_parts(self) -> Iterator[Part]:
        calls = iter(self.calls)
        for part in self._parts:
            match part:
                case TextPart() if part.content or part.provider_details:
                    provider_data = self.build_provider_data(_get_provider_fields(part))
                    yield Text(repair_surrogates(part.content), provider_data=provider_data)
                case ThinkingPart():
                    fields = {"provider_name": self._provider_name} | _get_provider_fields(part)
                    provider_data = self.build_provider_data(fields, self._prefix_digest)
                    yield Reasoning(repair_surrogates(part.content), provider_data=provider_data)
                case ToolCallPart():
                    yield self.build_call(next(calls))


def _convert_call(part: ToolCallPart) -> PartialCall:
    arguments = json.dumps(part.args, ensure_ascii=False) if isinstance(part.args, dict) else part.args or ""
    return PartialCall(part.tool_call_id, part.tool_name, [arguments], _get_provider_fields(part))


def _get_provider_fields(part: ModelResponsePart) -> dict[str, Any]:
    fields = {name: value for name in THINKING_FIELDS if (value := getattr(part, name, None))}
    return dict(to_jsonable_python(fields, bytes_mode="base64", serialize_unknown=True))
