"""Parse the timestamps in imported files: epoch values, ISO 8601 and unambiguous free-form dates."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from dateutil import parser

from conversation.errors import Invalid
from memory.store import VALID_YEARS

_EPOCH = re.compile(r"\d{9,13}(\.\d*)?")
_YEAR_FIRST = re.compile(r"\d{4}\D")
_MIN_EPOCH_MILLISECONDS = 1e11
_MAX_TEXT_LENGTH = 64


def parse_time(value: Any) -> datetime | None:
    """Parse `value` as a UTC datetime, or return None if it is empty. Raise `Invalid` if malformed or ambiguous."""
    text = str(value or "").strip()
    if not text:
        return None
    with suppress(ValueError, ArithmeticError):
        parsed_time = _parse_datetime(text)
        if parsed_time.year in VALID_YEARS:
            return parsed_time.astimezone(UTC) if parsed_time.tzinfo else parsed_time.replace(tzinfo=UTC)
    raise Invalid(f"the date {text[:_MAX_TEXT_LENGTH]!r} is unclear. Write it as 2026-03-01 or 2026-03-01T09:30:00Z.")


def parse_time_or_none(value: Any) -> datetime | None:
    """Parse `value` like `parse_time`, but return None instead of raising `Invalid`."""
    try:
        return parse_time(value)
    except Invalid:
        return None


def _parse_datetime(text: str) -> datetime:
    if _EPOCH.fullmatch(text):
        number = float(text)
        return datetime.fromtimestamp(number / 1000 if number >= _MIN_EPOCH_MILLISECONDS else number, UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if len(text) > _MAX_TEXT_LENGTH:
        raise ValueError(text)
    # The two results differ if the order is ambiguous, or if a part is missing and the default fills it.
    first_result = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_get_utc_offset)
    second_result = parser.parse(
        text, default=datetime(2004, 3, 3), tzinfos=_get_utc_offset, dayfirst=not _YEAR_FIRST.match(text)
    )
    if first_result != second_result:
        raise ValueError(text)
    return first_result


def _get_utc_offset(zone_name: str | None, offset_seconds: int | None) -> Any:
    if zone_name and offset_seconds is None:
        raise ValueError(zone_name)  # abbreviations such as CST name several zones
    return offset_seconds
