"""The response stream of Anthropic's `POST /v1/messages`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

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
from agents.testing.protocols.cache import Segment, apply_anthropic_cache
from agents.testing.protocols.messages_prompt import Block, SignatureChain, iterate_blocks
from agents.testing.protocols.messages_request import BINDING_BETA, parse_messages_request
from agents.testing.protocols.models import get_claude_capabilities, get_vendor

STALE_THINKING = (
    "Invalid `signature` in `thinking` block. The block is bound to a different conversation. "
    'Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
)
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class MessagesExchange(Exchange):
    def __init__(self, body: Json, headers: Mapping[str, str]) -> None:
        super().__init__(body, headers)
        self._capabilities = get_claude_capabilities(self.model)
        self._thinking: Json = body.get("thinking") or {}
        self._betas = headers.get("anthropic-beta", "")
        self._chain = SignatureChain()
        self._segments: list[Segment] = []
        self._dropped_paths: list[str] = []
        self._block_index = -1
        self._text_deltas: list[str] = []  # not empty while a text block is open

    def parse_request(self) -> ModelInput:
        model_input = parse_messages_request(self.body, self._betas)
        for block in iterate_blocks(self.body):
            if block.is_thinking and not self._chain.verify_binding(block) and self._capabilities.binds_thinking:
                self._drop_thinking(block)
            else:
                self._chain.append_block(block)
                self._segments.append(Segment(block.normalize(), bool(block.marker_count)))
        return model_input

    def _drop_thinking(self, block: Block) -> None:
        if (self._thinking.get("block_binding") or {}).get("prefix_mismatch_behavior") != "drop_block":
            raise Refusal(f"{block.path}: {STALE_THINKING}")
        self._dropped_paths.append(block.path)

    def format_error(self, error: Refusal) -> Json:
        error_type = ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": error_type, "message": error.message}}

    def _count_prompt(self, cache: set[str]) -> TokenCounts | None:
        if not get_vendor(self.model):
            return None
        if self.body.get("cache_control"):
            self._segments[-1] = replace(self._segments[-1], is_breakpoint=True)
        return apply_anthropic_cache(cache, self.model, self._segments)

    def _emit_start(self) -> Iterator[Json]:
        message: Json = {"id": generate_id("msg_"), "type": "message", "role": "assistant", "model": self.model}
        message |= {"content": [], "stop_reason": None, "stop_sequence": None, "usage": self._build_usage()}
        if BINDING_BETA in self._betas:
            message["input_transformations"] = [
                {"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"}
                for path in self._dropped_paths
            ]
        yield {"type": "message_start", "message": message}
        yield {"type": "ping"}

    def _emit_output(self, output: Output) -> Iterator[Json]:
        if self._text_deltas and isinstance(output, Think | Call | Stop):
            text, self._text_deltas = "".join(self._text_deltas), []
            yield self._stop_block(type="text", text=text)
        match output:
            case str():
                if not self._text_deltas:
                    yield self._start_block(type="text", text="")
                self._text_deltas.append(output)
                yield self._build_delta(type="text_delta", text=output)
            case Think():
                yield from self._emit_thinking(output.text)
            case Call():
                yield from self._emit_call(output)
            case Stop():
                yield from self._emit_end(output.reason or "")
            case Fail():
                yield self.format_error(convert_failure(output))

    def _emit_thinking(self, text: str) -> Iterator[Json]:
        if (self._thinking.get("display") or self._capabilities.default_display) == "omitted":
            text = ""
        signature = self._chain.sign_thinking(text)
        yield self._start_block(type="thinking", thinking="", signature="")
        yield self._build_delta(type="thinking_delta", thinking=text)
        yield self._build_delta(type="signature_delta", signature=signature)
        yield self._stop_block(type="thinking", thinking=text, signature=signature)

    def _emit_call(self, call: Call) -> Iterator[Json]:
        fields = {"type": "tool_use", "id": call.id or generate_id("toolu_"), "name": call.name}
        yield self._start_block(**fields, input={})
        for text in ("", *split_arguments(call)):
            yield self._build_delta(type="input_json_delta", partial_json=text)
        yield self._stop_block(**fields, input=_parse_arguments(call))

    def _emit_end(self, reason: str) -> Iterator[Json]:
        stop_reasons = {"stop": "tool_use" if self.call_count else "end_turn", "length": "max_tokens"}
        delta = {"stop_reason": stop_reasons.get(reason, reason), "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": self._build_usage()}
        yield {"type": "message_stop"}

    def _start_block(self, **block: object) -> Json:
        self._block_index += 1
        return {"type": "content_block_start", "index": self._block_index, "content_block": block}

    def _build_delta(self, **delta: object) -> Json:
        return {"type": "content_block_delta", "index": self._block_index, "delta": delta}

    def _stop_block(self, **block: object) -> Json:
        """Append the complete `block` to the chain, so that later thinking in this reply is bound to it."""
        self._chain.append_block(Block("", "assistant", block))
        return {"type": "content_block_stop", "index": self._block_index}

    def _build_usage(self) -> Json:
        counts = self._count_tokens() or TokenCounts()
        return {
            "input_tokens": counts.input - counts.cache_read - counts.cache_write,
            "cache_creation_input_tokens": counts.cache_write,
            "cache_read_input_tokens": counts.cache_read,
            "output_tokens": counts.output,
        }


def _parse_arguments(call: Call) -> object:
    try:
        return json.loads(call.text)
    except ValueError:
        return {}
