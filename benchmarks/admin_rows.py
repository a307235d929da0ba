"""Populates the tables of the admin's lists with SQL, for its benchmark and its tests."""

from collections.abc import Callable
from typing import Any

FIRST_ID = 100_000_000  # above the ids that sequences assign
OWNER_COUNT = 200
TENANT_COUNT = 10

_OWNER_ID = f"{FIRST_ID} + mod(n, {OWNER_COUNT})"
_ROW_ID = f"{FIRST_ID} + n"  # also the id of the related row in another table
_TENANT = f"'tenant' || mod(n, {TENANT_COUNT})"
_KEY = "md5(n::text)"
_TEXT = "'A line of ordinary length, about order number ' || n || ' and where it has got to.'"
_ACTOR = "'assistant'"
_TIMESTAMP = "now() - interval '30 days' * (1 - n::float / total)"
_DEFAULTS_BY_TYPE = {
    "boolean": "false",
    "timestamp with time zone": _TIMESTAMP,
    "jsonb": "'{}'",
    "ARRAY": "'{}'",
    "text": "''",
    "character varying": "''",
}

# Unlisted columns get their type's empty value, or the row's timestamp.
COLUMNS_BY_TABLE = {
    "auth_user": {"username": "'user' || n"},
    "matrix_conversation_principal": {"user_id": _ROW_ID, "tenant": _TENANT},
    "matrix_conversation_session": {"principal_id": _OWNER_ID, "key": _KEY, "target_key": _ACTOR, "title": _TEXT},
    "matrix_conversation_request": {
        "principal_id": _OWNER_ID,
        "session_id": _ROW_ID,
        "key": _KEY,
        "trace_id": _KEY,
        "prompt": _TEXT,
        "status": "CASE WHEN mod(n, 97) = 0 THEN 'error' ELSE 'done' END",
        "feedback": "CASE WHEN mod(n, 101) = 0 THEN -1 ELSE 0 END",
        "finished_at": f"{_TIMESTAMP} + interval '2 seconds'",
        "input_tokens": "1500",
    },
    "matrix_conversation_message": {"session_id": _ROW_ID, "role": "'user'", "content": _TEXT},
    "matrix_conversation_dailyusage": {"principal_id": _OWNER_ID, "day": f"date '2000-01-01' + n / {OWNER_COUNT}"},
    "matrix_memory_memory": {
        "principal_id": _OWNER_ID,
        "tenant": _TENANT,
        "mount": _ACTOR,
        "kind": "'fact'",
        "state": "'current'",
        "content": _TEXT,
        "digest": "n",
    },
    "matrix_memory_plan": {"principal_id": _OWNER_ID, "title": _TEXT, "steps": "'[]'", "status": "'completed'"},
    "matrix_memory_accessrecord": {"owner_id": _OWNER_ID, "principal_id": _OWNER_ID, "action": "'search'"},
    "matrix_agents_approval": {
        "principal_id": _OWNER_ID,
        "key": _KEY,
        "summary": _TEXT,
        "status": "CASE WHEN mod(n, 13) = 0 THEN 'pending' ELSE 'approved' END",
        "expires_at": "now() + interval '3 days'",
    },
    "matrix_agents_oprecord": {"principal_id": _OWNER_ID, "mount": _ACTOR, "op": "'find'", "trace_id": _KEY},
    "matrix_agents_event": {"principal_id": _OWNER_ID, "source": _ACTOR, "name": "'order.paid'", "trace_id": _KEY},
    "matrix_agents_token": {"principal_id": _OWNER_ID, "name": "'laptop'", "digest": _KEY},
    "matrix_agents_dailybudget": {"user_id": _ROW_ID, "tenant": _TENANT},
    "matrix_agents_storedprofile": {"key": "'profile' || n"},
    "procrastinate_jobs": {"queue_name": "'matrix'", "task_name": "'matrix.summarize'", "status": "'failed'"},
}
_REQUIRED_COLUMNS_QUERY = """
    SELECT column_name, data_type FROM information_schema.columns
    WHERE table_name = %s AND is_nullable = 'NO' AND column_default IS NULL
"""


def populate_tables(sql: Callable[..., Any], row_count: int, start: int = 0, prelude: str = "") -> None:
    """Grow each table from `start` rows to `row_count`, with timestamps spread over the last 30 days."""
    for table, explicit_columns in COLUMNS_BY_TABLE.items():
        default_columns = {
            name: _DEFAULTS_BY_TYPE.get(data_type, "0") for name, data_type in sql(_REQUIRED_COLUMNS_QUERY, [table])
        }
        columns = default_columns | explicit_columns | {"id": _ROW_ID}
        column_names = ", ".join(f'"{name}"' for name in columns)
        series = f"generate_series({start}, {row_count - 1}) AS n, (VALUES ({row_count})) AS size (total)"
        sql(f"{prelude} INSERT INTO {table} ({column_names}) SELECT {', '.join(columns.values())} FROM {series}")
