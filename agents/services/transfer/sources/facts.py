"""Parse a memory from a Mem0 export, a CSV row or a JSON Lines item."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from django.utils import timezone

from agents.services.transfer.records import Fact, UnusableItem
from agents.services.transfer.sources.times import parse_time
from memory.models import Level

CONTENT_NAMES = ("content", "memory", "text", "fact")
_CREATED_NAMES = ("createdat", "created", "date", "timestamp")

# Row numbers repeat across files, so an `id` is used as the external id only if it is a UUID.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@lru_cache(maxsize=256)
def normalize_field_name(name: str) -> str:
    """Lowercase `name` and remove separators, so that `Created At` and `created_at` are equal."""
    return re.sub(r"[\s_-]", "", name[:100]).lower()


def extract_fields(item: Any) -> dict[str, Any]:
    """Return the fields of `item` by normalized name. Raise `UnusableItem` if it has no content field."""
    if isinstance(item, str):
        return {"content": item}
    fields = {normalize_field_name(name): value for name, value in item.items()} if isinstance(item, dict) else {}
    if fields.keys().isdisjoint(CONTENT_NAMES):
        raise UnusableItem("not a conversation or a memory")
    return fields


def get_text(fields: Mapping[str, Any], *names: str) -> str:
    """Return the first non-empty value among the fields `names`, as stripped text, or an empty string."""
    for name in names:
        if isinstance(value := fields.get(name), dict | list):
            raise UnusableItem("malformed item", f"{name} is not text")
        if value is not None and (text := str(value).strip()):
            return text
    return ""


def parse_fact(fields: Mapping[str, Any]) -> Fact:
    """Convert normalized `fields` to a `Fact`. Raise `UnusableItem` if it is empty or expired."""
    if not (content := get_text(fields, *CONTENT_NAMES)):
        raise UnusableItem("empty memory")
    if (expires_at := parse_time(fields.get("expirationdate"))) and expires_at.date() < timezone.now().date():
        raise UnusableItem("expired memory")
    source_id = get_text(fields, "id")
    return Fact(
        content,
        target=get_text(fields, "target"),
        level=get_text(fields, "level").lower() or Level.ACTOR,
        created_at=parse_time(get_text(fields, *_CREATED_NAMES)),
        updated_at=parse_time(fields.get("updatedat")),
        external_id=get_text(fields, "externalid") or (source_id.lower() if _UUID.fullmatch(source_id) else ""),
        source_url=get_text(fields, "sourceurl"),
    )
