"""The `/mcp` view. It imports the optional MCP SDK only on first use."""

from fnmatch import fnmatchcase
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt

from agents.core.conf import AgentSettings
from agents.core.threads import run_sync
from agents.policy.identity import authenticate_request
from agents.web.api.requests import release_db_connection
from agents.web.api.root import build_error_response
from conversation.errors import Forbidden, Unauthenticated, Unavailable


def _import_server_module() -> ModuleType:
    if not find_spec("mcp"):
        raise Unavailable("MCP needs its extra: pip install 'django-matrix-agents[mcp]'")
    return import_module("agents.web.mcp.server")


def has_allowed_origin(request: HttpRequest) -> bool:
    """Return whether `Origin` is absent, the site's own, or in CSRF_TRUSTED_ORIGINS.

    `get_host` enforces ALLOWED_HOSTS, which stops DNS rebinding. Behind a TLS proxy, an HTTPS page's request is HTTP.
    """
    origin, host = request.headers.get("Origin"), request.get_host()
    if origin is None or origin in (f"{request.scheme}://{host}", f"https://{host}"):
        return True
    return any(origin == trusted or fnmatchcase(origin, trusted) for trusted in settings.CSRF_TRUSTED_ORIGINS)


@csrf_exempt
async def handle_mcp_request(request: HttpRequest) -> HttpResponse:
    """Authenticate an MCP request by its token, and pass it to the SDK's server.

    Cookies are rejected, so that no web page can call this endpoint as its visitor.
    """
    try:
        AgentSettings.load().require_endpoint("mcp")
        if not has_allowed_origin(request):
            raise Forbidden("The Origin header names another site. To allow it, add it to CSRF_TRUSTED_ORIGINS.")
        credential = await authenticate_request(request)
        if credential.by_cookie:
            raise Unauthenticated("Send a token as `Authorization: Bearer TOKEN`.")
        await release_db_connection(request)
        server_module = await run_sync(_import_server_module)  # The first import would block the event loop.
        response: HttpResponse = await server_module.handle_request(request, credential.principal)
    except Exception as error:
        return build_error_response(request, error)
    return response
