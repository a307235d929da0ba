"""Row actions. One declaration serves both a list's selection and the button on a detail page."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, DELETION, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from agents.admin import staff
from agents.admin.base import MatrixAdmin
from conversation.errors import MatrixError

MAX_ROWS = 500

RowHandler = Callable[[Any, HttpRequest, Any], object]


@dataclass(frozen=True)
class row_action:
    """Turn `method(self, request, row)` into an admin action. The method raises a MatrixError to skip that row."""

    label: str
    past_tense: str
    permission: str = "change"
    applies_to: Callable[[Any], bool] = bool
    warning: str = ""  # if set, a confirmation page shows it first
    is_destructive: bool = False

    def __call__(self, handler: RowHandler) -> Callable[..., HttpResponse | None]:
        @admin.action(description=self.label, permissions=[self.permission])
        @wraps(handler)
        def action(model_admin: MatrixAdmin, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponse | None:
            rows = list(queryset[: MAX_ROWS + 1])
            if len(rows) > MAX_ROWS:
                messages.error(request, f"Select at most {MAX_ROWS} rows at a time. Nothing was changed.")
                return None
            applicable_rows = list(filter(self.applies_to, rows))
            if not applicable_rows:
                messages.warning(request, f"“{self.label}” applies to none of the selected rows.")
            elif self.warning and "confirmed" not in request.POST:
                return self._render_confirmation(model_admin, request, applicable_rows, handler.__name__)
            else:
                self._apply_to_rows(model_admin, request, applicable_rows, handler)
            returns_to_detail = rows and "from_page" in request.POST and not self.is_destructive
            return redirect(model_admin.links.get_detail_url(rows[0])) if returns_to_detail else None

        vars(action).update(applies_to=self.applies_to, is_destructive=self.is_destructive)
        return action

    def _render_confirmation(
        self, model_admin: MatrixAdmin, request: HttpRequest, rows: list[Any], name: str
    ) -> HttpResponse:
        model_admin.log_access(request, "list", rows)
        columns = [getattr(model_admin, str(column)) for column in model_admin.list_display[:2]]
        return model_admin.render_page(
            request,
            "confirm",
            f"{self.label} {_format_row_count(model_admin, len(rows))}?",
            label=self.label,
            warning=self.warning,
            is_destructive=self.is_destructive,
            action=name,
            rows=[(str(row.pk), [column(row) for column in columns]) for row in rows],
        )

    def _apply_to_rows(
        self, model_admin: MatrixAdmin, request: HttpRequest, rows: list[Any], handler: RowHandler
    ) -> None:
        success_count = 0
        for row in rows:
            try:
                handler(model_admin, request, row)
            except MatrixError as error:
                messages.error(request, f"{model_admin.get_row_label(row)}: {error.message}")
            else:
                success_count += 1
                write_log_entry(model_admin, request, row, self.past_tense, DELETION if self.is_destructive else CHANGE)
        if success_count:
            messages.success(request, f"{self.past_tense} {_format_row_count(model_admin, success_count)}.")


def write_log_entry(model_admin: MatrixAdmin, request: HttpRequest, row: Any, message: str, flag: int = CHANGE) -> None:
    """Add an entry to Django's admin history. `log_change` would copy user content there, which erasure misses."""
    LogEntry.objects.create(
        user=staff.get_principal(request).user,
        content_type=ContentType.objects.get_for_model(row),
        object_id=str(row.pk),
        object_repr=model_admin.get_row_label(row)[:200],
        action_flag=flag,
        change_message=message,
    )


def _format_row_count(model_admin: MatrixAdmin, count: int) -> str:
    return (
        f"{count} {model_admin.opts.verbose_name if count == 1 else str(model_admin.opts.verbose_name_plural).lower()}"
    )
