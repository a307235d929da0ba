"""A turn's spans, with the names and attributes of the GenAI semantic conventions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import UNSET

from conversation.frame_data import (
    AcceptedData,
    FrameUsage,
    ModelFallbackNotice,
    ModelOutputData,
    StartedData,
    TerminalData,
    ToolResultData,
    ToolStartData,
)
from conversation.frames import ActivityFrame
from conversation.spans import Span, build_span_tree

PROVIDER_NAMES = {"local": "llama_cpp"}  # "openai" and "anthropic" are the conventions' own


@dataclass
class TelemetrySpan:
    """A turn, model call or tool call, with attributes in OpenTelemetry's GenAI conventions."""

    operation: str
    subject: str
    span_id: str
    parent_span_id: str
    started_at: int  # epoch milliseconds
    ended_at: int
    attributes: dict[str, Any]
    error_code: str | None = None
    text: dict[str, str] = field(default_factory=dict)  # attributes that quote a user, a model or a tool


def build_spans(frames: Sequence[ActivityFrame], *, with_text: bool) -> list[TelemetrySpan]:
    """Return the spans of the ended turn in `frames`. `with_text` adds the attributes that quote the conversation."""
    [turn] = build_span_tree(frames)
    spans = [
        _convert_turn(turn),
        *(_convert_model_call(step, turn.id) for step in turn.steps if _is_exported_model_call(step)),
        *(_convert_tool_call(span) for span, _ in turn.walk() if span.kind == "tool"),
    ]
    for span in spans:
        span.attributes |= {"gen_ai.operation.name": span.operation, "gen_ai.conversation.id": frames[0].session_id}
        span.attributes |= span.text if with_text else {}
    return spans


def _is_exported_model_call(step: Span) -> bool:
    """Return whether `step` is a model call with a known end. One that a crash interrupted has no `context`."""
    return step.kind == "model" and not (isinstance(step.outcome, TerminalData) and not step.outcome.context)


def _convert_turn(turn: Span) -> TelemetrySpan:
    first = turn.frames[0]
    accepted, terminal = first.get_data(AcceptedData), turn.frames[-1].get_data(TerminalData)
    attributes = {
        "gen_ai.agent.name": turn.name,
        **_describe_model(_find_last_model(turn.frames)),
        **_describe_usage(terminal.usage),
        "matrix.request.id": first.request_id,
        "matrix.principal.id": first.principal_id,
        "matrix.profile": accepted.profile_key,
        "matrix.origin": accepted.origin,
        "matrix.phase": turn.status,
    }
    reason = "stop" if turn.status == "done" else "error"
    text = {
        "gen_ai.input.messages": _encode_message("user", accepted.prompt),
        "gen_ai.output.messages": _encode_message("assistant", terminal.text, finish_reason=reason),
    }
    return _convert_span(turn, "invoke_agent", turn.name, attributes, text)


def _convert_model_call(call: Span, turn_id: str) -> TelemetrySpan:
    attributes = _describe_model(call.name)
    span = TelemetrySpan("chat", attributes["gen_ai.request.model"], "", turn_id, call.start, call.end, attributes)
    if isinstance(output := call.outcome, ModelOutputData):
        reason = "tool_call" if output.call_ids else "length" if output.truncated else "stop"
        span.attributes |= {**_describe_usage(output.usage), "gen_ai.response.finish_reasons": [reason]}
        span.text = {"gen_ai.output.messages": _encode_message("assistant", output.text, finish_reason=reason)}
    else:
        span.error_code = call.error.code if call.error else call.status
    return span


def _convert_tool_call(call: Span) -> TelemetrySpan:
    start, data = call.frames[0], call.frames[-1].get_data(ToolResultData)
    name = f"{start.target} {start.op}".strip()
    attributes = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function", "gen_ai.tool.call.id": data.call_id}
    if data.approval_id:
        attributes["matrix.approval.id"] = data.approval_id
    text = {"gen_ai.tool.call.arguments": _encode_json(start.get_data(ToolStartData).arguments)}
    if data.result is not UNSET:
        text["gen_ai.tool.call.result"] = _encode_json(data.result)
    return _convert_span(call, "execute_tool", name, attributes, text)


def _convert_span(
    span: Span, operation: str, subject: str, attributes: dict[str, Any], text: dict[str, str]
) -> TelemetrySpan:
    parent_id, error_code = span.frames[0].parent_span_id, span.error.code if span.error else None
    return TelemetrySpan(operation, subject, span.id, parent_id, span.start, span.end, attributes, error_code, text)


def _find_last_model(frames: Sequence[ActivityFrame]) -> str:
    """Return the model that the turn called last, or an empty string if the turn never started."""
    for frame in reversed(frames):
        if isinstance(data := frame.typed_data, StartedData | ModelOutputData | ModelFallbackNotice):
            return data.model
    return ""


def _describe_model(model: str) -> dict[str, str]:
    kind, _, name = model.removeprefix("pydantic-ai:").partition(":")
    attributes = {"gen_ai.provider.name": PROVIDER_NAMES.get(kind, kind), "gen_ai.request.model": name or kind}
    return attributes if model else {}


def _describe_usage(usage: FrameUsage) -> dict[str, Any]:
    attributes = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "matrix.cost": usage.cost,
    }
    if usage.cached_tokens is not UNSET and usage.cache_saving is not UNSET:
        attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cached_tokens
        attributes["matrix.cache_saving"] = usage.cache_saving
    return attributes


def _encode_message(role: str, content: str, **fields: str) -> str:
    return _encode_json([{"role": role, "parts": [{"type": "text", "content": content}], **fields}])


def _encode_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
