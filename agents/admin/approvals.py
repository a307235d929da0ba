"""The Approvals page."""

from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest, HttpResponse

from agents.admin import filters, formatters, staff
from agents.admin.actions import row_action
from agents.admin.base import LabeledValues, ReadOnlyAdmin
from agents.core.actor import Context
from agents.core.threads import make_sync_or_async
from agents.dispatch import approvals
from agents.models import Approval
from agents.policy import access
from agents.services import decisions
from conversation.errors import Forbidden, Invalid
from conversation.text import clean_text

MAX_NOTE_CHARACTERS = 2000


def _is_pending(approval: Approval) -> bool:
    return approval.status == Approval.Status.PENDING


class ApprovalAdmin(ReadOnlyAdmin):
    """Lists approvals and lets their approvers decide them."""

    description = "Calls that wait for a person. Each names who may decide it."
    logs_access = True
    list_display = ["summary_link", "user", "operation", "approver", "status_badge", "created"]
    list_select_related = ["principal__user"]
    list_filter = [
        filters.by_user(),
        filters.by_actor("target"),
        filters.by_choice(
            "status", {**{status: Q(status=status) for status in Approval.Status.values}, "all": Q()}, "pending"
        ),
    ]
    search_fields = ["summary", "key__exact"]
    search_help_text = "Search summaries or an approval id"
    actions = ["approve", "reject"]

    # These actions require only the view permission. `decide` checks the permission that the approval names.
    @row_action(
        "Approve", past_tense="Approved", permission="view", applies_to=_is_pending, warning="Each call runs at once."
    )
    def approve(self, request: HttpRequest, approval: Approval) -> None:
        """Approve the call, which runs it."""
        self._decide(request, approval, approved=True)

    @row_action("Reject", past_tense="Rejected", permission="view", applies_to=_is_pending)
    def reject(self, request: HttpRequest, approval: Approval) -> None:
        """Reject the call."""
        self._decide(request, approval, approved=False)

    def _decide(self, request: HttpRequest, approval: Approval, *, approved: bool) -> None:
        note = clean_text(request.POST.get("note", "")).strip()
        if len(note) > MAX_NOTE_CHARACTERS:
            raise Invalid(f"The note may have at most {MAX_NOTE_CHARACTERS:,} characters.")
        if denial_reason := self._get_denial_reason(request, approval):
            raise Forbidden(denial_reason)
        make_sync_or_async(decisions.decide_approval)(
            Context(staff.get_principal(request)), approval.key, approved, note
        )

    def _get_denial_reason(self, request: HttpRequest, approval: Approval) -> str:
        """Return why the staff user may not decide `approval`, or "". It discloses more than `decide`'s error."""
        approver = staff.get_principal(request)
        if approver.tenant != approval.principal.tenant:
            return "Only someone signed in to its tenant can decide this."
        if approvals.can_decide(approver, approval, access.build_permission_checker(approver)):
            return ""
        if not approval.permission:
            return "Only the user who asked can decide this."
        return f"Someone other than the user, with the permission {approval.permission}, must decide this."

    def detail_view(self, request: HttpRequest, row: Approval) -> HttpResponse:
        """Render the approval with its decision form."""
        return self.render_detail(
            request,
            row,
            "approval",
            row.summary,
            buttons=[],
            denial_reason=self._get_denial_reason(request, row),
            note_length=str(MAX_NOTE_CHARACTERS),
        )

    def get_detail_fields(self, row: Approval) -> LabeledValues:
        """Add the expiry, the decision and the origin of the call."""
        return [
            *super().get_detail_fields(row),
            ("Expires", _is_pending(row) and formatters.render_datetime(row.expires_at)),
            ("Decided by", row.decided_by and row.decided_by.get_username()),
            ("Decided", formatters.render_datetime(row.decided_at)),
            ("Called by", formatters.render_code(row.caller)),
            ("Session", self.links.render_session(row.session)),
            ("Trace", self.links.render_trace(row.principal_id, row.trace_id)),
        ]

    def get_detail_sections(self, row: Approval) -> LabeledValues:
        """Return the summary, the arguments and the approver's note."""
        return [("Summary", row.summary), ("Arguments", row.arguments), ("Approver's note", row.note)]

    @admin.display(description="Call")
    def summary_link(self, row: Approval) -> str:
        """Render the summary as a link to the approval."""
        return self.links.render_title(row, row.summary)

    @admin.display(description="Op")
    def operation(self, row: Approval) -> str:
        """Render the target mount and the op name."""
        return formatters.render_code(f"{row.target} {row.op}")

    @admin.display(description="Who decides")
    def approver(self, row: Approval) -> str:
        """Render the permission required to decide, or "the user" if there is none."""
        return formatters.render_code(row.permission) or "the user"

    @admin.display(description="Status")
    def status_badge(self, row: Approval) -> str:
        """Render the status."""
        return formatters.render_badge(row.status)
