"""The values that a host's page passes to its embedded chat. They are signed, so ops can trust `ctx.page_context`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.core import signing

from agents.core.payloads import to_json
from conversation.errors import Invalid
from conversation.models import Principal

MAX_AGE = timedelta(days=7)


def _build_salt(principal: Principal) -> str:
    return f"matrix.page_context.{principal.pk}"


def sign_values(principal: Principal, values: Mapping[str, Any]) -> str:
    """Return `values` as a signed string that is valid only for `principal`."""
    return signing.dumps(to_json(dict(values)), salt=_build_salt(principal))


def verify_values(principal: Principal, signed: str) -> dict[str, Any]:
    """Return the values in `signed`. Raises Invalid if it is older than MAX_AGE or not signed for `principal`."""
    try:
        values: dict[str, Any] = signing.loads(signed, salt=_build_salt(principal), max_age=MAX_AGE)
    except signing.BadSignature:
        raise Invalid("pageContext is too old or is not yours. Reload the page.") from None
    return values
