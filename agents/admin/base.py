"""Base admin classes: tenant filtering, the change list, access logging and the shared template context."""

from collections.abc import Callable, Iterable
from typing import Any

from django.apps.registry import Apps
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.text import capfirst

from agents.admin import filters, formatters, staff
from agents.admin.changelist import KeysetChangeList
from agents.admin.links import Links

ERASE_PERMISSION = "matrix_conversation.delete_principal"

# The admin menu lists only models. Placeholder models use this separate app registry, so they get no migrations.
_PAGE_REGISTRY = Apps()

LabeledValues = list[tuple[str, object]]


class MatrixAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """The base of every page: a keyset-paginated list, filtered by tenant, whose reads can be logged."""

    description = ""
    add_label = ""
    tenant_field = "principal__tenant"  # empty where rows belong to no tenant
    logs_access = False  # true if its pages show user content

    change_list_template = "matrix_admin/list.html"
    list_per_page = 50
    list_display_links = None
    sortable_by = ()
    empty_value_display = ""
    show_facets = admin.ShowFacets.NEVER
    preserve_filters = False

    @property
    def links(self) -> Links:
        """Return the URL builder for this admin's site."""
        return Links(self.admin_site)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        """Return the rows that the staff user's tenant may see, with `list_select_related` applied."""
        rows = super().get_queryset(request)
        if isinstance(self.list_select_related, list):
            rows = rows.select_related(*self.list_select_related)
        return staff.filter_by_tenant(request, rows, self.tenant_field) if self.tenant_field else rows

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        """Return `list_filter`, plus a tenant filter for staff who see every tenant."""
        has_tenant_filter = self.tenant_field and staff.sees_all_tenants(request)
        tenant_filters = (
            [filters.by_exact_value("tenant", self.tenant_field, only_when_set=False)] if has_tenant_filter else []
        )
        return [*self.list_filter, *tenant_filters]

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        """Allow only the query parameters of this admin's own filters."""
        return any(lookup == list_filter.parameter_name for list_filter in self.get_list_filter(request))

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[KeysetChangeList]:
        """Return the change list class that paginates by primary key."""
        return KeysetChangeList

    def is_search_ranked(self, request: HttpRequest) -> bool:
        """Return whether `get_search_results` annotates each row with a `rank` to order by."""
        return False

    def get_actions(self, request: HttpRequest, action_location: Any = None) -> dict[str, Any]:
        """Return the permitted actions in `actions`, omitting site-wide ones such as `delete_selected`."""
        location_args = [action_location] if action_location else []  # Django 5.2 lacks this parameter
        actions = super().get_actions(request, *location_args)
        return {name: action for name, action in actions.items() if name in (self.actions or ())}

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        """Render the list, and log the rows that it shows."""
        context = {
            **self.get_layout_context(),
            "description": self.description,
            "add_label": self.add_label,
            "buttons": self.get_action_buttons(request),
            "add_url": self.links.get_view_url(self.model, "add") if self.has_add_permission(request) else "",
        }
        response = super().changelist_view(request, context | (extra_context or {}))
        if changelist := (getattr(response, "context_data", None) or {}).get("cl"):
            self.log_access(request, "list", changelist.result_list)
        return response

    def get_action_buttons(self, request: HttpRequest, row: Any = None) -> list[dict[str, Any]]:
        """Return a button for each permitted action, restricted to those that apply to `row` if it is given."""
        actions = {name: getattr(self, name) for name in self.get_actions(request)}
        return [
            {"name": name, "label": action.short_description, "danger": getattr(action, "is_destructive", False)}
            for name, action in actions.items()
            if row is None or getattr(action, "applies_to", bool)(row)
        ]

    def log_access(self, request: HttpRequest, verb: str, rows: Iterable[Any]) -> None:
        """Log `verb` on `rows` in their owners' access logs, if `logs_access` is set."""
        if self.logs_access:
            staff.log_access(request, f"{self.opts.model_name}.{verb}", map(self.get_owner_and_label, rows))

    def get_owner_and_label(self, row: Any) -> tuple[int, str]:
        """Return the principal id of the owner of `row`, and the row's label in the access log."""
        return row.principal_id, self.get_row_label(row)

    def get_row_label(self, row: Any) -> str:
        """Return a label for `row` that contains no user content, for log entries that outlive it."""
        return f"{self.opts.verbose_name} {getattr(row, 'key', row.pk)}"

    def get_layout_context(self, title: str = "") -> dict[str, Any]:
        """Return the template context for the heading and breadcrumbs. A `title` marks a page below the list."""
        heading = capfirst(self.opts.verbose_name_plural)
        return {
            "opts": self.opts,
            "title": title or heading,
            "home_url": self.links.get_index_url(),
            "parent": {"title": heading, "url": self.links.get_list_url(self.model)} if title else None,
        }

    def render_page(self, request: HttpRequest, template: str, title: str = "", **context: Any) -> TemplateResponse:
        """Render `matrix_admin/<template>.html` with the site's context and `context`."""
        request.current_app = self.admin_site.name
        context = {**self.admin_site.each_context(request), **self.get_layout_context(title), **context}
        return TemplateResponse(request, f"matrix_admin/{template}.html", context)

    @admin.display(description="User")
    def user(self, row: Any) -> str:
        """Render a link to the row's principal."""
        return self.links.render_principal(row.principal)

    @admin.display(description="When")
    def created(self, row: Any) -> str:
        """Render `created_at` in local time."""
        return formatters.render_datetime(row.created_at)


class ReadOnlyAdmin(MatrixAdmin):
    """An admin without a change form. Rows change only through actions, which call the service functions."""

    def get_urls(self) -> list[URLPattern]:
        """Return the list and detail routes. There are no add, delete or history routes."""
        return [
            self.build_route("", self.changelist_view, "changelist"),
            self.build_route("<int:pk>/change/", self._load_detail_view, "change"),
        ]

    def build_route(self, pattern: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        """Return a URL pattern for `view` that requires the view permission."""

        def call_if_permitted(request: HttpRequest, **arguments: Any) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            return view(request, **arguments)

        # Exempt from ATOMIC_REQUESTS: a cancellation must be committed while the action waits for the runner.
        wrapped = non_atomic_requests(self.admin_site.admin_view(call_if_permitted))
        return path(pattern, wrapped, name=f"{self.opts.app_label}_{self.opts.model_name}_{name}")

    def has_add_permission(self, request: HttpRequest) -> bool:
        """Deny adding rows."""
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Require `ERASE_PERMISSION` for a single `obj`. Django checks each row that deleting a user cascades to."""
        if obj is None:
            return super().has_delete_permission(request)
        is_in_tenant = not staff.is_confined(request) or self.get_queryset(request).filter(pk=obj.pk).exists()
        return staff.has_permissions(request, ERASE_PERMISSION) and is_in_tenant

    def _load_detail_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        return self.detail_view(request, get_object_or_404(self.get_queryset(request), pk=pk))

    def detail_view(self, request: HttpRequest, row: Any) -> HttpResponse:
        """Render the detail page of `row`."""
        return self.render_detail(request, row, "detail", capfirst(self.get_row_label(row)))

    def render_detail(
        self, request: HttpRequest, row: Any, template: str, title: str, **context: Any
    ) -> TemplateResponse:
        """Log the read of `row` and render `template` with its fields, sections and action buttons."""
        self.log_access(request, "read", [row])
        defaults = {
            "row": row,
            "facts": self.get_detail_fields(row),
            "blocks": self.get_detail_sections(row),
            "buttons": self.get_action_buttons(request, row),
        }
        return self.render_page(request, template, formatters.truncate_text(title), **(defaults | context))

    def get_detail_fields(self, row: Any) -> LabeledValues:
        """Return the detail page's short fields: by default, every list column except the first."""
        columns = [getattr(self, str(name)) for name in self.list_display[1:]]
        return [(column.short_description, column(row)) for column in columns]

    def get_detail_sections(self, row: Any) -> LabeledValues:
        """Return the detail page's long values, each with its heading."""
        return []


class Page(ReadOnlyAdmin):
    """A menu entry without a table of its own. Viewing it requires `permission`, which is another model's."""

    permission = ""
    ignores_tenants = False  # true if its data cannot be filtered by tenant

    def get_urls(self) -> list[URLPattern]:
        """Return the page's only route."""
        return [self.build_route("", self.changelist_view, "changelist")]

    def has_view_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        """Require `permission`. Tenant-confined staff cannot view a page that sets `ignores_tenants`."""
        return staff.has_permissions(request, self.permission) and not (
            self.ignores_tenants and staff.is_confined(request)
        )

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        """Deny changes."""
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        """Deny deletion."""
        return False

    def has_module_permission(self, request: HttpRequest) -> bool:
        """Show the page in the menu to staff who may view it."""
        return self.has_view_permission(request)


def create_page_model(name: str, title: str, app_label: str, proxy_of: type[Model] | None = None) -> type[Model]:
    """Create the placeholder model under which a `Page` is registered."""
    options = {"apps": _PAGE_REGISTRY, "app_label": app_label, "verbose_name_plural": title, "proxy": bool(proxy_of)}
    return type(name, (proxy_of or Model,), {"__module__": __name__, "Meta": type("Meta", (), options)})
