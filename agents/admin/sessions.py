"""The Sessions and Messages pages."""

from typing import Any

from django.contrib import admin
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.http import HttpRequest, HttpResponse

from agents.admin import filters, formatters, transcript
from agents.admin.actions import row_action
from agents.admin.base import LabeledValues
from agents.admin.export import ExportingAdmin, get_username_lookup
from agents.core.threads import make_sync_or_async
from agents.services import controls
from conversation import sessions
from conversation.models import OPEN_STATUSES, Message, Origin, Request, Role, Session
from conversation.transcript import message_to_entry
from memory.models import Memory

MAX_CHILDREN_SHOWN = 50
# A row of schema 0001 has `calls` in place of `parts`.
_TOOL_CALLS_SQL = """
    coalesce(details -> 'calls', (
        SELECT jsonb_agg(part - 'type' - 'opaque') FROM jsonb_array_elements(details -> 'parts') AS part
        WHERE part ->> 'type' = 'call'
    ))::text
"""
MESSAGE_COLUMNS: dict[str, str | RawSQL] = {
    "user": get_username_lookup("session__principal"),
    "tenant": "session__principal__tenant",
    "session": "session__key",
    "actor": "session__target_key",
    "request": "request_key",
    "time": "created_at",
    "role": "role",
    "content": "content",
    "tool calls": RawSQL(_TOOL_CALLS_SQL, []),
}


class SessionAdmin(ExportingAdmin):
    """Lists, exports and deletes sessions."""

    description = "Every conversation, the latest to begin first."
    logs_access = True
    list_display = ["session", "user", "actor", "profile", "origin_badge", "last_activity"]
    list_select_related = ["principal__user"]
    list_filter = [
        filters.by_user(),
        filters.by_actor("target_key"),
        filters.by_field_choice("origin", Origin.values),
        filters.by_choice(
            "state", {"running": Q(pk__in=Request.objects.filter(status__in=OPEN_STATUSES).values("session"))}
        ),
        filters.by_period("last_active"),
    ]
    search_fields = ["title"]
    search_help_text = "Search titles, messages or a session id"
    actions = ["export", "cancel", "delete"]
    export_columns = MESSAGE_COLUMNS

    def get_queryset(self, request: HttpRequest) -> QuerySet[Session]:
        """Return the sessions, annotated with `is_running`."""
        running = Request.objects.filter(
            principal=OuterRef("principal"), session=OuterRef("pk"), status__in=OPEN_STATUSES
        )
        rows: QuerySet[Session] = super().get_queryset(request).annotate(is_running=Exists(running))
        return rows

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        """Match `search_term` against titles, messages and the session id."""
        if query := search_term.strip():
            queryset = sessions.search_sessions(queryset, query) | queryset.filter(key=query)
        return queryset, False

    def get_export_queryset(self, selected: QuerySet[Session]) -> QuerySet[Message]:
        """Return the messages of the `selected` sessions, in order."""
        return Message.objects.filter(session__in=selected.values("pk")).order_by("session_id", "position")

    @row_action("Cancel turns", past_tense="Cancelled the turns of", applies_to=lambda session: session.is_running)
    def cancel(self, request: HttpRequest, session: Session) -> None:
        """Cancel the session's open requests, newest first."""
        for key in session.requests.filter(status__in=OPEN_STATUSES).order_by("-id").values_list("key", flat=True):
            make_sync_or_async(controls.cancel_request)(session.principal, key)

    @row_action(
        "Delete",
        past_tense="Deleted",
        permission="delete",
        is_destructive=True,
        warning="Running turns are cancelled. Messages, traces, sub-agents' sessions, episodes and session-level "
        "memories go for good. Facts, plans and the access log stay.",
    )
    def delete(self, request: HttpRequest, session: Session) -> None:
        """Delete the session, and log it."""
        if Session.objects.filter(pk=session.pk).exists():  # deleting its parent may have cascaded to it
            make_sync_or_async(controls.delete_session)(session.principal, session.key)
        self.log_access(request, "delete", [session])

    def detail_view(self, request: HttpRequest, row: Session) -> HttpResponse:
        """Render the transcript page that ends at the position in the `until` parameter, or the latest."""
        until_parameter = request.GET.get("until", "")[:18]
        until = int(until_parameter) if until_parameter.isdecimal() else None
        waiting = row.requests.filter(status="waiting").order_by("id").defer("packed_frames")
        children = row.children.order_by("-id")[:MAX_CHILDREN_SHOWN]
        return self.render_detail(
            request,
            row,
            "session",
            row.title or "Untitled session",
            transcript_page=transcript.load_page(row, until, self.links),
            is_latest=until is None,
            waiting=waiting if until is None else [],
            related=[
                ("Requests", self.links.get_list_url(Request, session=row.pk)),
                ("Memories saved here", self.links.get_list_url(Memory, session=row.pk)),
                *((f"Sub-agent {child.target_key}", self.links.get_detail_url(child)) for child in children),
            ],
        )

    def get_detail_fields(self, row: Session) -> LabeledValues:
        """Add the start time, memory setting, id, parent and fork source."""
        return [
            *super().get_detail_fields(row),
            ("Began", formatters.render_datetime(row.created_at)),
            ("Memory", "on" if row.uses_memory else "off"),
            ("Session id", formatters.render_code(row.key)),
            ("Works for", self.links.render_session(row.parent)),
            ("Forked from", formatters.render_code(row.forked_from)),
        ]

    @admin.display(description="Session")
    def session(self, row: Session) -> str:
        """Render the title, or the id, as a link to the session."""
        return self.links.render_title(row, row.title or row.key)

    @admin.display(description="Actor")
    def actor(self, row: Session) -> str:
        """Render the target mount."""
        return formatters.render_code(row.target_key)

    @admin.display(description="Profile")
    def profile(self, row: Session) -> str:
        """Return the profile key."""
        return row.profile_key

    @admin.display(description="Origin")
    def origin_badge(self, row: Session) -> str:
        """Render the origin."""
        return formatters.render_badge(row.origin)

    @admin.display(description="Last active")
    def last_activity(self, row: Any) -> str:
        """Render a badge for a running session, else `last_active`."""
        return formatters.render_badge("running") if row.is_running else formatters.render_datetime(row.last_active)


class MessageAdmin(ExportingAdmin):
    """Lists and exports messages across sessions."""

    description = "What people, models and tools said, across sessions."
    logs_access = True
    tenant_field = "session__principal__tenant"
    list_display = ["message", "user", "role_badge", "actor", "created"]
    list_select_related = ["session__principal__user"]
    list_filter = [
        filters.by_user("session__principal"),
        filters.by_actor("session__target_key"),
        filters.by_field_choice("role", Role.values),
    ]
    search_fields = ["content"]
    search_help_text = "Search messages"
    actions = ["export"]
    export_columns = MESSAGE_COLUMNS

    def get_owner_and_label(self, row: Message) -> tuple[int, str]:
        """Return the owner and the label of the message's session."""
        return row.session.principal_id, f"session {row.session.key}"

    def detail_view(self, request: HttpRequest, row: Message) -> HttpResponse:
        """Render the message, with a link to its position in the transcript."""
        session_url = f"{self.links.get_detail_url(row.session, until=row.position)}#end"
        return self.render_detail(request, row, "detail", "Message", related=[("Read it in its session", session_url)])

    def get_detail_fields(self, row: Message) -> LabeledValues:
        """Add the request id."""
        return [*super().get_detail_fields(row), ("Request id", formatters.render_code(row.request_key))]

    def get_detail_sections(self, row: Message) -> LabeledValues:
        """Return the content and each tool call's arguments."""
        calls = message_to_entry(row).calls
        return [("Content", row.content), *((f"Calls {call.name}", call.arguments) for call in calls)]

    @admin.display(description="Message")
    def message(self, row: Message) -> str:
        """Render the content, or the names of the tools called, as a link to the message."""
        calls = ", ".join(call.name for call in message_to_entry(row).calls)
        return self.links.render_title(row, row.content or (calls and f"Calls {calls}"))

    @admin.display(description="User")
    def user(self, row: Message) -> str:
        """Render a link to the session's principal."""
        return self.links.render_principal(row.session.principal)

    @admin.display(description="Role")
    def role_badge(self, row: Message) -> str:
        """Render the role."""
        return formatters.render_badge(row.role, "live" if row.role == Role.USER else "")

    @admin.display(description="Actor")
    def actor(self, row: Message) -> str:
        """Render the session's target mount."""
        return formatters.render_code(row.session.target_key)
