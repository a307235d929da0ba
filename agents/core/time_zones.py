"""The user's time zone: checking a name from a prompt, and describing the time in it."""

from datetime import datetime, tzinfo
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.utils import timezone
from pydantic import AfterValidator

from conversation.text import Key


def _find_zone(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        return None


def _validate_name(name: str) -> str:
    if not _find_zone(name):
        raise ValueError(f"{name!r} is not an IANA time zone name, such as 'Europe/Berlin'")
    return name


TimeZoneName = Annotated[Key, AfterValidator(_validate_name)]


def get_active_zone_name() -> str:
    """Return the name of the zone that the caller has activated in Django, or an empty string for the default."""
    zone = timezone.get_current_timezone()
    return "" if zone is timezone.get_default_timezone() else getattr(zone, "key", None) or ""


def get_zone(name: str) -> tzinfo:
    """Return the zone `name`, or Django's default one if `name` is empty or unknown to this process."""
    return (name and _find_zone(name)) or timezone.get_default_timezone()


def describe_time(moment: datetime) -> str:
    """Format `moment` for the model's input, to the minute."""
    return f"The user's date and time: {moment:%A, %Y-%m-%d %H:%M} ({moment.tzinfo}, UTC{moment:%:z})."
