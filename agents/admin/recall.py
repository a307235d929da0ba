"""Memory diagnostics: running a query as another user, and the embedding progress."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from agents.admin import formatters, staff
from agents.admin.base import Page, create_page_model
from agents.admin.memory_forms import QueryForm
from agents.remembering.staff import search_as_principal
from agents.remembering.turn import RECALL_LIMIT
from conversation.errors import NotFound
from conversation.models import Principal
from memory import embedding, tasks
from memory.search import Hit

MAX_HITS = 2 * RECALL_LIMIT  # includes the hits just below a turn's limit

Recall = create_page_model("Recall", "try a query", "matrix_memory")
Embedding = create_page_model("Embedding", "embedding", "matrix_memory")


class RecallPage(Page):
    """Runs a memory search as a given user and actor."""

    description = "See what an actor would recall for someone, and with which scores."
    permission = "matrix_memory.view_memory"

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        """Render the query form, and the hits if it is valid."""
        sees_all_tenants = staff.sees_all_tenants(request)
        initial = {"tenant": staff.get_principal(request).tenant, **request.GET.dict()}
        form = QueryForm(
            request.GET if "query" in request.GET else None, initial=initial, chooses_tenant=sees_all_tenants
        )
        hits = None
        if form.is_valid():
            with form.catch_errors():
                hits = self._run_query(request, form.cleaned_data)
        return self.render_page(
            request,
            "recall",
            description=self.description,
            form=form,
            links=self.links,
            recall_limit=RECALL_LIMIT,
            hits=hits,
        )

    def _run_query(self, request: HttpRequest, params: dict[str, Any]) -> list[Hit]:
        staff_principal = staff.get_principal(request)
        return search_as_principal(
            staff_principal,
            _get_principal(params["user"], params.get("tenant", staff_principal.tenant)),
            params["actor"],
            params["query"],
            scope=params["scope"],
            session_id=params["session"],
            profile_key=params["profile"],
            limit=MAX_HITS,
        )


def _get_principal(username: str, tenant: str) -> Principal:
    try:
        return staff.find_principals(username).select_related("user").get(tenant=tenant)
    except Principal.DoesNotExist, ValueError, ValidationError:
        raise NotFound("Nobody of that name has used Matrix here.") from None


class EmbeddingPage(Page):
    """Shows how many passages the current embedder has embedded."""

    description = (
        "After a change of embedder, memories are embedded again in the background. Keywords find them meanwhile."
    )
    permission = "matrix_memory.view_memory"
    ignores_tenants = True

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        """Render the progress. A POST queues the embedding job."""
        may_retry = staff.has_permissions(request, "matrix_memory.change_memory")
        if request.method == "POST":
            if not may_retry:
                raise PermissionDenied
            tasks.enqueue_embedding()
            messages.success(request, "Embedding starts in a moment.")
            return redirect(request.path)
        progress = embedding.progress()
        embedded_count = 0 if progress.embedder == "none" else progress.total - progress.waiting
        fraction = embedded_count / progress.total if progress.total else 1
        meter = formatters.render_meter(fraction, f"{int(fraction * 100)}%")
        return self.render_page(
            request,
            "embedding",
            description=self.description,
            progress=progress,
            embedded_count=embedded_count,
            meter=meter,
            may_retry=may_retry,
        )
