"""The record of a chaos run, which the checks read. Times are epoch milliseconds, as in frames."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

TERMINAL_PHASES = ("done", "error", "cancelled")

Frame = dict[str, Any]


def get_time_ms() -> int:
    """Return the current time in epoch milliseconds."""
    return int(time.time() * 1000)


def has_ended(frames: list[Frame]) -> bool:
    """Return whether `frames` ends in a terminal frame."""
    return bool(frames) and frames[-1]["phase"] in TERMINAL_PHASES


@dataclass
class SessionRecord:
    """One session, as its client observed it. Its requests and its sub-agents' use the session id as traceId."""

    user: str
    session_id: str
    principal_id: str = ""
    accepted: list[str] = field(default_factory=list)  # request ids, in the order that they were acknowledged
    duplicates: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # (resent request id, reply)
    cancelled: set[str] = field(default_factory=set)
    approved: set[str] = field(default_factory=set)  # the marks of the approved calls
    live_frames: dict[str, list[Frame]] = field(default_factory=dict)  # all received frames, across reconnections
    errors: list[dict[str, Any]] = field(default_factory=list)  # errors that no outage explains
    # Fetched after the run has ended.
    stored_frames: dict[str, list[Frame]] = field(default_factory=dict)  # in server order, including sub-agents
    messages: list[dict[str, Any]] = field(default_factory=list)

    def format_label(self, request_id: str) -> str:
        """Return the label that identifies `request_id` in a violation message."""
        return f"{self.user} {self.session_id} {request_id}"

    def get_root_requests(self) -> dict[str, list[Frame]]:
        """Return the stored frames by request id, excluding sub-agent requests."""
        return {
            request_id: frames
            for request_id, frames in self.stored_frames.items()
            if frames[0]["sessionId"] == self.session_id
        }


@dataclass
class Fault:
    kind: str
    start_ms: int
    end_ms: int = 0


@dataclass
class History:
    sessions: list[SessionRecord] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    side_effects: Counter[str] = field(default_factory=Counter)  # occurrences by mark
    mixed_user_inputs: list[list[str]] = field(default_factory=list)
    unexpected_addresses: set[str] = field(default_factory=set)  # outbound, and not configured

    def list_requests(self) -> list[tuple[SessionRecord, str, list[Frame]]]:
        """Return (session, request id, frames) for every stored request."""
        return [
            (session, request_id, frames)
            for session in self.sessions
            for request_id, frames in session.stored_frames.items()
        ]
