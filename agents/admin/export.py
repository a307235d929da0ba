"""CSV export of lists, with formulas escaped for spreadsheets."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from typing import Any

from django.contrib import admin, messages
from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import Expression, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header

from agents.admin.base import ReadOnlyAdmin
from conversation.errors import TooLarge

MAX_ROWS = 100_000
MAX_CHARACTERS = 100_000_000
ROWS_PER_FETCH = 500
_FORMULA_PREFIXES = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def escape_cell(value: object) -> object:
    """Return `value` for a CSV cell: a date in ISO format, and text that could run as a formula prefixed with `'`."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_PREFIXES) or value.startswith(("\t", "\r", "\n"))
    ):
        return f"'{value}"
    return value


def get_username_lookup(principal: str) -> str:
    """Return the ORM lookup of the username, given the lookup `principal` of a principal."""
    return f"{principal}__user__{get_user_model().USERNAME_FIELD}"


def create_attachment_response(name: str, content_type: str) -> HttpResponse:
    """Return an empty attachment response whose file name is today's date followed by `name`."""
    disposition = content_disposition_header(True, f"{timezone.localdate()}-{name}")
    return HttpResponse(content_type=content_type, headers={"Content-Disposition": disposition})


def create_csv_response(name: str, header: Iterable[str], rows: Iterator[tuple[Any, ...]]) -> HttpResponse:
    """Return `rows` as a CSV attachment. Raise TooLarge above `MAX_CHARACTERS`."""
    response = create_attachment_response(f"{name}.csv", "text/csv; charset=utf-8")
    response.write("\ufeff")  # Excel needs the byte order mark to detect UTF-8
    writer = csv.writer(response, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header)
    character_count = 0
    for row in rows:
        character_count += sum(len(value) for value in row if isinstance(value, str))
        if character_count > MAX_CHARACTERS:
            raise TooLarge(f"An export holds up to {MAX_CHARACTERS:,} characters.")
        writer.writerow(map(escape_cell, row))
    return response


class ExportingAdmin(ReadOnlyAdmin):
    """A read-only admin with an action that exports `export_columns` as CSV."""

    export_columns: Mapping[str, str | Expression] = {}  # CSV header to lookup or expression

    def get_export_queryset(self, selected: QuerySet[Any]) -> QuerySet[Any]:
        """Return the rows to export for the `selected` list rows."""
        return selected

    @admin.action(description="Export CSV", permissions=["view"])
    @transaction.atomic  # behind a connection pooler, a server-side cursor needs a transaction
    def export(self, request: HttpRequest, selected: QuerySet[Any]) -> HttpResponse | None:
        """Return the selection as CSV and log the export, or show an error if it exceeds a limit."""
        rows = self.get_export_queryset(selected).values_list(*self.export_columns.values())
        try:
            if any(queryset[MAX_ROWS:].exists() for queryset in (selected, rows)):
                raise TooLarge(f"An export holds up to {MAX_ROWS:,} rows.")
            name = str(self.opts.verbose_name_plural).replace(" ", "-")
            response = create_csv_response(name, self.export_columns, rows.iterator(ROWS_PER_FETCH))
        except TooLarge as error:
            messages.error(request, f"{error.message} Narrow the list with a filter.")
            return None
        self.log_access(request, "export", selected.iterator(ROWS_PER_FETCH))
        return response
