"""The detail panel for the selected span on the trace page."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import msgspec
from django.http import HttpRequest
from msgspec import UNSET

from agents.admin import formatters, model_input, staff
from agents.admin.base import LabeledValues
from agents.admin.links import Links
from agents.core.prompts import Options
from agents.models import Approval
from conversation.entries import Usage
from conversation.frame_data import ModelFallbackNotice, ModelOutputData, TerminalData, ToolResultData, ToolStartData
from conversation.models import Request
from conversation.spans import Span
from memory.access import log_staff_read


@dataclass(frozen=True)
class Panel:
    """Builds the template context for one span."""

    http: HttpRequest
    links: Links
    span: Span
    turn: Span  # the turn that contains `span`
    request: Request  # the request of `turn`

    def context(self) -> dict[str, Any]:
        """Return the template context for the span's kind."""
        span_context = {
            "turn": self._build_turn_context,
            "recall": self._build_recall_context,
            "model": self._build_model_context,
            "tool": self._build_tool_context,
        }[self.span.kind]()
        return {
            "template": f"matrix_admin/spans/{self.span.kind}.html",
            "error": msgspec.to_builtins(self.span.error),
            "sees_memories": self._can_view_memories,
            **span_context,
            "facts": [("Took", formatters.format_duration(self.span.ms)), *span_context["facts"]],
        }

    @property
    def _can_view_memories(self) -> bool:
        return staff.has_permissions(self.http, "matrix_memory.view_memory")

    def _group_model_calls(self) -> list[list[Span]]:
        """Return the turn's model calls by step. A step has several when fallbacks took over."""
        steps: list[list[Span]] = []
        for call in (step for step in self.turn.steps if step.kind == "model"):
            if steps and isinstance(steps[-1][-1].outcome, ModelFallbackNotice):
                steps[-1].append(call)
            else:
                steps.append([call])
        return steps

    def _get_continued_text(self) -> str:
        """Return the text of the failed calls that this model call was asked to continue."""
        step = next(calls for calls in self._group_model_calls() if self.span in calls)
        return _join_replies(step[: step.index(self.span)])

    def _build_turn_context(self) -> dict[str, Any]:
        request = self.request
        steps = self._group_model_calls()
        return {
            "facts": [
                ("First token", formatters.format_duration(request.first_token_ms)),
                *_format_usage(request),
            ],
            "prompt": request.prompt or Options.from_request(request).note,
            "reply": "\n\n".join(filter(None, map(_join_replies, steps))),
            "notices": [frame.summary for frame in self.span.frames if frame.kind == "system" and frame.summary],
            "details": [
                ("Profile", request.session.profile_key),
                ("Origin", request.origin),
                ("Feedback", formatters.render_feedback(request.feedback)),
                ("Session", self.links.render_session(request.session)),
                ("Request id", formatters.render_code(request.key)),
                ("Trace id", formatters.render_code(request.trace_id)),
                ("Continues", formatters.render_code(request.resume_id)),
            ],
            "memories": self._load_memories(),
            "last_call": steps[-1][-1] if steps else None,
        }

    def _build_recall_context(self) -> dict[str, Any]:
        memories = self._load_memories()
        return {"facts": [("Memories", str(len(memories)))], "memories": memories}

    def _build_model_context(self) -> dict[str, Any]:
        span, outcome = self.span, self.span.outcome
        first_frame = span.frames[0]
        record = outcome.context if isinstance(outcome, ModelOutputData | TerminalData) else UNSET
        parts = (
            model_input.build_input_parts(self.request, record, self._load_memories(), self._get_continued_text())
            if record
            else []
        )
        return {
            "facts": [
                (
                    "First token",
                    formatters.format_duration(max(first_frame.ts - span.start, 0))
                    if isinstance(first_frame.data, str)
                    else "",
                ),
                *_format_usage(span.usage),
            ],
            "thinking": span.thinking,
            "reply": span.reply,
            "has_fallback": isinstance(outcome, ModelFallbackNotice),
            "is_truncated": isinstance(outcome, ModelOutputData) and outcome.truncated,
            "calls": self._get_tool_calls(),
            "parts": parts,
            "shares": _compute_shares(parts),
            "trimmed": bool(parts and record and record.after),
            "sees_history": staff.has_permissions(self.http, "matrix_conversation.view_session"),
        }

    def _get_tool_calls(self) -> list[Span]:
        if not isinstance(output := self.span.outcome, ModelOutputData):
            return []
        later_calls = [
            child
            for child in self.turn.children
            if child.kind == "tool" and child.frames[0].seq > self.span.frames[-1].seq
        ]
        return later_calls[: len(output.call_ids)]

    def _build_tool_context(self) -> dict[str, Any]:
        start, outcome = self.span.frames[0], self.span.outcome
        approval_id, result = (
            (outcome.approval_id, outcome.result) if isinstance(outcome, ToolResultData) else (UNSET, UNSET)
        )
        approval = Approval.objects.filter(key=approval_id).first() if approval_id else None
        return {
            "facts": [("Actor", formatters.render_code(start.target)), ("Op", formatters.render_code(start.op))],
            "arguments": start.get_data(ToolStartData).arguments,
            "has_result": result is not UNSET,
            "result": result,
            "approval": approval,
            "approval_url": approval and self.links.get_detail_url(approval),
        }

    def _load_memories(self) -> list[model_input.RecalledMemory]:
        """Return the turn's recalled memories, and log the read if the staff user may view them."""
        memories = [
            recalled
            for frame in self.turn.frames
            if frame.phase == "started"
            for recalled in model_input.load_recalled_memories(frame)
        ]
        if self._can_view_memories:
            visible_memories = [recalled.memory for recalled in memories if recalled.memory]
            log_staff_read(
                staff.get_principal(self.http), "memory.read", visible_memories, detail=f"trace {self.request.trace_id}"
            )
        return memories


def _join_replies(calls: list[Span]) -> str:
    return "".join(call.reply for call in calls)


def _format_usage(usage: Usage | Request) -> LabeledValues:
    return [
        ("Tokens in", usage.input_tokens and formatters.format_number(usage.input_tokens)),
        ("Cached", usage.cached_tokens and formatters.format_number(usage.cached_tokens)),
        ("Tokens out", usage.output_tokens and formatters.format_number(usage.output_tokens)),
        ("Cost", usage.cost and formatters.format_cost(usage.cost)),
        ("Cache saving", usage.cache_saving and formatters.format_cost(usage.cache_saving)),
    ]


def _compute_shares(parts: list[model_input.InputPart]) -> list[tuple[model_input.InputPart, str, str]]:
    """Return each part with its offset and width, as percentages of the total token count."""
    total = sum(part.tokens for part in parts) or 1
    starts = accumulate((part.tokens for part in parts), initial=0)
    return [
        (part, formatters.format_percent(start / total), formatters.format_percent(part.tokens / total))
        for part, start in zip(parts, starts, strict=False)
    ]
