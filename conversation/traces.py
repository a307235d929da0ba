"""A trace's frames, and its span tree in the wire format."""

from collections.abc import Iterable
from typing import Any

from conversation import frames
from conversation.frames import ActivityFrame
from conversation.models import Request
from conversation.spans import Span, build_span_tree

MAX_REQUESTS_PER_TRACE = 1000  # a client that reuses one traceId indefinitely gets its latest requests


def read_trace_frames(principal_id: int, trace_id: str) -> list[ActivityFrame]:
    """Return the frames of the trace `trace_id`, grouped by request in order of admission."""
    requests = Request.objects.filter(principal_id=principal_id, trace_id=trace_id).order_by("-id")
    frames_by_request = frames.read_frames_by_request(
        list(requests.select_related("session").defer("packed_frames")[:MAX_REQUESTS_PER_TRACE])
    )
    return [frame for request_id in sorted(frames_by_request) for frame in frames_by_request[request_id]]


def serialize_span_tree(trace: Iterable[ActivityFrame]) -> list[dict[str, Any]]:
    """Return the root spans, each with its `children`. `durationMs` is None for an open span."""
    return [_serialize_span(span) for span in build_span_tree(trace)]


def _serialize_span(span: Span) -> dict[str, Any]:
    first = span.frames[0]
    return {
        "spanId": span.id,
        "parentSpanId": first.parent_span_id or None,
        "requestId": first.request_id,
        "kind": first.kind,
        "target": first.target or first.source,
        "op": first.op or "$prompt",
        "phase": first.phase if span.is_open else span.frames[-1].phase,
        "ts": span.start,
        "durationMs": None if span.is_open else span.end - span.start,
        "children": [_serialize_span(child) for child in span.children],
    }
