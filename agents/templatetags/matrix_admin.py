"""Filters for the admin's templates, and the menu and dashboard tags for a project's own templates."""

from typing import Any

from django import template
from django.contrib.admin.sites import all_sites
from django.db.models import Model
from django.template.loader import render_to_string

from agents.admin import SECTIONS, formatters
from agents.admin.dashboard import Dashboard
from agents.admin.links import Links
from conversation.models import Request

register = template.Library()

register.filter("badge", formatters.render_badge)
register.filter("compact", formatters.format_compact)
register.filter("duration", formatters.format_duration)
register.filter("feedback", formatters.render_feedback)
register.filter("local_datetime", formatters.render_datetime)
register.filter("money", formatters.format_cost)
register.filter("number", formatters.format_number)
register.filter("pretty_json", formatters.render_json)
register.filter("principal_name", formatters.format_principal)
register.filter("score", formatters.render_score)


@register.filter("detail_url")
def get_detail_url(links: Links, row: Model) -> str:
    """Return the URL of the detail page of `row`."""
    return links.get_detail_url(row)


@register.filter("request_duration")
def format_request_duration(request: Request) -> str:
    """Format the duration of `request`, which is empty until it ends."""
    return formatters.format_duration(formatters.get_elapsed_ms(request.created_at, request.finished_at))


@register.inclusion_tag("matrix_admin/parts/menu.html", takes_context=True)
def matrix_menu(context: template.Context) -> dict[str, Any]:
    """Render the site's menu: Matrix's pages grouped by `SECTIONS`, then the other apps' pages."""
    apps = context.get("available_apps") or []
    entries = {entry["model"]: entry for app in apps for entry in app["models"] if entry["admin_url"]}
    sections = [
        (title, [entries.pop(model) for model in models if model in entries]) for title, models in SECTIONS.items()
    ]
    sections += [(app["name"], [entry for entry in app["models"] if entry["model"] in entries]) for app in apps]
    return {"sections": [section for section in sections if section[1]], "path": context["request"].path}


@register.simple_tag(takes_context=True)
def matrix_dashboard(context: template.Context) -> str:
    """Render the dashboard for a site's index page, or nothing if the user may not view it."""
    request = context["request"]
    site = next(site for site in all_sites if site.name == request.current_app and site.is_registered(Dashboard))
    page: Any = site.get_model_admin(Dashboard)
    if not page.has_view_permission(request):
        return ""
    return render_to_string("matrix_admin/parts/overview.html", page.get_dashboard_context(request))
