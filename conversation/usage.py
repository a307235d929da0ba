"""Daily token and cost totals per principal."""

from datetime import UTC, date, datetime

from msgspec.structs import astuple

from conversation.db.connections import execute_sql
from conversation.entries import Usage
from conversation.models import DailyUsage

# Shared with the frame log, which records usage in the statement that stores the frames.
ADD_DAILY_USAGE_SQL = """
    INSERT INTO matrix_conversation_dailyusage AS day (
        day, principal_id, input_tokens, output_tokens, cost, cached_tokens, cache_saving
    )
    SELECT (now() AT TIME ZONE 'UTC')::date, * FROM ({spending}) AS spending
    ON CONFLICT (principal_id, day) DO UPDATE SET
        input_tokens = day.input_tokens + excluded.input_tokens,
        output_tokens = day.output_tokens + excluded.output_tokens,
        cost = day.cost + excluded.cost,
        cached_tokens = day.cached_tokens + excluded.cached_tokens,
        cache_saving = day.cache_saving + excluded.cache_saving
"""


def get_utc_date() -> date:
    """Return the current date in UTC."""
    return datetime.now(UTC).date()


def record_usage(principal_id: int, usage: Usage) -> None:
    """Add `usage` to the principal's total for the current UTC day."""
    execute_sql(ADD_DAILY_USAGE_SQL.format(spending="VALUES (%s, %s, %s, %s, %s, %s)"), [principal_id, *astuple(usage)])


def get_usage_today(principal_id: int) -> Usage:
    """Return the principal's token counts and cost for the current UTC day."""
    days = DailyUsage.objects.filter(principal_id=principal_id, day=get_utc_date())
    return Usage(*days.values_list("input_tokens", "output_tokens", "cost").first() or ())
