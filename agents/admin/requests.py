"""The Requests page. A request's detail page is its trace."""

from time import time
from typing import Any

from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern
from django.utils.html import format_html

from agents.admin import filters, formatters, spans, staff
from agents.admin.actions import row_action
from agents.admin.export import ExportingAdmin, get_username_lookup
from agents.admin.panels import Panel
from agents.core.threads import make_sync_or_async
from agents.services import controls
from conversation import frames, traces
from conversation.models import OPEN_STATUSES, Origin, Request, Status
from conversation.text import clean_text

_PLAIN_COLUMNS = ("status", "error_code", "feedback", "first_token_ms", "input_tokens", "output_tokens", "cost")


class RequestAdmin(ExportingAdmin):
    """Lists, exports and cancels requests."""

    description = "Every turn. Open one to see its trace, and what the model was given."
    logs_access = True
    list_display = ["prompt_link", "user", "actor", "outcome", "latency", "tokens", "total_cost", "created"]
    list_select_related = ["principal__user", "session"]
    list_filter = [
        filters.by_user(),
        filters.by_actor("session__target_key"),
        filters.by_field_choice("status", Status.values),
        filters.by_choice("feedback", {"helpful": Q(feedback=1), "unhelpful": Q(feedback=-1)}),
        filters.by_field_choice("origin", Origin.values),
        filters.by_period("created_at"),
        filters.by_exact_value("error", "error_code"),
        filters.by_exact_value("session", "session"),
    ]
    search_fields = ["prompt", "key__exact", "trace_id__exact", "error_code__exact"]
    search_help_text = "Search prompts, an error code or an id"
    actions = ["export", "cancel"]
    export_columns = {
        "user": get_username_lookup("principal"),
        "tenant": "principal__tenant",
        "actor": "session__target_key",
        "session": "session__key",
        "request": "key",
        "trace": "trace_id",
        "began": "created_at",
        "ended": "finished_at",
        **{name.replace("_", " "): name for name in _PLAIN_COLUMNS},
        "prompt": "prompt",
        "cached tokens": "cached_tokens",
        "cache saving": "cache_saving",
    }

    def get_queryset(self, request: HttpRequest) -> QuerySet[Request]:
        """Return the requests without loading `packed_frames`."""
        return super().get_queryset(request).defer("packed_frames")

    def get_urls(self) -> list[URLPattern]:
        """Add the route that resolves a trace id."""
        return [*super().get_urls(), self.build_route("trace/<int:owner_id>/", self.redirect_to_trace, "trace")]

    @row_action("Cancel turn", past_tense="Cancelled", applies_to=lambda row: row.status in OPEN_STATUSES)
    def cancel(self, request: HttpRequest, row: Request) -> None:
        """Cancel the request's turn."""
        make_sync_or_async(controls.cancel_request)(row.principal, row.key)

    def redirect_to_trace(self, request: HttpRequest, owner_id: int) -> HttpResponse:
        """Redirect to the first request of the trace in the `id` parameter, or to the list if it has none."""
        trace = self.get_queryset(request).filter(principal=owner_id, trace_id=clean_text(request.GET.get("id", "")))
        if first := trace.order_by("id").first():
            return redirect(self.links.get_detail_url(first))
        messages.info(request, "That trace has no turn: it was a direct call, or its requests have been deleted.")
        return redirect(self.links.get_list_url(Request))

    def detail_view(self, request: HttpRequest, row: Request) -> HttpResponse:
        """Render the trace's waterfall with the span in the `span` parameter, and log the read."""
        trace = traces.read_trace_frames(row.principal_id, row.trace_id)
        if not any(frame.request_id == row.key for frame in trace):  # older than the part that is kept in view
            trace = frames.read_frames(row) or [frames.build_accepted_frame(row)]
        waterfall = spans.build_waterfall(trace, int(time() * 1000))
        turns = {
            waterfall_row.span.request_key: waterfall_row.span
            for waterfall_row in waterfall.rows
            if waterfall_row.span.kind == "turn"
        }
        span = waterfall.find(request.GET.get("span", "")) or turns[row.key]
        span_request = get_object_or_404(self.get_queryset(request), principal=row.principal_id, key=span.request_key)
        staff.log_access(request, "trace.read", [(row.principal_id, f"request {key}") for key in turns], row.trace_id)
        turn_usages = [turn.usage for turn in turns.values()]
        return self.render_page(
            request,
            "trace",
            formatters.truncate_text(row.prompt) or "Continued turn",
            row=row,
            buttons=self.get_action_buttons(request, row),
            links=self.links,
            session_url=self.links.get_detail_url(row.session),
            person=self.user(row),
            outcome=self.outcome(row),
            tokens=sum(usage.tokens for usage in turn_usages),
            cost=sum(usage.cost for usage in turn_usages),
            waterfall=waterfall,
            span=span,
            panel=Panel(request, self.links, span, turns[span.request_key], span_request).context(),
        )

    @admin.display(description="Prompt")
    def prompt_link(self, row: Request) -> str:
        """Render the prompt as a link to the trace."""
        return self.links.render_title(row, row.prompt or "Continued turn")

    @admin.display(description="Actor")
    def actor(self, row: Request) -> str:
        """Render the session's target mount."""
        return formatters.render_code(row.session.target_key)

    @admin.display(description="Outcome")
    def outcome(self, row: Request) -> str:
        """Render the error code or status, and the feedback."""
        status = (
            formatters.render_badge(row.error_code, "bad") if row.error_code else formatters.render_badge(row.status)
        )
        return format_html("{} {}", status, formatters.render_feedback(row.feedback))

    @admin.display(description="Took")
    def latency(self, row: Request) -> str:
        """Format the request's duration, which is empty until it ends."""
        return formatters.format_duration(formatters.get_elapsed_ms(row.created_at, row.finished_at))

    @admin.display(description="Tokens")
    def tokens(self, row: Any) -> str:
        """Format the sum of input and output tokens."""
        total = row.input_tokens + row.output_tokens
        return formatters.format_number(total) if total else ""

    @admin.display(description="Cost")
    def total_cost(self, row: Request) -> str:
        """Format the cost."""
        return formatters.format_cost(row.cost) if row.cost else ""
