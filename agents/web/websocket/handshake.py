"""Authenticates websockets.

The handshake request passes through the site's middleware to a view, so it gets the same user and tenant as an HTTP
request.
"""

from io import BytesIO
from typing import Any
from urllib.parse import urlsplit

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler, ASGIRequest
from django.db import close_old_connections
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import Resolver404, resolve

from agents.policy.identity import Credential, authenticate_request
from agents.runtime import lifecycle
from agents.web.websocket.consumer import InboxConsumer
from conversation.errors import Forbidden, Invalid, MatrixError


async def authenticate_handshake(request: HttpRequest) -> HttpResponse:
    """Authenticate a websocket's handshake request, and store the credential in its ASGI scope."""
    try:
        if getattr(request, "scope", {}).get("type") != "websocket":
            raise Invalid(
                "Connect here with a websocket. If you did, a proxy dropped its Upgrade header or a WSGI server got it."
            )
        credential = await authenticate_request(request)
        if credential.by_cookie and not _has_allowed_origin(request):
            raise Forbidden("The websocket was opened from another site.")
    except MatrixError as error:
        return JsonResponse(error.to_dict(), status=error.status)
    request.scope["matrix.credential"] = credential  # type: ignore[attr-defined]
    return HttpResponse(status=204)


def _has_allowed_origin(request: HttpRequest) -> bool:
    origin = request.headers.get("Origin", "")
    return origin in settings.CSRF_TRUSTED_ORIGINS or urlsplit(origin).netloc == request.get_host()


def is_inbox_scope(scope: Any) -> bool:
    """Return whether the websocket `scope` is for Matrix's inbox, and not for a route of the host project."""
    try:
        return resolve(_build_handshake_request(scope).path_info).func is authenticate_handshake
    except Resolver404:
        return False


def _build_handshake_request(scope: Any) -> ASGIRequest:
    scheme = "https" if scope.get("scheme") in ("wss", "https") else "http"
    return ASGIRequest({**scope, "method": "GET", "scheme": scheme}, BytesIO())


async def _authenticate_scope(handler: ASGIHandler, scope: Any) -> Credential | None:
    """Run the handshake request through `handler`, and return its credential, or None if it was rejected.

    The request is discarded here, so an open socket retains nothing that the middleware attached to it.
    """
    request = _build_handshake_request(scope)
    async with ThreadSensitiveContext():
        try:
            await handler.get_response_async(request)
        finally:
            await sync_to_async(close_old_connections)()
    return request.scope.get("matrix.credential")


async def open_inbox(handler: ASGIHandler, scope: Any, receive: Any, send: Any) -> None:
    """Serve an inbox websocket. Reject it if authentication fails, or if the runtime is stopped or draining."""
    credential, runtime = await _authenticate_scope(handler, scope), lifecycle.get_runtime()
    if credential and runtime and not runtime.runner.work.is_draining:
        await InboxConsumer(credential, runtime)(scope, receive, send)
    else:
        await receive()
        await send({"type": "websocket.close"})
