"""Read a Chat Completions stream, in the many dialects that compatible servers speak."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from agents.providers.accumulator import PartialCall, StreamAccumulator
from agents.providers.base import ModelInput
from agents.providers.errors import StreamError, build_refusal_error
from agents.providers.history import is_json_object
from agents.providers.pricing import TokenCounts
from agents.providers.sse import EventDecoder
from conversation.entries import Part, Reasoning

ERROR_REASONS = {"error", "abort", "insufficient_system_resource", "network_error"}
REFUSAL_REASONS = {"content_filter", "sensitive"}
TRUNCATING_REASONS = {"length", "model_length", "max_tokens", "model_context_window_exceeded"}


class Function(msgspec.Struct, gc=False):
    """The name and arguments in a tool call chunk."""

    name: str | None = None
    arguments: Any = None  # JSON text, or from some servers the parsed value


class CallChunk(msgspec.Struct, gc=False):
    """A fragment of a tool call."""

    index: int | None = None
    id: str | int | None = None
    function: Function | None = None
    extra_content: Any = None  # Gemini's thought signature


class ContentPart(msgspec.Struct, gc=False):
    """An item of content that is sent as a list."""

    type: str | None = None
    text: str | None = None
    thinking: str | list[ContentPart] | None = None  # Mistral
    summary: list[ContentPart] | None = None  # Databricks


class MessageDelta(msgspec.Struct, gc=False):
    """The text, reasoning and calls that one chunk adds."""

    content: str | list[ContentPart | str] | ContentPart | int | float | bool | None = None
    refusal: str | None = None
    reasoning: str | dict[str, Any] | list[Any] | None = None  # only a string is read
    reasoning_content: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None  # OpenRouter's, with the upstream model's signatures
    tool_calls: list[CallChunk] | None = None
    function_call: Function | None = None  # the deprecated form of a single call


class Choice(msgspec.Struct, gc=False):
    """A chunk's delta and finish reason."""

    delta: MessageDelta | None = None
    message: MessageDelta | None = None  # from a server that answers all at once
    finish_reason: str | None = None
    usage: TokenUsage | None = None  # Moonshot
    error: Any = None


class InputDetails(msgspec.Struct, gc=False):
    """The cache counts within the input tokens."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class TokenUsage(msgspec.Struct, gc=False):
    """Token counts, in each vendor's fields."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: InputDetails | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    cached_tokens: int | None = None  # Moonshot, Together

    def to_counts(self) -> TokenCounts:
        """Return the counts. Gemini and xAI count reasoning only in `total_tokens`."""
        input_tokens, details = self.prompt_tokens or 0, self.prompt_tokens_details or InputDetails()
        remainder = (self.total_tokens or 0) - input_tokens if input_tokens > 0 else 0
        output_tokens = max(self.completion_tokens or 0, remainder)
        cache_read = details.cached_tokens or self.prompt_cache_hit_tokens or self.cached_tokens or 0
        return TokenCounts.from_totals(input_tokens, output_tokens, cache_read, details.cache_write_tokens or 0)


class GroqFields(msgspec.Struct, gc=False):
    """The `x_groq` extension of a chunk."""

    usage: TokenUsage | None = None
    error: Any = None


class Chunk(msgspec.Struct, gc=False):
    """One event of the stream."""

    choices: list[Choice] | None = None
    usage: TokenUsage | None = None
    x_groq: GroqFields | None = None
    error: Any = None
    message: Any = None  # without `choices`, an error that is not nested under `error`


_decode_chunk = EventDecoder(Chunk).decode


@dataclass
class ChatDialect:
    """What is known of one model's server, across its streams."""

    replays_final_reasoning: bool = True  # a local server's chat template discards it
    omits_opening_tag: bool = False  # its latest reply had `</think>` without `<think>`


class ChatAccumulator(StreamAccumulator):
    """Builds a reply from Chat Completions chunks."""

    def __init__(self, model: str, model_input: ModelInput, dialect: ChatDialect) -> None:
        super().__init__(model, model_input)
        self.enable_inline_reasoning(expects_untagged=dialect.omits_opening_tag)
        self._dialect = dialect
        self._open_calls: dict[int | None, PartialCall] = {}
        self._reasoning_field = ""
        self._reasoning_details: list[dict[str, Any]] = []
        self._ends_with_usage = False

    def apply_payloads(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            if payload == b"[DONE]":
                # Some servers give no finish reason. Ollama gives none after an error, but then no usage either.
                self.ended, self.finished = True, self.finished or self._ends_with_usage
                return
            chunk = _decode_chunk(payload)
            if chunk.error or (chunk.choices is None and isinstance(chunk.message, str) and chunk.message):
                raise StreamError(chunk.error or json.loads(payload.decode(errors="replace"), strict=False))
            if chunk.x_groq and chunk.x_groq.error:
                raise StreamError(chunk.x_groq.error)
            usage = chunk.usage or (chunk.x_groq.usage if chunk.x_groq else None)
            for choice in chunk.choices or ():
                if delta := choice.delta or choice.message:
                    self._apply_delta(delta)
                if choice.finish_reason or choice.error:
                    self._finish(choice)
                    usage = usage or choice.usage
            self._ends_with_usage = bool(usage and usage.completion_tokens)
            if usage and (usage.prompt_tokens or usage.completion_tokens):
                self.counts = usage.to_counts()

    def _apply_delta(self, delta: MessageDelta) -> None:
        content = delta.refusal or delta.content
        if isinstance(content, str):
            if content:
                self.text_buffer.chunks.append(content)
        elif isinstance(content, int | float):  # a token such as `4` or `true`, which the server parsed as JSON
            self.text_buffer.chunks.append(json.dumps(content))
        elif content:
            self._apply_content_parts(content if isinstance(content, list) else [content])
        if delta.reasoning_content is not None or delta.reasoning or delta.reasoning_details:
            self._apply_reasoning(delta)
        if delta.tool_calls:
            for chunk in delta.tool_calls:
                self._extend_call(chunk)
        elif delta.function_call:
            self._extend_call(CallChunk(function=delta.function_call))

    def _apply_content_parts(self, parts: list[ContentPart | str]) -> None:
        for part in parts:
            if isinstance(part, str):
                self.text_buffer.chunks.append(part)
            elif reasoning := part.thinking or part.summary:
                texts = [reasoning] if isinstance(reasoning, str) else [item.text or "" for item in reasoning]
                self.reasoning_buffer.chunks += texts
                self._reasoning_field = "content" if part.thinking else ""
            elif part.type in ("text", "output_text", None):
                self.text_buffer.chunks.append(part.text or "")

    def _apply_reasoning(self, delta: MessageDelta) -> None:
        reasoning = delta.reasoning if isinstance(delta.reasoning, str) else ""
        if delta.reasoning_content is not None:
            self._reasoning_field = "reasoning_content"
        elif reasoning:
            self._reasoning_field = self._reasoning_field or "reasoning"
        if text := delta.reasoning_content or reasoning or _join_detail_texts(delta.reasoning_details or []):
            self.reasoning_buffer.chunks.append(text)
        self._reasoning_details += delta.reasoning_details or ()

    def _extend_call(self, chunk: CallChunk) -> None:
        function, call_id = chunk.function or Function(), "" if chunk.id is None else str(chunk.id)
        call = self._open_calls.get(chunk.index)
        if call is None or _starts_new_call(call, call_id, function):
            if not (call_id or function.name or function.arguments):  # a placeholder beside a text delta
                return
            call = self._open_calls[chunk.index] = PartialCall("", "")
            self.calls.append(call)
        self._open_calls[None] = call  # a chunk without an index continues the latest call
        call.id = call.id or call_id
        call.name = call.name or function.name or ""
        if not isinstance(function.arguments, str | None):
            call.arguments.append(json.dumps(function.arguments, ensure_ascii=False))
        elif function.arguments:
            call.arguments.append(function.arguments)
        if chunk.extra_content:
            call.provider_fields["extra_content"] = chunk.extra_content

    def _finish(self, choice: Choice) -> None:
        reason = (choice.finish_reason or "").partition(":")[0].lower()  # Gemini appends a detail after a colon
        if choice.error or reason in ERROR_REASONS:
            raise StreamError(choice.error or f"The reply ended with {choice.finish_reason!r}.")
        if reason in REFUSAL_REASONS:
            raise build_refusal_error()
        self.finished = True
        self.truncated |= reason in TRUNCATING_REASONS  # a later usage chunk may say "stop"

    def build_parts(self) -> Iterator[Part]:
        """Yield the parts. Reasoning is among them only if a later request will give it back."""
        self._dialect.omits_opening_tag = bool(self.inline_parser and self.inline_parser.found_untagged)
        fields: dict[str, Any] = {"field": self._reasoning_field}
        if self._reasoning_details:
            fields = {"field": "reasoning_details", "details": _merge_details(self._reasoning_details)}
        is_always_replayed = fields["field"] == "reasoning_content" and self._dialect.replays_final_reasoning
        if fields["field"] and (self.calls or (is_always_replayed and self.model_input.tools and self.reasoning)):
            yield Reasoning(self.reasoning, provider_data=self.build_provider_data(fields))
        yield from super().build_parts()


def _join_detail_texts(details: list[dict[str, Any]]) -> str:
    """Return the readable reasoning in `details`, for a server that sends it in no other field."""
    texts = (detail.get("text") or detail.get("summary") for detail in details)
    return "".join(text for text in texts if isinstance(text, str))


def _merge_details(chunks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join the consecutive chunks of each reasoning detail."""
    merged: list[dict[str, Any]] = []
    for chunk in chunks:
        is_same = merged and all(merged[-1].get(name) == chunk.get(name) for name in ("type", "index"))
        if not is_same or "data" in chunk:
            merged.append(dict(chunk))
            continue
        for name, value in chunk.items():
            if value:
                merged[-1][name] = f"{merged[-1].get(name) or ''}{value}" if name in ("text", "summary") else value
    return merged


def _starts_new_call(call: PartialCall, call_id: str, function: Function) -> bool:
    """Return whether a chunk starts a call. Servers omit or reuse `index`, and some repeat the id and the name."""
    if call_id and call.id and call_id != call.id:
        return bool(function.name) or not function.arguments  # some give each chunk of arguments a new id
    if not (function.name and call.name):
        return False
    if function.name != call.name:
        return True
    return bool(function.arguments) and is_json_object("".join(call.arguments))
