"""The Memories page: search, edit, forget and share."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.models import ADDITION
from django.core.exceptions import PermissionDenied
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern

from agents.admin import filters, formatters, memory_search, staff
from agents.admin.actions import row_action, write_log_entry
from agents.admin.base import LabeledValues
from agents.admin.export import ExportingAdmin, get_username_lookup
from agents.admin.memory_forms import EditForm, ShareForm
from agents.remembering import saving
from agents.remembering.readers import SHARE_PERMISSION
from conversation.errors import Forbidden
from conversation.models import Request
from conversation.principals import principal_for
from memory import embedding, revising
from memory.access import log_staff_read
from memory.models import Author, Kind, Memory, State

MAX_SOURCES_SHOWN = 20


class MemoryAdmin(ExportingAdmin):
    """Lists the memories of every owner."""

    description = "What the assistant knows: each person's own memories, and those that staff share with everyone."
    add_label = "Add a shared memory"
    tenant_field = "tenant"
    list_display = ["memory", "user", "actor", "kind_badge", "written_by", "created"]
    list_select_related = ["principal__user"]
    list_filter = [
        filters.by_user(),
        filters.by_actor("mount"),
        filters.by_choice("kind", {**{kind: Q(kind=kind) for kind in Kind.values}, "shared": Q(principal=None)}),
        filters.by_field_choice("author", Author.values),
        filters.by_choice("state", {state: Q(state=state) for state in ("current", "superseded")}, default="current"),
        filters.by_exact_value("session", "session"),
    ]
    search_fields = ["content"]
    search_help_text = "Search by meaning"
    actions = ["export", "forget"]
    export_columns = {
        "id": "pk",
        "user": get_username_lookup("principal"),
        "actor": "mount",
        **{name.replace("_", " "): name for name in ("tenant", "kind", "author", "level", "external_id", "source_url")},
        "time": "created_at",
        "content": "content",
    }

    def get_urls(self) -> list[URLPattern]:
        """Add the route for creating a shared memory."""
        return [*super().get_urls(), self.build_route("add/", self.share_view, "add")]

    def has_add_permission(self, request: HttpRequest) -> bool:
        """Require the permissions to share and to view memories."""
        return staff.has_permissions(request, SHARE_PERMISSION) and self.has_view_permission(request)

    def log_access(self, request: HttpRequest, verb: str, rows: Iterable[Memory]) -> None:
        """Log the ids of `rows` in their owners' access logs."""
        log_staff_read(staff.get_principal(request), f"memory.{verb}", rows)

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        """Add the similarity column to a ranked search."""
        return [*self.list_display, *(["similarity_score"] if self.is_search_ranked(request) else [])]

    def is_search_ranked(self, request: HttpRequest) -> bool:
        """Return whether the search is semantic. Superseded memories have no vectors, so they match by keyword."""
        return bool(request.GET.get("q", "").strip()) and request.GET.get("state") != State.SUPERSEDED

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        """Rank the memories against `search_term`, and show a warning if the search was partial."""
        if not (search_term and self.is_search_ranked(request)):
            return super().get_search_results(request, queryset, search_term)
        ranked = memory_search.rank_memories(queryset, search_term.strip())
        if ranked.warning and request.method == "GET":
            messages.warning(request, ranked.warning)
        return ranked.memories, False

    @row_action(
        "Forget",
        past_tense="Forgot",
        permission="delete",
        is_destructive=True,
        applies_to=lambda memory: memory.state == State.CURRENT,
        warning="Earlier versions go too, with the episodes that a fact came from and the facts drawn from an episode.",
    )
    def forget(self, request: HttpRequest, memory: Memory) -> None:
        """Forget `memory`. A shared one also requires `SHARE_PERMISSION`."""
        if memory.principal_id is None and not staff.has_permissions(request, SHARE_PERMISSION):
            raise Forbidden(f"Shared memories need the permission {SHARE_PERMISSION}.")
        revising.forget(memory)
        self.log_access(request, "forget", [memory])

    def share_view(self, request: HttpRequest) -> HttpResponse:
        """Render or process the form that adds a shared memory."""
        if not self.has_add_permission(request):
            raise PermissionDenied
        author = staff.get_principal(request)
        sees_all_tenants = staff.sees_all_tenants(request)
        form = ShareForm(request.POST or None, initial={"tenant": author.tenant}, chooses_tenant=sees_all_tenants)
        if form.is_valid():
            author = principal_for(request.user, form.cleaned_data.pop("tenant", author.tenant))
            fields = {name: value for name, value in form.cleaned_data.items() if value}
            with form.catch_errors():
                memory = saving.save(author, saving.NewMemory(shared=True, **fields))
                write_log_entry(self, request, memory, "Shared", ADDITION)
                messages.success(request, f"Shared with everyone who uses {memory.mount}.")
                return redirect(self.links.get_detail_url(memory))
        return self.render_page(request, "share", self.add_label, form=form)

    def detail_view(self, request: HttpRequest, row: Memory) -> HttpResponse:
        """Render the memory with its history and sources, or process its edit form."""
        may_edit = self.has_change_permission(request) and (
            row.principal_id or staff.has_permissions(request, SHARE_PERMISSION)
        )
        if request.method == "POST" and not may_edit:
            raise PermissionDenied
        form = EditForm(request.POST or None, initial={"content": row.content})
        if form.is_valid():
            with form.catch_errors():
                revising.edit(
                    row, form.cleaned_data["content"], by_staff=row.principal_id != staff.get_principal(request).pk
                )
                self.log_access(request, "edit", [row])
                write_log_entry(self, request, row, "Edited")
                messages.success(request, "Saved. The earlier words are in its history.")
                return redirect(self.links.get_detail_url(row))
        versions, sources = revising.history(row), self._find_source_episodes(row)
        self.log_access(request, "read", dict.fromkeys([*versions, *sources]))
        return self.render_page(
            request,
            "memory",
            f"Memory {row.pk}",
            row=row,
            links=self.links,
            facts=self.get_detail_fields(row),
            buttons=self.get_action_buttons(request, row) if row.state == State.CURRENT else [],
            form=form if may_edit and (row.state == State.CURRENT or form.errors) else None,
            versions=versions,
            sources=sources,
        )

    def _find_source_episodes(self, fact: Memory) -> list[Memory]:
        episodes = Memory.objects.filter(principal=fact.principal_id, kind=Kind.EPISODE, digest__in=fact.sources)
        return list(episodes.exclude(state=State.FORGOTTEN).order_by("-id")[:MAX_SOURCES_SHOWN])

    def get_detail_fields(self, row: Memory) -> LabeledValues:
        """Add the memory's origin, level and indexing state."""
        source_request = Request.objects.filter(principal=row.principal_id, key=row.request_key).only("key").first()
        search_mode = "by meaning and keyword" if embedding.is_embedded(row) else "by keyword only"
        correction = row.corrected_by
        return [
            *super().get_detail_fields(row),
            ("Edited", formatters.render_datetime(row.edited_at)),
            ("Level", row.level),
            ("Profile", row.profile_key),
            ("Found", search_mode if row.state == State.CURRENT else ""),
            ("Session", self.links.render_session(row.session)),
            (
                "Said in",
                source_request and formatters.render_link(self.links.get_detail_url(source_request), "its trace"),
            ),
            (
                "Corrected by",
                correction and formatters.render_link(self.links.get_detail_url(correction), f"memory {correction.pk}"),
            ),
            ("External id", formatters.render_code(row.external_id)),
            (
                "Source",
                formatters.render_link(row.source_url, row.source_url) if row.source_url.startswith("http") else "",
            ),
        ]

    @admin.display(description="Memory")
    def memory(self, row: Memory) -> str:
        """Render the content as a link to the memory."""
        return self.links.render_title(row, row.content)

    @admin.display(description="User")
    def user(self, row: Memory) -> str:
        """Render a link to the owner, or a badge for a shared memory."""
        return self.links.render_principal(row.principal) or formatters.render_badge(
            f"shared {row.tenant}".strip(), "live"
        )

    @admin.display(description="Actor")
    def actor(self, row: Memory) -> str:
        """Render the mount at which the memory was saved."""
        return formatters.render_code(row.mount)

    @admin.display(description="Kind")
    def kind_badge(self, row: Memory) -> str:
        """Render the kind."""
        return formatters.render_badge(row.kind)

    @admin.display(description="Author")
    def written_by(self, row: Memory) -> str:
        """Return the author."""
        return row.author

    @admin.display(description="Similarity")
    def similarity_score(self, row: Any) -> str:
        """Render the cosine similarity to the query, if it was computed."""
        return "" if getattr(row, "similarity", None) is None else formatters.render_score(row.similarity)
