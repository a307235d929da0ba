"""Prompt admission: one transaction finds or creates the session and stores the request."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from django.utils import timezone

from conversation.db.connections import short_transaction
from conversation.db.prepared import execute_prepared
from conversation.errors import Conflict, TooMany
from conversation.mailbox import wake_runners
from conversation.models import Origin, Principal, Request, Session, Status
from conversation.tracing import generate_id

TITLE_LENGTH = 80
MAX_WAITING_PER_SESSION = 50

type Admit = Callable[[Request], tuple[Request, bool]]  # `admit_request`, with its other arguments bound


@dataclass(frozen=True, slots=True)
class Destination:
    """The session that a prompt is addressed to, and the initial values if it must be created."""

    target_key: str
    default_profile: str
    snapshot: dict[str, Any] = field(default_factory=dict)
    session_key: str | None = None
    profile_key: str | None = None
    new_session: bool = False
    uses_memory: bool | None = None
    blocked_sessions: Collection[int] = ()  # these wait on the caller, so prompting one would deadlock
    retained_since: datetime | None = None  # older requests may be pruned, leaving only their messages

    @classmethod
    def from_session(cls, session: Session) -> Destination:
        """Return the destination that addresses the existing `session`."""
        return cls(session.target_key, session.profile_key, session_key=session.key)


class Quota(NamedTuple):
    """Limits per principal, enforced across processes. 0 disables a limit."""

    prompts_per_minute: int = 0
    turns: int = 0


def admit_request(request: Request, destination: Destination, quota: Quota) -> tuple[Request, bool]:
    """Store the unsaved `request` and return it with True, or return the existing one with its key and False.

    If `request.runner` is set and the session is idle, the request is stored as running, otherwise as waiting.
    """
    try:
        with short_transaction():
            # The principal's row lock keeps the quota exact, and makes concurrent first prompts share a session.
            if any(quota) or not (destination.session_key or destination.new_session):
                _count_prompt(request.principal, quota.prompts_per_minute)
            request.session = _lock_session(request, destination)
            if request.session.pk in destination.blocked_sessions:
                raise Conflict("That session is waiting on this call, so a blocking prompt would never run.")
            if _was_pruned(request, destination.retained_since):
                raise Conflict("That requestId is taken by a turn of this session whose frames are no longer kept.")
            if quota.turns:
                _check_turn_limit(request, quota.turns)
            _insert_request(request)
            if request.status == Status.WAITING:
                wake_runners()
    except Conflict, TooMany:
        requests = Request.objects.select_related("session", "principal__user")
        if existing := requests.filter(principal=request.principal, key=request.key).first():
            return existing, False
        raise
    return request, True


def _was_pruned(request: Request, retained_since: datetime | None) -> bool:
    """Return whether `request.key` belongs to a pruned request whose messages are still in the transcript."""
    session = request.session
    predates_retention = retained_since is not None and session.created_at < retained_since
    return predates_retention and session.messages.filter(request_key=request.key).exists()


_COUNT_PROMPT = """
    UPDATE matrix_conversation_principal SET
        minute_prompts = CASE WHEN minute_began > now() - interval '1 minute' THEN minute_prompts + 1 ELSE 1 END,
        minute_began = CASE WHEN minute_began > now() - interval '1 minute' THEN minute_began ELSE now() END
    WHERE id = %s RETURNING minute_prompts
"""


def _count_prompt(principal: Principal, per_minute: int) -> None:
    """Increment the prompt count of `principal`, which locks its row. Raise TooMany above `per_minute`."""
    rows = execute_prepared(_COUNT_PROMPT, [principal.pk])
    if not rows:
        raise Conflict("This account has been erased.")
    if 0 < per_minute < rows[0][0]:
        raise TooMany(f"You may send {per_minute} prompts a minute. Wait a moment, then try again.")


_OTHER_BUSY_SESSIONS = """
    SELECT count(DISTINCT session_id) FROM matrix_conversation_request
    WHERE principal_id = %s AND status IN ('waiting', 'running') AND ancestors = '{}'
    HAVING NOT bool_or(session_id = %s)
"""


def _check_turn_limit(request: Request, limit: int) -> None:
    """Raise TooMany if `limit` other sessions are busy. A session that is already busy is always accepted."""
    rows = execute_prepared(_OTHER_BUSY_SESSIONS, [request.principal_id, request.session_id])
    if rows and rows[0][0] >= limit:
        raise TooMany(f"You may run {limit} turns at once. Wait for one to end, or cancel it.")


def _lock_session(request: Request, destination: Destination) -> Session:
    """Lock and return the session for `request`. Raise Conflict if it does not match `destination`."""
    key = destination.session_key or _find_resumable_key(request, destination) or generate_id()
    session = _upsert_session(request, destination, key)
    if request.origin != Origin.PERSON and session.target_key != destination.target_key:
        profile_key = destination.profile_key or destination.default_profile
        child_key = hashlib.sha256(msgspec.json.encode([key, destination.target_key, profile_key])).hexdigest()
        session = _upsert_session(request, destination, child_key[:32], parent=session)
    if session.target_key != destination.target_key or destination.profile_key not in (
        None,
        session.profile_key,
    ):
        raise Conflict(
            f"That session belongs to {session.target_key} under the profile {session.profile_key}. "
            "Name those, or start a new session."
        )
    if destination.uses_memory is False and session.uses_memory:
        raise Conflict("That session uses memory. Start a new one for a chat without it.")
    return session


def _find_resumable_key(request: Request, destination: Destination) -> str | None:
    if destination.new_session or request.origin != Origin.PERSON:
        return None
    sessions = Session.objects.filter(
        principal=request.principal,
        target_key=destination.target_key,
        profile_key=destination.profile_key or destination.default_profile,
        origin=Origin.PERSON,
    )
    if destination.uses_memory is not None:
        sessions = sessions.filter(uses_memory=destination.uses_memory)
    return sessions.order_by("-last_active", "-id").values_list("key", flat=True).first()


_SESSION_COLUMNS = [column.attname for column in Session._meta.concrete_fields]
_UPSERT_SESSION = f"""
    INSERT INTO matrix_conversation_session AS session (
        principal_id, key, target_key, profile_key, origin, parent_id, title, uses_memory,
        forked_from, created_at, last_active
    ) VALUES (%s, %s, %s, %s, %s, %s, %s, %s, '', clock_timestamp(), clock_timestamp())
    ON CONFLICT (principal_id, key) DO UPDATE SET
        last_active = clock_timestamp(), title = coalesce(nullif(session.title, ''), excluded.title)
    RETURNING {", ".join(_SESSION_COLUMNS)}, EXISTS (
        SELECT FROM matrix_conversation_sessionstate WHERE session_id = session.id AND key = 'snapshot'
    )
"""
_INSERT_SNAPSHOT = """
    INSERT INTO matrix_conversation_sessionstate (session_id, key, value) VALUES (%s, 'snapshot', %s) RETURNING id
"""


def _upsert_session(request: Request, destination: Destination, key: str, parent: Session | None = None) -> Session:
    """Lock the session with `key`, creating it if necessary. The lock serializes the inserts of its requests."""
    [(*columns, has_snapshot)] = execute_prepared(
        _UPSERT_SESSION,
        [
            request.principal_id,
            key,
            destination.target_key,
            destination.profile_key or destination.default_profile,
            request.origin,
            parent and parent.pk,
            build_title(request.prompt),
            destination.uses_memory is not False and (parent is None or parent.uses_memory),
        ],
    )
    session = Session.from_db("default", _SESSION_COLUMNS, columns)
    if destination.snapshot and not has_snapshot and session.target_key == destination.target_key:
        snapshot = msgspec.json.encode(destination.snapshot).decode()
        execute_prepared(_INSERT_SNAPSHOT, [session.pk, snapshot])
    return session


def build_title(prompt: str) -> str:
    """Return `prompt` with whitespace collapsed, truncated to `TITLE_LENGTH` characters."""
    title = " ".join(prompt[: TITLE_LENGTH * 10].split())
    return title if len(title) <= TITLE_LENGTH else title[: TITLE_LENGTH - 1].rstrip() + "…"


_INSERT_REQUEST = """
    WITH ahead AS (
        SELECT count(*) AS requests, count(*) = 0 AND %(runner)s::uuid IS NOT NULL AS starts
        FROM matrix_conversation_request
        WHERE principal_id = %(principal_id)s AND session_id = %(session_id)s AND status IN ('waiting', 'running')
    )
    INSERT INTO matrix_conversation_request (
        principal_id, session_id, key, trace_id, span_id, parent_span_id, resume_id, ancestors, origin, prompt,
        activity_to, options, created_at, status, runner,
        cancel_requested, error_code, input_tokens, output_tokens, cost, feedback
    )
    SELECT %(principal_id)s, %(session_id)s, %(key)s, %(trace_id)s, %(span_id)s, %(parent_span_id)s,
        %(resume_id)s, %(ancestors)s::bigint[], %(origin)s, %(prompt)s, %(activity_to)s::text[],
        %(options)s::jsonb, %(created_at)s, CASE WHEN starts THEN 'running' ELSE 'waiting' END,
        CASE WHEN starts THEN %(runner)s::uuid END, false, '', 0, 0, 0, 0
    FROM ahead
    ON CONFLICT (principal_id, key) DO NOTHING
    RETURNING id, status, runner, (SELECT requests FROM ahead)
"""


def _insert_request(request: Request) -> None:
    request.created_at = timezone.now()
    inserted: list[tuple[int, str, UUID | None, int]] = execute_prepared(
        _INSERT_REQUEST, {**vars(request), "options": msgspec.json.encode(request.options).decode()}
    )
    if not inserted:
        raise Conflict("That requestId is taken.")
    [(request.pk, request.status, request.runner, earlier_count)] = inserted
    request._state.adding = False
    if earlier_count > MAX_WAITING_PER_SESSION:
        raise TooMany(f"{MAX_WAITING_PER_SESSION} prompts already wait in this session. Let them run first.")
