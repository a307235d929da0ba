"""Pages for the read-only logs: op records, events and the access log."""

from typing import Any

from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html_join

from agents.admin import filters, formatters, staff
from agents.admin.base import LabeledValues, ReadOnlyAdmin
from agents.admin.export import ExportingAdmin, get_username_lookup
from agents.models import Event, OpRecord
from memory.access import STAFF_ACTOR
from memory.models import AccessRecord, Memory

MAX_MEMORY_LINKS = 200


class OpRecordAdmin(ReadOnlyAdmin):
    """Lists op calls with their outcomes."""

    description = "Each op's begin and end. One that never ended has an unknown outcome."
    list_display = ["operation", "user", "called_by", "outcome_badge", "latency", "trace", "start_time"]
    list_select_related = ["principal__user"]
    list_filter = [
        filters.by_user(),
        filters.by_actor("mount"),
        filters.by_choice(
            "outcome",
            {
                "ok": Q(outcome="ok"),
                "failed": ~Q(outcome__in=["ok", "outcome_unknown"]),
                "unknown": Q(outcome="outcome_unknown"),
            },
        ),
    ]
    search_fields = ["op", "trace_id__exact"]
    search_help_text = "Search ops or a trace id"

    def get_detail_fields(self, row: OpRecord) -> LabeledValues:
        """Add the op and its session."""
        return [
            ("Op", formatters.render_code(row)),
            *super().get_detail_fields(row),
            ("Session", self.links.render_session(row.session)),
        ]

    @admin.display(description="Op")
    def operation(self, row: OpRecord) -> str:
        """Render the mount and op name as a link to the record."""
        return self.links.render_title(row, f"{row.mount} {row.op}")

    @admin.display(description="Called by")
    def called_by(self, row: OpRecord) -> str:
        """Render the calling actor, or "the user" for a direct call."""
        return formatters.render_code(row.caller) or "the user"

    @admin.display(description="Outcome")
    def outcome_badge(self, row: OpRecord) -> str:
        """Render the outcome."""
        return formatters.render_badge(row.outcome, {"ok": "good", "outcome_unknown": "warn"}.get(row.outcome, "bad"))

    @admin.display(description="Took")
    def latency(self, row: OpRecord) -> str:
        """Format the op's duration, which is empty until it ends."""
        return formatters.format_duration(formatters.get_elapsed_ms(row.began_at, row.ended_at))

    @admin.display(description="Trace")
    def trace(self, row: OpRecord) -> str:
        """Render a link to the op's trace."""
        return self.links.render_trace(row.principal_id, row.trace_id)

    @admin.display(description="When")
    def start_time(self, row: OpRecord) -> str:
        """Render `began_at` in local time."""
        return formatters.render_datetime(row.began_at)


class EventAdmin(ReadOnlyAdmin):
    """Lists emitted events. Only the detail page shows their data."""

    description = "What actors have emitted. An event may trigger a prompt."
    list_display = ["event", "user", "actor", "trace", "created"]
    list_select_related = ["principal__user"]
    list_filter = [filters.by_user(), filters.by_actor("source")]
    search_fields = ["name", "trace_id__exact"]
    search_help_text = "Search names or a trace id"

    def detail_view(self, request: HttpRequest, row: Event) -> HttpResponse:
        """Render the event with its data, and log the read."""
        staff.log_access(request, "event.read", [self.get_owner_and_label(row)], row.trace_id)  # the list shows no data
        return self.render_detail(request, row, "detail", row.name)

    def get_detail_sections(self, row: Event) -> LabeledValues:
        """Return the event's data."""
        return [("Data", row.data)]

    @admin.display(description="Event")
    def event(self, row: Event) -> str:
        """Render the name as a link to the event."""
        return self.links.render_title(row, row.name)

    @admin.display(description="Actor")
    def actor(self, row: Event) -> str:
        """Render the emitting actor's mount."""
        return formatters.render_code(row.source)

    @admin.display(description="Trace")
    def trace(self, row: Event) -> str:
        """Render a link to the event's trace."""
        return self.links.render_trace(row.principal_id, row.trace_id)


class AccessRecordAdmin(ExportingAdmin):
    """Lists and exports the access log."""

    description = "Actors reading each other's memories, refusals, and staff reading people's data."
    tenant_field = "owner__tenant"
    list_display = [
        "action_link",
        "owner_link",
        "reader",
        "acting_as",
        "scope_name",
        "memory_count",
        "trace",
        "created",
    ]
    list_select_related = ["owner__user", "principal__user"]
    list_filter = [
        filters.by_user("owner"),
        filters.by_user("principal", "by"),
        filters.by_choice(
            "kind", {"staff": Q(actor=STAFF_ACTOR), "actors": ~Q(actor=STAFF_ACTOR), "refused": Q(refused=True)}
        ),
        filters.by_period("created_at"),
    ]
    search_fields = ["action", "trace_id__exact"]
    search_help_text = "Search actions or a trace id"
    actions = ["export"]
    export_columns = {
        "time": "created_at",
        "user": get_username_lookup("owner"),
        "tenant": "owner__tenant",
        "by": get_username_lookup("principal"),
        **{name.replace("_", " "): name for name in ("actor", "action", "scope", "refused", "memory_ids", "trace_id")},
        "detail": "detail",
    }

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Deny changes, even to superusers."""
        return False

    def get_detail_fields(self, row: AccessRecord) -> LabeledValues:
        """Add the action, the detail and links to up to `MAX_MEMORY_LINKS` memories."""
        memory_links = [
            (formatters.render_link(self.links.get_view_url(Memory, "change", pk), pk),)
            for pk in row.memory_ids[:MAX_MEMORY_LINKS]
        ]
        return [
            ("Action", self._format_action(row)),
            *super().get_detail_fields(row),
            ("Memory ids", format_html_join(", ", "{}", memory_links)),
            ("Detail", row.detail),
        ]

    def _format_action(self, row: AccessRecord) -> str:
        return f"{row.action}, refused" if row.refused else row.action

    @admin.display(description="Action")
    def action_link(self, row: AccessRecord) -> str:
        """Render the action as a link to the record, highlighted if it was refused."""
        return formatters.render_link(
            self.links.get_detail_url(row), self._format_action(row), "mx-title mx-bad" if row.refused else "mx-title"
        )

    @admin.display(description="Whose data")
    def owner_link(self, row: AccessRecord) -> str:
        """Render a link to the principal who owns the data."""
        return self.links.render_principal(row.owner)

    @admin.display(description="By")
    def reader(self, row: AccessRecord) -> str:
        """Format the principal who accessed the data."""
        return formatters.format_principal(row.principal) if row.principal else "someone since erased"

    @admin.display(description="As")
    def acting_as(self, row: AccessRecord) -> str:
        """Render the reading actor's mount, or `admin` for staff."""
        return formatters.render_code(row.actor)

    @admin.display(description="Scope")
    def scope_name(self, row: AccessRecord) -> str:
        """Return the memory scope of the access."""
        return row.scope

    @admin.display(description="Memories")
    def memory_count(self, row: AccessRecord) -> str:
        """Format the number of memories accessed."""
        return formatters.format_number(len(row.memory_ids)) if row.memory_ids else ""

    @admin.display(description="Trace")
    def trace(self, row: AccessRecord) -> str:
        """Render a link to the access's trace."""
        return self.links.render_trace(row.owner_id, row.trace_id)
