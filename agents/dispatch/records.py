"""Op records: writing the start and end of each call, and listing them for an actor."""

from typing import Any

from django.db import connection
from django.db.models import Q

from agents.core.actor import BaseActor, Context
from agents.core.registry import registry
from agents.models import OpRecord
from conversation.db.connections import execute_sql

MAX_RECORDS = 1000


def _get_async_commit_sql() -> str:
    """Return an SQL expression that disables `synchronous_commit`, so that a record does not wait for the disk.

    The next synchronous commit flushes it. Inside a caller's transaction, which must stay durable, return `NULL`.
    """
    return "NULL" if connection.in_atomic_block else "set_config('synchronous_commit', 'off', true)"


def begin_record(ctx: Context, mount: str, op: str) -> int:
    """Insert the record of a call that is starting, and return its id."""
    [(record_id, _)] = execute_sql(
        f"""
        INSERT INTO matrix_agents_oprecord
            (principal_id, session_id, mount, op, caller, trace_id, span_id, began_at, outcome)
        VALUES (%s, %s, %s, %s, %s, %s, %s, now(), 'outcome_unknown') RETURNING id, {_get_async_commit_sql()}
        """,
        [
            ctx.principal.pk,
            ctx.session.pk if ctx.session else None,
            mount,
            op,
            ctx.caller.mount if ctx.caller else "",
            ctx.trace_id,
            ctx.span_id,
        ],
    )
    return int(record_id)


def end_record(record_id: int, outcome: str) -> None:
    """Store the end time and `outcome` of the record `record_id`."""
    update_sql = "UPDATE matrix_agents_oprecord SET ended_at = now(), outcome = %s WHERE id = %s"
    execute_sql(f"{update_sql} RETURNING {_get_async_commit_sql()}", [outcome, record_id])


def _build_scope_filter(ctx: Context, actor: type[BaseActor]) -> Q:
    match actor.memory_scope:
        case "none":
            return Q(pk__in=[])
        case "session":
            return Q(mount=actor.mount, session=ctx.session)
        case "subtree":
            return Q(mount=actor.mount) | Q(mount__startswith=f"{actor.mount}.")
        case "class":
            return Q(mount__in=[other.mount for other in registry if issubclass(other, actor)])
        case _:
            return Q(mount=actor.mount)


def list_visible_records(ctx: Context, actor: type[BaseActor], limit: int) -> list[dict[str, Any]]:
    """Return up to `limit` of the principal's records within the `memory_scope` of `actor`, newest first."""
    records = OpRecord.objects.filter(_build_scope_filter(ctx, actor), principal=ctx.principal).order_by("-id")
    rows = records.values("mount", "op", "caller", "trace_id", "span_id", "began_at", "ended_at", "outcome")
    return [dict(record) for record in rows[: min(limit, MAX_RECORDS)]]
