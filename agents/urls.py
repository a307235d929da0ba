"""The URLs that a project includes: the APIs, the websocket handshake, the health check and the pages."""

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db.transaction import non_atomic_requests
from django.urls import URLPattern, URLResolver, include, path

from agents.web.api.root import api, reject_unknown_route
from agents.web.health import check_health
from agents.web.mcp.views import handle_mcp_request
from agents.web.openai_api import views as openai
from agents.web.websocket.handshake import authenticate_handshake


def exempt_views(patterns: list[URLPattern | URLResolver]) -> list[URLPattern | URLResolver]:
    """Exempt the views in `patterns` from LoginRequiredMiddleware and ATOMIC_REQUESTS, and return `patterns`.

    They authenticate their callers and open their transactions themselves.
    """
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            exempt_views(pattern.url_patterns)
        else:
            for alias in settings.DATABASES:
                non_atomic_requests(alias)(login_not_required(pattern.callback))
    return patterns


app_name = "matrix"

urlpatterns = [
    *exempt_views(
        [
            path("api/v1/", api.urls),
            path("api/v1/<path:route>", reject_unknown_route),
            path("ws/inbox", authenticate_handshake, name="inbox"),
            path("healthz", check_health, name="healthz"),
            path("v1/chat/completions", openai.create_completion),
            path("v1/models", openai.get_models),
            path("v1/models/<str:name>", openai.get_models),
            path("v1/<path:name>", openai.reject_unknown_route),
            path("mcp", handle_mcp_request),
        ]
    ),
    path("", include("agents.web.pages.urls")),
]
