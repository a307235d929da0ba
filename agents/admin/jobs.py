"""The Failed jobs page: background jobs that have exhausted their attempts."""

import json
from typing import Any

from django.contrib import admin
from django.db import IntegrityError, transaction
from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest
from django.utils import timezone
from procrastinate.contrib.django import admin as _procrastinate_admin  # noqa: F401  registers before ours
from procrastinate.contrib.django import app
from procrastinate.contrib.django.models import ProcrastinateEvent, ProcrastinateJob
from procrastinate.exceptions import ConnectorException

from agents.admin import formatters, staff
from agents.admin.actions import row_action
from agents.admin.base import Page, create_page_model
from conversation.errors import Conflict

FailedJob = create_page_model("FailedJob", "failed jobs", "matrix_agents", ProcrastinateJob)

MATRIX_JOBS = Q(queue_name="matrix")


def filter_failed(jobs: QuerySet[Any]) -> QuerySet[Any]:
    """Return the failed jobs of Matrix's queue among `jobs`."""
    return jobs.filter(MATRIX_JOBS, status="failed")


class ExcludeMatrixJobsMixin(admin.ModelAdmin):  # type: ignore[type-arg]
    """Hides Matrix's queue from an admin of `ProcrastinateJob`."""

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        """Return the jobs of every other queue."""
        return super().get_queryset(request).exclude(MATRIX_JOBS)


def hide_matrix_jobs(site: admin.AdminSite) -> None:
    """Exclude Matrix's jobs from Procrastinate's page, which has no tenant filter, access log or retry permission."""
    if site.is_registered(ProcrastinateJob):
        admin_class = type(site.get_model_admin(ProcrastinateJob))
        if not issubclass(admin_class, ExcludeMatrixJobsMixin):
            site.unregister(ProcrastinateJob)
            site.register(ProcrastinateJob, type(admin_class.__name__, (ExcludeMatrixJobsMixin, admin_class), {}))


class FailedJobAdmin(Page):
    """Lists failed jobs and retries them."""

    description = "Background work that ran out of attempts. The server's log has each one's error, under its id."
    permission = "procrastinate.view_procrastinatejob"
    ignores_tenants = True
    tenant_field = ""
    list_display = ["job", "arguments", "attempt_count", "failed_at"]
    search_fields = ["task_name"]
    search_help_text = "Search tasks"
    actions = ["retry"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        """Return the failed jobs, annotated with the time of their last event."""
        events = ProcrastinateEvent.objects.filter(job=OuterRef("pk")).order_by("-id")
        jobs: QuerySet[Any] = super().get_queryset(request).annotate(last_event=Subquery(events.values("at")[:1]))
        return filter_failed(jobs)

    def has_retry_permission(self, request: HttpRequest) -> bool:
        """Require the permission to change Procrastinate's jobs."""
        return staff.has_permissions(request, "procrastinate.change_procrastinatejob")

    @row_action("Retry", past_tense="Queued", permission="retry")
    def retry(self, request: HttpRequest, job: ProcrastinateJob) -> None:
        """Queue `job` again. Raise Conflict if an identical job is queued."""
        try:
            with transaction.atomic():
                app.job_manager.retry_job_by_id(job.pk, timezone.now())
        except ConnectorException, IntegrityError:
            raise Conflict("An identical job is already queued.") from None

    @admin.display(description="Job")
    def job(self, row: ProcrastinateJob) -> str:
        """Render the task name and the job id."""
        return formatters.render_link("", f"{row.task_name} #{row.pk}", "mx-title")

    @admin.display(description="Arguments")
    def arguments(self, row: ProcrastinateJob) -> str:
        """Render the arguments, except for objects, which may contain user content."""
        scalars = {
            name: value for name, value in row.args.items() if not isinstance(value, dict)
        }  # omits trigger prompts
        return formatters.render_code(formatters.truncate_text(json.dumps(scalars, ensure_ascii=False)))

    @admin.display(description="Attempts")
    def attempt_count(self, row: ProcrastinateJob) -> str:
        """Format the number of attempts."""
        return formatters.format_number(row.attempts)

    @admin.display(description="Failed")
    def failed_at(self, row: Any) -> str:
        """Render the time of the job's last event."""
        return formatters.render_datetime(row.last_event)
