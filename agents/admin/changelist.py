"""A change list whose cost is independent of table size: keyset pagination by id, newest first, with no COUNT."""

from typing import Any, cast

from django.contrib import messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.db import OperationalError, transaction
from django.db.models import QuerySet
from django.http import HttpRequest
from psycopg.errors import QueryCanceled

from conversation.db.connections import execute_sql

CURSOR_PARAMETERS = ("before", "after")
STATEMENT_TIMEOUT_MS = 10_000  # a search for a rare term scans the whole table


class KeysetChangeList(ChangeList):
    """One page of rows. `newer_url` and `older_url` are the adjacent pages' query strings, or empty."""

    newer_url = older_url = ""

    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        """Return the query parameters without the pagination cursors."""
        return {
            name: value for name, value in super().get_filters_params(params).items() if name not in CURSOR_PARAMETERS
        }

    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[Any]:
        """Order by descending primary key, whatever the request asks for."""
        return ["-pk"]

    def get_results(self, request: HttpRequest) -> None:
        """Load the page. After `STATEMENT_TIMEOUT_MS`, show an error and no rows."""
        try:
            with transaction.atomic():
                execute_sql("SET LOCAL statement_timeout = %s", [STATEMENT_TIMEOUT_MS])
                self.result_list = self._fetch_page(request)
        except OperationalError as error:
            if not isinstance(error.__cause__, QueryCanceled):
                raise
            messages.error(request, "That search took too long. Narrow it with a filter, such as a user.")
            self.result_list = []
        self.result_count = len(self.result_list)

    def _fetch_page(self, request: HttpRequest) -> list[Any]:
        page_size = self.list_per_page
        if self.query and cast("Any", self.model_admin).is_search_ranked(request):  # ranked results have one page
            return list(self.queryset.order_by("-rank", "-pk")[:page_size])
        before, after = map(self._parse_cursor, CURSOR_PARAMETERS)
        if after is not None:
            fetched = list(self.queryset.filter(pk__gt=after).reverse()[: page_size + 1])
            rows, has_newer, has_older = fetched[:page_size][::-1], len(fetched) > page_size, True
        else:
            fetched = list((self.queryset if before is None else self.queryset.filter(pk__lt=before))[: page_size + 1])
            rows, has_newer, has_older = fetched[:page_size], before is not None, len(fetched) > page_size
        if rows and has_newer:
            self.newer_url = self.get_query_string({"after": rows[0].pk}, CURSOR_PARAMETERS)
        if rows and has_older:
            self.older_url = self.get_query_string({"before": rows[-1].pk}, CURSOR_PARAMETERS)
        return rows

    def _parse_cursor(self, name: str) -> int | None:
        try:
            return int(str(self.params[name])) if name in self.params else None
        except ValueError as error:
            raise IncorrectLookupParameters from error

    @property
    def has_parameters(self) -> bool:
        """Return whether a search, filter or cursor is set."""
        return any(self.params.values())
