"""The spans of a trace, built from its frames. `$traceQuery`, the admin and OpenTelemetry all present these."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from conversation.entries import Usage
from conversation.frame_data import (
    ErrorData,
    ErrorDetail,
    FrameData,
    ModelFallbackNotice,
    ModelOutputData,
    StartedData,
    TerminalData,
    TextRetractedNotice,
    ToolResultData,
)
from conversation.frames import ActivityFrame, get_reply_text

SpanKind = Literal["turn", "recall", "model", "tool"]


@dataclass(eq=False)
class Span:
    """A turn, its memory recall, a model call or a tool call."""

    id: str
    kind: SpanKind
    name: str
    status: str  # waiting, running, needs approval, done, error or cancelled
    start: int  # epoch milliseconds
    end: int
    frames: Sequence[ActivityFrame]  # in order, without those of `children`
    children: list[Span] = field(default_factory=list)  # the tool calls and turns whose `parent_span_id` is `id`

    @property
    def ms(self) -> int:
        return max(self.end - self.start, 0)

    @property
    def request_key(self) -> str:
        return self.frames[0].request_id

    @property
    def is_open(self) -> bool:
        return self.status in ("running", "waiting")

    @cached_property
    def outcome(self) -> FrameData | None:
        """The data of the last frame, or None while the span is open."""
        return None if self.is_open else self.frames[-1].get_data(FrameData)

    @property
    def error(self) -> ErrorDetail | None:
        match self.outcome:
            case ToolResultData(error=ErrorDetail() as error):
                return error
            case ErrorData(code=code, message=message):
                return ErrorDetail(code, message)
            case ModelFallbackNotice(code=code):
                return ErrorDetail(code, self.frames[-1].summary)
        return None

    @property
    def usage(self) -> Usage:
        """The usage of an ended turn or a completed model call. It is zero for any other span."""
        data = self.outcome
        if isinstance(data, ModelOutputData) or (self.kind == "turn" and isinstance(data, TerminalData)):
            return data.usage.to_usage()
        return Usage()

    @property
    def reply(self) -> str:
        return get_reply_text(self.frames)

    @property
    def thinking(self) -> str:
        return "".join(frame.data for frame in self.frames if frame.phase == "thinking")

    @cached_property
    def steps(self) -> list[Span]:
        """A turn's recall and model calls. They have no span id in the frames, so they are derived from frame order."""
        return list(_build_steps(self)) if self.kind == "turn" else []

    def walk(self, depth: int = 0) -> Iterator[tuple[Span, int]]:
        """Yield this span and its descendants, steps included, in depth-first order with the depth of each."""
        yield self, depth
        for child in sorted([*self.steps, *self.children], key=lambda span: (span.start, span.frames[0].seq)):
            yield from child.walk(depth + 1)


def build_span_tree(trace: Iterable[ActivityFrame], now: int = 0) -> list[Span]:
    """Return the root spans of `trace`, in frame order. Open spans end at `now`, in epoch milliseconds."""
    frames_by_span = defaultdict(list)
    for frame in trace:
        frames_by_span[frame.span_id].append(frame)
    spans = {
        span_id: _build_tool_span(frames, now) if frames[0].kind == "tool" else _build_turn_span(frames, now)
        for span_id, frames in frames_by_span.items()
    }
    roots: list[Span] = []
    for span in spans.values():
        parent = spans.get(span.frames[0].parent_span_id)
        (parent.children if parent else roots).append(span)
    return roots


def _build_turn_span(frames: Sequence[ActivityFrame], now: int) -> Span:
    first, last = frames[0], frames[-1]
    status = last.phase if last.is_terminal else "running" if len(frames) > 1 else "waiting"
    return Span(first.span_id, "turn", first.source, status, first.ts, last.ts if last.is_terminal else now, frames)


def _build_tool_span(frames: Sequence[ActivityFrame], now: int) -> Span:
    first, last = frames[0], frames[-1]
    name = f"ask {first.target}" if first.op == "$prompt" else first.op
    status, end = "running", now
    if isinstance(data := last.typed_data, ToolResultData):
        status, end = "needs approval" if data.approval_id else "done" if data.ok else "error", last.ts
    return Span(first.span_id, "tool", name, status, first.ts, end, frames)


def _build_steps(turn: Span) -> Iterator[Span]:
    """Yield the recall of `turn`, then each model call: completed, failed, interrupted or in progress."""
    model, previous_end = "model", turn.start
    streamed: list[ActivityFrame] = []

    def build_model_span(name: str, status: str, frames: list[ActivityFrame], min_start: int = 0) -> Span:
        calls = (call for call in turn.children if call.kind == "tool" and call.frames[-1].seq < frames[0].seq)
        start = max(min_start, previous_end, *(call.end for call in calls))
        end = turn.end if status == "running" else frames[-1].ts
        return Span(f"{turn.id}-{frames[0].seq}", "model", name, status, start, end, frames)

    for frame in turn.frames:
        match frame.typed_data:
            case str() | TextRetractedNotice():
                streamed.append(frame)
            case StartedData() as data:
                yield Span(f"{turn.id}-{frame.seq}", "recall", "recall", "done", turn.start, frame.ts, [frame])
                model, previous_end = data.model, frame.ts
            case ModelFallbackNotice() as data:
                yield build_model_span(data.failed, "error", [*streamed, frame])
                model, streamed, previous_end = data.model, [], frame.ts
            case ModelOutputData() as data:
                # `duration_ms` includes the failed calls before this one, so it gives only a lower bound.
                yield build_model_span(data.model, "done", [*streamed, frame], frame.ts - (frame.duration_ms or 0))
                model, streamed, previous_end = data.model, [], frame.ts
            case TerminalData() as data if streamed or data.context:
                yield build_model_span(model, frame.phase, [*streamed, frame])
                streamed = []
    if streamed:
        yield build_model_span(model, "running", streamed)
