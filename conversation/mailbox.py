"""Request ownership: claiming waiting requests, cancelling them, and taking them over from dead runners."""

from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from conversation.db.connections import execute_sql, short_transaction
from conversation.models import Request

WAKE_CHANNEL = "matrix_wake"
DEAD_AFTER_SECONDS = 8  # eight missed heartbeats; a crash is recovered well within 15 s

HEARTBEAT_SQL = """
    INSERT INTO matrix_conversation_runner (id, name, serves, beat_at) VALUES (%s, %s, %s, now())
    ON CONFLICT (id) DO UPDATE SET beat_at = now()
"""
_LIVE_RUNNERS = f"""
    SELECT id FROM matrix_conversation_runner WHERE beat_at > now() - interval '{DEAD_AFTER_SECONDS} seconds'
"""


def wake_runners(reason: str = "mail") -> None:
    """Notify all runners when the transaction commits. This only reduces latency, because runners also poll."""
    execute_sql("SELECT pg_notify(%s, %s)", [WAKE_CHANNEL, reason])


def has_live_server() -> bool:
    """Return whether a live runner serves the requests that other processes admit."""
    return bool(execute_sql(f"{_LIVE_RUNNERS} AND serves"))


def cancel_requests(requests: QuerySet[Request]) -> None:
    """Flag `requests` for cancellation. Their runners then end them and their descendants."""
    if requests.update(cancel_requested=True):
        wake_runners()


class OpenRequest(NamedTuple):
    """A waiting or running request. `abandoned` means that its runner is dead."""

    id: int
    principal_id: int
    session_id: int
    key: str
    runner: UUID | None
    cancelled: bool
    abandoned: bool


_FIND_ACTIONABLE = f"""
    SELECT * FROM (
        SELECT id, principal_id, session_id, key, runner,
            cancel_requested OR ancestors <> '{{}}' AND (
                SELECT count(*) FROM matrix_conversation_request AS ancestor
                WHERE id = ANY(request.ancestors) AND (cancel_requested OR status = 'error')
            ) > 0 AS cancelled,
            coalesce(runner <> %(runner)s AND runner NOT IN ({_LIVE_RUNNERS}), false) AS abandoned
        FROM matrix_conversation_request AS request WHERE status IN ('waiting', 'running')
    ) AS open
    WHERE cancelled OR abandoned OR runner IS NULL OR runner = %(runner)s AND id <> ALL(%(running)s::bigint[])
"""


def find_actionable_requests(runner: UUID, running: Collection[int]) -> list[OpenRequest]:
    """Return the open requests that are unclaimed, cancelled, abandoned, or owned by `runner` but not in `running`."""
    return list(map(OpenRequest._make, execute_sql(_FIND_ACTIONABLE, {"runner": runner, "running": list(running)})))


# Only a session's oldest open request may start. A sub-agent's request runs in the process of its root and
# the root's other sub-agents, to share their budget, and then needs no free slot.
_CLAIM = """
    UPDATE matrix_conversation_request SET status = 'running', runner = %(runner)s WHERE id = ANY(ARRAY(
        SELECT id FROM matrix_conversation_request AS request
        WHERE id = ANY(%(waiting)s::bigint[]) AND status = 'waiting' AND runner IS NULL
        AND NOT EXISTS (
            SELECT FROM matrix_conversation_request
            WHERE principal_id = request.principal_id AND session_id = request.session_id
            AND status IN ('waiting', 'running') AND id < request.id
        )
        AND coalesce((
            SELECT bool_or(runner = %(runner)s) FROM matrix_conversation_request
            WHERE request.ancestors <> '{}' AND principal_id = request.principal_id AND status = 'running'
            AND coalesce(ancestors[1], id) = request.ancestors[1]
        ), %(free_slots)s > 0)
        ORDER BY ancestors = '{}', id LIMIT greatest(%(free_slots)s, 1) FOR NO KEY UPDATE SKIP LOCKED
    )) RETURNING id
"""


# An advisory lock serializes the claims for each root request. It is taken in a separate statement, so that
# the snapshot of `_CLAIM` includes the previous lock holder's claims.
_LOCK_ROOTS = """
    SELECT id FROM matrix_conversation_request WHERE id = ANY(%s::bigint[]) AND CASE WHEN ancestors = '{}' THEN true
        ELSE pg_try_advisory_xact_lock(hashtextextended('matrix root ' || ancestors[1], 0)) END
"""


def claim_requests(runner: UUID, waiting: Collection[int], free_slots: int) -> list[Request]:
    """Assign to `runner` the requests in `waiting` that may start, and return them."""
    with short_transaction():
        locked_ids = [request_id for (request_id,) in execute_sql(_LOCK_ROOTS, [list(waiting)])]
        claimed_rows = execute_sql(_CLAIM, {"runner": runner, "waiting": locked_ids, "free_slots": free_slots})
    return _load_requests([request_id for (request_id,) in claimed_rows])


def find_lost_requests(runner: UUID, running: Collection[int]) -> set[int]:
    """Return the ids in `running` that `runner` no longer owns, because they were taken over or deleted."""
    owned_rows = execute_sql(
        "SELECT id FROM matrix_conversation_request WHERE id = ANY(%s) AND runner = %s", [list(running), runner]
    )
    return set(running) - {request_id for (request_id,) in owned_rows}


_TAKE_OVER = """
    UPDATE matrix_conversation_request SET runner = %s WHERE id = (
        SELECT id FROM matrix_conversation_request
        WHERE id = %s AND runner IS NOT DISTINCT FROM %s AND status IN ('waiting', 'running')
        FOR NO KEY UPDATE SKIP LOCKED
    ) RETURNING id
"""


def take_over_request(runner: UUID, request: OpenRequest) -> Request | None:
    """Make `runner` the only writer of `request`, so that it can end it.

    Return None if the request has ended, is locked, or was taken over by another runner.
    """
    updated_rows = execute_sql(_TAKE_OVER, [runner, request.id, request.runner])
    return next(iter(_load_requests([request.id])), None) if updated_rows else None


def _load_requests(request_ids: list[int]) -> list[Request]:
    return list(Request.objects.select_related("session", "principal__user").filter(pk__in=request_ids))
