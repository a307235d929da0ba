"""A short chaos run, and proof that each of its checks can fail."""

from collections import Counter
from copy import deepcopy

import pytest

from benchmarks.chaos import checks
from benchmarks.chaos.faults import FaultInjector
from benchmarks.chaos.history import Fault
from benchmarks.chaos.run import run_chaos
from benchmarks.chaos.script import Directive


@pytest.fixture(scope="module")
def history():
    return run_chaos(min_turns=100, seed=1)[0]


def find_violations(history):
    return {name: violations for name, violations in checks.find_violations(history).items() if violations}


def test_every_check_passes_under_every_fault(history):
    assert find_violations(history) == {}
    assert {fault.kind for fault in history.faults} == set(FaultInjector.KINDS)
    assert sum(len(session.get_root_requests()) for session in history.sessions) >= 100


class Sample:
    """A copy of the history, with a finished turn in it that called a tool and was not its session's first."""

    def __init__(self, history):
        self.history = deepcopy(history)
        self.session, self.key, self.frames = next(
            (session, key, frames)
            for session, key, frames in self.history.list_requests()
            if key in session.accepted and frames[-1]["phase"] == "done" and key not in session.cancelled
            if (directive := Directive.parse(frames[0]["data"]["prompt"])) and directive.tools == ("act",)
            if all(frame["data"]["ok"] for frame in frames if frame["phase"] == "tool-result")
        )
        self.live_frames = self.session.live_frames[self.key]
        self.mark = self.find_frame("tool-start")["data"]["arguments"]["mark"]

    def find_frame(self, phase):
        return next(frame for frame in self.frames if frame["phase"] == phase)

    def drop_messages(self, role):
        self.session.messages = [
            message for message in self.session.messages if (message["requestId"], message["role"]) != (self.key, role)
        ]

    def end_turn(self, phase, *faults, after_ms=0, **data):
        """Set the terminal frame's `phase` and `data`, and replace the history's faults with `faults`, in mid-turn."""
        started_at = self.frames[1]["ts"] + 1
        self.history.faults = [Fault(kind, started_at, started_at) for kind in faults]
        self.frames[-1].update(phase=phase, ts=started_at + 1 + after_ms, data={"text": "", **data})


CORRUPTIONS = {
    "check_durability": [
        ("the client saw", lambda sample: sample.find_frame("token").update(ts=0)),
        ("the client saw", lambda sample: sample.session.accepted.append("never-stored")),
        ("the transcript", lambda sample: sample.drop_messages("assistant")),
    ],
    "check_frame_sequence": [
        ("a gap", lambda sample: sample.frames.pop(1)),
        ("exactly one terminal", lambda sample: sample.frames.pop()),
        ("exactly one terminal", lambda sample: sample.frames.append({**sample.frames[-1], "seq": len(sample.frames)})),
        ("live stream differs", lambda sample: sample.live_frames.pop(1)),
        ("live stream differs", lambda sample: sample.live_frames.insert(1, sample.live_frames[1])),
    ],
    "check_turn_order": [
        ("order", lambda sample: sample.session.accepted.reverse()),
        ("order", lambda sample: sample.session.messages.append(sample.session.messages[0])),
        ("began before", lambda sample: sample.frames[-1].update(ts=2**50)),
        (
            "repeating",
            lambda sample: sample.session.duplicates.append(
                (sample.key, {"requestId": sample.key, "sessionId": "another"})
            ),
        ),
    ],
    "check_turn_outcomes": [
        ("nothing explains", lambda sample: sample.end_turn("done")),
        ("nothing explains", lambda sample: sample.end_turn("cancelled", "kill")),
        ("nothing explains", lambda sample: sample.end_turn("error", "drop_sockets", "deploy", code="interrupted")),
        ("nothing explains", lambda sample: sample.end_turn("error", "kill", code="model_error")),
    ],
    "check_session_liveness": [
        ("refused", lambda sample: sample.session.errors.append({"code": "internal"})),
        ("pair up", lambda sample: sample.drop_messages("tool")),
        ("settled", lambda sample: sample.end_turn("error", "kill", after_ms=15_001, code="interrupted")),
    ],
    "check_side_effects": [
        ("2 times", lambda sample: sample.history.side_effects.update([sample.mark])),
        ("no effect", lambda sample: sample.history.side_effects.subtract(Counter([sample.mark]))),
        (
            "no result says so",
            lambda sample: sample.find_frame("tool-result").update(data={"error": {"code": "op_failed"}}),
        ),
        ("has no result", lambda sample: sample.frames.remove(sample.find_frame("tool-result"))),
        ("without approval", lambda sample: sample.find_frame("tool-start").update(op="act_approved")),
    ],
    "check_user_isolation": [
        ("at once", lambda sample: sample.history.mixed_user_inputs.append(["chaos-user-0", "chaos-user-1"])),
        ("another user's", lambda sample: sample.live_frames[0].update(principalId="0")),
        ("another user's", lambda sample: sample.session.messages[0].update(content="chaos-user-99")),
    ],
    "check_outbound_connections": [
        ("connected to", lambda sample: sample.history.unexpected_addresses.add("192.0.2.1:443"))
    ],
}


@pytest.mark.parametrize("check", checks.CHECKS, ids=lambda check: check.__name__)
def test_check_detects_corrupted_history(history, check):
    for expected_message, corrupt in CORRUPTIONS[check.__name__]:
        sample = Sample(history)
        sample.history.sessions = [sample.session]
        baseline_violations = set(check(sample.history))
        corrupt(sample)
        assert any(expected_message in violation for violation in set(check(sample.history)) - baseline_violations), (
            expected_message
        )
