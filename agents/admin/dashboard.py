"""The dashboard: traffic, latency, cost and errors over a time window."""

from datetime import datetime
from typing import Any

from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.dateformat import format as format_date
from procrastinate.contrib.django.models import ProcrastinateJob

from agents.admin import formatters, jobs, metrics, staff
from agents.admin.base import Page, create_page_model
from agents.admin.charts import Chart, Series
from agents.admin.metrics import WINDOWS, RequestSample, Window
from agents.models import Approval
from conversation.models import OPEN_STATUSES, Request, Status

MAX_COUNTED_ROWS = 1000
MAX_LISTED_ROWS = 8

Dashboard = create_page_model("Dashboard", "dashboard", "matrix_agents")


class DashboardPage(Page):
    """Shows aggregate request metrics."""

    permission = "matrix_conversation.view_dailyusage"

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        """Render the dashboard."""
        return self.render_page(request, "dashboard", **self.get_dashboard_context(request))

    def get_dashboard_context(self, request: HttpRequest) -> dict[str, Any]:
        """Return the template context for the requested window. It has no user content, so it is not logged."""
        key = requested if (requested := request.GET.get("window", "")) in WINDOWS else "24h"
        window, now = WINDOWS[key], timezone.now()
        requests = staff.filter_by_tenant(request, Request.objects.all())
        start = window.get_start(now)
        sample = metrics.sample_requests(requests, start)

        def get_requests_url(**query: str) -> str:
            return self.links.get_list_url(Request, period=window.label, **query)

        failures = RequestSample([row for row in sample.rows if row.status == Status.ERROR], sample.stride)
        errors = list(failures.group_by(lambda row: row.error_code).items())[:MAX_LISTED_ROWS]
        actors = list(sample.group_by(lambda row: row.session__target_key).items())[:MAX_LISTED_ROWS]
        return {
            "windows": WINDOWS,
            "window": key,
            "sample": sample,
            "tiles": [
                ("Turns", formatters.format_compact(sample.turn_count), window.label, get_requests_url()),
                (
                    "Errors",
                    formatters.format_compact(sample.error_count),
                    _describe_error_rate(sample.error_count, sample.turn_count),
                    get_requests_url(status="error"),
                ),
                (
                    "Median turn",
                    formatters.format_duration(sample.get_latency_ms()),
                    _describe_p95(sample.get_latency_ms(0.95)),
                    "",
                ),
                (
                    "First token",
                    formatters.format_duration(sample.get_first_token_ms()),
                    _describe_p95(sample.get_first_token_ms(0.95)),
                    "",
                ),
                ("Cost", formatters.format_cost(sample.cost), f"{formatters.format_compact(sample.tokens)} tokens", ""),
                ("Cache saving", formatters.format_cost(sample.cache_saving), _describe_cached_share(sample), ""),
                (
                    "Unhelpful",
                    formatters.format_compact(sample.count_matching("feedback", -1)),
                    f"{formatters.format_compact(sample.count_matching('feedback', 1))} rated helpful",
                    get_requests_url(feedback="unhelpful"),
                ),
            ],
            "charts": _build_charts(sample, window, start),
            "errors": [
                (
                    code,
                    get_requests_url(status="error", error=code),
                    formatters.render_meter(
                        group.turn_count / sample.error_count, formatters.format_number(group.turn_count)
                    ),
                )
                for code, group in errors
            ],
            "actors": [(mount, get_requests_url(actor=mount), group) for mount, group in actors],
            **self._get_live_context(request, requests, now),
        }

    def _get_live_context(self, request: HttpRequest, requests: QuerySet[Request], now: datetime) -> dict[str, Any]:
        unfinished = requests.filter(status__in=OPEN_STATUSES)
        counts = unfinished.aggregate(
            **{status.value: Count("pk", filter=Q(status=status)) for status in OPEN_STATUSES}
        )
        live = [
            (str(status), formatters.format_number(counts[status]), self.links.get_list_url(Request, status=status))
            for status in OPEN_STATUSES
        ]
        pending = staff.filter_by_tenant(request, Approval.objects.filter(status=Approval.Status.PENDING))
        live.append(("to approve", _format_capped_count(pending), self.links.get_list_url(Approval)))
        if not staff.is_confined(request):
            failed = _format_capped_count(jobs.filter_failed(ProcrastinateJob.objects.all()))
            live.append(
                ("failed job" if failed == "1" else "failed jobs", failed, self.links.get_list_url(jobs.FailedJob))
            )
        # Sorted in Python: ORDER BY with a LIMIT can make the planner scan the whole primary key index.
        ids = sorted(unfinished.values_list("pk", flat=True))[:MAX_LISTED_ROWS]
        oldest = Request.objects.filter(pk__in=ids).select_related("principal__user", "session").defer("prompt")
        return {
            "live": live,
            "running": [
                (row, self.links.get_detail_url(row), formatters.get_elapsed_ms(row.created_at, now))
                for row in oldest.order_by("pk")
            ],
        }


def _build_charts(sample: RequestSample, window: Window, start: datetime) -> list[Chart]:
    groups = sample.group_by(lambda row: (timezone.localtime(row.created_at) - start) // window.step)
    buckets = [groups.get(index, RequestSample([])) for index in range(window.bucket_count)]
    labels = [format_date(start + index * window.step, window.date_format) for index in range(window.bucket_count)]
    turns = [
        Series("Without error", "main", [bucket.turn_count - bucket.error_count for bucket in buckets]),
        Series("Errors", "bad", [bucket.error_count for bucket in buckets]),
    ]
    latency = [
        Series("95th percentile", "warm", [bucket.get_latency_ms(0.95) for bucket in buckets]),
        Series("Median", "cool", [bucket.get_latency_ms() for bucket in buckets]),
        Series("First token", "main", [bucket.get_first_token_ms() for bucket in buckets]),
    ]
    tokens = [
        Series("In, cached", "main", [bucket.cached_tokens for bucket in buckets]),
        Series("In, uncached", "cool", [bucket.sum_field("input_tokens") - bucket.cached_tokens for bucket in buckets]),
        Series("Out", "deep", [bucket.sum_field("output_tokens") for bucket in buckets]),
    ]
    return [
        Chart("Turns", labels, turns, formatters.format_compact),
        Chart("Latency", labels, latency, formatters.format_duration, stacked=False),
        Chart("Tokens", labels, tokens, formatters.format_compact),
        Chart("Cost", labels, [Series("Cost", "warm", [bucket.cost for bucket in buckets])], formatters.format_cost),
    ]


def _describe_error_rate(part: int, total: int) -> str:
    return f"{part / total:.1%} of turns" if total else ""


def _describe_cached_share(sample: RequestSample) -> str:
    input_tokens = sample.sum_field("input_tokens")
    return f"{sample.cached_tokens / input_tokens:.0%} of input cached" if input_tokens else ""


def _describe_p95(ms: float | None) -> str:
    return "" if ms is None else f"95% within {formatters.format_duration(ms)}"


def _format_capped_count(rows: QuerySet[Any]) -> str:
    count = rows.order_by()[: MAX_COUNTED_ROWS + 1].count()
    return formatters.format_number(min(count, MAX_COUNTED_ROWS)) + "+" * (count > MAX_COUNTED_ROWS)
