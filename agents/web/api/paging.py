"""Pagination as `{items, next}`.

Querysets use a keyset cursor, so every page costs the same and no row is skipped or repeated.
"""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate

from django.core.exceptions import ValidationError
from django.db.models import Func, IntegerField, Model, Q, QuerySet
from ninja import Field, Schema

from agents.web.api.schemas import Page
from conversation.errors import Invalid
from conversation.text import PAGE_BYTES


class Paging(Schema):
    """The query parameters of a list with keyset pagination."""

    cursor: str | None = Field(None, max_length=400)
    limit: int = Field(100, ge=1, le=1000)


class OffsetPaging(Schema):
    """The query parameters of an in-memory list, where `cursor` is an offset."""

    cursor: int = Field(0, ge=0)
    limit: int | None = Field(None, ge=1, le=1000, description="The default is the whole list.")


class ByteLength(Func):
    """The size of a column as text. For a text column, PostgreSQL knows it without reading the value."""

    template = "coalesce(octet_length(%(expressions)s::text), 0)"
    output_field = IntegerField()


def paginate_queryset[Row: Model, Item](
    rows: QuerySet[Row], paging: Paging, to_dict: Callable[[Row], Item], *large_fields: str
) -> Page[Item]:
    """Return the page of `rows` that `paging` selects.

    `rows` must be ordered by its own fields, all in the same direction, and the last field must be unique. The page
    ends early when the total size of its `large_fields` would exceed PAGE_BYTES.
    """
    ordering = [str(field) for field in rows.query.order_by]
    fields = [field.removeprefix("-") for field in ordering]
    if paging.cursor:
        rows = _filter_after_cursor(rows, fields, "lt" if ordering[0].startswith("-") else "gt", paging.cursor)
    limit = _count_rows_within_page_bytes(rows[: paging.limit], large_fields) if large_fields else paging.limit
    fetched_rows = list(rows[: limit + 1])
    page_rows = fetched_rows[:limit]
    next_cursor = _encode_cursor(page_rows[-1], fields) if len(fetched_rows) > len(page_rows) else None
    return {"items": [to_dict(row) for row in page_rows], "next": next_cursor}


def build_single_page[Item](items: Iterable[Item]) -> Page[Item]:
    """Return all of `items` as a page that has no successor."""
    return {"items": list(items), "next": None}


def paginate_list[Item](items: list[Item], paging: OffsetPaging) -> Page[Item]:
    """Return the page that `paging` selects of a list that is already in memory."""
    stop = paging.cursor + (paging.limit or len(items))
    return {"items": items[paging.cursor : stop], "next": str(stop) if stop < len(items) else None}


def _count_rows_within_page_bytes[Row: Model](rows: QuerySet[Row], large_fields: tuple[str, ...]) -> int:
    """Return how many leading `rows` have `large_fields` that total at most PAGE_BYTES. The minimum is 1."""
    sizes = map(sum, rows.values_list(*map(ByteLength, large_fields)))
    return max(1, bisect_right(list(accumulate(sizes)), PAGE_BYTES))


def _encode_cursor(row: Model, fields: list[str]) -> str:
    return urlsafe_b64encode(json.dumps([str(getattr(row, field)) for field in fields]).encode()).decode()


def _filter_after_cursor[Row: Model](rows: QuerySet[Row], fields: list[str], lookup: str, cursor: str) -> QuerySet[Row]:
    """Return the `rows` that sort after `cursor`. `lookup` is "gt" for ascending `fields` and "lt" for descending."""
    try:
        position = dict(zip(fields, json.loads(urlsafe_b64decode(cursor)), strict=True))
        after_cursor = Q()
        equal_prefix: dict[str, str] = {}
        for field, value in position.items():
            after_cursor |= Q(**equal_prefix, **{f"{field}__{lookup}": value})
            equal_prefix[field] = value
        # The redundant bound on the first field lets the index scan start at the cursor.
        return rows.filter(after_cursor, **{f"{fields[0]}__{lookup}e": position[fields[0]]})
    except ValueError, TypeError, OverflowError, ValidationError:
        raise Invalid("cursor: Pass the `next` of the previous page.") from None
