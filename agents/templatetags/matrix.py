"""`{% load matrix %}{% matrix_chat target="shop.orders" order=123 %}` puts the chat on a host's page."""

from typing import Any

from django import template
from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpHeaders, HttpRequest
from django.middleware.csrf import get_token
from django.shortcuts import resolve_url
from django.urls import reverse

from agents.core import page_context
from agents.policy.identity import get_request_principal

register = template.Library()

SCRIPTS_RENDERED_KEY = "matrix_scripts_sent"


@register.inclusion_tag("matrix/scripts.html", takes_context=True)
def matrix_scripts(context: template.Context) -> dict[str, Any]:
    """Render the scripts and configuration that Matrix's elements need, at most once per request."""
    request = _get_request(context)
    if not request.user.is_authenticated or request.META.get(SCRIPTS_RENDERED_KEY):
        return {}
    request.META[SCRIPTS_RENDERED_KEY] = True
    return {
        "site": {
            "api-url": reverse("matrix:chat") + "api/v1/",
            "socket-url": reverse("matrix:inbox"),
            "new-chat-url": reverse("matrix:new-chat"),
            "session-url": reverse("matrix:session", args=["-"]),
            "memories-url": reverse("matrix:memories"),
            "sign-in-url": resolve_url(settings.LOGIN_URL),
            "csrf-header": HttpHeaders.parse_header_name(settings.CSRF_HEADER_NAME),
            "csrf-token": get_token(request),
            "principal": get_request_principal(request).pk,
        }
    }


@register.inclusion_tag("matrix/embed.html", takes_context=True)
def matrix_chat(context: template.Context, target: str, profile: str = "", **values: Any) -> dict[str, Any]:
    """Render a chat with the actor at `target`. `values` are signed for this user and become `ctx.page_context`."""
    request = _get_request(context)
    if not request.user.is_authenticated:
        return {"sign_in_url": redirect_to_login(request.get_full_path()).url}
    return {
        "request": request,
        "target": target,
        "profile": profile,
        "page_context": page_context.sign_values(get_request_principal(request), values) if values else "",
    }


def _get_request(context: template.Context) -> HttpRequest:
    request: HttpRequest | None = getattr(context, "request", None) or context.get("request")
    if request is None:
        raise ImproperlyConfigured("Matrix's tags need the request. Use render(request, template).")
    return request
