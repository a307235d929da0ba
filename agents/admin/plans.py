"""The Plans page."""

from django.contrib import admin
from django.http import HttpRequest, HttpResponse

from agents.admin import filters, formatters
from agents.admin.actions import row_action
from agents.admin.base import ReadOnlyAdmin
from memory import plans
from memory.models import Plan, PlanStatus


class PlanAdmin(ReadOnlyAdmin):
    """Lists plans and completes them."""

    description = "What actors are working through for people. An active plan is in every turn's context."
    logs_access = True
    list_display = ["plan", "user", "actor", "status_badge", "progress", "updated"]
    list_select_related = ["principal__user"]
    list_filter = [filters.by_user(), filters.by_actor("mount"), filters.by_field_choice("status", PlanStatus.values)]
    search_fields = ["title"]
    search_help_text = "Search titles"
    actions = ["complete"]

    @row_action("Complete", past_tense="Completed", applies_to=lambda plan: plan.status == PlanStatus.ACTIVE)
    def complete(self, request: HttpRequest, plan: Plan) -> None:
        """Mark `plan` as completed, and log it."""
        plans.complete(plan.principal_id, plan.mount, plan.pk)
        self.log_access(request, "complete", [plan])

    def detail_view(self, request: HttpRequest, row: Plan) -> HttpResponse:
        """Render the plan with its steps."""
        return self.render_detail(request, row, "plan", row.title)

    @admin.display(description="Plan")
    def plan(self, row: Plan) -> str:
        """Render the title as a link to the plan."""
        return self.links.render_title(row, row.title)

    @admin.display(description="Actor")
    def actor(self, row: Plan) -> str:
        """Render the mount that owns the plan."""
        return formatters.render_code(row.mount)

    @admin.display(description="Status")
    def status_badge(self, row: Plan) -> str:
        """Render the status."""
        return formatters.render_badge(row.status)

    @admin.display(description="Steps")
    def progress(self, row: Plan) -> str:
        """Render the completed steps as a meter."""
        done_count = sum(step["done"] for step in row.steps)
        return (
            formatters.render_meter(done_count / len(row.steps), f"{done_count} of {len(row.steps)}")
            if row.steps
            else ""
        )

    @admin.display(description="Updated")
    def updated(self, row: Plan) -> str:
        """Render `updated_at` in local time."""
        return formatters.render_datetime(row.updated_at)
