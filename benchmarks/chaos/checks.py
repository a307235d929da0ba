"""Checks of the eight guarantees. Each takes a run's history and yields its violations."""

from collections.abc import Iterator
from itertools import groupby, pairwise

from benchmarks.chaos.history import TERMINAL_PHASES, Frame, History, SessionRecord, has_ended
from benchmarks.chaos.script import USERNAME_PATTERN, Directive

NON_INTERRUPTING_FAULTS = ("drop_sockets", "restart_redis", "deploy")  # none of these may end a turn
POOL_RECOVERY_MS = 5000  # after PostgreSQL restarts, a pool may still fail for this long
MAX_RECOVERY_MS = 15_000

Violations = Iterator[str]


def check_durability(history: History) -> Violations:
    """Check that every acknowledged request, delivered frame and streamed text was stored."""
    for session in history.sessions:
        for request_id in {*session.accepted, *session.live_frames}:
            stored = session.stored_frames.get(request_id, [])
            if not stored or any(frame not in stored for frame in session.live_frames.get(request_id, [])):
                yield f"{session.format_label(request_id)}: the client saw a request or frame that is not stored"
        for request_id, frames in session.get_root_requests().items():
            assistant_texts = (
                message["content"]
                for message in session.messages
                if (message["requestId"], message["role"]) == (request_id, "assistant")
            )
            if has_ended(frames) and "".join(assistant_texts) != _join_tokens(frames):
                yield f"{session.format_label(request_id)}: the transcript differs from the streamed text"


def check_frame_sequence(history: History) -> Violations:
    """Check that each request's frames are contiguous, end in one terminal frame, and match the live stream."""
    for session, request_id, frames in history.list_requests():
        if [frame["seq"] for frame in frames] != list(range(len(frames))):
            yield f"{session.format_label(request_id)}: the seq values have a gap or a duplicate"
        if [frame for frame in frames if frame["phase"] in TERMINAL_PHASES] != frames[-1:]:
            yield f"{session.format_label(request_id)}: the request does not end in exactly one terminal frame"
        if frames[0]["sessionId"] == session.session_id and session.live_frames.get(request_id) != frames:
            yield f"{session.format_label(request_id)}: the live stream differs from the replay"


def check_turn_order(history: History) -> Violations:
    """Check that a session's turns run serially in arrival order, and that a duplicate request is idempotent."""
    for session in history.sessions:
        root_requests = session.get_root_requests()
        transcript_order = [key for key, _ in groupby(message["requestId"] for message in session.messages)]
        orders = (transcript_order, session.accepted)
        if any(order != [key for key in root_requests if key in order] for order in orders):
            yield f"{session.format_label('')}: turns did not run in arrival order"
        started_turns = [
            frames for frames in root_requests.values() if any(frame["phase"] == "started" for frame in frames)
        ]
        for earlier, later in pairwise(started_turns):
            if later[1]["ts"] < earlier[-1]["ts"]:
                yield f"{session.format_label(later[0]['requestId'])}: the turn began before the previous one ended"
        for request_id, reply in session.duplicates:
            if (reply.get("requestId"), reply.get("sessionId")) != (request_id, session.session_id):
                yield f"{session.format_label(request_id)}: repeating the request returned {reply}"


def check_turn_outcomes(history: History) -> Violations:
    """Check that each turn's directive, a cancellation or an interrupting fault accounts for its outcome."""
    for session, request_id, frames in history.list_requests():
        if has_ended(frames) and not _is_expected_outcome(history, session, frames):
            phase, data = frames[-1]["phase"], frames[-1]["data"]
            yield f"{session.format_label(request_id)}: nothing explains the terminal frame {phase} {data}"


def _is_expected_outcome(history: History, session: SessionRecord, frames: list[Frame]) -> bool:
    first, last = frames[0], frames[-1]
    directive, code = Directive.parse(first["data"]["prompt"]), last["data"].get("code")
    if last["phase"] == "done":
        return directive is None or (last["data"]["text"] == directive.expected_text and not directive.fault)
    if last["phase"] == "cancelled":
        return first["requestId"] in session.cancelled or _has_aborted_parent(session, first)
    if code in ("interrupted", "unavailable"):
        interrupting_faults = (fault for fault in history.faults if fault.kind not in NON_INTERRUPTING_FAULTS)
        return any(
            fault.start_ms <= last["ts"] and first["ts"] <= fault.end_ms + POOL_RECOVERY_MS
            for fault in interrupting_faults
        )
    return directive is not None and code == directive.fault


def _has_aborted_parent(session: SessionRecord, accepted: Frame) -> bool:
    aborted_turns = (frames for frames in session.get_root_requests().values() if frames[-1]["phase"] != "done")
    return any(frame["spanId"] == accepted.get("parentSpanId") for frames in aborted_turns for frame in frames)


def check_session_liveness(history: History) -> Violations:
    """Check that sessions accept requests, pair tool calls with results, and recover in time after a kill."""
    for session in history.sessions:
        yield from (f"{session.format_label('')}: refused with {error}" for error in session.errors)
        calls = [call["callId"] for message in session.messages for call in message.get("toolCalls", [])]
        if sorted(calls) != sorted(message["callId"] for message in session.messages if message["role"] == "tool"):
            yield f"{session.format_label('')}: the transcript's calls and results do not pair up"
    for label, recovery_ms in get_recovery_times(history).items():
        if recovery_ms > MAX_RECOVERY_MS:
            yield f"{label}: settled {recovery_ms / 1000:.1f} s after its server was killed"


def get_recovery_times(history: History) -> dict[str, int]:
    """Return, for each turn that a kill interrupted, the milliseconds from the kill to its terminal frame."""
    return {
        session.format_label(request_id): frames[-1]["ts"] - kill.start_ms
        for kill in history.faults
        if kill.kind == "kill"
        for session, request_id, frames in history.list_requests()
        if has_ended(frames) and frames[-1]["data"].get("code") == "interrupted"
        if len(frames) > 2 and frames[1]["ts"] < kill.start_ms < frames[-1]["ts"]
    }


def check_side_effects(history: History) -> Violations:
    """Check that each side effect occurred at most once, has a result, and was approved if that is required."""
    yield from (f"mark {mark}: took effect {count} times" for mark, count in history.side_effects.items() if count > 1)
    reported_marks = set()
    for session, request_id, frames in history.list_requests():
        results = {frame["spanId"]: frame["data"] for frame in frames if frame["phase"] == "tool-result"}
        for start in (frame for frame in frames if frame["phase"] == "tool-start"):
            mark, result = start["data"]["arguments"].get("mark"), results.get(start["spanId"])
            if result is None:
                yield f"{session.format_label(request_id)}: a call has no result"
            elif mark and "result" in result and not history.side_effects[mark]:
                yield f"{session.format_label(request_id)}: mark {mark} has a result and no effect"
            elif "result" in result or result.get("error", {}).get("code") == "outcome_unknown":
                reported_marks.add(mark)
            if start["op"] == "act_approved" and history.side_effects[mark] and mark not in session.approved:
                yield f"{session.format_label(request_id)}: mark {mark} took effect without approval"
    yield from (
        f"mark {mark}: took effect, and no result says so" for mark in history.side_effects.keys() - reported_marks
    )


def check_user_isolation(history: History) -> Violations:
    """Check that no model input, frame or message contains another user's data."""
    yield from (f"a model input named {' and '.join(users)} at once" for users in history.mixed_user_inputs)
    for session in history.sessions:
        frames = [
            frame
            for request_frames in [*session.live_frames.values(), *session.stored_frames.values()]
            for frame in request_frames
        ]
        users = set(USERNAME_PATTERN.findall(str([frames, session.messages])))
        if users - {session.user} or any(frame["principalId"] != session.principal_id for frame in frames):
            yield f"{session.format_label('')}: the session contains another user's data"


def check_outbound_connections(history: History) -> Violations:
    """Check that the servers connected only to configured addresses."""
    yield from (f"a server connected to {address}" for address in sorted(history.unexpected_addresses))


def _join_tokens(frames: list[Frame]) -> str:
    return "".join(frame["data"] for frame in frames if frame["phase"] == "token")


CHECKS = (
    check_durability,
    check_frame_sequence,
    check_turn_order,
    check_turn_outcomes,
    check_session_liveness,
    check_side_effects,
    check_user_isolation,
    check_outbound_connections,
)


def find_violations(history: History) -> dict[str, list[str]]:
    """Run all checks, and return the violations by check name."""
    return {check.__name__: list(check(history)) for check in CHECKS}
