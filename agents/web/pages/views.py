"""Views of the pages. They render only the layout: custom elements load the data through the API and websocket."""

from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import LogoutView, PasswordChangeView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render, resolve_url
from django.urls import reverse_lazy
from django.utils.translation import gettext as _

from agents.policy.identity import get_request_principal
from conversation import sessions
from conversation.models import Origin
from conversation.text import clean_text


def render_latest_chat(request: HttpRequest) -> HttpResponse:
    """Render the chat page for the user's most recent session, or for a new one if there is none."""
    latest_session = sessions.list_recent_sessions(get_request_principal(request), origin=Origin.PERSON).first()
    return render(request, "matrix/chat.html", {"session_id": latest_session and latest_session.key})


def render_new_chat(request: HttpRequest) -> HttpResponse:
    """Render the chat page without a session."""
    return render(request, "matrix/chat.html")


def render_chat(request: HttpRequest, session_id: str) -> HttpResponse:
    """Render the chat page for `session_id`, or a 404 page if the user has no such session."""
    if not get_request_principal(request).sessions.filter(key=clean_text(session_id)).exists():
        return render(request, "matrix/missing.html", status=404)
    return render(request, "matrix/chat.html", {"session_id": session_id})


def render_memories(request: HttpRequest) -> HttpResponse:
    """Render the page that lists the user's memories."""
    return render(request, "matrix/memories.html")


class SignOutView(LogoutView):
    """Signs the user out."""

    def get_default_redirect_url(self) -> str:
        """Return LOGOUT_REDIRECT_URL, or else the URL of the chat page."""
        return resolve_url(settings.LOGOUT_REDIRECT_URL or "matrix:chat")


class AccountView(PasswordChangeView):
    """The account page, which includes the password change form."""

    template_name = "matrix/account.html"
    success_url = reverse_lazy("matrix:account")

    def get_form(self, form_class: Any = None) -> Any:
        """Return the password change form."""
        form = super().get_form(form_class)
        # Autofocus only after a failed submit. The form is at the end of the page, and focus scrolls to it.
        form.fields["old_password"].widget.attrs["autofocus"] = form.is_bound
        return form

    def form_valid(self, form: Any) -> HttpResponse:
        """Change the password and show a confirmation."""
        messages.success(self.request, _("Your password has been changed."))
        return super().form_valid(form)
