"""URLs of and links to admin pages, on the site where the admin is registered."""

from urllib.parse import urlencode

from django.contrib.admin import AdminSite
from django.db.models import Model
from django.urls import reverse

from agents.admin import formatters
from conversation.models import Principal, Request, Session


class Links:
    """Builds URLs for one AdminSite. A URL is empty if its model is not registered there."""

    def __init__(self, site: AdminSite) -> None:
        self._site = site

    def get_index_url(self) -> str:
        """Return the URL of the site's index."""
        return reverse(f"{self._site.name}:index")

    def get_view_url(self, model: type[Model], view: str, *args: object, **query: object) -> str:
        """Return the URL of the admin view named `view` for `model`, with `query` as its query string."""
        if not self._site.is_registered(model):
            return ""
        url = reverse(f"{self._site.name}:{model._meta.app_label}_{model._meta.model_name}_{view}", args=args)
        return f"{url}?{urlencode(query)}" if query else url

    def get_list_url(self, model: type[Model], **query: object) -> str:
        """Return the URL of the list of `model`, filtered by `query`."""
        return self.get_view_url(model, "changelist", **query)

    def get_detail_url(self, row: Model, **query: object) -> str:
        """Return the URL of the detail page of `row`."""
        return self.get_view_url(type(row), "change", row.pk, **query)

    def render_title(self, row: Model, text: str) -> str:
        """Render a list's first cell: `text`, truncated, as a link to `row`."""
        return formatters.render_link(self.get_detail_url(row), formatters.truncate_text(text) or "(empty)", "mx-title")

    def render_principal(self, principal: Principal | None) -> str:
        """Render a link to `principal`, or nothing for None."""
        return (
            formatters.render_link(self.get_detail_url(principal), formatters.format_principal(principal), "mx-plain")
            if principal
            else ""
        )

    def render_session(self, session: Session | None) -> str:
        """Render a link to `session`, or nothing for None."""
        return (
            formatters.render_link(self.get_detail_url(session), formatters.render_code(session.key)) if session else ""
        )

    def render_trace(self, owner_id: int, trace_id: str) -> str:
        """Render a link to the trace `trace_id` of the principal `owner_id`, or nothing for an empty id."""
        url = self.get_view_url(Request, "trace", owner_id, id=trace_id)
        return formatters.render_link(url, formatters.render_code(trace_id[:8])) if trace_id else ""
