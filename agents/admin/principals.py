"""Pages for principals, their daily usage and their API tokens."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.auth import get_user_model
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.dateformat import format as format_date

from agents import retention
from agents.admin import filters, formatters, staff
from agents.admin.actions import row_action
from agents.admin.base import ReadOnlyAdmin
from agents.admin.export import ExportingAdmin, create_attachment_response, get_username_lookup
from agents.admin.recall import Recall
from agents.models import Token
from agents.policy.budgets import get_daily_budget
from conversation.errors import Forbidden
from conversation.models import DailyUsage, Principal, Request, Session
from conversation.usage import get_usage_today
from memory.models import AccessRecord, Memory, Plan

_RELATED_PAGES: dict[str, type[Model]] = {
    "Sessions": Session,
    "Requests": Request,
    "Memories": Memory,
    "Try a query as them": Recall,
    "Plans": Plan,
    "Daily usage": DailyUsage,
    "Tokens": Token,
    "Access log": AccessRecord,
}


class PrincipalAdmin(ReadOnlyAdmin):
    """Lists principals, and exports or erases their data."""

    description = "Everyone who has used Matrix, once for each of their tenants."
    tenant_field = "tenant"
    list_display = ["username", "tenant_name", "last_prompt"]
    list_select_related = ["user"]
    search_fields = [f"user__{get_user_model().USERNAME_FIELD}"]
    search_help_text = "Search names"
    actions = ["export_data", "erase"]

    def has_export_data_permission(self, request: HttpRequest) -> bool:
        """Require the view permissions of sessions, memories and plans."""
        return staff.has_permissions(
            request, "matrix_conversation.view_session", "matrix_memory.view_memory", "matrix_memory.view_plan"
        )

    @admin.action(description="Export their data", permissions=["export_data"])
    def export_data(self, request: HttpRequest, selected: QuerySet[Principal]) -> Any:
        """Return one principal's data as a JSON Lines attachment, and log the export."""
        from agents.services.transfer.exporter import write_export

        principals = list(selected[:2])
        if len(principals) != 1:
            return messages.error(request, "Select exactly one principal to export.")
        staff.log_access(request, "principal.export", [(principals[0].pk, "all sessions, memories and plans")])
        response: Any = create_attachment_response("matrix.jsonl", "application/x-ndjson")
        write_export(principals[0], response)
        return response

    @row_action(
        "Erase",
        past_tense="Erased",
        permission="delete",
        is_destructive=True,
        warning="All that Matrix holds of them goes for good, in every tenant: sessions, memories, plans, tokens, "
        "usage and logs. Their account stays.",
    )
    def erase(self, request: HttpRequest, principal: Principal) -> None:
        """Erase the user's data in every tenant. Confined staff cannot erase a user of several tenants."""
        other_tenants = Principal.objects.filter(user=principal.user_id).exclude(tenant=principal.tenant)
        if staff.is_confined(request) and other_tenants.exists():
            raise Forbidden("This user also belongs to another tenant, so erasing them takes a superuser.")
        retention.erase(principal.user)

    def detail_view(self, request: HttpRequest, row: Principal) -> HttpResponse:
        """Render today's usage against the budget, and links to the principal's data."""
        list_filters = {"user": row.user.get_username()}
        if staff.sees_all_tenants(request):
            list_filters["tenant"] = row.tenant
        usage_today, (token_limit, cost_limit) = get_usage_today(row.pk), get_daily_budget(row)
        return self.render_detail(
            request,
            row,
            "person",
            formatters.format_principal(row),
            related=[
                (label, self.links.get_list_url(model, **list_filters)) for label, model in _RELATED_PAGES.items()
            ],
            spending=[
                (
                    "Tokens today",
                    formatters.format_number(usage_today.tokens),
                    token_limit
                    and _render_budget_meter(usage_today.tokens / token_limit, formatters.format_number(token_limit)),
                ),
                (
                    "Cost today",
                    formatters.format_cost(usage_today.cost),
                    cost_limit
                    and _render_budget_meter(usage_today.cost / cost_limit, formatters.format_cost(cost_limit)),
                ),
            ],
        )

    @admin.display(description="User")
    def username(self, row: Principal) -> str:
        """Render the username as a link to the principal."""
        return self.links.render_title(row, row.user.get_username())

    @admin.display(description="Tenant")
    def tenant_name(self, row: Principal) -> str:
        """Render the tenant."""
        return formatters.render_code(row.tenant)

    @admin.display(description="Last prompt")
    def last_prompt(self, row: Principal) -> str:
        """Render the start of the principal's latest rate limit window."""
        return formatters.render_datetime(row.minute_began)


def _render_budget_meter(fraction: float, limit: str) -> str:
    return formatters.render_meter(fraction, f"of {limit}")


class UsageAdmin(ExportingAdmin):
    """Lists and exports usage per principal and day."""

    description = "What each person spent on each UTC day, background work included. It outlives their sessions."
    list_display = ["date", "user", "tokens_in", "tokens_cached", "tokens_out", "total_cost", "saving"]
    list_select_related = ["principal__user"]
    list_filter = [filters.by_user(), filters.by_exact_value("day", "day")]
    actions = ["export"]
    export_columns = {
        "day": "day",
        "user": get_username_lookup("principal"),
        "tenant": "principal__tenant",
        "input tokens": "input_tokens",
        "output tokens": "output_tokens",
        "cost": "cost",
        "cached tokens": "cached_tokens",
        "cache saving": "cache_saving",
    }

    @admin.display(description="Day")
    def date(self, row: DailyUsage) -> str:
        """Render the day as a link to that day's rows."""
        return formatters.render_link(
            self.links.get_list_url(DailyUsage, day=row.day), format_date(row.day, "D, M j Y"), "mx-title"
        )

    @admin.display(description="Tokens in")
    def tokens_in(self, row: DailyUsage) -> str:
        """Format the input tokens."""
        return formatters.format_number(row.input_tokens)

    @admin.display(description="Cached")
    def tokens_cached(self, row: DailyUsage) -> str:
        """Format the input tokens read from the prompt cache."""
        return formatters.format_number(row.cached_tokens)

    @admin.display(description="Tokens out")
    def tokens_out(self, row: DailyUsage) -> str:
        """Format the output tokens."""
        return formatters.format_number(row.output_tokens)

    @admin.display(description="Cost")
    def total_cost(self, row: DailyUsage) -> str:
        """Format the cost."""
        return formatters.format_cost(row.cost)

    @admin.display(description="Cache saving")
    def saving(self, row: DailyUsage) -> str:
        """Format the cache saving."""
        return formatters.format_cost(row.cache_saving)


class TokenAdmin(ReadOnlyAdmin):
    """Lists and revokes API tokens."""

    description = "API tokens. People make their own on their account page, and only a digest is kept."
    list_display = ["token", "user", "token_prefix", "created", "last_used"]
    list_select_related = ["principal__user"]
    list_filter = [filters.by_user()]
    search_fields = ["name", "prefix__exact"]
    search_help_text = "Search names or a prefix"
    actions = ["revoke"]

    @row_action(
        "Revoke",
        past_tense="Revoked",
        permission="delete",
        is_destructive=True,
        warning="Whatever uses a revoked token is refused at once, and its open sockets close.",
    )
    def revoke(self, request: HttpRequest, token: Token) -> None:
        """Delete `token`."""
        Token.objects.filter(pk=token.pk).delete()

    @admin.display(description="Token")
    def token(self, row: Token) -> str:
        """Render the name as a link to the token."""
        return self.links.render_title(row, row.name)

    @admin.display(description="Prefix")
    def token_prefix(self, row: Token) -> str:
        """Render the stored prefix of the secret."""
        return formatters.render_code(f"{row.prefix}…")

    @admin.display(description="Last used")
    def last_used(self, row: Token) -> str:
        """Render `last_used_at`, or "never"."""
        return formatters.render_datetime(row.last_used_at) or "never"
