"""The write side of the frame log: the writes of many turns, committed in one fenced statement."""

from collections.abc import Sequence
from uuid import UUID

import msgspec

from conversation.db.prepared import execute_prepared
from conversation.transcript import MessageRow
from conversation.usage import ADD_DAILY_USAGE_SQL


class RequestWrite(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The pending changes to one request, which are stored atomically."""

    request_id: int
    first_seq: int
    frames: list[str] = []  # empty when the request ends, since `packed_frames` then has them all
    messages: list[MessageRow] = []
    states: dict[str, str] = {}
    # Usage since the previous write.
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    cached_tokens: int | None = None
    cache_saving: float | None = None
    # Set by the last write.
    final_status: str | None = None
    packed_frames: bytes | None = None
    error_code: str | None = None
    first_token_ms: int | None = None


# `held` is the fence: it locks the requests that this runner still owns. `fresh` excludes the writes that an
# earlier attempt committed before its connection failed, so a batch is safe to retry. A single
# statement holds no lock while PostgreSQL waits for this process, which may be paused.
_FENCE = """
    WITH held AS (
        SELECT write.*, request.key, request.status, request.session_id, request.principal_id
        FROM json_to_recordset(%(writes)s) AS write (
            request_id bigint, first_seq int, frames text[], messages json, states json,
            input_tokens int, output_tokens int, cost float8, cached_tokens int, cache_saving float8,
            final_status text, packed_frames text, error_code text, first_token_ms int
        ), LATERAL (
            SELECT key, status, session_id, principal_id FROM matrix_conversation_request
            WHERE id = write.request_id AND runner = %(runner)s FOR NO KEY UPDATE SKIP LOCKED
        ) AS request
    ), fresh AS (
        SELECT * FROM held WHERE status IN ('waiting', 'running') AND (
            SELECT seq FROM matrix_conversation_framerow WHERE request_id = held.request_id AND seq = first_seq
        ) IS NULL
    )
"""
_ADD_FRAMES = """
    INSERT INTO matrix_conversation_framerow (request_id, seq, body)
    SELECT request_id, first_seq + ordinal - 1, body
    FROM fresh, unnest(frames) WITH ORDINALITY AS frame (body, ordinal)
"""
_ADD_MESSAGES = """
    INSERT INTO matrix_conversation_message (session_id, position, request_key, role, content, details, created_at)
    SELECT session_id, "offset" + coalesce((
        SELECT position FROM matrix_conversation_message
        WHERE session_id = fresh.session_id ORDER BY position DESC LIMIT 1
    ), 0), key, role, content, details, now()
    FROM fresh, json_to_recordset(messages) AS message ("offset" int, role text, content text, details jsonb)
"""
_SET_STATES = """
    INSERT INTO matrix_conversation_sessionstate AS state (session_id, key, value)
    SELECT session_id, item.key, item.value FROM fresh, json_each_text(states) AS item
    ON CONFLICT (session_id, key) DO UPDATE SET value = excluded.value WHERE state.value <> excluded.value
"""
_ADD_USAGE = ADD_DAILY_USAGE_SQL.format(
    spending="""
        SELECT principal_id, sum(input_tokens), sum(output_tokens), sum(cost),
            coalesce(sum(cached_tokens), 0), coalesce(sum(cache_saving), 0)
        FROM fresh WHERE cost IS NOT NULL GROUP BY principal_id ORDER BY principal_id
    """
)
_UPDATE_REQUESTS = """
    UPDATE matrix_conversation_request AS request SET
        input_tokens = request.input_tokens + coalesce(fresh.input_tokens, 0),
        output_tokens = request.output_tokens + coalesce(fresh.output_tokens, 0),
        cost = request.cost + coalesce(fresh.cost, 0),
        cached_tokens = request.cached_tokens + coalesce(fresh.cached_tokens, 0),
        cache_saving = request.cache_saving + coalesce(fresh.cache_saving, 0),
        status = coalesce(final_status, request.status),
        finished_at = CASE WHEN final_status IS NOT NULL THEN now() END,
        packed_frames = decode(fresh.packed_frames, 'base64'),
        error_code = coalesce(fresh.error_code, ''),
        first_token_ms = fresh.first_token_ms
    FROM fresh WHERE request.id = fresh.request_id AND request.id = ANY(%(updated)s::bigint[])
"""
_DELETE_PACKED_ROWS = """
    DELETE FROM matrix_conversation_framerow
    WHERE request_id = ANY(ARRAY(SELECT request_id FROM fresh WHERE final_status IS NOT NULL))
"""


def commit_writes(runner: UUID, writes: Sequence[RequestWrite]) -> set[int]:
    """Store `writes`, and return the ids of their requests.

    A request whose id is missing is locked, or is no longer owned by `runner`.
    """
    updated_ids = [write.request_id for write in writes if write.final_status or write.cost is not None]
    # Planning costs more than running here, so a batch includes only the steps that it needs.
    is_step_needed = {
        _ADD_FRAMES: any(write.frames for write in writes),
        _ADD_MESSAGES: any(write.messages for write in writes),
        _SET_STATES: any(write.states for write in writes),
        _ADD_USAGE: any(write.cost is not None for write in writes),
        _UPDATE_REQUESTS: bool(updated_ids),
        _DELETE_PACKED_ROWS: any(write.final_status and write.first_seq > 1 for write in writes),
    }
    steps = "".join(f", step{index} AS ({step})" for index, step in enumerate(is_step_needed) if is_step_needed[step])
    params = {"writes": msgspec.json.encode(writes).decode(), "runner": runner, "updated": updated_ids}
    return {request_id for (request_id,) in execute_prepared(f"{_FENCE}{steps} SELECT request_id FROM held", params)}
