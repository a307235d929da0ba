"""Assertions on a request's frames."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from conversation.frames import ActivityFrame


def phases(frames: Sequence[ActivityFrame]) -> list[str]:
    """Return the phases of `frames`. Runs of `token` or `thinking` are collapsed, as their length depends on timing."""
    runs = groupby(frames, lambda frame: (frame.phase, None if frame.phase in ("token", "thinking") else frame.seq))
    return [phase for (phase, _), _ in runs]


def tool_calls(frames: Sequence[ActivityFrame]) -> list[dict[str, Any]]:
    """Return the calls in start order: `target`, `op`, `arguments`, and `result`, `error` or `approvalId`."""
    calls: dict[str, dict[str, Any]] = {}
    for frame in frames:
        if frame.kind == "tool":
            calls.setdefault(frame.span_id, {"target": frame.target, "op": frame.op}).update(frame.data)
    return list(calls.values())


def assert_complete(frames: Sequence[ActivityFrame]) -> None:
    """Assert that `seq` counts from 0 without gaps, only the last frame is terminal, and every call has a result."""
    assert [frame.seq for frame in frames] == list(range(len(frames))), "the frames have a gap or a repeat"
    assert [frame for frame in frames if frame.is_terminal] == [frames[-1]], "there must be one terminal frame, last"
    assert all("ok" in call for call in tool_calls(frames)), "a tool call has no result"
