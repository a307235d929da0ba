"""The response stream of `POST /v1/chat/completions`, in the dialect of the model's vendor."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from agents.providers.base import ModelInput
from agents.testing.model import Call, Fail, Output, Stop, Think
from agents.testing.protocols.base import (
    Exchange,
    Json,
    Refusal,
    TokenCounts,
    convert_failure,
    generate_id,
    split_arguments,
)
from agents.testing.protocols.chat_request import parse_chat_request, sign_gemini_call
from agents.testing.protocols.models import get_vendor, supports_breakpoints
from agents.testing.protocols.openai_common import count_prompt, format_openai_error
from conversation.entries import Usage

GEMINI_STATUSES = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 500: "INTERNAL", 503: "UNAVAILABLE"}


class ChatExchange(Exchange):
    terminator = "data: [DONE]\n\n"

    def __init__(self, body: Json, headers: Mapping[str, str]) -> None:
        super().__init__(body, headers)
        self._vendor = get_vendor(self.model)
        self._envelope = {
            "id": generate_id("chatcmpl-"),
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": self.model,
        }

    def parse_request(self) -> ModelInput:
        return parse_chat_request(self.body)

    def format_error(self, error: Refusal) -> Any:
        fields = self._build_error(error)
        if self._vendor == "mistral":
            return {"object": "error", **fields}
        return [{"error": fields}] if self._vendor == "gemini" else {"error": fields}

    def _build_error(self, error: Refusal) -> Json:
        if self._vendor is None:
            return {"message": error.message, "code": error.status}
        if self._vendor == "gemini":
            status = GEMINI_STATUSES.get(error.status, "UNKNOWN")
            return {"code": error.status, "message": error.message, "status": status}
        return format_openai_error(error)

    def _count_prompt(self, cache: set[str]) -> TokenCounts | None:
        return count_prompt(cache, self.body, self.body["messages"]) if self._vendor else None

    def _emit_start(self) -> Iterator[Json]:
        if self._vendor:
            yield self._build_chunk({"role": "assistant", "content": ""})

    def _emit_output(self, output: Output) -> Iterator[Json]:
        match output:
            case str():
                yield self._build_chunk({"content": output})
            case Think():
                yield from self._emit_reasoning(output.text)
            case Call():
                yield from (self._build_chunk({"tool_calls": [delta]}) for delta in self._split_call(output))
            case Usage() if not self._vendor:
                yield self._envelope | {"choices": [], "usage": self._build_usage()}
            case Stop():
                yield from self._emit_end(output.reason)
            case Fail():
                yield {"error": self._build_error(convert_failure(output))}

    def _emit_reasoning(self, text: str) -> Iterator[Json]:
        match self._vendor:
            case "openai" | "gemini":
                return  # they count reasoning in the usage, but do not stream it
            case "deepseek":
                yield self._build_chunk({"content": None, "reasoning_content": text})
            case "mistral":
                part = {"type": "thinking", "thinking": [{"type": "text", "text": text}]}
                yield self._build_chunk({"content": [part]})
            case _:
                yield self._build_chunk({"reasoning": text})

    def _split_call(self, call: Call) -> list[Json]:
        """Return the `tool_calls` deltas of `call`."""
        position = {"index": self.call_count - 1}
        function = {"name": call.name, "arguments": call.text}
        fields: Json = {"id": call.id or generate_id("call_"), "type": "function", "function": function}
        match self._vendor:
            case None:
                return [position | fields | {"id": call.id}]
            case "mistral":
                return [position | fields | {"id": call.id or generate_id("")[:9]}]
            case "gemini":
                signature = {"extra_content": {"google": {"thought_signature": sign_gemini_call(call.name)}}}
                return [fields | signature if self.call_count == 1 else fields]
        first = position | fields | {"function": function | {"arguments": ""}}
        return [first, *({**position, "function": {"arguments": text}} for text in split_arguments(call))]

    def _emit_end(self, reason: str | None) -> Iterator[Json]:
        if reason == "stop" and self.call_count and self._vendor != "gemini":
            reason = "tool_calls"
        chunk = self._build_chunk({}, reason)
        if self._vendor in ("deepseek", "gemini", "mistral"):
            chunk["usage"] = self._build_usage()
        yield chunk
        if self._vendor in ("openai", "anthropic") and (self.body.get("stream_options") or {}).get("include_usage"):
            yield self._envelope | {"choices": [], "usage": self._build_usage()}

    def _build_chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        return {**self._envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    def _build_usage(self) -> Json:
        counts = self._count_tokens() or TokenCounts()
        usage: Json = {
            "prompt_tokens": counts.input,
            "completion_tokens": counts.output - (counts.reasoning if self._vendor == "gemini" else 0),
            "total_tokens": counts.input + counts.output,
            "prompt_tokens_details": {"cached_tokens": counts.cache_read},
        }
        if supports_breakpoints(self.model):
            usage["prompt_tokens_details"]["cache_write_tokens"] = counts.cache_write
        if self._vendor in ("openai", "deepseek"):
            usage["completion_tokens_details"] = {"reasoning_tokens": counts.reasoning}
        if self._vendor == "deepseek":
            usage["prompt_cache_hit_tokens"] = counts.cache_read
            usage["prompt_cache_miss_tokens"] = counts.input - counts.cache_read
        return usage
